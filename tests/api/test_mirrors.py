"""jaxmg.linalg and jaxmg.scipy.linalg, against the modules of JAX that they mirror."""

import functools
import inspect
import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._backends import choice
from support.adverse import wilkinson_growth
from support.devices import AUTO, EXPLICIT, largest_buffer, line, place
from support.matrices import gaussian, positive_definite, with_singular_values
from support.selection import full
from support.twins import JAXS, OURS, assert_close, assert_same_derivatives, hermitian_part

pytestmark = pytest.mark.usefixtures("implicit_promotion")
slow = pytest.mark.slow


@pytest.mark.quick
@pytest.mark.parametrize("module", ["np", "sp"])
def test_signatures(module):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    ours, theirs = getattr(OURS, module), getattr(JAXS, module)
    found = {name: parameters(getattr(ours, name)) for name in ours.__all__}
    if module == "np" and "hermitian" not in inspect.signature(theirs.matrix_rank).parameters:
        found["matrix_rank"].remove(("hermitian", inspect.Parameter.KEYWORD_ONLY, False))  # 0.10.0
    mesh = "mesh", inspect.Parameter.KEYWORD_ONLY, None
    assert found == {name: [*parameters(getattr(theirs, name)), mesh] for name in ours.__all__}


@pytest.mark.quick
@pytest.mark.parametrize("module", ["np", "sp"])
def test_every_name_of_the_installed_jax_is_there(module):
    ours, theirs = getattr(OURS, module), getattr(JAXS, module)
    names = [name for name in dir(theirs) if not name.startswith("_")]
    assert ours.__all__ == dir(ours) == names
    assert all(callable(getattr(ours, name)) for name in names)
    assert not hasattr(ours, "syevd")


def unphased(w, v):
    return w, v * v.conj().sum(-2, keepdims=True)


def rebuilt(u, s, vh):
    return s, (u * jnp.arange(len(s))) @ vh


# Each takes the modules, a square matrix whose triangles differ, and a tall one.
CASES = {
    "cholesky": lambda m, a, t: [
        m.np.cholesky(a, upper=x, symmetrize_input=x) for x in (False, True)
    ],
    "cholesky of SciPy": lambda m, a, t: [m.sp.cholesky(a, lower) for lower in (False, True)],
    "cho_solve": lambda m, a, t: [m.sp.cho_solve(m.sp.cho_factor(a, x), t) for x in (False, True)],
    "cond": lambda m, a, t: [m.np.cond(a, p) for p in (None, -2, 1, -np.inf, "fro", "nuc")],
    "det": lambda m, a, t: [m.np.det(a), m.sp.det(a), *m.np.slogdet(a)],
    "eigh": lambda m, a, t: [unphased(*x) for x in (m.np.eigh(a), m.sp.eigh(a, lower=False))],
    "eigvalsh": lambda m, a, t: [m.np.eigvalsh(a, x, symmetrize_input=False) for x in "LU"],
    "inv": lambda m, a, t: [m.np.inv(a), m.sp.inv(a)],
    "lstsq": lambda m, a, t: [m.np.lstsq(t, a[:, 0])[i] for i in (0, 1, 3)],
    "lu": lambda m, a, t: [(lu := m.sp.lu_factor(a[::-1]))[0], m.sp.lu_solve(lu, t, 2)],
    "matmul": lambda m, a, t: [m.np.matmul(*x) for x in ((a, t), (a[0], t), (a[0], a[1]))],
    "pinv": lambda m, a, t: [
        m.np.pinv(t),
        m.np.pinv(t.T),
        m.np.pinv(hermitian_part(a), 1e-9, True),
    ],
    "polar": lambda m, a, t: [m.sp.polar(x, "left", method="svd") for x in (t, t.T)],
    "qr": lambda m, a, t: [*m.np.qr(t), m.np.qr(t, "r"), m.sp.qr(t, mode="economic")],
    "solve": lambda m, a, t: [m.np.solve(a, t[:, 0]), m.sp.solve(a, t, assume_a="her")],
    "solve, positive": lambda m, a, t: [
        m.sp.solve(a.real, t.real, x, assume_a="pos") for x in (0, 1)
    ],
    "solve_triangular": lambda m, a, t: [
        m.sp.solve_triangular(a, t, *x) for x in [(), (1, True, True)]
    ],
    "svd": lambda m, a, t: [rebuilt(*m.np.svd(t, False)), rebuilt(*m.sp.svd(a)), m.np.svdvals(t)],
}
ARGUMENTS = (
    positive_definite(8, "complex128") + gaussian((8, 8), "complex128") / 200,
    gaussian((8, 4), "complex128"),
)


