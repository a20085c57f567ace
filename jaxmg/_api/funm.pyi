from collections.abc import Callable
from typing import Any, Unpack, overload

from jax.typing import ArrayLike

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Options, Specs, Tile, Two, Yes
from jaxmg._api.cholesky import CholeskyFactor

Function = Callable[[Array], ArrayLike]

# fmt: off
@overload
def funm(a: Matrix, f: Function, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         overlap: Matrix | CholeskyFactor | None = ..., return_status: No = ...,
         **options: Unpack[Options]) -> Array: ...
@overload
def funm(a: Matrix, f: Function, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         overlap: Matrix | CholeskyFactor | None = ..., return_status: Yes,
         **options: Unpack[Options]) -> Two: ...
@overload
def funm(a: AnyMatrix, f: Function, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         overlap: AnyMatrix | CholeskyFactor | None = ..., return_status: bool = ...,
         **options: Unpack[Options]) -> Any: ...
@overload
def funm_multiply(a: Matrix, f: Function, b: Matrix, T_A: Tile = ..., mesh: Mesh = ...,
                  in_specs: Specs = ..., *, overlap: Matrix | CholeskyFactor | None = ...,
                  return_status: No = ..., **options: Unpack[Options]) -> Array: ...
@overload
def funm_multiply(a: Matrix, f: Function, b: Matrix, T_A: Tile = ..., mesh: Mesh = ...,
                  in_specs: Specs = ..., *, overlap: Matrix | CholeskyFactor | None = ...,
                  return_status: Yes, **options: Unpack[Options]) -> Two: ...
@overload
def funm_multiply(a: AnyMatrix, f: Function, b: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ...,
                  in_specs: Specs = ..., *, overlap: AnyMatrix | CholeskyFactor | None = ...,
                  return_status: bool = ..., **options: Unpack[Options]) -> Any: ...
