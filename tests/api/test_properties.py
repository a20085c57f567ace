"""Every routine against SciPy, over shapes, types, meshes, specs, tiles, scales and batches."""

from functools import partial

import numpy as np
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import jaxmg
from support import ratios
from support.matrices import gaussian, general, hermitian, positive_definite, rotated
from support.strategies import dense_calls, examples, problems, sites

CONDITION = 10


def wide(array):
    return array.astype(np.result_type(array, "float64"))


def assert_near(found, expected, problem, unit=None):
    """Within what a backward error at the limit of the ratios allows, in units of the largest."""
    unit = np.abs(expected).max(initial=0) if unit is None else unit
    limit = ratios.SOLVE_LIMIT * CONDITION * max(problem.size, 1) * np.finfo(problem.dtype).eps
    assert found.shape == np.shape(expected)
    assert np.all(np.abs(wide(found) - expected) <= unit * float(limit))


def assert_solves(a, x, b, problem):
    ratios.assert_solution(a, x, b)
    assert_near(x, scipy.linalg.solve(wide(a), wide(b)), problem)


def assert_logdet(found, a, problem):
    """The logarithm of the scale can dwarf the other terms, and so sets the rounding errors."""
    terms = np.log(scipy.linalg.svdvals(wide(a)))
    assert_near(found, terms.sum(), problem, unit=1 + np.abs(terms).max(initial=0))


def matrices(make, problem, scale):
    member = partial(make, problem.size, problem.dtype, CONDITION)
    return problem.stack(member, (problem.size,) * 2, scale)


def right_hand_sides(problem, scale):
    """Their scale lies between 1 and the matrix's, so that the solution has a third."""
    shape = (problem.size, *problem.columns)
    return problem.stack(partial(gaussian, shape, problem.dtype), shape, scale**0.7)


def with_repeated_eigenvalues(size, dtype, seed):
    return rotated(np.random.default_rng(seed).integers(-2, 3, size), dtype, seed)


@examples(3)
@given(dense_calls(), problems(), st.booleans())
def test_syevd(call, problem, values_only):
    site, how = call
    syevd = site.caller(
        lambda a: jaxmg.syevd(a, **how, return_eigenvectors=not values_only, return_status=True)
    )
    for scale in problem.scales:
        for family in (hermitian, with_repeated_eigenvalues):
            member = partial(family, problem.size, problem.dtype)
            stack = problem.stack(member, (problem.size,) * 2, scale)
            for a, w, *v, status in problem.members(stack, *syevd(stack)):
                assert status == 0
                (ratios.assert_eigenvalues if values_only else ratios.assert_eigenpairs)(a, w, *v)
                assert_near(w, scipy.linalg.eigvalsh(wide(a)), problem)


@examples(5)
@given(dense_calls(), problems())
def test_potrs(call, problem):
    site, how = call
    potrs = site.caller(partial(jaxmg.potrs, **how, return_logdet=True, return_status=True))
    for scale in problem.scales:
        system = matrices(positive_definite, problem, scale), right_hand_sides(problem, scale)
        for a, b, x, logdet, status in problem.members(*system, *potrs(*system)):
            assert status == 0
            assert_solves(a, x, b, problem)
            assert_logdet(logdet, a, problem)


@examples(5)
@given(dense_calls(), problems())
def test_gesv(call, problem):
    site, how = call
    gesv = site.caller(partial(jaxmg.gesv, **how, return_status=True))
    for scale in problem.scales:
        system = matrices(general, problem, scale), right_hand_sides(problem, scale)
        for a, b, x, status in problem.members(*system, *gesv(*system)):
            assert status == 0
            assert_solves(a, x, b, problem)


@examples(3)
@given(dense_calls(), problems())
def test_potri(call, problem):
    site, how = call
    potri = site.caller(partial(jaxmg.potri, **how, return_status=True))
    for scale in problem.scales:
        stack = matrices(positive_definite, problem, scale)
        for a, inverse, status in problem.members(stack, *potri(stack)):
            assert (status, inverse.dtype) == (0, a.dtype)
            assert ratios.inverse(a, inverse) < ratios.SOLVE_LIMIT
            assert_near(inverse, scipy.linalg.inv(wide(a)), problem)


