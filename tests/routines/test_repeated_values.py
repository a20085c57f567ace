"""At repeated, nearly repeated and zero values, a derivative is right or NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import linalg
from support.devices import AUTO, line
from support.matrices import gaussian, hermitian, positive_definite, rotated, with_singular_values
from support.selection import full
from support.twins import assert_close, hermitian_part

pytestmark = pytest.mark.usefixtures("implicit_promotion")
LIBRARY = {"T_A": 2, "mesh": line(3, AUTO), "backend": "cusolvermg"}
STEPS = 0.01 * np.arange(-4, 5)
STENCILS = np.linalg.inv(np.vander(STEPS, increasing=True))[1:3] * [[1], [2]]


def differences(function, a, da):
    """The first and the second derivative along ``da``."""
    return np.tensordot(STENCILS, np.array([function(a + step * da) for step in STEPS]), 1)


def unit(a):
    return a / np.linalg.norm(a, 2)


def adjoint(a):
    return a.conj().T


def forward(function):
    return lambda t: jax.jvp(function, (t,), (jnp.ones_like(t),))[1]


MODES = {"forward": forward, "reverse": jax.grad}
ORDERS = [
    ("forward", "reverse"),
    *(full(*x) for x in [("reverse", "reverse"), ("reverse", "forward"), ("forward", "forward")]),
]


def along(loss, *modes):
    """One program for a derivative of ``loss(a + t da, *more)`` in t. The outer mode is first."""

    @jax.jit
    def derivative(a, da, *more):
        def function(t):
            return loss(a + t * da, *more)

        for mode in reversed(modes):
            function = MODES[mode](function)
        return function(jnp.zeros((), a.real.dtype))

    return derivative


def weighted(matrix, weights):
    return (weights * matrix).real.sum()


def exponential(w, v):
    return (v * np.e**w) @ adjoint(v)


def entry(size, row=0, column=1):
    return np.outer(np.eye(size)[row], np.eye(size)[column])


def ising_ring(field):
    def on_site(matrix, site):
        return np.kron(np.kron(np.eye(2**site), matrix), np.eye(2 ** (3 - site)))

    x, z = ([on_site(m, k) for k in range(4)] for m in (1 - np.eye(2), np.diag([1.0, -1])))
    return -sum(z[k] @ z[k - 1] for k in range(4)) - field * sum(x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float64", full("complex64")])
def test_a_matrix_function_by_way_of_the_vectors(mode, dtype):
    ours = along(lambda a, g: weighted(exponential(*linalg.eigh(a)), g), mode)
    da, dense, eps = unit(hermitian(16, dtype)), gaussian((16, 16), dtype), np.finfo(dtype).eps
    spread = np.linspace(0, 1, 16)

    def with_gap(gap):
        return np.r_[0, gap, spread[2:]]

    undetermined = [np.eye(16), np.zeros((16, 16)), ising_ring(0.5) / 4]
    for gap in (0, 10 * eps, eps**0.8):
        undetermined += [np.diag(with_gap(gap)), rotated(with_gap(gap), dtype)]
    for a in undetermined:
        assert np.isnan(ours(a.astype(dtype), da, dense))
    for a in (np.eye(16), np.diag(with_gap(0))):
        assert np.isnan(ours(a.astype(dtype), da, entry(16).astype(dtype)))
    for gap in (eps**0.5, 0.01):
        a = rotated(with_gap(gap), dtype)
        expected = differences(lambda a: weighted(scipy.linalg.expm(a), dense), a, da)[0]
        np.testing.assert_allclose(ours(a.astype(dtype), da, dense), expected, 30 * eps**0.5)


@pytest.mark.full
def test_a_loss_that_the_generic_basis_nearly_hides():
    """In float32, a few of these give both values of the pair slopes within 1% of each other."""
    ours = along(lambda a, g: weighted(exponential(*linalg.eigh(a)), g), "reverse")
    a, da = np.diag(np.float32([0, 0.2, 0.5, 0.5, 0.8, 1])), hermitian(6, "float32")
    assert all(np.isnan(ours(a, da, gaussian((6, 6), "float32", seed))) for seed in range(200))


def test_a_direction_that_splits_no_cluster_keeps_its_tangent():
    ours = along(lambda a: exponential(*linalg.eigh(a)), "forward")
    a = rotated(np.r_[1, 1, 1, 2, 3, 3.0], "float64")
    assert_close(ours(a, a @ a), scipy.linalg.expm(a) @ a @ a)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "spec"), [("complex128", P(None, "x")), full("float32", P("x"))])
def test_the_gradients_of_a_pencil(dtype, spec):
    """One program serves for all occupations, whose slopes say how they depend on w."""

    def density(w, v, occupations, slopes):
        return weighted((v * (occupations + slopes * (w - 1))) @ adjoint(v), weights)

    def ours(pencil, *more):
        return density(*jaxmg.sygvd(*pencil, in_specs=spec, **LIBRARY), *more)

    root, weights = np.linalg.cholesky(positive_definite(7, dtype, 3)), gaussian((7, 7), dtype)
    a = root @ rotated(np.r_[0, 1, 1, 1, 2, 3, 3], dtype) @ adjoint(root)
    pencil = hermitian_part(np.stack([a, root @ adjoint(root)]))
    direction = np.stack([unit(hermitian(7, dtype, seed)) / 4 for seed in (1, 2)])
    gradient, index, real = along(ours, "reverse"), np.arange(7), np.finfo(dtype).dtype

    def found(*more):
        return gradient(pencil.astype(dtype), direction, *(x.astype(real) for x in more))

    for more in [(index < 4, 0 * index), (index == 4, index == 0), (index >= 0, 0 * index)]:
        expected = differences(
            lambda x, m=more: density(*scipy.linalg.eigh(*x), *m), pencil, direction
        )
        np.testing.assert_allclose(found(*more), expected[0], np.finfo(dtype).eps ** 0.5)
    assert np.isnan(found(index < 3, 0 * index))  # part of a cluster
    assert np.isnan(found(index < 4, index < 4))  # as Fermi's occupations


def test_a_function_of_the_values_may_be_steep_but_have_no_kink():
    gradient = jax.jit(jax.vjp, static_argnums=0)

    def of_slopes(a, slopes):
        w, pull_back = gradient(linalg.eigvalsh, a)
        return pull_back(slopes(np.asarray(w)))[0]

    graded, a = np.geomspace(1e-30, 1, 4), rotated(np.r_[1, 1, 1, 2.0], "float64")
    np.testing.assert_allclose(of_slopes(np.diag(graded), lambda w: 1 / w), np.diag(1 / graded))
    assert_close(of_slopes(a, np.exp), scipy.linalg.expm(a))
    assert_close(of_slopes(a, lambda w: 2 * (w - [1, 1, 1, 2])), 0 * a)  # a minimum of the loss
    for gap in (0, 1e-13):
        assert np.isnan(of_slopes(a + gap * hermitian(4), lambda w: np.eye(4)[0])).all()


@pytest.mark.full
def test_small_values_need_smaller_gaps_in_float32():
    """As the lowest of a fine grid's Laplacian have, and the tail of a decaying spectrum."""
    eps, weights = np.finfo("float32").eps, gaussian((4, 4), "float32")

    def with_gap(gap):
        return rotated(np.r_[1e-3, 1e-3 + gap * eps, 0.5, 1], "float32").astype("float32")

    def rebuilt(a):
        w, v = linalg.eigh(a)
        return weighted((v * w) @ v.T, weights)

    a = with_gap(120)
    v = np.linalg.eigh(a.astype("float64")).eigenvectors[:, 0]
    lowest = jax.grad(lambda a: linalg.eigvalsh(a)[0])(a)
    np.testing.assert_allclose(lowest, np.outer(v, v), atol=5e-3)
    np.testing.assert_allclose(jax.grad(rebuilt)(with_gap(16)), hermitian_part(weights), atol=5e-3)
    assert np.isnan(jax.grad(rebuilt)(with_gap(0))).all()


