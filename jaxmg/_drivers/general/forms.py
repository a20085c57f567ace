"""The Hessenberg and the Schur form."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.general import schur as algorithm
from jaxmg._algorithms.general.balance import isolate
from jaxmg._algorithms.general.interleaved import interleaved
from jaxmg._algorithms.general.schur import Schur, diagonals_of, to_complex
from jaxmg._algorithms.general.to_hessenberg import to_hessenberg
from jaxmg._blas.gemv import gemv
from jaxmg._checks import general
from jaxmg._checks.residuals import verdict
from jaxmg._checks.screen import Screened
from jaxmg._drivers.driver import Screen, driver, remade
from jaxmg._drivers.general.form_derivatives import d_hessenberg, d_schur
from jaxmg._drivers.general.panels import panel_width
from jaxmg._kernels.schur.pairs import complex_type, following
from jaxmg._matrix import DistMatrix
from jaxmg._planning import Costs, Footprint, Plan, Routine, Speed, Traffic

_COSTS = Costs(8, 0.2, 0)
SCHUR = Routine(
    "schur",
    None,
    Speed(18, _COSTS, _COSTS, {}, Traffic(0, 0, to_all=10)),
    Footprint({"xla": 3.7, "local": 4.2}, lambda *_: 700, more_without_reuse=1),
    8,
    needs_kernels=True,
)
HESSENBERG = dataclasses.replace(SCHUR, name="hessenberg", speed=SCHUR.speed._replace(flops=16 / 3))


def usable(a: Screened) -> DistMatrix:
    """The scaled matrix, interleaved. Zeros stand in for one that is not finite."""
    moved = a._replace(matrix=interleaved(a.matrix))
    return moved.scaled.where(a.status == 0)


def _check_similarity(a: Screened, t: DistMatrix, z: DistMatrix) -> Array:
    return verdict(general.similarity(a.fingerprint, t, gemv(z.T, general.probes_like(z))))


@driver(
    screen=[Screen()],
    check=lambda _, a, found, **__: _check_similarity(a, found.t, found.z),
    scales="t",
    results=["t", "z"],
    tangent=d_schur,
    donates_to="t",
)
def schur(plan: Plan, a: Screened, is_complex: bool = False) -> Schur:
    """If it ``is_complex``, so is the form of a real matrix."""
    if plan.is_empty:
        empty = a.matrix.astype(complex_type(a.matrix.local)) if is_complex else a.matrix
        return Schur(empty, empty, jnp.int32(0))
    scaled = usable(a)
    t, z, status = algorithm.schur(scaled, isolate(scaled).order, panel_width(plan))
    if is_complex and t.dtype.kind != "c":
        t, z = to_complex(t, z)
    return Schur(t, z, status)


# That of 2^power A, whose largest entry is O(1). It has no derivative.
normalised_schur = remade(schur, scales=None, results=(), tangent=None, opaque=True)


def rsf2csf(plan: Plan, t: DistMatrix, z: DistMatrix) -> Schur:
    """As in SciPy, an entry below the diagonal makes no block if it is within rounding."""
    if plan.is_empty:
        dtype = complex_type(t.local)
        return Schur(t.astype(dtype), z.astype(dtype), jnp.int32(0))
    size = jnp.abs(diagonals_of(t).main)
    least = t.for_columns(jnp.finfo(t.dtype).eps * (size + following(size)))
    t = t.where((t.past_diagonal != -1) | (jnp.abs(t.values) > least))
    return Schur(*to_complex(t, z), jnp.int32(0))


class Hessenberg(NamedTuple):
    h: DistMatrix
    q: DistMatrix
    status: Array


@driver(
    screen=[Screen()],
    check=lambda _, a, found: _check_similarity(a, found.h, found.q),
    scales="h",
    results=["h", "q"],
    tangent=d_hessenberg,
    donates_to="h",
)
def hessenberg(plan: Plan, a: Screened) -> Hessenberg:
    if plan.is_empty:
        return Hessenberg(a.matrix, a.matrix, jnp.int32(0))
    scaled = usable(a)
    identity = DistMatrix.identity(scaled.distribution.in_columns, plan.dtype)
    packed, _, adjoint = to_hessenberg(scaled, identity, panel_width(plan))
    return Hessenberg(packed.triu(-1), adjoint.T.map(jnp.conj), jnp.int32(0))


class PackedHessenberg(NamedTuple):
    packed: DistMatrix
    tau: Array
    status: Array


@driver(screen=[Screen()], results=["packed", "tau"], opaque=True)
def packed_hessenberg(plan: Plan, a: Screened) -> PackedHessenberg:
    """As LAPACK's gehrd leaves it."""
    p = DistMatrix.replicated(general.probes_like(a.matrix), plan.grid)
    packed, tau, probed = to_hessenberg(usable(a), p.T, panel_width(plan))
    excess = general.similarity(a.fingerprint, packed.triu(-1), probed.local.conj())
    packed = packed.where(packed.past_diagonal < -1, packed.ldexp(-a.power))
    return PackedHessenberg(packed, tau, verdict(excess))
