"""What the eigenproblems share: which pairs are wanted, how they leave, and their derivative."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxmg._core.collectives import psum
from jaxmg._core.status import Status, first_failure, flag, nan_unless_ok
from jaxmg._core.varying import vary, varying_axes
from jaxmg._drivers.determined.alarms import Alarms, alarmed
from jaxmg._drivers.determined.changes import Changes, Setting, Spectra
from jaxmg._drivers.determined.clusters import (
    Spacing,
    cluster_width,
    finite,
    in_generic_bases,
    largest_of,
    margin,
)
from jaxmg._drivers.determined.rules import checked
from jaxmg._drivers.factor import as_rows, no_tangent
from jaxmg._drivers.products import (
    adjoint_times,
    hermitian_part,
    own_entries,
    times,
    transposed,
    without_padding,
)
from jaxmg._matrix.redistribute import transpose
from jaxmg._planning.plan import Plan

_WIDEST_GAP = 1 / 64  # of max|w|, or one sensitive value could count as equal to all


class Wanted(NamedTuple):
    subset: range  # of the ascending eigenvalues
    vectors: bool = True
    spare: bool = False  # without vectors: whether a block of scratch has to hold a donation
    is_nested: bool = False  # a rule wants them, so only a second derivative moves them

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
    spacing: Spacing
    alarms: Alarms


def for_user(plan: Plan, wanted: Wanted, solution: Solution) -> Eigenpairs:
    (spectrum, v, status, spreads), subset, layout = solution, wanted.subset, plan.layout
    if wanted.vectors and not plan.matrix.transposed:
        v = transpose(v, layout.resized(len(subset)), layout.blocks, plan.axes).conj()
    w = spectrum[subset.start : subset.stop]
    if spreads is None:
        spacing = Spacing.of(spectrum, subset, cluster_width(spectrum)).narrowed()
    else:
        widths = jnp.minimum(margin(spectrum) * spreads, _WIDEST_GAP * largest_of(spectrum))
        spacing = Spacing.of(spectrum, subset, widths)
    w, v = nan_unless_ok(status, w), nan_unless_ok(status, v)
    return Eigenpairs(w, status, v, spacing, Alarms.silent(w))


def spreads_of_pencil(
    norms: tuple[jax.Array, jax.Array], w: jax.Array, lengths: jax.Array, errors: Any, size: int
) -> jax.Array:
    """The typical rounding of generalised eigenvalues, v^H r for a residual r of any direction.

    ``norms`` are those of A and B, ``lengths`` those of the vectors, and ``errors`` ||r|| / ||v||.
    """
    least = jnp.finfo(w.dtype).eps * (norms[0] + jnp.abs(finite(w)) * norms[1])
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
    vectors U and their values u, dV = U (X - U^H dB V / 2). X_ij is M_ij / (w_j - u_i), for the
    Hermitian M = U^H dA V - U^H dB V (w_j + u_i) / 2, and zero between equal eigenvalues: see
    `determined`. If the vectors are held within the range of a projector P, dV also gets dP V.
    """
    axes, size, subset = plan.axes, plan.layout.size, wanted.subset
    setting = Setting(axes, subset.start, wanted.is_nested)

    def rows_of(pairs: Eigenpairs) -> jax.Array:
        block = pairs.block
        rows = transposed(block, len(pairs.w), axes) if plan.matrix.transposed else block
        return without_padding(rows, size, axes)

    def block_of(rows: jax.Array) -> jax.Array:
        return transposed(rows, size, axes) if plan.matrix.transposed else rows

    if not subset:
        return (none := solve(wanted)), no_tangent(none)
    pairs = solve(Wanted(subset, is_nested=True))
    spacing = pairs.spacing
    if len(subset) < size:
        status = first_failure(pairs.status, flag(spacing.cuts_cluster, Status.NO_DERIVATIVE))
        pairs = pairs._replace(status=status)

    # The values of a graded matrix may be accurate, and distinct, within a cluster. So they keep
    # the solver's basis, unless this is a second derivative, whose check needs a generic one.
    v, w = rows_of(pairs), finite(pairs.w)
    v = in_generic_bases(v, spacing.clusters, is_nested=True) if wanted.is_nested else v
    db_v = None if db is None else times(db, v, axes)
    r = sum(([] if da is None else [times(da, v, axes)]) + ([] if db_v is None else [-db_v * w]))
    r = r * nan_unless_ok(pairs.status, jnp.ones((), v.dtype))
    changes, spectra = Changes((v.conj() * r).real.sum(0)), Spectra(spacing, None, spacing)
    if not wanted.vectors:
        dw = psum(checked(setting, spectra, w, pairs.alarms, changes).values, axes)
        scratch = vary(jnp.zeros((wanted.count(plan), size), v.dtype), varying_axes(w))
        pairs = pairs._replace(block=scratch)
        return pairs, no_tangent(pairs)._replace(w=vary(dw, varying_axes(w)))

    if not wanted.is_nested:
        v, r, db_v = jax.tree.map(lambda x: in_generic_bases(x, spacing.clusters), (v, r, db_v))
    v = u = alarmed(v, pairs.alarms.right)
    all_values, spectra = pairs.w, spectra._replace(every=spacing)
    if len(subset) < size:  # under jit, this second solve is dropped if only the values count
        every = solve(Wanted(range(size), is_nested=True))
        u = _with_subset(alarmed(rows_of(every), every.alarms.right), v, subset)
        all_values = _with_subset(every.w, pairs.w, subset)
        values = _with_subset(every.spacing.values, spacing.values, subset)
        spectra = spectra._replace(every=every.spacing._replace(values=values))

    table = spectra.pairs(setting)._replace(gaps=w - own_entries(finite(all_values), axes))
    stretch = 0 if db_v is None else adjoint_times(u, db_v, axes) / 2
    m = adjoint_times(u, r, axes) + (0 if db_v is None else table.gaps * stretch)
    changes = checked(setting, spectra, w, pairs.alarms, changes._replace(over_gaps=m))
    dv = times(u, changes.over_gaps / table.divisors(spacing.scale) - stretch, axes)
    dv = dv if dp is None else dv + times(dp, v, axes)
    dv = dv if wanted.is_nested else dv + changes.alarms.right

    pairs, dw = pairs._replace(block=block_of(v)), vary(psum(changes.values, axes), varying_axes(w))
    return pairs, no_tangent(pairs)._replace(w=dw, block=block_of(dv), alarms=changes.alarms)


def _with_subset(every: jax.Array, wanted: jax.Array, subset: range) -> jax.Array:
    """Two solves need not agree on signs, or on the basis of a cluster."""
    return jnp.concatenate([every[..., : subset.start], wanted, every[..., subset.stop :]], -1)
