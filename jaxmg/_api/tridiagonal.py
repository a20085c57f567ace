"""Tridiagonal systems, split along their length or along a batch."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from jaxmg._core.arguments import require_array, working_type
from jaxmg._core.collectives import pmax
from jaxmg._core.integers import round_up
from jaxmg._core.slicing import indices
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers import tridiagonal
from jaxmg._launch import chains as split
from jaxmg._launch.call import bare_if_single
from jaxmg._launch.moving import move_all
from jaxmg._launch.whole_function import takes_sharded_matrices
from jaxmg._matrix import AnyMesh, Placement


@takes_sharded_matrices
def tridiagonal_solve(
    dl: Matrix,
    d: Matrix,
    du: Matrix,
    b: Matrix,
    mesh: AnyMesh | None = None,
    in_specs: P | None = None,
    *,
    return_status: bool = False,
) -> Results:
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
    given = {"d": d, "b": b, "dl": dl, "du": du}
    arrays = {name: require_array(name, x) for name, x in given.items()}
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
    moved = move_all(placement, [dl, d, du, b], [spec] * 4, [()] * 4)
    out_specs = (spec, P(*spec[:along]))[: 1 + bool(return_status)]
    found = split.call(_on_mesh, placement, moved, out_specs, dtype=dtype, count=len(out_specs))
    return bare_if_single(found)


def _on_mesh(
    placement: Placement, mesh: AnyMesh, *arrays: Array, dtype: np.dtype, count: int
) -> tuple[Array, ...]:
    dl, d, du, b = (x.astype(dtype) for x in arrays)
    *batch, size = d.shape
    if b.size == 0:  # it uses every array, since jit forgets the devices of unused ones
        x = split.on_every_device(b + jnp.expand_dims(dl + d + du, range(d.ndim, b.ndim)), mesh)
        status = jnp.isnan(x).any(range(len(batch), x.ndim)).astype(jnp.int32)
        return (x, pmax(status, placement.axes) if placement.manual else status)[:count]
    if extra := round_up(size, split.parts_to_make(placement)) - size:  # rows of a diagonal

        def padded(x: Array) -> Array:
            widths = [(0, extra * (axis == len(batch))) for axis in range(x.ndim)]
            return jnp.pad(x, widths)

        last = lax.stop_gradient(d[..., -1:])  # so that they have the system's scale
        d = jnp.where(indices(size + extra) < size, padded(d), jnp.where(last == 0, 1, last))
        dl, b = padded(dl), padded(b)
        du = padded(jnp.where(indices(size) < size - 1, du, 0))
    spec = split.spec_of(placement, d.shape, len(batch))
    solve = functools.partial(tridiagonal.tridiagonal_solve, native=split.is_native(placement))
    x, status = split.per_device(solve, placement, mesh, spec, (spec, P(*spec[:-1])))(dl, d, du, b)
    return (lax.slice_in_dim(x, 0, size, axis=len(batch)), status)[:count]