@pytest.mark.every_value
@pytest.mark.parametrize("name", CASES)
def test_values(name):
    assert_close(*(CASES[name](m, *ARGUMENTS) for m in (OURS, JAXS)))


# These pass their arguments on to routines whose derivatives have tests of their own.
PASSED_ON = ("cond", "inv", "lstsq", "matmul", "pinv", "polar", "qr", "solve", "svd")


@pytest.mark.quick  # JAX has changed its rule for the Cholesky factor
@pytest.mark.every_value
@pytest.mark.parametrize("name", [full(name) if name in PASSED_ON else name for name in CASES])
def test_derivatives(name):
    a, t = ARGUMENTS
    a = hermitian_part(a) if name == "eigvalsh" else a  # JAX's rule symmetrises, whatever is asked
    assert_same_derivatives(*(functools.partial(CASES[name], m) for m in (OURS, JAXS)), a, t)


@pytest.fixture
def all_distributed(monkeypatch):
    """Plans are kept by shape, so these tests have a shape of their own."""
    monkeypatch.setattr(
        choice, "_LARGEST_LOCAL_ORDER_ON_CPUS", dict.fromkeys(("syevd", "potrf", "getrf", None), 0)
    )


ON_A_MESH = {
    "cholesky": lambda m, a, t: m.sp.cho_solve(m.sp.cho_factor(a), t),
    "eigvalsh": lambda m, a, t: m.np.eigvalsh(a, "U", symmetrize_input=False),
    "lstsq": lambda m, a, t: m.np.lstsq(t, a),
    "lu": lambda m, a, t: (m.sp.lu_solve(m.sp.lu_factor(a), t), m.np.cond(a, 1), m.np.det(a)),
    "pinv": lambda m, a, t: (m.np.pinv(t), m.np.matrix_rank(t)),
    "qr": lambda m, a, t: m.sp.qr(t),
}


# Explicit axes are the stricter, so CI gives them every call. Under jit, Auto axes hide the spec.
ALSO_IN_CI = [("lstsq", "Explicit", False), ("cholesky", "Auto", False)]


@pytest.mark.one_case
@slow
@pytest.mark.parametrize(
    ("name", "axes", "jit"),
    [
        case if case[1:] == ("Explicit", True) or case in ALSO_IN_CI else full(*case)
        for case in itertools.product(ON_A_MESH, ("Explicit", "Auto"), (True, False))
    ],
)
def test_on_a_mesh(name, axes, jit, request):
    # The distributed SVD takes long to compile, and the mirrors treat it like the local one.
    if name not in ("lstsq", "pinv") or request.config.getoption("full"):
        request.getfixturevalue("all_distributed")
    axis_type, spec = (EXPLICIT, P("x")) if axes == "Explicit" else (AUTO, P(None, "x"))
    a, t = positive_definite(14) + gaussian((14, 14)) / 200, gaussian((14, 6))
    placed = [place(x, line(2, axis_type), spec) for x in (a, t)]
    ours = functools.partial(ON_A_MESH[name], OURS)
    assert_close((jax.jit(ours) if jit else ours)(*placed), ON_A_MESH[name](JAXS, a, t))


@pytest.mark.quick
def test_result_types():
    a = np.arange(9).reshape(3, 3) ** 2
    for call in (
        lambda m: [m.np.eigh(a), m.np.svd(a), m.np.qr(a), m.np.slogdet(a), m.np.matrix_rank(a)],
        lambda m: [m.sp.eigh(a), m.sp.qr(a, mode="r"), m.sp.lu_factor(a), m.np.lstsq(a, a[0])],
    ):
        assert jax.eval_shape(lambda call=call: call(OURS)) == jax.eval_shape(
            lambda call=call: call(JAXS)
        )


