"""The verified product of two matrices."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._backends.operators import grid_of_larger, on_grid
from jaxmg._blas.gemm import panel_width
from jaxmg._checks.product import verdict_on_product
from jaxmg._checks.screen import Screened
from jaxmg._core.scaling import rescaled, roomy_exponent
from jaxmg._core.status import first_failure
from jaxmg._drivers.driver import Changes, Outcome, Screen, driver
from jaxmg._matrix import DistMatrix, Distribution, Grid, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Costs, Footprint, Plan, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.time_model import SOLVE_ON_GPUS

_SPEED = Speed(2, Costs(9, 0, 2.5e6), SOLVE_ON_GPUS._replace(idle_tiles=0), {}, Traffic(1, 1))
MATMUL = Routine("matmul", None, _SPEED, Footprint({}, columns_of_panels), 3, takes_b=True)


def _check(
    plan: Plan, a: Screened, b: Screened, found: Outcome, width: int | None = None, **_: object
) -> Array:
    sides = *found.x.shape, a.matrix.columns.size
    return verdict_on_product(a, b, found.x, width or panel_width(sides, plan.grid.size))


def _d_product(
    plan: Plan, found: Outcome, a: DistMatrix, b: DistMatrix, da: Tangent, db: Tangent, **_: object
) -> Changes:
    """dC = dA B + A dB"""
    return {"x": total([da and da @ b, db and a @ db])}


@driver(screen=[Screen(is_square=False)] * 2, check=_check, results=["x"], tangent=_d_product)
def product(
    plan: Plan,
    a: Screened,
    b: Screened,
    target: Distribution,
    grid: Grid | None = None,
    width: int | None = None,
) -> Outcome:
    """A B, verified. By default it is computed on the grid of the larger operand."""
    grid = grid or grid_of_larger(a.matrix, b.matrix)
    # Tiny terms are made O(1), or XLA would take many of them for zero.
    largest = a.fingerprint.largest_exponent + b.fingerprint.largest_exponent
    power = jnp.where(largest < -roomy_exponent(a.matrix.dtype), -largest, 0)
    blocks = target if target.grid in (grid, grid.T) else Distribution.blocks(target.shape, grid)
    c = plan.backend.gemm(on_grid(a.matrix, grid), on_grid(b.matrix, grid), blocks, width, power)
    return Outcome(c.of(rescaled(c.local, -power)).to(target), jnp.int32(0))


@driver(donates_to="x")
def matmul(plan: Plan, a: DistMatrix, b: DistMatrix, trans: tuple[str, str]) -> Outcome:
    """op(A) op(B)"""
    target = a.distribution
    a, b = map(_op, (a, b), trans)
    if plan.is_empty:
        return Outcome(a @ b, jnp.int32(0))
    target = target.resized((a.rows.size, b.columns.size))
    return product(plan, a, b, target=target, grid=plan.operators.grid, width=plan.layout.tile)


def unverified_matmul(
    plan: Plan, a: DistMatrix, b: DistMatrix, trans: tuple[str, str]
) -> DistMatrix:
    """As in BLAS, NaN and Inf spread only along their row of A or their column of B."""
    return _op(a, trans[0]) @ _op(b, trans[1])


def _op(a: DistMatrix, trans: str) -> DistMatrix:
    return {"N": a, "T": a.T, "C": a.H}[trans]


def mixed_product(plan: Plan, a: DistMatrix, b: DistMatrix, target: Distribution) -> Outcome:
    """`product` within an opaque driver, for operands whose types may differ."""
    if b.dtype.kind == "c" and a.dtype.kind != "c":
        # Two real products take half the flops. The second waits, so as to reuse memory.
        real = mixed_product(plan, a, b.map(jnp.real), target)
        imaginary = mixed_product(plan, a, b.map(jnp.imag).where(real.status == 0), target)
        x = real.x.of(lax.complex(real.x.local, imaginary.x.local))
        return Outcome(x, first_failure(real.status, imaginary.status))
    dtype = jnp.result_type(a.dtype, b.dtype)
    return product(plan, a.astype(dtype), b.astype(dtype), target=target)
