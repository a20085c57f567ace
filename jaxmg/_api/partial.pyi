from typing import Any, Unpack, overload

from jax.typing import ArrayLike

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Options, Specs, Three, Tile, Two, Yes
from jaxmg._api.cholesky import CholeskyFactor

# fmt: off
@overload
def eigsh(a: Matrix, k: int, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          b: Matrix | CholeskyFactor | None = ..., which: str = ..., start: Matrix | None = ...,
          tol: ArrayLike | None = ..., fallback: bool = ..., return_status: No = ...,
          **options: Unpack[Options]) -> Two: ...
@overload
def eigsh(a: Matrix, k: int, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          b: Matrix | CholeskyFactor | None = ..., which: str = ..., start: Matrix | None = ...,
          tol: ArrayLike | None = ..., fallback: bool = ..., return_status: Yes,
          **options: Unpack[Options]) -> Three: ...
@overload
def eigsh(a: AnyMatrix, k: int, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          b: AnyMatrix | CholeskyFactor | None = ..., which: str = ...,
          start: AnyMatrix | None = ..., tol: ArrayLike | None = ..., fallback: bool = ...,
          return_status: bool = ..., **options: Unpack[Options]) -> Any: ...
@overload
def svds(a: Matrix, k: int, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         start: Matrix | None = ..., tol: ArrayLike | None = ..., diagonal: bool = ...,
         fallback: bool = ..., return_status: No = ..., **options: Unpack[Options]) -> Three: ...
@overload
def svds(a: Matrix, k: int, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         start: Matrix | None = ..., tol: ArrayLike | None = ..., diagonal: bool = ...,
         fallback: bool = ..., return_status: Yes,
         **options: Unpack[Options]) -> tuple[Array, Array, Array, Array]: ...
@overload
def svds(a: AnyMatrix, k: int, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
         start: AnyMatrix | None = ..., tol: ArrayLike | None = ..., diagonal: bool = ...,
         fallback: bool = ..., return_status: bool = ..., **options: Unpack[Options]) -> Any: ...
