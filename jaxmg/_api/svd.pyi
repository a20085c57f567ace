from typing import Any, Unpack, overload

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Options, Specs, Three, Tile, Two, Yes

# fmt: off
@overload
def gesvd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *, compute_uv: No,
          return_status: No = ..., **options: Unpack[Options]) -> Array: ...
@overload
def gesvd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          compute_uv: Yes = ..., return_status: No = ..., **options: Unpack[Options]) -> Three: ...
@overload
def gesvd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *, compute_uv: No,
          return_status: Yes, **options: Unpack[Options]) -> Two: ...
@overload
def gesvd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          compute_uv: Yes = ..., return_status: Yes,
          **options: Unpack[Options]) -> tuple[Array, Array, Array, Array]: ...
@overload
def gesvd(a: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          compute_uv: bool = ..., return_status: bool = ..., **options: Unpack[Options]) -> Any: ...
@overload
def polar(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          rcond: float | None = ..., return_status: No = ...,
          **options: Unpack[Options]) -> Two: ...
@overload
def polar(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          rcond: float | None = ..., return_status: Yes, **options: Unpack[Options]) -> Three: ...
@overload
def polar(a: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          rcond: float | None = ..., return_status: bool = ...,
          **options: Unpack[Options]) -> Any: ...
