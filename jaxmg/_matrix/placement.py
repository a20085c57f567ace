"""Where a call runs: its mesh and partition specs."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import jax
from jax.sharding import AbstractMesh, Mesh
from jax.sharding import PartitionSpec as P

from jaxmg._core.collectives import Axes
from jaxmg._core.integers import round_up
from jaxmg._core.platform import platform_of
from jaxmg._matrix.grid import GridShape

AnyMesh = Mesh | AbstractMesh


@dataclasses.dataclass(frozen=True)
class Placement:
    """A mesh, and which of its axes split the rows and the columns of the user's matrix.

    An empty mesh stands for the one device that the arrays are on.
    """

    mesh: AnyMesh
    row_axes: Axes
    column_axes: Axes
    b_spec: P | None = None  # the second of a pair of in_specs
    batch_axes: tuple[Axes, ...] = ()  # those that split each leading axis
    manual: bool = False  # the user's shard_map has split the matrix already

    @property
    def axes(self) -> Axes:
        """The axes that the work is spread over. It is repeated along any other."""
        return self.row_axes + self.column_axes

    @property
    def free_axes(self) -> Axes:
        """The axes that no ``shard_map`` of the user's has taken."""
        return tuple(axis for axis in self.mesh.axis_names if axis not in self.mesh.manual_axes)

    @property
    def parts(self) -> int:
        return self.count(self.axes)

    @property
    def own_grid(self) -> GridShape | None:
        """The grid of the user's blocks, if they are split both ways."""
        rows, columns = self.count(self.row_axes), self.count(self.column_axes)
        return (rows, columns) if min(rows, columns) > 1 else None

    @property
    def platform(self) -> str:
        """``"cpu"``, ``"gpu"`` or ``"tpu"``."""
        platform = platform_of(self.mesh)
        return "gpu" if platform in ("cuda", "rocm") else platform

    @property
    def single_process(self) -> bool:
        if isinstance(self.mesh, Mesh):
            return not self.mesh.is_multi_process
        return self.mesh.empty or jax.process_count() == 1

    @property
    def spec(self) -> P:
        return P(self.row_axes or None, self.column_axes or None)

    def even(self, spec: P, shape: Sequence[int]) -> P:
        """``spec``, less the entries that cannot split ``shape`` into equal shards."""
        pairs = zip(spec, shape, strict=False)
        return P(*(e if size % self.count(entry_axes(e)) == 0 else None for e, size in pairs))

    def padded(self, spec: P, shape: Sequence[int]) -> tuple[int, ...]:
        """The least shape that holds ``shape``, and that ``spec`` splits into equal shards."""
        counts = (self.count(entry_axes(entry)) for entry in spec)
        return tuple(itertools.starmap(round_up, itertools.zip_longest(shape, counts, fillvalue=1)))

    def of_result(self, spec: P, shape: Sequence[int]) -> P:
        """As `even`, but axes that do not divide their side of a matrix take the other if they can.

        A single column stands for a vector, which has no other side.
        """
        even = self.even(spec, shape)
        if even == spec or len(spec) != 2 or 0 in shape or shape[1] == 1:
            return even
        rows, columns = map(entry_axes, spec)
        for moved in (P(rows + columns, None), P(None, columns + rows)):
            if self.even(moved, shape) == moved:
                return moved
        return even

    def batch_spec(self, batch: Sequence[int]) -> P:
        """An entry for each leading axis."""
        entries = ((),) * len(batch) + self.batch_axes
        return self.even(P(*(e or None for e in entries[len(entries) - len(batch) :])), batch)

    def boundary_spec(self, spec: P, shape: Sequence[int] | None, batch: Sequence[int]) -> P:
        """How a batch of results leaves ``jit``."""
        return P(*self.batch_spec(batch), *(self.of_result(spec, shape) if shape else spec))

    def count(self, axes: Axes) -> int:
        return math.prod(self.mesh.shape[axis] for axis in axes)


def entry_axes(entry: str | Axes | None) -> Axes:
    """The axes in one entry of a PartitionSpec."""
    if entry is None:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)
