"""Turns the right-hand sides of a square matrix into a block of rows, and back."""

from collections.abc import Callable

import jax

from jaxmg._core.status import first_failure, spoilt_unless_ok
from jaxmg._drivers.products import own_rows, transposed, whole_rows
from jaxmg._drivers.solve import agreed_status
from jaxmg._planning.arg_spec import ArgSpec
from jaxmg._planning.plan import Plan


def on_rows(
    plan: Plan,
    function: Callable[[jax.Array], tuple],
    status: jax.Array,
    b: jax.Array,
    view: ArgSpec,
) -> tuple[jax.Array, jax.Array]:
    """A result like ``b``, and a status. ``function`` gives them for this device's rows."""
    size, axes = plan.layout.size, plan.axes
    if b.size == 0:
        return b, status
    if not view.split:
        x, found = function(own_rows(b.T, axes))
        x = whole_rows(x, size, axes).T
    elif view.transposed:
        x, found = function(transposed(b, view.column_count, axes))
        x = transposed(x, size, axes)
    else:
        x, found = function(b)
    status = first_failure(agreed_status(plan, status, b, view), found)
    return spoilt_unless_ok(status, x), status