@slow
def test_square_factors_of_a_long_matrix():
    t = ARGUMENTS[1]
    assert_close(jaxmg.linalg.qr(t, "complete"), jnp.linalg.qr(t, "complete"))
    for a in (t, t.T):
        u, s, vh = jaxmg.linalg.svd(a)
        assert_close((u[:, :4] * s) @ vh[:4], a)
        assert_close([x @ x.conj().T for x in (u, vh)], [np.eye(n, dtype=a.dtype) for n in a.shape])


@pytest.mark.slow
def test_options_on_a_matrix_without_full_rank():
    a, b = with_singular_values((8, 5), np.r_[3, 2, 0.1], "float64"), gaussian((8,))

    def call(m):
        ranks = [m.np.matrix_rank(*x) for x in [(a,), (a, 1.0), (b,)]]
        return ranks, m.np.pinv(a, rcond=0.1), m.np.lstsq(a, b, 0.1)[:3], m.np.det(np.ones((4, 4)))

    assert_close(call(OURS), call(JAXS))
    assert jaxmg.linalg.lstsq(a, b, numpy_resid=True)[1].shape == (0,)
    assert jaxmg.linalg.cond(np.ones((3, 3)), 1) == np.inf
    np.testing.assert_array_equal(*(m.np.cholesky(-np.eye(2)) for m in (OURS, JAXS)))


@pytest.mark.parametrize("dtype", ["float32", full("float64"), full("complex64")])
def test_the_scale_of_a_matrix_changes_neither_its_rank_nor_its_condition(dtype):
    info, orders = np.finfo(dtype), (None, 1, "fro")
    regular, singular = (np.eye(6, dtype=dtype) / 8 + 1 for _ in range(2))
    singular[:2] = singular[2]

    @jax.jit
    def call(regular, singular):
        ranks = [OURS.np.matrix_rank(x) for x in (regular, singular)]
        fitted_rank = OURS.np.lstsq(singular, singular[:, 0])[2]
        return [*ranks, fitted_rank], [OURS.np.cond(regular, p) for p in orders]

    # At the first scale all entries are subnormal, and at the last a singular value overflows.
    for power in (info.minexp - 3, info.minexp + 8, 0, info.maxexp * 2 // 3, info.maxexp - 1):
        ranks, conditions = call(*((x * 2.0**power).astype(dtype) for x in (regular, singular)))
        assert ranks == [6, 4, 4]
        expected = [np.linalg.cond(regular, p).real for p in orders]
        np.testing.assert_allclose(conditions, expected, rtol=200 * info.eps)
    ranks, conditions = call(regular * np.nan, singular * np.nan)
    assert ranks == [-1] * 3
    assert np.isnan(conditions).all()


@pytest.mark.full
def test_limits_and_residuals_near_the_ends_of_the_range():
    assert OURS.np.matrix_rank(1e37 * np.eye(40, dtype="float32")) == 40
    assert OURS.np.matrix_rank(np.diag([1e308, 5e307])) == 2
    ranks = OURS.np.matrix_rank(np.diag([1e308, 5e307]), np.array([1e307, 7e307, 1.5e308]))
    assert ranks.tolist() == [2, 1, 0]
    a, b = np.ones((4000, 1), "float32"), np.float32([5e-20, -5e-20] * 2000)
    np.testing.assert_allclose(OURS.np.lstsq(a, b)[1], 1e-35, rtol=1e-4)


def test_symmetrising_keeps_both_ends_of_the_range():
    info = np.finfo("float32")
    for entry in (info.max, info.tiny, info.tiny / 16):
        lower = OURS.np.cholesky(np.diag([entry, entry]))
        np.testing.assert_allclose(lower, float(entry) ** 0.5 * np.eye(2), rtol=1e-6)


@pytest.mark.full
def test_cond_beyond_the_precision_is_finite():
    a = place(np.diag(np.geomspace(1, 1e-20, 300)), line(2, AUTO), P("x"))
    assert 1 / np.finfo(float).eps < OURS.np.cond(a) < np.inf


@pytest.mark.full
def test_a_product_in_half_precision():
    a = jnp.arange(9, dtype=jnp.bfloat16).reshape(3, 3)
    np.testing.assert_array_equal(OURS.np.matmul(a, a), a @ a, strict=True)


def test_lu_factor_keeps_lapacks_pivots_though_the_entries_grow():
    a = wilkinson_growth(40)
    assert_close(jaxmg.scipy.linalg.lu_factor(a), scipy.linalg.lu_factor(a))


def test_eigh_takes_what_scipys_does():
    a, b = hermitian_part(ARGUMENTS[0]), positive_definite(8, seed=1)
    found = jaxmg.scipy.linalg.eigh(a, b, eigvals=(1, 3))
    assert_close(unphased(*found), unphased(*scipy.linalg.eigh(a, b, subset_by_index=(1, 3))))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda a: OURS.sp.eigh(a, a, type=2), NotImplementedError),
        (lambda a: OURS.np.eigh(a, "X"), ValueError),
        (lambda a: OURS.np.cond(a, 3), ValueError),
        (lambda a: OURS.np.pinv(a, 0.1, rcond=0.1), ValueError),
        (lambda a: OURS.np.inv(a[1:]), ValueError),
        (lambda a: OURS.sp.solve_triangular(a, a, 3), ValueError),
    ],
)
def test_refusals(call, error):
    with pytest.raises(error, match=r"not distributed|only|must be"):
        call(np.eye(3))


