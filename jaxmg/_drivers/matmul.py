"""The product of two matrices.

A device gets its block of each as the user has split it. Read a column to a row, that is its part
of the transpose, so C^T = op(B^T) op(A^T) needs no copy of either on the user's own grid.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxmg._blas.gemm import Operand, gemm
from jaxmg._checks.product import Sketch, verdict_on_product
from jaxmg._core import numerics
from jaxmg._core.collectives import Axes, resplit
from jaxmg._core.integers import round_up
from jaxmg._core.scaling import rescaled, roomy_exponent
from jaxmg._core.slicing import pad_to
from jaxmg._core.status import first_failure, nan_unless_ok
from jaxmg._drivers.factor import no_tangent
from jaxmg._drivers.products import times, transposed
from jaxmg._kernels.moves import zeros_after
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid, GridShape
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.redistribute import distribute, undistribute
from jaxmg._planning.cost_model import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.plan import Plan
from jaxmg._planning.time_model import SOLVE_ON_GPUS

Shape = tuple[int, int]

_PANELS_PER_SHARD, _NARROWEST_PANEL, _WIDEST_PANEL = 6, 32, 1024
_SPEED = Speed(2, Costs(9, 0, 2.5e6), SOLVE_ON_GPUS._replace(idle_tiles=0), {}, Traffic(1, 1))
MATMUL = Routine("matmul", None, _SPEED, Footprint({}, columns_of_panels), 3, takes_b=True)


class Use(NamedTuple):
    """How a matrix of this shape enters the product."""

    shape: Shape
    transposed: bool = False
    conjugated: bool = False

    @property
    def H(self) -> "Use":
        return Use(self.shape, not self.transposed, not self.conjugated)

    @property
    def result_shape(self) -> Shape:
        return (self.shape[1], self.shape[0]) if self.transposed else self.shape

    def conj(self, x: jax.Array) -> jax.Array:
        return x.conj() if self.conjugated else x


class Product(NamedTuple):
    a: Use
    b: Use
    grid: GridShape  # over the rows and the columns of C

    @property
    def shape(self) -> Shape:
        return self.a.result_shape[0], self.b.result_shape[1]


class _Blocks(NamedTuple):
    """How the user splits all three matrices. A side that is split is padded as if all did so."""

    row_axes: Axes
    column_axes: Axes

    @classmethod
    def of(cls, plan: Plan) -> "_Blocks":
        placement = plan.placement
        return cls(placement.row_axes, placement.column_axes) if plan.axes else cls((), ())

    @property
    def axes(self) -> Axes:
        return self.row_axes + self.column_axes

    @property
    def grid(self) -> GridShape:
        return lax.axis_size(self.row_axes), lax.axis_size(self.column_axes)

    def own_shape(self, shape: Shape) -> Shape:
        rows, columns = (
            round_up(size, lax.axis_size(self.axes)) // parts if split else size
            for size, parts, split in zip(shape, self.grid, self, strict=True)
        )
        return rows, columns

    def as_rows(self, block: jax.Array, shape: Shape) -> jax.Array:
        """This device's block of whole rows."""
        if not self.column_axes:
            return block
        padded = pad_to(block, (round_up(len(block), self.grid[1]), block.shape[1]))
        return resplit(padded, self.column_axes, split=0, join=1)[:, : shape[1]]

    def from_rows(self, rows: jax.Array, shape: Shape) -> jax.Array:
        if not self.column_axes:
            return rows
        height, width = self.own_shape(shape)
        padded = pad_to(rows, (len(rows), width * self.grid[1]))
        return resplit(padded, self.column_axes, split=1, join=0)[:height]


