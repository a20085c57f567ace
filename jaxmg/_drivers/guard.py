"""What a routine does with a square matrix, whatever its work: screen, compute, verify."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxmg._checks.screen import Survey, screen_hermitian, survey
from jaxmg._core.probes import PROBES
from jaxmg._core.progress import stage
from jaxmg._core.status import first_failure, if_ok
from jaxmg._planning.plan import Plan

Result = TypeVar("Result")


def guarded(
    plan: Plan,
    block: jax.Array,
    compute: Callable[[jax.Array, Survey, jax.Array], tuple[Result, jax.Array]],
    verify: Callable[[Result], jax.Array] | None,
    hermitian: bool,
    probes: int = PROBES,
) -> tuple[Result, jax.Array]:
    """The result, and the status of the first step that failed.

    Args:
        block: The user's, as the plan shows it to this device.
        compute: Gives a result and a status, from the block, its survey and the status so far. It
            runs on bad input too, since a ``cond`` around work in place can cost a copy.
        verify: Gives the status of a result that has none so far. None leaves that to a later step.
        hermitian: Whether the matrix has to be so.
        probes: How many the survey uses.
    """
    with stage("screen"):
        surveyed = survey(block, plan.axes, plan.matrix.transposed, probes)
        if hermitian:
            screened = screen_hermitian(block, surveyed, plan.axes, plan.is_promoted)
        else:
            screened = surveyed.finite_status
    result, computed = compute(block, surveyed, screened)
    status = first_failure(screened, computed)
    if verify is None or plan.layout.size == 0:
        return result, status
    with stage("verify"):
        return result, first_failure(status, if_ok(status, verify, lambda _: jnp.int32(0), result))