@pytest.mark.quick
def test_a_mesh_that_jit_hides_is_no_silent_gather():
    rows, a = jax.NamedSharding(line(2, AUTO), P("x")), np.eye(600)
    with pytest.warns(RuntimeWarning, match="shows no mesh"):
        jax.jit(jaxmg.linalg.det, in_shardings=rows).lower(a)
    with pytest.warns(RuntimeWarning, match="shows no mesh"):
        jax.jit(jaxmg.scipy.linalg.lu, in_shardings=rows).lower(a)
    jax.jit(jaxmg.linalg.det).lower(a)
    jax.jit(jaxmg.linalg.det, in_shardings=rows).lower(a[:8, :8])


@pytest.mark.full
def test_lu_solve_does_not_warn_of_b_if_it_has_a_mesh():
    rows, a = jax.NamedSharding(line(2, AUTO), P("x")), np.eye(600)
    solve = jax.jit(functools.partial(OURS.sp.lu_solve, mesh=rows.mesh))
    with warnings.catch_warnings(action="error"):
        assert_close(solve((a, np.arange(600)), a[:, :3]), a[:, :3])


def kalman(m, p, h):
    identity = jnp.eye(len(p))
    innovation = m.np.matmul(m.np.matmul(h, p), h.T) + identity
    gain = m.np.solve(innovation, m.np.matmul(h, p)).T
    return m.np.matmul(identity - m.np.matmul(gain, h), p), m.np.slogdet(innovation)[1]


def gaussian_process(m, k, y):
    factor = m.sp.cho_factor(k, lower=True)
    return (
        y[:, 0] @ m.sp.cho_solve(factor, y[:, 0])
        + 2 * jnp.log(jnp.where(jnp.eye(len(k)), factor[0], 1)).sum()
    )


def pca(m, _, table):
    u, s, _ = m.np.svd(table - table.mean(0), full_matrices=False)
    return (u[:, :3] * s[:3]) ** 2


@pytest.mark.full
@pytest.mark.parametrize("program", [kalman, gaussian_process, pca])
def test_a_program_is_ported_by_its_import(program):
    def both(m, **how):
        def loss(*arrays):
            return sum(jnp.sin(x).sum() for x in jax.tree.leaves(program(m, *arrays)))

        return jax.jit(jax.value_and_grad(loss, (0, 1)), **how)

    size = 320
    arrays = positive_definite(size), gaussian((size, size)) / size**0.5
    placed = [place(x, line(4, AUTO), P("x")) for x in arrays]
    compiled = both(OURS, out_shardings=(None, placed[0].sharding)).lower(*placed).compile()
    expected = both(JAXS)(*arrays)
    for _ in range(20):  # collectives that overlap abort only now and then
        assert_close(compiled(*placed), expected)
    assert largest_buffer(compiled) < size**2


@slow
def test_scipys_solves_take_a_batch_of_vectors():
    a, b = np.stack([positive_definite(3) + k * np.eye(3) for k in range(3)]), gaussian((3, 3))
    sp, expected = OURS.sp, np.linalg.solve(a, b[..., None])[..., 0]
    assert_close(sp.solve(a, b, assume_a="pos"), expected)
    assert_close(sp.cho_solve(sp.cho_factor(a), b), expected)
    assert_close(sp.lu_solve(sp.lu_factor(a), b), expected)
