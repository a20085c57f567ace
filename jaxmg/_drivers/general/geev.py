"""The eigenvalues and eigenvectors of a general matrix."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.general.balance import (
    OF_ZERO,
    equilibrate,
    isolate,
    scaled_similarly,
    shifted_exponents,
)
from jaxmg._algorithms.general.eigenvectors import Packing, eigenvectors
from jaxmg._algorithms.general.interleaved import diagonals, interleaved
from jaxmg._algorithms.general.schur import schur
from jaxmg._blas.gemv import gemv
from jaxmg._checks import general
from jaxmg._checks.fingerprint import fingerprint
from jaxmg._checks.residuals import verdict
from jaxmg._checks.screen import Screened
from jaxmg._core.collectives import pmax, psum
from jaxmg._core.loops import usually_once
from jaxmg._core.numerics import abs_squared, typical_rounding
from jaxmg._core.probes import PROBES
from jaxmg._core.scaling import ldexp, rescaled, roomy_exponent
from jaxmg._core.slicing import indices
from jaxmg._core.status import first_failure
from jaxmg._core.varying import while_loop
from jaxmg._core.workarounds.schedule import after
from jaxmg._drivers.driver import Changes, Screen, driver, scaled_back
from jaxmg._drivers.general.eigen_derivatives import (
    Balanced,
    Eigensystem,
    d_eigensystem,
    rows_of_largest,
    with_no_exact_zero,
)
from jaxmg._drivers.general.forms import SCHUR
from jaxmg._drivers.general.panels import panel_width
from jaxmg._drivers.general.simple import Separation, typical_norm
from jaxmg._kernels.moves import copied, zeros_after
from jaxmg._kernels.schur.pairs import complex_type
from jaxmg._matrix import DistMatrix, strips
from jaxmg._planning import Plan

GEEV = dataclasses.replace(
    SCHUR,
    name="geev",
    speed=SCHUR.speed._replace(flops=21),
    footprint=SCHUR.footprint.plus(xla=2.2, local=3),
    gradient_shards=12,
)
_SOUND_RESIDUAL = 2  # in typical roundings


class Wanted(NamedTuple):
    right: bool
    left: bool = False
    balanced: bool = False  # what the derivatives need
    # Whether eigenvalues far below the norm of A count as repeated. Their vectors then serve only
    # as a basis, but as a well conditioned one.
    for_a_function: bool = False


class _Attempt(NamedTuple):
    w: Array
    left: DistMatrix | None  # packed
    right: DistMatrix | None
    packing: Packing
    balanced: Balanced | None
    error: Array  # of the eigenpairs, relative to the norm of A
    was_scaled: Array
    status: Array


def _attempt(plan: Plan, wanted: Wanted, a: Screened, may_scale: Array) -> _Attempt:
    width, matrix = panel_width(plan), interleaved(a.matrix)
    # XLA would take subnormal entries for zero, so a tiny matrix is scaled up first.
    lift = jnp.where(a.power > roomy_exponent(plan.dtype), a.power, 0)
    matrix = matrix.of(rescaled(matrix.local, lift)).where(a.status == 0)
    order, is_in_core = isolate(matrix)
    exponents = equilibrate(matrix, is_in_core & may_scale)
    b, power = scaled_similarly(matrix, exponents)
    power += lift  # B = 2^power D^-1 A D

    # B = Z T Z^H. Without vectors, the probes alone pass through Z.
    of_b, p = fingerprint(b), general.probes_like(b)
    has_vectors = wanted.right or wanted.left
    order = after(of_b.norm, order)  # B is read before it changes in place
    t, z, status = schur(b, order, width, None if has_vectors else p)
    excess = general.similarity(of_b, t, gemv(z.T, p) if has_vectors else z.values)
    w, packing = diagonals(t).eigenvalues, Packing.of(t)

    # The vectors of A are D Z X, or D^-1 Z X on the left, for those of T.
    vectors, errors, log2_conditions = {}, [jnp.zeros_like(excess)], jnp.zeros_like(w.real)
    least_size = typical_norm(t) if wanted.for_a_function else 0
    for is_left in [False] * wanted.right + [True] * wanted.left:
        x, log2_lengths = eigenvectors(t, width, is_left, least_size)
        vectors[is_left] = _unit_vectors(z @ x, -exponents if is_left else exponents, packing)
        errors.append(_error(a, ldexp(w, a.power - power), vectors[is_left], packing, is_left))
        log2_conditions += log2_lengths

    w, overflowed = scaled_back(w, -power)
    return _Attempt(
        w,
        vectors.get(True),
        vectors.get(False),
        packing,
        Balanced(t, z, exponents, power, Separation.of(t, z, log2_conditions))
        if wanted.balanced
        else None,
        jnp.stack(errors).max(),
        (exponents != 0).any(),
        first_failure(status, verdict(excess), overflowed),
    )


def _unit_vectors(x: DistMatrix, exponents: Array, packing: Packing) -> DistMatrix:
    """The packed vectors with their rows times 2^exponents, and then of length 1, in whole rows."""
    x, count = x.to(x.distribution.in_rows), x.columns.size

    def highest(strip: Array, rows: Array) -> Array:
        return shifted_exponents(strip, exponents.take(rows, mode="clip")).max(0)

    largest = pmax(strips.largest(x, highest, jnp.full(count, OF_ZERO, jnp.int32)), x.grid.axes)
    shifts = packing.for_columns(jnp.maximum(*packing.parts(largest)), count)
    x = strips.rewritten(x, lambda y, rows: ldexp(y, exponents.take(rows, mode="clip") - shifts))
    squares = packing.squared_lengths(x.map(abs_squared).sum(0))
    return x * packing.for_columns(1 / jnp.sqrt(squares), count)


def _error(a: Screened, w: Array, packed: DistMatrix, packing: Packing, is_left: bool) -> Array:
    """A left vector is a right one of A^H."""
    of_a = a.fingerprint.T.conj() if is_left else a.fingerprint
    rows = jnp.concatenate([of_a.probes_times, general.probes_like(packed)])
    probed = packing.unpacked(gemv(packed.T, rows))
    w = w.conj() if is_left else w
    return general.eigenpair_error(of_a, w, probed[:PROBES], probed[PROBES:])


def _best_attempt(plan: Plan, wanted: Wanted, a: Screened) -> _Attempt:
    """Scaling can spoil the vectors (Watkins, ETNA 23, 2006). They are then found without it."""
    attempt = jax.jit(functools.partial(_attempt, plan, wanted, a))  # so as to be traced once
    sound = _SOUND_RESIDUAL * typical_rounding(plan.shape[0], plan.dtype)

    def is_needed(state: tuple[Array, _Attempt]) -> Array:
        number, last = state
        is_spoilt = last.was_scaled & ((last.error > sound) | (last.status != 0))
        return (number == 0) | (pmax(jnp.int32(is_spoilt), plan.axes) > 0)

    types, norm = attempt.eval_shape(a.status == 0), a.fingerprint.norm
    blank = jax.tree.map(lambda x: zeros_after(x.shape, norm).astype(x.dtype), types)
    with usually_once():
        first = jnp.int32(0), blank
        return while_loop(is_needed, lambda x: (x[0] + 1, attempt(x[0] == 0)), first)[1]


def _unpacked(packed: DistMatrix, packing: Packing) -> DistMatrix:
    """With the largest entry of each vector real and positive."""
    size, dtype = packed.rows.size, complex_type(packed.local)
    room = zeros_after((len(packed.local), size), packed.local[0, 0].astype(dtype))
    local = strips.written(packed, lambda strip, _: copied(packing.unpacked(strip)), room)
    v = DistMatrix(local, packed.distribution.resized((size, size)))
    rows = rows_of_largest(v.map(abs_squared))
    own = local[jnp.clip(rows - v.own_rows[0], 0, len(local) - 1), indices(size)]
    pivots = psum(jnp.where(v.rows.owns(rows), own, 0), v.grid.axes)

    def rotated(strip: Array, lines: Array) -> Array:
        return jnp.where(lines == rows, jnp.abs(pivots), strip * (pivots.conj() / jnp.abs(pivots)))

    return strips.rewritten(v, rotated)


def _jvp(plan: Plan, a: DistMatrix, da: DistMatrix, wanted: Wanted) -> tuple[Eigensystem, Changes]:
    found = eigensystem(plan, a, wanted=wanted._replace(right=True, left=True, balanced=True))
    changes = d_eigensystem(plan, found, a, da, wanted.right, wanted.left)
    w, *optional, status = with_no_exact_zero(plan, found)
    pairs = zip(optional, (wanted.left, wanted.right, wanted.balanced), strict=True)
    return Eigensystem._make(
        [w, *(x if is_wanted else None for x, is_wanted in pairs), status]
    ), changes


@driver(screen=[Screen()], results=["w", "left", "right"], jvp=_jvp, donates_to="right")
def eigensystem(plan: Plan, a: Screened, wanted: Wanted) -> Eigensystem:
    if plan.is_empty:
        empty = a.matrix.astype(complex_type(a.matrix.local))
        left, right = (empty if x else None for x in (wanted.left, wanted.right))
        return Eigensystem(jnp.zeros(0, empty.dtype), left, right, None, jnp.int32(0))
    if not (wanted.right or wanted.left):
        found = _attempt(plan, wanted, a, jnp.bool_(True))
        return Eigensystem(found.w, None, None, None, found.status)
    found = _best_attempt(plan, wanted, a)
    left, right = (x and _unpacked(x, found.packing) for x in (found.left, found.right))
    excess = found.error / general.tolerance(plan.shape[0], plan.dtype)
    status = first_failure(found.status, verdict(excess))
    return Eigensystem(found.w, left, right, found.balanced, status)
