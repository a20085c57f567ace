"""Everything about a call that is decided before it is traced."""

import dataclasses
import functools

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._backends.choice import BACKENDS
from jaxmg._backends.operators import CallOperators
from jaxmg._backends.protocol import Backend
from jaxmg._core.collectives import Axes
from jaxmg._matrix import DistMatrix, Distribution, Grid, GridShape, Layout, Placement, Shape
from jaxmg._matrix.placement import entry_axes
from jaxmg._planning.arg_spec import ArgSpec


@dataclasses.dataclass(frozen=True)
class Plan:
    placement: Placement
    shape: Shape  # of the user's matrix
    layout: Layout  # of the side that all devices share; its size is 0 if there is no entry
    backend_name: str
    dtype: np.dtype
    grid_rows: int = 1  # of the grid that the factor is stored on
    product_grid: GridShape = (1, 1)
    # Not compared, so that the type of a factor does not depend on how its spec was found.
    has_default_spec: bool = dataclasses.field(default=False, compare=False)
    symmetrises: bool = True  # the tangent of a Hermitian matrix; some of JAX's functions do not
    is_promoted: bool = False  # the matrix was given in 32 bits or fewer, and the work is in 64
    keeps_padding: bool = False  # the matrix was a `ShardedMatrix`, as its factor's results will be
    needs_kernels: bool = False  # as in `Routine`

    def __getstate__(self) -> dict[str, object]:
        """A factor is pickled with its plan, whose cached values refer to modules."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.backend_name]

    @property
    def axes(self) -> Axes:
        """The axes that the work is split over."""
        return self.placement.axes if self.backend.IS_DISTRIBUTED else ()

    @property
    def has_kernels(self) -> bool:
        """Whether the work is done by our own algorithms."""
        return self.backend.IS_DISTRIBUTED or self.needs_kernels

    @property
    def is_empty(self) -> bool:
        return self.layout.size == 0

    @functools.cached_property
    def operators(self) -> CallOperators:
        return CallOperators(
            self.placement.mesh, self.backend, self.axes, self.product_grid, self.needs_kernels
        )

    @functools.cached_property
    def grid(self) -> Grid:
        return self.operators.grid.reshaped(self.grid_rows, self.layout.parts // self.grid_rows)

    def storage(self, shape: Shape) -> Distribution:
        """The tiles in which the algorithms keep a matrix of this shape."""
        tile = Layout.fitted(shape[1], self.layout.tile, self.layout.parts).tile
        return Distribution.of(shape, (tile, tile), self.grid)

    def blocks(self, shape: Shape, spec: P) -> Distribution:
        """Those of an array with this spec. If that names other axes than ours, XLA moves it."""
        rows, columns = map(entry_axes, spec)
        counts = self.placement.count(rows), self.placement.count(columns)
        if self.axes and rows + columns == self.axes:
            grid = self.grid.reshaped(*counts)
        elif self.axes and columns + rows == self.axes:
            grid = self.grid.reshaped(*counts[::-1]).T
        else:
            grid = self.grid.as_row if columns and not rows else self.grid.as_column
        return Distribution.blocks(shape, grid)

    def for_products(self, a: DistMatrix) -> DistMatrix:
        """A in the blocks that ``@`` gives, so that its many uses in a rule need not move it."""
        grid = self.operators.grid
        return a.to(Distribution.blocks(a.shape, grid.as_column if grid.is_line else grid))

    def matrix_spec(self, shape: Shape, spec: P | None = None) -> ArgSpec:
        """Of a matrix with that spec, by default the input's."""
        placement = self.placement
        spec = placement.spec if spec is None else spec
        # Inside shard_map blocks must be equal, or else each device has the whole matrix.
        if placement.manual and (placement.even(spec, shape) != spec or not any(spec)):
            return ArgSpec(shape, P(None, None), Distribution.blocks(shape, self.grid.alone))
        return ArgSpec(shape, spec, self.blocks(shape, spec), may_be_split=True)

    def result_spec(self, shape: Shape) -> ArgSpec:
        """Split on the side that it will leave by, which can spare two exchanges."""
        placement = self.placement
        final = placement.of_result(placement.spec, shape)
        changes_sides = final != placement.even(placement.spec, shape) and not placement.manual
        return self.matrix_spec(shape, final if changes_sides and not placement.own_grid else None)

    @functools.cached_property
    def input_spec(self) -> ArgSpec:
        return self.matrix_spec(self.shape)._replace(dtype=self.dtype)

    @functools.cached_property
    def factor_spec(self) -> ArgSpec:
        """Of the input's factor, which stays padded and sharded. QR stores the adjoint."""
        rows, columns = self.shape
        stored = (rows, columns) if columns == self.layout.size else (columns, rows)
        return self.packed_spec(self.storage(stored))

    def packed_spec(self, distribution: Distribution) -> ArgSpec:
        return ArgSpec(None, P(self.axes or None, None), distribution, may_be_split=True)

    def free_axes(self) -> Axes:
        """Those of our mesh that no ``shard_map`` has taken at this point of a trace."""
        if self.placement.mesh.empty or self.is_empty:
            return ()
        return jax.sharding.get_abstract_mesh().auto_axes