@examples(3)
@given(dense_calls(), problems(), st.booleans())
def test_cholesky_factor(call, problem, adjoint):
    site, how = call

    @site.caller
    def use(a, b):
        factor = jaxmg.potrf(a, **how)
        return factor.lower(), factor.solve_triangular(b, adjoint), factor.logdet(), factor.status

    for scale in problem.scales:
        system = matrices(positive_definite, problem, scale), right_hand_sides(problem, scale)
        for a, b, lower, x, logdet, status in problem.members(*system, *use(*system)):
            assert (status, lower.dtype) == (0, a.dtype)
            assert ratios.cholesky(a, lower) < ratios.SOLVE_LIMIT
            assert_near(lower, scipy.linalg.cholesky(wide(a), lower=True), problem)
            assert_solves(lower.conj().T if adjoint else lower, x, b, problem)
            assert_logdet(logdet, a, problem)


@examples(3)
@given(dense_calls(), problems(), st.sampled_from("NTC"))
def test_lu_factor(call, problem, trans):
    site, how = call

    @site.caller
    def use(a, b):
        factor = jaxmg.getrf(a, **how)
        return factor.solve(b, trans), *factor.slogdet(), factor.status

    for scale in problem.scales:
        system = matrices(general, problem, scale), right_hand_sides(problem, scale)
        for a, b, x, sign, logdet, status in problem.members(*system, *use(*system)):
            assert status == 0
            assert_solves({"N": a, "T": a.T, "C": a.conj().T}[trans], x, b, problem)
            determinant = scipy.linalg.det(wide(a) / scale)
            assert_near(sign, determinant / abs(determinant), problem)
            assert_logdet(logdet, a, problem)


@examples(5)
@given(sites(), problems(largest=300))
def test_tridiagonal_solve(site, problem):
    """Without a shift it needs pivoting, and only the backward error is sure to be small."""

    @site.caller
    def solve(d, dl, du, b):
        return jaxmg.tridiagonal_solve(dl, d, du, b, site.mesh, return_status=True)

    def band(offset, shift, seed):
        return gaussian((3, problem.size), problem.dtype, seed)[offset] + shift * (offset == 0)

    for scale in problem.scales:
        for shift in (0, 12):
            bands = [
                problem.stack(partial(band, k, shift), (problem.size,), scale) for k in (0, -1, 1)
            ]
            system = *bands, right_hand_sides(problem, scale)
            for d, dl, du, b, x, status in problem.members(*system, *solve(*system)):
                a = np.diag(d) + np.diag(dl[1:], -1) + np.diag(du[:-1], 1)
                assert status == 0
                ratios.assert_solution(a, x, b)
                if shift:
                    assert_solves(a, x, b, problem)


@examples(5)
@given(sites(), problems(largest=300), st.booleans(), st.booleans())
def test_linear_recurrence(site, problem, shared_a, reverse):
    """It is a bidiagonal solve. With the moduli of its entries, that bounds the rounding errors."""
    recur = site.caller(
        lambda b, a, x0: jaxmg.linear_recurrence(a, b, x0, site.mesh, reverse=reverse)
    )
    steps, order = problem.size, slice(None, None, -1 if reverse else 1)

    def substituted(a, b, x0):
        bidiagonal = np.eye(steps + 1) - np.diag(wide(a[order]), -1)
        terms = wide(np.append(x0, b[order]))
        return scipy.linalg.solve_triangular(bidiagonal, terms, lower=True)[1:][order]

    shape = (steps, *problem.batch)
    a = 0.8 * gaussian(shape[:1] if shared_a else shape, problem.dtype, problem.seed)
    for scale in problem.scales:
        terms = scale * gaussian((steps + 1, *problem.batch), problem.dtype, problem.seed + 1)
        x0, b = terms[0], terms[1:]
        x = recur(b, a, np.asarray(x0))
        assert (x.shape, x.dtype) == (b.shape, b.dtype)
        for index in np.ndindex(problem.batch):
            chain = (slice(None), *index)
            own = a[chain[: a.ndim]], b[chain], x0[index]
            assert_near(x[chain], substituted(*own), problem, substituted(*map(np.abs, own)))
