"""The plan for a matrix of any shape, and the way from the user's blocks to rows and back."""

import dataclasses
import functools

import jax
from jax.sharding import PartitionSpec as P

from jaxmg._core.numerics import standard_promotion
from jaxmg._drivers.products import own_rows, transposed, whole_rows
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import entry_axes
from jaxmg._matrix.redistribute import transpose
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.plan import Plan

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class RectangularPlan(Plan):
    """Its layout is that of the rows of the matrix, and has the size 0 if that has no entry."""

    shape: tuple[int, int] = (0, 0)  # of the matrix that is worked on
    is_flipped: bool = False  # that is the transpose of the user's

    @property
    def given_shape(self) -> tuple[int, int]:
        return (self.shape[1], self.shape[0]) if self.is_flipped else self.shape

    @property
    def short(self) -> int:
        return min(self.shape)

    @functools.cached_property
    def distribution(self) -> Distribution:
        """Of the adjoint, as `_algorithms/qr` stores it."""
        grid = Grid(self.axes, self.grid_rows, self.layout.parts // self.grid_rows)
        return Distribution.of(self.shape[::-1], (self.layout.tile,) * 2, grid)

    @functools.cached_property
    def matrix(self) -> ArgSpec:
        return self.view(self.given_shape)

    @property
    def summary(self) -> str:
        return f"shape={self.shape}, dtype={self.dtype}, backend={self.backend!r}"

    @property
    def square(self) -> Plan:
        """For a matrix of the shorter side, in blocks of rows."""
        placement = dataclasses.replace(self.placement, row_axes=self.axes, column_axes=())
        layout = Layout.fitted(self.short, self.layout.tile, self.layout.parts)
        return Plan(placement, layout, self.backend, self.dtype, grid_rows=self.grid_rows)

    def view(self, shape: Shape, spec: P | None = None) -> ArgSpec:
        """Of a matrix with that spec, by default the input's."""
        placement = self.placement
        spec = placement.spec if spec is None else spec
        rows, columns = map(entry_axes, spec)
        if placement.manual and (placement.even(spec, shape) != spec or not rows + columns):
            return ArgSpec(shape, P(None, None))  # whole, since blocks must be equal
        return ArgSpec(shape, spec, bool(self.axes and columns and not rows), split=True)

    def view_of_result(self, shape: Shape) -> ArgSpec:
        """Split on the side that it will leave by, which can spare two exchanges."""
        placement = self.placement
        final = placement.of_result(placement.spec, shape)
        changes_sides = final != placement.even(placement.spec, shape) and not placement.manual
        return self.view(shape, final if changes_sides and not placement.own_grid else None)


def rows_from(plan: Plan, block: jax.Array, view: ArgSpec, flip: bool = False) -> jax.Array:
    """From the user's block of a matrix, this device's rows of it, or of its transpose."""
    assert view.shape is not None
    if not view.split:
        return own_rows(block.T if flip else block, plan.axes)
    return flipped(plan, view.shape[view.transposed], block) if view.transposed != flip else block


def block_from(plan: Plan, rows: jax.Array, view: ArgSpec, flip: bool = False) -> jax.Array:
    """Undoes `rows_from`."""
    assert view.shape is not None
    if not view.split:
        whole = whole_rows(rows, view.shape[flip], plan.axes)
        return whole.T if flip else whole
    return flipped(plan, view.shape[flip], rows) if view.transposed != flip else rows


def flipped(plan: Plan, height: int, rows: jax.Array) -> jax.Array:
    """The rows of the transpose of a matrix of ``height`` rows."""
    return _exchanged(plan, height, rows) if plan.axes else rows.T


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _exchanged(plan: Plan, height: int, rows: jax.Array) -> jax.Array:
    """As `transposed`, but in strips, which spares two shards."""
    source, target = plan.layout.resized(height), plan.layout.resized(rows.shape[1])
    return plan.opaque(lambda rows: transpose(rows, source, target, plan.axes))(rows)


@_exchanged.defjvp
@standard_promotion()
def _(plan: Plan, height: int, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _exchanged(plan, height, *primals), transposed(tangents[0], height, plan.axes)
