"""When a dense routine takes over from an iteration, and when a cut has no derivative."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._core.collectives import pmax
from jaxmg._core.status import Status, flag
from jaxmg._core.varying import cond
from jaxmg._drivers.determined.clusters import Spacing, on_both_sides, tolerance
from jaxmg._drivers.driver import as_opaque
from jaxmg._planning import Plan


class _HasStatus(Protocol):
    @property
    def status(self) -> Array: ...


Result = TypeVar("Result", bound=_HasStatus)


def or_else(plan: Plan, iterate: Callable[..., Result], dense: Callable[..., Result]) -> Callable:
    """A function of some arrays, which calls ``dense`` with them if ``iterate`` has stalled."""

    def either(*arrays: object) -> Result:
        found = iterate(*arrays)
        status = found.status
        has_stalled = (status == Status.NO_CONVERGENCE) | (status == Status.VERIFICATION_FAILED)
        return cond(
            pmax(jnp.int32(has_stalled), plan.axes) > 0,
            lambda _: dense(*arrays),
            lambda found: found,
            found,
        )

    return one_at_a_time(plan, either)


def one_at_a_time(plan: Plan, function: Callable) -> Callable:
    """Under ``vmap`` every ``cond`` would run both branches. `as_opaque` does this for kernels."""

    def in_a_loop(*arrays: object) -> object:
        """A ``vmap`` traces the function again, after the opaque driver has returned."""
        return jax.custom_batching.sequential_vmap(as_opaque(plan, function))(*arrays)

    return function if plan.has_kernels else in_a_loop


def status_of_cut(spacing: Spacing) -> Array:
    """It fails if rounding may mix a wanted vector and a discarded one by too much."""
    before, after = on_both_sides(spacing.roundings)
    is_blurred = spacing.gaps * tolerance(spacing.gaps) < before + after
    return flag(spacing.cuts_cluster | is_blurred[0] | is_blurred[-1], Status.NO_DERIVATIVE)
