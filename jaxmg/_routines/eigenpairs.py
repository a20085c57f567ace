"""What the eigenproblems share: which pairs are wanted, how they leave, and their derivative."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxmg._core.collectives import psum
from jaxmg._core.numerics import error_in_eps
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._matrix.redistribute import transpose
from jaxmg._routines.plan import Plan
from jaxmg._routines.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    times,
    transposed,
    without_padding,
)
from jaxmg._routines.shard import as_rows, no_tangent

# Eigenvalues within so many eps ||A|| of each other count as equal in a derivative.
_SMALLEST_GAP, _SMALLEST_GAP_IN_32_BITS = 8, 32
_WIDEST_GAP = 1 / 64  # of max|w|, or one sensitive value could count as equal to all


class Wanted(NamedTuple):
    subset: range  # of the ascending eigenvalues
    vectors: bool = True
    spare: bool = False  # without vectors: whether a block of scratch has to hold a donation

    @property
    def of_vectors(self) -> range:
        return self.subset if self.vectors else range(0)

    def count(self, plan: Plan) -> int:
        """Of the vectors, or the rows of scratch, that a device holds."""
        if self.vectors:
            return plan.layout.resized(len(self.subset)).block
        return plan.layout.block if self.spare else 0


class Solution(NamedTuple):
    """Rows of A are columns of conj(A). So if the user splits rows, the vectors are conjugated."""

    spectrum: jax.Array  # all the eigenvalues
    vectors: jax.Array  # this device's block of the wanted ones, each whole in a row
    status: jax.Array
    spreads: jax.Array | None = None  # the rounding of each wanted value, if not eps max|w|


class Eigenpairs(NamedTuple):
    w: jax.Array
    status: jax.Array
    block: jax.Array  # of V, as the user splits it
    widths: jax.Array  # within which another eigenvalue counts as equal to each
    cuts_cluster: jax.Array


def for_user(plan: Plan, wanted: Wanted, solution: Solution) -> Eigenpairs:
    (spectrum, v, status, spreads), subset, layout = solution, wanted.subset, plan.layout
    if wanted.vectors and not plan.matrix.transposed:
        v = transpose(v, layout.resized(len(subset)), layout.blocks, plan.axes).conj()
    w = spectrum[subset.start : subset.stop]
    if spreads is not None:
        widths = jnp.minimum(_margin(spectrum) * spreads, _WIDEST_GAP * _largest(spectrum))
    elif len(subset) < layout.size:
        widths = jnp.full_like(w, cluster_width(spectrum))
    else:
        widths = jnp.full_like(w, _SMALLEST_GAP * rounding_of(spectrum))
    gaps = jnp.diff(jnp.pad(spectrum, 1, constant_values=jnp.nan))
    cuts = (gaps[subset.start] <= widths[:1]) | (gaps[subset.stop] <= widths[-1:])
    return Eigenpairs(
        nan_unless_ok(status, w), status, nan_unless_ok(status, v), widths, cuts.any()
    )


def cluster_width(spectrum: jax.Array) -> jax.Array:
    """How far rounding may spread equal eigenvalues of a standard problem."""
    return _margin(spectrum) * rounding_of(spectrum)


def rounding_of(spectrum: jax.Array) -> jax.Array:
    return jnp.finfo(spectrum.dtype).eps * _largest(spectrum)


def _largest(spectrum: jax.Array) -> jax.Array:
    return jnp.abs(_finite(spectrum)).max(initial=0)


def _margin(spectrum: jax.Array) -> float:
    """32-bit types have no digits for a wide one."""
    is_wide = jnp.finfo(spectrum.dtype).bits == 64
    return 4 * error_in_eps(len(spectrum)) if is_wide else _SMALLEST_GAP_IN_32_BITS


def spreads_of_pencil(
    norms: tuple[jax.Array, jax.Array], w: jax.Array, lengths: jax.Array, errors: Any, size: int
) -> jax.Array:
    """The typical rounding of generalised eigenvalues, v^H r for a residual r of any direction.

    ``norms`` are those of A and B, ``lengths`` those of the vectors, and ``errors`` ||r|| / ||v||.
    """
    least = jnp.finfo(w.dtype).eps * (norms[0] + jnp.abs(_finite(w)) * norms[1])
    return jnp.maximum(errors, least) * lengths * lengths / size**0.5


def hermitian_tangent(plan: Plan, block: Any) -> jax.Array | None:
    """That of a user's block, as rows; or None if it is zero."""
    if isinstance(block, SymbolicZero):
        return None
    rows = as_rows(plan, block)
    return hermitian_part(rows, plan.axes) if plan.symmetrises else rows


def differentiate(
    plan: Plan,
    wanted: Wanted,
    solve: Callable[[Wanted], Eigenpairs],
    da: jax.Array | None,
    db: jax.Array | None = None,
    dp: jax.Array | None = None,
) -> tuple[Eigenpairs, Eigenpairs]:
    """The pairs and their tangents, from the rows of dA and dB, where None is zero.

    With R = dA V - dB V diag(w): dw = diag(V^H R), which needs only the wanted vectors. For all
    vectors U and their values u, dV = U X, where X_ij = (U^H R)_ij / (w_j - u_i). Between equal
    eigenvalues, whose vectors have no derivative, X is -U^H dB V / 2, which keeps V^H B V = I.
    If the vectors are held within the range of a projector P, dV also gets dP V.
    """
    axes, size, count = plan.axes, plan.layout.size, len(wanted.subset)

    def rows_of(pairs: Eigenpairs) -> jax.Array:
        block = pairs.block
        rows = transposed(block, len(pairs.w), axes) if plan.matrix.transposed else block
        return without_padding(rows, size, axes)

    if count == 0:
        return (none := solve(wanted)), no_tangent(none)
    pairs = solve(Wanted(wanted.subset))
    if count < size:
        pairs = pairs._replace(
            status=first_failure(pairs.status, flag(pairs.cuts_cluster, Status.NO_DERIVATIVE))
        )
    v, w = rows_of(pairs), _finite(pairs.w)
    db_v = None if db is None else times(db, v, axes)
    r = sum(([] if da is None else [times(da, v, axes)]) + ([] if db_v is None else [-db_v * w]))
    r = r * nan_unless_ok(pairs.status, jnp.ones((), v.dtype))
    dw = vary(psum((v.conj() * r).real.sum(0), axes), varying_axes(w))
    if not wanted.vectors:
        scratch = vary(jnp.zeros((wanted.count(plan), size), v.dtype), varying_axes(w))
        pairs = pairs._replace(block=scratch)
        return pairs, no_tangent(pairs)._replace(w=dw)

    # Under jit, this second solve is dropped if only the values count.
    every = pairs if count == size else solve(Wanted(range(size)))
    u, gaps = rows_of(every), w - own_entries(_finite(every.w), axes)
    equal = jnp.abs(gaps) <= jnp.maximum(pairs.widths, own_entries(every.widths, axes))
    among_equal = 0 if db_v is None else -adjoint_times(u, db_v, axes) / 2
    x = jnp.where(equal, among_equal, adjoint_times(u, r, axes) / jnp.where(equal, 1, gaps))
    dv = times(u, x, axes) + (0 if dp is None else times(dp, v, axes))
    block = transposed(dv, size, axes) if plan.matrix.transposed else dv
    return pairs, no_tangent(pairs)._replace(w=dw, block=block)


def _finite(w: jax.Array) -> jax.Array:
    """A dropped pair has the value +inf, and a zero vector, so any value may stand for it."""
    return jnp.where(jnp.isinf(w), 0, w)