def matmul(plan: Plan, a: jax.Array, b: jax.Array, product: Product) -> tuple[jax.Array, ...]:
    """The status, and this device's block of op(A) op(B)."""
    a, b = a.astype(plan.dtype), b.astype(plan.dtype)
    if plan.layout.size == 0:
        return jnp.int32(0), _whole(a, b, product)
    return _matmul(plan, product, a, b)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _matmul(plan: Plan, product: Product, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    return plan.opaque(functools.partial(_verified, plan, product))(a, b)


def multiply_rows(
    plan: Plan, a: jax.Array, b: jax.Array, of_a: Use, of_b: Use
) -> tuple[jax.Array, ...]:
    """As `matmul`, for blocks of rows, within the opaque part of another routine."""
    if jnp.iscomplexobj(b) and not jnp.iscomplexobj(a):
        # Two real products take half the flops. The second waits, so as to reuse memory.
        first, real = multiply_rows(plan, a, b.real, of_a, of_b)
        rest = jnp.where(first == 0, of_b.conj(b).imag, 0)
        second, imaginary = multiply_rows(plan, a, rest, of_a, of_b)
        return first_failure(first, second), lax.complex(real, imaginary)
    dtype, parts = jnp.result_type(a, b), plan.layout.parts
    product = Product(of_a, of_b, (parts, 1))
    return _verified(_on_rows(plan, product, dtype), product, a.astype(dtype), b.astype(dtype))


def product_of_rows(
    plan: Plan, a: jax.Array, b: jax.Array, of_a: Use, of_b: Use
) -> tuple[jax.Array, ...]:
    """As `multiply_rows`, with its derivative, outside an opaque part."""
    product = Product(of_a, of_b, (plan.layout.parts, 1))
    return matmul(_on_rows(plan, product, jnp.result_type(a, b)), a, b, product)


def _on_rows(plan: Plan, product: Product, dtype: jnp.dtype) -> Plan:
    placement = dataclasses.replace(plan.placement, row_axes=plan.axes, column_axes=())
    middle = sorted((*product.shape, product.a.result_shape[1]))[1]
    layout = dataclasses.replace(plan.layout, tile=panel_width(middle, plan.layout.parts))
    return Plan(placement, layout, plan.backend, dtype)


def panel_width(size: int, parts: int) -> int:
    """A sixth of a shard, within bounds."""
    steps = size // (parts * _PANELS_PER_SHARD * _NARROWEST_PANEL)
    return min(max(steps, 1) * _NARROWEST_PANEL, _WIDEST_PANEL)


def _verified(plan: Plan, product: Product, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    blocks = _Blocks.of(plan)

    def sketch(block: jax.Array, use: Use) -> Sketch:
        found = Sketch.of(block, use.shape, blocks)
        found = found.conj() if use.conjugated else found
        return found.T if use.transposed else found

    of_a, of_b = sketch(a, product.a), sketch(b, product.b)
    # Tiny terms are made O(1), or XLA would take many of them for zero.
    largest = of_a.largest_exponent + of_b.largest_exponent
    power = jnp.where(largest < -roomy_exponent(plan.dtype), -largest, 0)
    if plan.module.IS_DISTRIBUTED:
        c = rescaled(_on_grid(plan, product, a, b, power), -power)
    else:
        c = rescaled(_whole(rescaled(a, power), b, product), -power)
    verdict = verdict_on_product(of_a, of_b, Sketch.of(c, product.shape, blocks), plan.layout.tile)
    status = first_failure(of_a.finite_status, of_b.finite_status, verdict)
    return status, nan_unless_ok(status, c)


def _whole(a: jax.Array, b: jax.Array, product: Product) -> jax.Array:
    pairs = (a, product.a), (b, product.b)
    return numerics.matmul(*(use.conj(x.T if use.transposed else x) for x, use in pairs))


def _on_grid(
    plan: Plan, product: Product, a: jax.Array, b: jax.Array, power: jax.Array
) -> jax.Array:
    blocks, (rows, columns) = _Blocks.of(plan), product.grid
    is_own = product.grid == blocks.grid
    grid = Grid(blocks.column_axes + blocks.row_axes if is_own else plan.axes, columns, rows)

    def of_transpose(shape: Shape) -> Distribution:
        tile = plan.layout.tile if grid.rows > 1 else max(shape)  # one row needs only blocks
        height, width = (Layout.fitted(size, tile, grid.size).tile for size in shape)
        height, width = blocks.own_shape(shape) if is_own else (height, width)
        return Distribution.of((shape[1], shape[0]), (width, height), grid)

    def operand(block: jax.Array, use: Use) -> Operand:
        distribution = of_transpose(use.shape)
        if is_own:
            return Operand(DistMatrix(block, distribution), use.transposed, use.conjugated)
        padded = pad_to(blocks.as_rows(block, use.shape), distribution.packed_shape)
        return Operand(distribute(padded, distribution), use.transposed, use.conjugated)

    distribution = of_transpose(product.shape)
    shape = blocks.own_shape(product.shape) if is_own else distribution.packed_shape
    zeros = zeros_after(shape, power.astype(plan.dtype))
    c = DistMatrix(zeros, distribution) if is_own else DistMatrix.unpack(zeros, distribution)
    c = gemm(c, operand(b, product.b), operand(a, product.a), plan.layout.tile, power)
    return c.local if is_own else blocks.from_rows(undistribute(c), product.shape)


@functools.partial(_matmul.defjvp, symbolic_zeros=True)
@numerics.standard_promotion()
def _(plan: Plan, product: Product, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """dC = op(dA) op(B) + op(A) op(dB)"""
    blocks, (a, b), (da, db) = _Blocks.of(plan), primals, tangents

    def rows_of(block: jax.Array, use: Use) -> jax.Array:
        rows = use.conj(blocks.as_rows(block, use.shape))
        return transposed(rows, use.shape[0], blocks.axes) if use.transposed else rows

    dc: Any = sum(
        times(rows_of(left, product.a), rows_of(right, product.b), blocks.axes)
        for left, right, moving in ((da, b, da), (a, db, db))
        if not isinstance(moving, SymbolicZero)
    )
    status, c = _matmul(plan, product, a, b)
    dc = blocks.from_rows(dc, product.shape) * nan_unless_ok(status, jnp.ones((), plan.dtype))
    return (status, c), (no_tangent(status), dc)