@pytest.mark.parametrize(("outer", "inner"), ORDERS)
def test_second_derivatives_of_the_values(outer, inner):
    def loss(w, linear, squared):
        return jnp.where(linear + squared != 0, linear * w + squared * w**2, 0).sum()

    ours = along(lambda a, *more: loss(linalg.eigvalsh(a), *more), outer, inner)
    w, dense, none = np.r_[0, 1, 1, 1, 2.0], unit(hermitian(5)), np.zeros(5)
    top, cluster = 1.0 * (w == 2), 1.0 * (w == 1)
    for a, da in [(rotated(w, "float64"), dense), (np.diag(w), dense - np.diag(np.diag(dense)))]:
        determined = [(top, top)] + [(cluster, none)] * ("reverse" in (outer, inner))
        for more in determined:
            expected = differences(lambda a, m=more: loss(np.linalg.eigvalsh(a), *m), a, da)[1]
            np.testing.assert_allclose(ours(a, da, *more), expected, 1e-8)
        for gap in (0, 1e-13):
            assert np.isnan(ours(a + gap * dense, da, none, cluster))
    assert_close(ours(np.eye(5), np.eye(5), none, 1 + none), np.float64(10))


@pytest.mark.slow
@pytest.mark.parametrize(("outer", "inner"), ORDERS)
def test_second_derivatives_through_vectors_lose_twice_the_digits(outer, inner):
    weights, da = gaussian((4, 4)), unit(hermitian(4))
    ours = along(lambda a: weighted(exponential(*linalg.eigh(a)), weights), outer, inner)
    for gap in (0, 1e-13, 1e-9, 1e-7):
        assert np.isnan(ours(rotated(np.r_[0, 1, 1 + gap, 2], "float64"), da))
    a = rotated(np.r_[0, 1, 1.001, 2], "float64")
    expected = differences(lambda a: weighted(scipy.linalg.expm(a), weights), a, da)[1]
    np.testing.assert_allclose(ours(a, da), expected, 1e-7)


