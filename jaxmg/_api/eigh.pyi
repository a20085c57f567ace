from typing import Any, Unpack, overload

from jaxmg._api import AnyMatrix, Array, Matrix, Mesh, No, Options, Specs, Three, Tile, Two, Yes
from jaxmg._api.eigenpairs import Bounds, Subset

# fmt: off
@overload
def syevd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          return_eigenvectors: No, return_status: No = ..., subset_by_index: Subset | None = ...,
          subset_by_value: Bounds | None = ..., max_count: int | None = ...,
          **options: Unpack[Options]) -> Array: ...
@overload
def syevd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          return_eigenvectors: Yes = ..., return_status: No = ...,
          subset_by_index: Subset | None = ..., subset_by_value: Bounds | None = ...,
          max_count: int | None = ..., **options: Unpack[Options]) -> Two: ...
@overload
def syevd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          return_eigenvectors: No, return_status: Yes, subset_by_index: Subset | None = ...,
          subset_by_value: Bounds | None = ..., max_count: int | None = ...,
          **options: Unpack[Options]) -> Two: ...
@overload
def syevd(a: Matrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          return_eigenvectors: Yes = ..., return_status: Yes, subset_by_index: Subset | None = ...,
          subset_by_value: Bounds | None = ..., max_count: int | None = ...,
          **options: Unpack[Options]) -> Three: ...
@overload
def syevd(a: AnyMatrix, T_A: Tile = ..., mesh: Mesh = ..., in_specs: Specs = ..., *,
          return_eigenvectors: bool = ..., return_status: bool = ...,
          subset_by_index: Subset | None = ..., subset_by_value: Bounds | None = ...,
          max_count: int | None = ..., **options: Unpack[Options]) -> Any: ...
