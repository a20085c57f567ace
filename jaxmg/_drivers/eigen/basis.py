"""A = V diag(w) V^H, in a form that has a derivative at repeated eigenvalues too.

The *basis* is V^H in blocks of rows, padded like a factor. Its tangent is by convention
M = V^H dA V, which exists even where dV does not.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.collectives import pmax
from jaxmg._core.status import first_failure
from jaxmg._drivers.determined.clusters import cluster_width
from jaxmg._drivers.driver import Changes, driver, scaled_back
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._drivers.eigen.syevd import diagonalise
from jaxmg._drivers.factor import symmetrised
from jaxmg._matrix import DistMatrix, Distribution, Tangent
from jaxmg._matrix.matrix import total
from jaxmg._planning import Plan


class Decomposition(NamedTuple):
    w: Array
    basis: DistMatrix
    status: Array


def distribution_of_basis(plan: Plan) -> Distribution:
    storage = plan.storage(plan.shape)
    return storage.in_rows.padded_to(storage.packed_shape)


def _d_decompose(plan: Plan, found: Decomposition, a: DistMatrix, da: DistMatrix) -> Changes:
    """dw = diag(M)"""
    vh = adjoint_of_vectors(plan, found.w, found.basis, None)
    m = vh @ symmetrised(plan, da) @ vh.H
    return {"w": real_diagonal(m), "basis": m}


@driver(results=["w"], tangent=_d_decompose, donates_to="basis")
def decompose(plan: Plan, a: DistMatrix) -> Decomposition:
    found = diagonalise(plan, a, wanted=Wanted(range(a.rows.size)))
    assert found.v is not None
    w, overflowed = scaled_back(found.spectrum, found.power)
    basis = found.v.without_padding().H.to(distribution_of_basis(plan))
    return Decomposition(w, basis, first_failure(found.status, overflowed))


def _d_vectors(
    plan: Plan,
    vh: DistMatrix,
    w: Array,
    basis: DistMatrix,
    resolution: Array | None,
    widths: Array | None,
    dw: Array | None,
    moved: Tangent,
    *_: Array | None,
) -> Tangent:
    """dV^H = (X - N / 2) V^H, where X_ij = M_ij / (w_i - w_j).

    Between equal eigenvalues X is 0 if M leaves them equal, and else NaN. Reverse mode does not
    know M, and always gives NaN.
    """
    if moved is None:
        return None
    moved, n = plan.for_products(moved), None
    if widths is None:
        m = moved.hermitian_part()  # a gap would magnify the other part
    else:
        m, n = tangents_of_pencil(moved, dw)
    counts, gaps = is_off_diagonal(m), m.for_rows(w) - m.for_columns(w)
    width = width_of_pairs(m, w, widths)
    is_apart = counts & (abs(gaps) > width)
    least_gap = width if resolution is None else jnp.maximum(width, m.for_columns(resolution))

    def are_close(_: DistMatrix) -> Array:
        return counts & (abs(gaps) <= least_gap)

    def are_split(m: DistMatrix) -> Array:
        dw = real_diagonal(m)
        splitting = abs(m.local) + abs(m.for_rows(dw) - m.for_columns(dw))
        return are_close(m) & is_significant(splitting, m)

    x = m.of(jnp.where(is_apart, m.local / jnp.where(is_apart, gaps, 1), 0))
    return total([x, nan_where(m, are_split, are_close), n and -n / 2]) @ vh


@driver(tangent=_d_vectors)
def _adjoint_of_vectors(plan: Plan, w: Array, basis: DistMatrix, *_: object) -> DistMatrix:
    return plan.for_products(basis)


def adjoint_of_vectors(
    plan: Plan,
    w: Array,
    basis: DistMatrix,
    resolution: Array | None,
    widths: Array | None = None,
) -> DistMatrix:
    """V^H for a rule, with its true derivative. Only second derivatives need that.

    They lose their digits to a gap below the ``resolution``, which thus counts as none. Only
    a basis from `pencil_basis` has ``widths``, and an N.
    """
    return _adjoint_of_vectors(plan, w, basis, resolution, widths)


def tangents_of_pencil(moved: DistMatrix, dw: Array | None) -> tuple[DistMatrix, DistMatrix]:
    """M and N, from the tangents of the basis and the values of `pencil_basis`."""
    assert dw is not None
    adjoint, past = moved.H.to(moved.distribution), moved.past_diagonal
    m = moved.of(jnp.where(past == 0, moved.for_columns(dw), moved.where(past < 0, adjoint).local))
    return m, moved.where(past >= 0, adjoint)


def width_of_pairs(m: DistMatrix, w: Array, widths: Array | None) -> Array:
    """For each local entry, the gap within which its two eigenvalues count as equal."""
    if widths is None:
        return cluster_width(w)
    return jnp.maximum(m.for_rows(widths), m.for_columns(widths))


def real_diagonal(m: DistMatrix) -> Array:
    return m.map(jnp.real).where(m.past_diagonal == 0).sum(0)


def is_off_diagonal(m: DistMatrix) -> Array:
    """For each local entry. None of the padding is."""
    return (m.past_diagonal != 0) & m.is_inside


def is_significant(x: Array, m: DistMatrix) -> Array:
    """Where a local array is more than the rounding of a computed matrix M."""
    return abs(x) > jnp.finfo(m.dtype).eps ** 0.5 * pmax(abs(m.local).max(initial=0), m.grid.axes)


def nan_where(m: DistMatrix, forwards: Callable, backwards: Callable) -> DistMatrix:
    """Zero, but NaN where ``forwards(m)`` holds. Its transpose asks ``backwards`` of a cotangent.

    JAX transposes only linear functions, and takes a solve for one.
    """

    def solve_for(holds: Callable) -> Callable:
        return lambda _, x: x.of(jnp.where(holds(x), jnp.nan, jnp.zeros_like(x.local)))

    return lax.custom_linear_solve(lambda x: x, m, solve_for(forwards), solve_for(backwards))