@pytest.mark.full
@pytest.mark.parametrize("inner", MODES)
def test_a_small_gap_among_many_other_values_leaves_a_vector_its_second_derivative(inner):
    def projector(w, v):
        return v[:, -1:] @ v[:, -1:].T

    weights, da = gaussian((40, 40), "float32"), unit(hermitian(40)).astype("float32")
    ours = along(lambda a: weighted(projector(*linalg.eigh(a)), weights), "forward", inner)
    w, gap = np.r_[np.linspace(0, 0.5, 39), 1], 60 * np.finfo("float32").eps
    a, at_the_top = (
        rotated(each, "float32").astype("float32")
        for each in (np.r_[w[1] - gap, w[1:]], np.r_[w[:-2], 1 - gap, 1])
    )
    expected = differences(lambda a: projector(*np.linalg.eigh(a)), a.astype("float64"), da)[1]
    assert abs(ours(a, da) - weighted(expected, weights)) < 2e-3 * np.linalg.norm(expected)
    assert np.isnan(ours(at_the_top, da))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((9, 8), "float64"), full((8, 8), "complex128"), full((8, 11), "complex128")],
)
def test_truncations_of_the_svd(mode, shape, dtype):
    def loss(svd, kept, weights):
        return weighted((svd[0] * (svd[1] * kept)) @ svd[2], weights)

    ours = along(lambda a, *more: loss(jaxmg.gesvd(a), *more), mode)
    da, weights, index = unit(gaussian(shape, dtype, 1)), gaussian(shape, dtype), np.arange(8)
    pairs, deficient = (
        with_singular_values(shape, s, dtype) for s in (np.r_[4, 3, 3, 2, 2, 1], np.r_[5:0:-1])
    )
    assert np.isnan(ours(pairs, da, 1.0 * (index < 3), weights))
    assert np.isnan(ours(deficient, da, np.ones(8), weights))
    # Only the loss's last entry, and no singular vector of LAPACK's, sees the null space.
    diagonal, corner = np.eye(*shape, dtype=dtype) * np.arange(shape[1])[::-1], 0 * weights
    diagonal[7, 7], corner[-1, -1] = 0, 1j if dtype == "complex128" else 1
    assert np.isnan(ours(diagonal, da, np.ones(8), corner))

    def top(u, s, vh):
        return loss((u[:, :1], s[:1], vh[:1]), 1, weights)

    # In forward mode, a product with 0 would not remove the NaN of the other vectors.
    sliced = along(lambda a: top(*jaxmg.gesvd(a)), mode)
    for a in (pairs, deficient):
        found = sliced(a, da) if mode == "forward" else ours(a, da, 1.0 * (index < 1), weights)
        expected = differences(lambda a: top(*np.linalg.svd(a)), a, da)[0]
        np.testing.assert_allclose(found, expected, 1e-9)


@pytest.mark.parametrize(
    ("outer", "inner", "backend"),
    [
        ("forward", "reverse", "local"),
        full("reverse", "reverse", "xla"),
        full("reverse", "forward", "local"),
        full("forward", "forward", "local"),
    ],
)
def test_the_hessian_of_the_squared_singular_values(outer, inner, backend):
    how = {"mesh": line(2, AUTO), "backend": backend, "compute_uv": False}
    ours = along(lambda a: (jaxmg.gesvd(a, **how) ** 2).sum(), outer, inner)
    d, rank_two = gaussian((6, 4)), with_singular_values((6, 4), np.r_[2, 1.0], "float64")
    for a in (rank_two, np.eye(6, 4) * [2, 1, 0, 0], np.zeros((6, 4))):
        assert_close(ours(a, d), 2 * (d * d).sum())
    assert np.isnan(ours(np.eye(6, 4), d))


