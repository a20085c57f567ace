"""Tridiagonal systems, split along their length or along a batch."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec as P

from jaxmg._arguments import Matrix, require_array, working_type
from jaxmg._chains import split
from jaxmg._chains.pivoted import Rows, solve_by_pivoting
from jaxmg._chains.refined import refine, solve_once
from jaxmg._chains.turns import unless
from jaxmg._collectives import Axes, pmax, pmin, position
from jaxmg._kernels.dispatch import Spec, kernel, like
from jaxmg._layout import round_up
from jaxmg._numerics import largest_part
from jaxmg._placement import AnyMesh, Placement
from jaxmg._plan import bare_if_single
from jaxmg._scaling import Scaling, exponent, ldexp
from jaxmg._status import Status, nan_unless_ok
from jaxmg._strips import indices
from jaxmg._varying import uniformly_varying

# With fewer rows on a device, they are one segment, and taking turns is as fast as refinement.
_FEWEST_ROWS, _FEWEST_ROWS_ON_CPUS = 256, 1024
_TINY_SYSTEM = 64  # rows in all; not worth compiling a parallel pass for
_LONGEST_SEGMENT_ON_CPUS = 500  # eight of them stay in the cache


def tridiagonal_solve(
    dl: Matrix,
    d: Matrix,
    du: Matrix,
    b: Matrix,
    mesh: AnyMesh | None = None,
    in_specs: P | None = None,
    *,
    return_status: bool = False,
) -> Any:
    """Solves A x = b for a tridiagonal A, which need not be diagonally dominant.

    Args:
        dl: The entries A[i, i - 1], of shape (..., N). ``dl[..., 0]`` is ignored.
        d: The entries A[i, i], of the same shape.
        du: The entries A[i, i + 1], of the same shape. ``du[..., -1]`` is ignored.
        b: The right-hand sides, of shape (..., N, K) or (..., N).
        mesh: The devices to use, as in `syevd`. The work is split as ``d`` or ``b`` visibly is.
            Otherwise it is split along the first batch axis that the devices divide, or along N.
        in_specs: The spec of ``d``, to choose the split. Inside ``shard_map``, pass this device's
            rows and name the axis that splits them, as in ``P("x")``. Without that, each device
            has systems of its own.
        return_status: Whether to return ``status``.

    Returns:
        ``x`` with the shape of ``b``, split like the work, and ``status`` if it was asked for.
        That has the shape of the batch. It is 1 for a singular system, `Status.NON_FINITE` for NaN
        or Inf in the input and `Status.VERIFICATION_FAILED` for overflow, and that system's ``x``
        is then NaN.
    """
    arrays = {
        name: require_array(name, x) for name, x in {"d": d, "b": b, "dl": dl, "du": du}.items()
    }
    d, b, dl, du = arrays.values()
    if not (d.ndim and dl.shape == d.shape == du.shape and d.shape in (b.shape, b.shape[:-1])):
        raise ValueError(
            "dl, d and du must have one shape (..., N), and b that or (..., N, K), got "
            f"{dl.shape}, {d.shape}, {du.shape} and {b.shape}."
        )
    dtype, along = working_type(**arrays), d.ndim - 1

    def default_axis(parts: int) -> int:
        return next((i for i, size in enumerate(d.shape[:-1]) if size % parts == 0), along)

    placement = split.place([d, b, dl, du], mesh, in_specs, d.ndim, along, default_axis)
    spec = placement.even(split.spec_of(placement, b.shape, along), d.shape)
    moved = placement.move_all([dl, d, du, b], [spec] * 4, [()] * 4)
    out_specs = (spec, P(*spec[:along]))[: 1 + bool(return_status)]
    return bare_if_single(
        split.call(_on_mesh, placement, moved, out_specs, dtype=dtype, count=len(out_specs))
    )


def _on_mesh(
    placement: Placement, mesh: AnyMesh, *arrays: jax.Array, dtype: np.dtype, count: int
) -> tuple[jax.Array, ...]:
    dl, d, du, b = (x.astype(dtype) for x in arrays)
    *batch, size = d.shape
    if b.size == 0:  # it uses every array, since jit forgets the devices of unused ones
        x = split.on_every_device(b + jnp.expand_dims(dl + d + du, range(d.ndim, b.ndim)), mesh)
        status = jnp.isnan(x).any(range(len(batch), x.ndim)).astype(jnp.int32)
        return (x, pmax(status, placement.axes) if placement.manual else status)[:count]
    if extra := round_up(size, split.parts_to_make(placement)) - size:  # rows of a diagonal

        def padded(x: jax.Array) -> jax.Array:
            widths = [(0, extra * (axis == len(batch))) for axis in range(x.ndim)]
            return jnp.pad(x, widths)

        last = lax.stop_gradient(d[..., -1:])  # so that they have the system's scale
        d = jnp.where(indices(size + extra) < size, padded(d), jnp.where(last == 0, 1, last))
        dl, b = padded(dl), padded(b)
        du = padded(jnp.where(indices(size) < size - 1, du, 0))
    spec = split.spec_of(placement, d.shape, len(batch))
    solve = functools.partial(_on_device, native=split.is_native(placement))
    x, status = split.per_device(solve, placement, mesh, spec, (spec, P(*spec[:-1])))(dl, d, du, b)
    return (lax.slice_in_dim(x, 0, size, axis=len(batch)), status)[:count]


def _on_device(*arrays: jax.Array, native: bool, axes: Axes) -> tuple[jax.Array, jax.Array]:
    """Each derivative is one more solve."""
    (*batch, length), shape = arrays[1].shape, arrays[3].shape
    dl, d, du = (x.reshape(-1, length) for x in arrays[:3])
    b, constants = arrays[3].reshape(*d.shape, -1), lax.stop_gradient((dl, d, du))
    parts = lax.axis_size(axes)

    @uniformly_varying
    def solve(b: jax.Array, *diagonals: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = _linked(*diagonals, axes=axes)
        x, status = solve_whole(b, rows) if parts == 1 else _solve_shared(b, rows, native, axes)
        return nan_unless_ok(status[:, None, None], x), status

    def solve_transposed(_: Any, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        dl, d, du = constants
        return solve(b, split.neighbours(du, 1, -1, axes), d, split.neighbours(dl, 1, 1, axes))

    def multiply(x: jax.Array) -> jax.Array:
        before, after = (split.neighbours(x, 1, step, axes) for step in (-1, 1))
        return dl[..., None] * before + d[..., None] * x + du[..., None] * after

    x, status = lax.custom_linear_solve(
        multiply, b, lambda _, b: solve(b, *constants), solve_transposed, has_aux=True
    )
    read = *_linked(*constants, axes=axes).diagonals(), lax.stop_gradient(b)
    finite = jnp.stack([jnp.isfinite(v).all(range(1, v.ndim)) for v in read]).all(0)
    everywhere = pmin(jnp.stack([finite.astype(jnp.int32), status]), axes)
    status = jnp.where(everywhere[0], everywhere[1], jnp.int32(Status.NON_FINITE))
    return x.reshape(shape), status.reshape(batch)


def _linked(dl: jax.Array, d: jax.Array, du: jax.Array, *, axes: Axes) -> Rows:
    """The rows, without the two entries that lie outside the matrix."""
    is_end = jnp.stack([position(axes) == 0, position(axes) == lax.axis_size(axes) - 1])
    return Rows(dl, d, du, jnp.where(is_end, 0, jnp.stack([dl[:, 0], du[:, -1]], 1)))


def _solve_shared(b: jax.Array, rows: Rows, native: bool, axes: Axes) -> tuple[jax.Array, ...]:
    """In parallel where that is beyond doubt, and else as gtsv does."""

    def pivoted(*_: jax.Array) -> tuple[jax.Array, ...]:
        return (solve_by_pivoting if native else _solve_scaled_up)(b, rows, axes)

    systems, size = rows.d.shape
    is_short = size < (_FEWEST_ROWS_ON_CPUS if native else _FEWEST_ROWS)
    parts = lax.axis_size(axes)
    if size == 1 or size * parts <= _TINY_SYSTEM or (is_short and parts == 1):
        return pivoted()
    longest = _LONGEST_SEGMENT_ON_CPUS if native else size
    length = size if is_short else min(math.isqrt(size), longest)
    success = jnp.zeros(systems, jnp.int32)
    x, ends, done = solve_once(b, rows, length, axes)

    def refined(x: jax.Array, _: jax.Array) -> tuple[jax.Array, ...]:
        x, converged = refine(x.mT, ends, b, rows, length, axes)
        return unless(converged, pivoted, x.mT, success)

    return unless(done, pivoted if is_short else refined, x.mT, success)


def _solve_scaled_up(b: jax.Array, rows: Rows, axes: Axes) -> tuple[jax.Array, jax.Array]:
    """The lax forms flush subnormal numbers to zero, so a tiny A or x is lifted clear of them."""
    sizes = jnp.stack([largest_part(x) for x in rows.diagonals()]).max(0)
    extremes = [sizes.max(1, keepdims=True), -sizes.min(1, keepdims=True), largest_part(b).max(1)]
    largest, least, of_b = jnp.split(exponent(pmax(jnp.concatenate(extremes, 1), axes)), [1, 2], 1)
    power = jnp.clip(-3 - largest, 0, -jnp.finfo(b.dtype).minexp)
    # As if b had been scaled with A. The least row stands for the smallest pivot.
    scaling = Scaling(power, largest + power, least + power)
    lift = jnp.maximum(scaling.power_for_vectors(of_b + power, b.dtype), 0)[:, None]
    scale = ldexp(jnp.ones(power.shape, sizes.dtype), power)
    lifted = ldexp(b, power[:, None] + lift), Rows(*(x * scale for x in rows))
    x, status = solve_by_pivoting(*lifted, axes)
    return ldexp(x, -lift), status


@kernel(results=lambda b, _: [like(b), Spec(b.shape[:1], jnp.int32)])
def solve_whole(b: jax.Array, rows: Rows) -> tuple[jax.Array, ...]:
    """x and the status, of systems that one device holds whole. The native form is gtsv."""
    return _solve_shared(b, rows, False, ())
