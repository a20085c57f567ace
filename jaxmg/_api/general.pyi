from typing import Any, Unpack, overload

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Options, Specs, Three, Tile, Two, Yes

# fmt: off
@overload
def schur(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          output: str = ..., return_status: No = ..., **options: Unpack[Options]) -> Two: ...
@overload
def schur(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          output: str = ..., return_status: Yes, **options: Unpack[Options]) -> Three: ...
@overload
def schur(a: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          output: str = ..., return_status: bool = ..., **options: Unpack[Options]) -> Any: ...
@overload
def hessenberg(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
               return_status: No = ..., **options: Unpack[Options]) -> Two: ...
@overload
def hessenberg(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
               return_status: Yes, **options: Unpack[Options]) -> Three: ...
@overload
def hessenberg(a: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
               return_status: bool = ..., **options: Unpack[Options]) -> Any: ...
@overload
def geev(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_eigenvectors: No, left: No = ..., return_status: No = ...,
         **options: Unpack[Options]) -> Array: ...
@overload
def geev(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_eigenvectors: Yes = ..., left: No = ..., return_status: No = ...,
         **options: Unpack[Options]) -> Two: ...
@overload
def geev(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_eigenvectors: Yes = ..., left: Yes, return_status: No = ...,
         **options: Unpack[Options]) -> Three: ...
@overload
def geev(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_eigenvectors: Yes = ..., left: No = ..., return_status: Yes,
         **options: Unpack[Options]) -> Three: ...
@overload
def geev(a: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_eigenvectors: bool = ..., left: bool = ..., return_status: bool = ...,
         **options: Unpack[Options]) -> Any: ...
@overload
def expm(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_status: No = ..., **options: Unpack[Options]) -> Array: ...
@overload
def expm(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_status: Yes, **options: Unpack[Options]) -> Two: ...
@overload
def expm(a: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         return_status: bool = ..., **options: Unpack[Options]) -> Any: ...
@overload
def solve_sylvester(a: Matrix, b: Matrix, c: Matrix, T_A: Tile = ..., mesh: Mesh = ...,
                    in_specs: Specs = ..., *, return_status: No = ...,
                    **options: Unpack[Options]) -> Array: ...
@overload
def solve_sylvester(a: Matrix, b: Matrix, c: Matrix, T_A: Tile = ..., mesh: Mesh = ...,
                    in_specs: Specs = ..., *, return_status: Yes,
                    **options: Unpack[Options]) -> Two: ...
@overload
def solve_sylvester(a: AnyMatrix, b: AnyMatrix, c: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ...,
                    in_specs: Specs = ..., *, return_status: bool = ...,
                    **options: Unpack[Options]) -> Any: ...
