"""What a replacement knows of the place where it stands."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jax import Array
from jax.sharding import PartitionSpec as P

from jaxmg._launch.boundary import constrained
from jaxmg._matrix import AnyMesh


@dataclasses.dataclass(frozen=True)
class Site:
    mesh: AnyMesh
    backend: str
    min_size: int
    call: Callable[..., Any]  # ``call(f, *args)`` is ``f(*args)``, distributed
    used: Sequence[bool] = ()  # whether the program needs each result

    def long_axes(self, shape: Sequence[object]) -> list[int]:
        return [
            k for k, size in enumerate(shape) if isinstance(size, int) and size >= self.min_size
        ]

    def is_large(self, array: object) -> bool:
        return len(self.long_axes(getattr(array, "shape", ()))) >= 2

    def split(self, array: Array, axis: int) -> Array:
        """Split along that axis over all devices. On Explicit axes, its type has settled that."""
        if self.mesh.explicit_axes:
            return array
        return constrained(self.mesh, array, P(*[None] * axis, self.mesh.axis_names))

    def by_rows(self, matrix: Array) -> Array:
        """Its type then shows the mesh, from which a routine takes the devices."""
        return self.split(matrix, matrix.ndim - 2)
