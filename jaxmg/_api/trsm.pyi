from typing import Any, Unpack, overload

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Options, Specs, Tile, Two, Yes

# fmt: off
@overload
def trsm(t: Matrix, b: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         lower: bool = ..., trans: str = ..., unit_diagonal: bool = ..., return_status: No = ...,
         **options: Unpack[Options]) -> Array: ...
@overload
def trsm(t: Matrix, b: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         lower: bool = ..., trans: str = ..., unit_diagonal: bool = ..., return_status: Yes,
         **options: Unpack[Options]) -> Two: ...
@overload
def trsm(t: AnyMatrix, b: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         lower: bool = ..., trans: str = ..., unit_diagonal: bool = ..., return_status: bool = ...,
         **options: Unpack[Options]) -> Any: ...