@pytest.mark.slow
def test_the_columns_that_complete_u_have_a_gradient_only_as_a_whole():
    def loss(u, kept):
        return weighted((u * kept) @ adjoint(u), gaussian((7, 7), "complex128"))

    ours = along(lambda a, kept: loss(linalg.svd(a).U, kept), "reverse")
    a, da, index = gaussian((7, 3), "complex128"), gaussian((7, 3), "complex128", 1), np.arange(7)
    for kept in (index < 2, index >= 3):
        expected = differences(lambda a, kept=kept: loss(np.linalg.svd(a).U, kept), a, unit(da))
        np.testing.assert_allclose(ours(a, unit(da), 1.0 * kept), expected[0], 1e-9)
    assert np.isnan(ours(a, da, 1.0 * (index == 4)))


def truncated(a, power):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    is_kept = s > 0.3 * s[0]
    return (u[:, is_kept] * s[is_kept] ** power) @ vh[is_kept]


FUNCTIONS = {
    "pinv": (
        lambda a, **how: linalg.pinv(a, 0.3, mesh=how["mesh"]),
        lambda a: adjoint(truncated(a, -1)),
    ),
    "gels": (
        lambda a, **how: jaxmg.gels(a, a[:, :2] ** 2 + 1, rcond=0.3, **how),
        lambda a: adjoint(truncated(a, -1)) @ (a[:, :2] ** 2 + 1),
    ),
    "polar": (
        lambda a, **how: jnp.vstack(jaxmg.polar(a, rcond=0.3, **how)),
        lambda a: np.vstack([truncated(a, 0), adjoint(truncated(a, 0)) @ a]),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "outer", "inner", "shape", "backend"),
    [
        ("pinv", "reverse", "reverse", (7, 5), "local"),
        full("pinv", "forward", "forward", (5, 5), "local"),
        full("gels", "forward", "reverse", (5, 7), "xla"),
        full("gels", "reverse", "forward", (7, 5), "local"),
        ("polar", "forward", "reverse", (5, 7), "local"),
        full("polar", "reverse", "forward", (7, 5), "xla"),
    ],
    ids=str,
)
def test_functions_of_the_matrix_are_smooth_at_repeated_values(name, outer, inner, shape, backend):
    (ours, theirs), da = FUNCTIONS[name], unit(gaussian(shape, "complex128", 1)) / 2

    def loss(x):
        return weighted(x, gaussian(x.shape, "complex128"))

    found = along(lambda a: loss(ours(a, mesh=line(3, AUTO), backend=backend)), outer, inner)
    for s in ([1, 1, 1, 1, 1], [2, 1, 1, 0, 0], [2, 2, 1, 0.1, 0.1], [1 + 1e-9, 1, 0.8, 0.1, 0]):
        a = with_singular_values(shape, np.array(s), "complex128")
        expected = differences(lambda a: loss(theirs(a)), a, da)[1]
        np.testing.assert_allclose(found(a, da), expected, 1e-7)
    is_cut = np.r_[1, 1, 0.3 + 1e-14, 0.3 - 1e-14]
    assert np.isnan(found(with_singular_values(shape, is_cut, "complex128"), da))


@pytest.mark.full
def test_the_second_derivative_of_the_pseudo_inverse_of_a_multiple_of_the_identity():
    assert_close(jax.grad(jax.grad(lambda t: linalg.pinv(t * np.eye(3)).sum()))(1.0), np.float64(6))


@pytest.mark.parametrize(
    ("shape", "backend"), [((40, 24), "local"), full((24, 40), "xla")], ids=str
)
def test_polar_maps_values_below_rcond_to_zero(shape, backend):
    a = with_singular_values(shape, np.geomspace(1, 0.4, 6), "float32")
    for scale in (1e-30, 0, 1):
        how = {"mesh": line(3), "backend": backend, "rcond": 1e-5, "return_status": True}
        u, h, status = jaxmg.polar(a * np.float32(scale), **how)
        assert status == 0
        np.testing.assert_allclose(u, truncated(a, 0) * (scale > 0), atol=1e-5)
        np.testing.assert_allclose(h, adjoint(truncated(a, 0)) @ a * scale, atol=1e-5 * scale)
    with pytest.raises(ValueError, match="relative to the largest singular value"):
        jaxmg.polar(a, rcond=1)


@pytest.mark.slow
def test_each_member_of_a_batch_is_judged_alone():
    def loss(a):
        return weighted(jax.vmap(exponential)(*linalg.eigh(a)), gaussian((3, 3)))

    gradient = jax.jit(jax.grad(loss))(np.stack([np.eye(3), np.diag([1.0, 2, 3])]))
    assert np.isnan(gradient).all((1, 2)).tolist() == [True, False]
    assert np.isfinite(gradient[1]).all()
