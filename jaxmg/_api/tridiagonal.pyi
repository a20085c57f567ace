from typing import Any, overload

from jax.sharding import PartitionSpec as P

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Two, Yes

# fmt: off
@overload
def tridiagonal_solve(dl: Matrix, d: Matrix, du: Matrix, b: Matrix, mesh: Mesh = ...,
                      in_specs: P | None = ..., *, return_status: No = ...) -> Array: ...
@overload
def tridiagonal_solve(dl: Matrix, d: Matrix, du: Matrix, b: Matrix, mesh: Mesh = ...,
                      in_specs: P | None = ..., *, return_status: Yes) -> Two: ...
@overload
def tridiagonal_solve(dl: AnyMatrix, d: AnyMatrix, du: AnyMatrix, b: AnyMatrix, mesh: Mesh = ...,
                      in_specs: P | None = ..., *, return_status: bool = ...) -> Any: ...
