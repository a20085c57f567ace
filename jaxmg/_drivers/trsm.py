"""Triangular systems. A triangle is its own factor, so the rest is as for any solve."""

import jax
import jax.numpy as jnp

from jaxmg._checks.screen import Survey
from jaxmg._core.numerics import extremes, largest_part
from jaxmg._core.scaling import Scaling, exponent, power_for, rescaled
from jaxmg._core.slicing import pad_to
from jaxmg._drivers.factor import LocalFactor, factorise
from jaxmg._drivers.products import past_diagonal
from jaxmg._drivers.solve import Operator, System, solve
from jaxmg._kernels.dense import Triangle, first_zero
from jaxmg._matrix.redistribute import distribute
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.cost_model import Costs, Footprint, Routine, Speed, Traffic
from jaxmg._planning.memory_model import columns_of_panels
from jaxmg._planning.plan import Plan
from jaxmg._planning.time_model import SOLVE_ON_GPUS

# For as many right-hand sides as rows. A few take little time with any tile.
_SPEED = Speed(1, Costs(9, 1.0, 2.5e6), SOLVE_ON_GPUS, {}, Traffic(1, 1))
_FOOTPRINT = Footprint({"xla": 1.1, "local": 2.1}, columns_of_panels)
TRSM = Routine("trsm", None, _SPEED, _FOOTPRINT, 1, takes_b=True, matrix_name="t")


def trsm(
    plan: Plan,
    block: jax.Array,
    b: jax.Array,
    view: ArgSpec,
    lower: bool,
    trans: str,
    unit_diagonal: bool,
) -> tuple:
    by_columns, limits = plan.matrix.transposed, jnp.finfo(plan.dtype)

    def store(block: jax.Array, surveyed: Survey, _: jax.Array) -> LocalFactor:
        # The reciprocal of a diagonal entry must not be subnormal, nor a part of it that counts.
        highest = -limits.minexp - limits.nmant * jnp.iscomplexobj(block) - 2
        largest = surveyed.largest_exponent
        power = power_for(largest, largest - highest, plan.dtype)
        # Rows of T are the conjugates of the columns of T^H, which serves as well.
        block = pad_to(block if by_columns else block.conj(), plan.distribution.packed_shape)
        t = distribute(rescaled(block, power), plan.distribution)
        diagonal = largest_part(t.diagonal())
        scaling = Scaling(power, largest + power, exponent(extremes(diagonal)[0]))
        return LocalFactor(t.packed, first_zero(diagonal), surveyed, scaling)

    past = past_diagonal(len(block), plan.layout.size, plan.axes)
    block = jnp.where(past <= 0 if lower != by_columns else past >= 0, block.astype(plan.dtype), 0)
    block = jnp.where(past == 0, 1, block) if unit_diagonal else block
    shard = factorise(plan, block, store, None, hermitian=False)
    operator = (_LOWER if lower else _UPPER).with_trans(trans)
    return *solve(plan, shard, b, operator, view, plan.dtype), shard.packed


def _operator(lower: bool) -> Operator:
    def invert(system: System, x: jax.Array, adjoint: bool) -> jax.Array:
        if system.plan.matrix.transposed:
            return system.substitute(x, Triangle(lower, adjoint))
        return system.substitute(x, Triangle(not lower, not adjoint))

    return Operator(invert)


_LOWER, _UPPER = _operator(True), _operator(False)
