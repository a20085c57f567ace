from typing import Any, Unpack, overload

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Options, Specs, Tile, Two, Yes

# fmt: off
@overload
def matmul(a: Matrix, b: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
           trans_a: str = ..., trans_b: str = ..., return_status: No = ...,
           **options: Unpack[Options]) -> Array: ...
@overload
def matmul(a: Matrix, b: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
           trans_a: str = ..., trans_b: str = ..., return_status: Yes,
           **options: Unpack[Options]) -> Two: ...
@overload
def matmul(a: AnyMatrix, b: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
           trans_a: str = ..., trans_b: str = ..., return_status: bool = ...,
           **options: Unpack[Options]) -> Any: ...
