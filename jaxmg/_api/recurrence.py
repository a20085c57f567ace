"""First-order linear recurrences, split along time."""

import contextlib
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import require_array, working_type
from jaxmg._core.collectives import position
from jaxmg._core.integers import round_up
from jaxmg._core.slicing import pad_to
from jaxmg._core.types import Matrix
from jaxmg._drivers import recurrence
from jaxmg._launch import chains as split
from jaxmg._launch.moving import move_all
from jaxmg._launch.whole_function import takes_sharded_matrices
from jaxmg._matrix import AnyMesh, Placement


@takes_sharded_matrices
def linear_recurrence(
    a: Matrix,
    b: Matrix,
    x0: Any = None,
    mesh: AnyMesh | None = None,
    in_specs: P | None = None,
    *,
    reverse: bool = False,
) -> Array:
    """x[t] = a[t] * x[t - 1] + b[t] along axis 0, which the devices may split.

    Args:
        a: The coefficients, of shape (T, ...). They may be zero, negative or complex.
        b: The terms, of shape (T, ...). The trailing axes of ``a``, ``b`` and ``x0`` broadcast.
        x0: The value before the first step. The default is zero.
        mesh: The devices to use, as in `syevd`. The work is split as ``b`` or ``a`` visibly is,
            and otherwise along axis 0.
        in_specs: The spec of ``x``, to choose the split. Inside ``shard_map``, pass this device's
            steps and the whole chain's ``x0``, and name the axis that splits the steps, as in
            ``P("x")``. Without that, each device has chains of its own.
        reverse: Whether to run backwards: x[t] = a[t] * x[t + 1] + b[t].

    Returns:
        ``x``, of shape (T, ...), split like the work.
    """
    arrays = {"b": require_array("b", b), "a": require_array("a", a)}
    if x0 is not None:
        arrays["x0"] = jnp.asarray(x0) if np.isscalar(x0) else require_array("x0", x0)
    b, a, *start = arrays.values()
    shape = _shape_of_x(a.shape, b.shape, np.shape(x0))
    dtype = working_type(**arrays)
    whole = [x for x in (b, a) if x.ndim == len(shape)]
    rank = len(shape) if whole or in_specs is not None else 1
    placement = split.place(whole or [b, a], mesh, in_specs, rank, 0, lambda _: 0)
    spec = split.spec_of(placement, shape, 0)
    specs = [placement.even(spec if x.shape == shape else P(spec[0]), x.shape) for x in (b, a)]
    moved = move_all(placement, [b, a, *start], [*specs, *[P()] * len(start)], [()] * len(arrays))
    options = {"shape": shape, "dtype": dtype, "reverse": bool(reverse)}
    return split.call(_on_mesh, placement, moved, (placement.even(spec, shape),), **options)[0]


def _shape_of_x(a: tuple[int, ...], b: tuple[int, ...], x0: tuple[int, ...]) -> tuple[int, ...]:
    if a and a[:1] == b[:1]:
        with contextlib.suppress(ValueError):
            return (a[0], *np.broadcast_shapes(a[1:], b[1:], x0))
    raise ValueError(
        "a and b must have shapes (T, ...) whose trailing axes broadcast, also with x0, got "
        f"{a}, {b} and {x0}."
    )


def _on_mesh(
    placement: Placement,
    mesh: AnyMesh,
    *arrays: Array,
    shape: tuple[int, ...],
    dtype: np.dtype,
    reverse: bool,
) -> tuple[Array]:
    def stretched(x: Array) -> Array:
        return jnp.broadcast_to(jnp.expand_dims(x, range(1, 1 + len(shape) - x.ndim)), shape)

    b, a, *start = (x.astype(dtype) for x in arrays)
    b, a = stretched(b), stretched(a)
    if b.size == 0:
        return (split.on_every_device(a + b, mesh),)
    if start:
        is_first = lax.broadcasted_iota(jnp.int32, shape, 0) == (len(b) - 1 if reverse else 0)
        if placement.manual:
            is_first &= position(placement.axes) == (placement.parts - 1 if reverse else 0)
        b = b + jnp.where(is_first, a, 0) * jnp.where(is_first, start[0], 0)
    padded = round_up(len(b), split.parts_to_make(placement)), *shape[1:]
    spec = split.spec_of(placement, shape, 0)
    native = split.is_native(placement)
    solve = functools.partial(recurrence.linear_recurrence, native=native, reverse=reverse)
    x = split.per_device(solve, placement, mesh, spec, spec)(pad_to(a, padded), pad_to(b, padded))
    return (x[: len(b)],)
