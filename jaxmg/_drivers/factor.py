"""One device's part of a factor, and its tangent.

The tangent of ``packed`` is by convention that of A itself. A factor is thus differentiated as just
another way to store A, and no factorisation ever is.
"""

import math
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.pivoting import Pivots
from jaxmg._checks.fingerprint import Fingerprint, one_norm
from jaxmg._checks.screen import Screened
from jaxmg._core.scaling import Scaling, power_for
from jaxmg._core.slicing import pad_to
from jaxmg._core.status import Status, first_failure, flag
from jaxmg._drivers.driver import Changes
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._planning import Plan


class Factored(Protocol):
    @property
    def packed(self) -> DistMatrix: ...

    @property
    def given(self) -> Distribution:
        """That of A, in blocks. The results that are made of the factor leave in it."""


class LocalFactor(NamedTuple):
    """Of a square matrix."""

    packed: DistMatrix
    given: Distribution
    status: Array
    fingerprint: Fingerprint  # of A
    scaling: Scaling
    pivots: tuple[Pivots, ...] = ()  # of the rows and of the columns
    one_norm: Array | None = None  # of A times the fingerprint's scale, if it is ever needed

    @property
    def extras(self) -> tuple[object, ...]:
        """The fields after the status, which a public factor keeps as they are."""
        return self[self._fields.index("status") + 1 :]


def matrix_of(factor: Factored) -> DistMatrix:
    """A matrix that has the tangent of A, though not its value. From a tangent, that is dA."""
    blocks = _blocks_of_tangent(factor)
    entries = factor.packed.local.ravel()[: math.prod(blocks.local_shape)]
    return DistMatrix(entries.reshape(blocks.local_shape), blocks)


def tangent_of_factor(factor: Factored, da: DistMatrix) -> Changes:
    """Undoes `matrix_of`."""
    memory = factor.packed.local
    entries = pad_to(da.to(_blocks_of_tangent(factor)).local.ravel(), (memory.size,))
    return {"packed": factor.packed.of(entries.reshape(memory.shape))}


def d_factorise(
    plan: Plan, factor: Factored, a: DistMatrix, da: DistMatrix, **_: object
) -> Changes:
    """The rule of a driver that factors A."""
    return tangent_of_factor(factor, da)


def _blocks_of_tangent(factor: Factored) -> Distribution:
    """dA stays where it is if it fits in the factor's memory, as a block of rows always does."""
    fits = math.prod(factor.given.local_shape) <= factor.packed.local.size
    return factor.given if fits else factor.given.in_rows


def norm_and_status(a: Screened, with_norm: bool) -> tuple[Array | None, Array]:
    """The status depends on the 1-norm, so that XLA finds that before any work in place."""
    if not with_norm:
        return None, a.status
    norm = one_norm(a.matrix, a.fingerprint.scale)
    return norm, first_failure(a.status, flag(jnp.isnan(norm), Status.NON_FINITE))


def power_for_triangle(plan: Plan, of_t: Fingerprint) -> Array:
    """The reciprocal of a diagonal entry must not be subnormal, nor a part of it that counts."""
    limits, largest = jnp.finfo(plan.dtype), of_t.largest_exponent
    highest = -limits.minexp - limits.nmant * (plan.dtype.kind == "c") - 2
    return power_for(largest, largest - highest, plan.dtype)


def symmetrised(plan: Plan, da: DistMatrix) -> DistMatrix:
    """The tangent of a Hermitian matrix."""
    return da.hermitian_part() if plan.symmetrises else da


def as_columns(hermitian: DistMatrix) -> DistMatrix:
    """The same matrix. If a device has whole rows, it reads them as the conjugates of columns."""
    return hermitian.H if hermitian.distribution.has_whole_rows else hermitian
