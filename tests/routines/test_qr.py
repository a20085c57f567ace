"""The QR factorisation, and least squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._algorithms.qr import Reflectors
from jaxmg._backends import xla
from support import ratios
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_replicated,
    assert_sharded,
    grid,
    in_each_form,
    largest_buffer,
    line,
    on_grid,
    place,
)
from support.matrices import gaussian, rectangles, with_singular_values
from support.selection import full
from support.twins import assert_close, assert_same_derivatives

slow = pytest.mark.slow
DEFICIENT = jaxmg.Status.RANK_DEFICIENT
on_both = pytest.mark.parametrize("backend", ["xla", "local"])


def by_lapack(a, b):
    b = np.r_[b, np.zeros(max(a.shape) - len(b), b.dtype)]
    return scipy.linalg.get_lapack_funcs("gels", [a])(a, b)[1][: a.shape[1]]


def assert_families(shape, dtype, how, subtests):
    for name, a in rectangles(shape, dtype).items():
        with subtests.test(name):
            factor = jaxmg.geqrf(a, **how)
            q, r = jax.device_get((factor.q(), factor.r()))
            assert r.shape == (min(shape), shape[1])
            assert not np.tril(r, -1).any()
            ratios.assert_factors(a, q, r)


@in_each_form(
    ("shape", "devices", "tile", "spec", "dtype"),
    ((100, 39), (4, 1), 7, P("x"), "float32"),
    ((23, 50), (2, 3), 4, P(None, "x"), "complex128"),
    outside_ci=[((130, 100), (2, 1), 48, P("x"), "float64")],
    gpu_forms=["cuda"],
)
def test_families(kernels, shape, devices, tile, spec, dtype, subtests):
    assert_families(shape, dtype, on_grid(devices, T_A=tile, in_specs=spec), subtests)


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("shape", "devices"),
    [
        ((300, 140), None),
        ((39, 1), (8, 1)),
        ((1, 39), (4, 1)),
        ((3, 2), (4, 2)),
        full((39, 39), (1, 4)),
        full((1, 1), (2, 2)),
    ],
    ids=str,
)
def test_other_shapes_and_one_device(shape, devices, subtests):
    assert_families(shape, "complex64", on_grid(devices, T_A=5) if devices else {}, subtests)


@pytest.mark.quick
def test_the_factor_is_a_pytree_that_applies_q_and_solves():
    mesh, a = grid((2, 2), (EXPLICIT,) * 2), gaussian((40, 12))
    factor = jax.jit(lambda a: jaxmg.geqrf(a, 3, backend="xla"))(place(a, mesh, P("x", "y")))
    assert repr(factor) == "QRFactor(shape=(40, 12), dtype=float64, backend='xla')"
    (q, r), b = np.linalg.qr(a), gaussian((40, 3), "complex128")
    assert_sharded(factor.r(), mesh, P("x", "y"))
    assert_close(factor.r(), r)
    assert_close(factor.apply(b, adjoint=True), q.T @ b)
    assert_close(factor.apply(b[:12, 0].real), q @ b[:12, 0].real)
    x = factor.solve(b)
    assert_replicated(x, mesh)
    assert_close(x, np.linalg.lstsq(a, b)[0])


@slow
def test_a_wide_factor_solves_too():
    a, b = gaussian((5, 9)), gaussian((5,))
    assert_close(jaxmg.geqrf(a).solve(b), np.linalg.lstsq(a, b)[0])
    lost = jaxmg.geqrf(a * np.logspace(-20, 0, 5)[:, None])
    assert lost.solve(b, return_status=True)[1] == DEFICIENT


@pytest.mark.full
@pytest.mark.every_value
@pytest.mark.parametrize("rcond", [None, pytest.param(1e-9, marks=slow)])
@pytest.mark.parametrize(
    ("shape", "count", "specs", "devices"),
    [
        ((60, 21), 72, (P("x"), P(None, "x")), (2, 2)),
        ((21, 60), 2, P("x"), (3, 1)),
        full((30, 30), 1, P(None, "x"), (3, 1)),
    ],
    ids=str,
)
def test_least_squares_and_least_norm(shape, count, specs, devices, rcond):
    a, b = gaussian(shape, "complex128"), gaussian((shape[0], count), "complex128", 1)
    x = jaxmg.gels(a, b, **on_grid(devices, T_A=4, in_specs=specs), rcond=rcond)
    assert_close(x, np.linalg.lstsq(a, b)[0])


@slow
@pytest.mark.every_value
@on_both
@pytest.mark.parametrize("shape", [(200, 24), (24, 200)], ids=str)
def test_rank_is_judged_whatever_the_scales(backend, shape, subtests):
    def solve(tall, b=None):
        a = (tall if shape[0] > shape[1] else tall.T).astype("float32")
        b = a @ ones if b is None else b
        x, status = jaxmg.gels(a, b, 5, line(4), backend=backend, return_status=True)
        assert np.isnan(x).all() == (status != 0)
        return a, np.asarray(x), b, status

    ones, families = np.ones(shape[1], "float32"), rectangles((200, 24), "float32")
    deficient = "rank one", "half rank", "zero", "ones", "twin columns", "zero rows and columns"
    for name in deficient:
        with subtests.test(name):
            assert solve(families[name])[-1] == DEFICIENT
    full_rank = {name: families[name] for name in ("Läuchli", "near overflow", "near underflow")}
    full_rank["condition 1e5"] = with_singular_values(
        (200, 24), np.geomspace(1, 1e-5, 24), "float32"
    )
    full_rank["scaled"] = families["random"] * np.geomspace(1e-15, 1e15, 24)
    for name, tall in full_rank.items():
        with subtests.test(name):
            a, x, b, status = solve(tall)
            assert status == 0
            assert ratios.solution(a, x, b) < ratios.SOLVE_LIMIT
    weights = np.where(np.arange(200) < 2, 1e8, 1)[:, None]
    assert solve(weights * families["twin columns"])[-1] == DEFICIENT
    assert solve(weights[::-1] * families["random"])[-1] == DEFICIENT  # QR loses the light rows
    a, x, b, status = solve(weights * families["random"], gaussian(shape[:1], "float32", 1))
    assert status == 0
    np.testing.assert_allclose(x, by_lapack(a, b), atol=1e-4 * abs(x).max())
    with pytest.raises(np.linalg.LinAlgError, match="Pass rcond"):
        jaxmg.check(DEFICIENT)


@pytest.mark.one_case
@pytest.mark.slow
@on_both
@pytest.mark.parametrize(
    ("rows", "dtype"), [(20000, "float32"), (10**6, "float32"), full(10**5, "float64")]
)
def test_an_intercept_beside_all_its_dummies_is_found(backend, rows, dtype):
    dummies = np.eye(3)[np.arange(rows) * 3 // rows]
    a, how = np.c_[np.ones(rows), dummies, gaussian((rows, 2))].astype(dtype), {"backend": backend}
    assert jaxmg.gels(a, a[:, 5], mesh=line(2), return_status=True, **how)[1] == DEFICIENT
    a[:, 1] = gaussian((rows,), seed=1)
    np.testing.assert_allclose(jaxmg.gels(a, a[:, 0], mesh=line(2), **how), np.eye(6)[0], atol=1e-3)


@slow
@pytest.mark.parametrize(
    ("rows", "columns", "backend"),
    [(50000, 12, "local"), full(10**6, 6, "local"), full(10**6, 6, "xla"), full(2**24, 3, "xla")],
)
def test_a_large_mean_costs_no_more_digits_than_in_lapack(rows, columns, backend):
    noise = np.random.default_rng(0).random((rows, columns - 2))
    a = np.c_[np.ones(rows), 2000 + 20 * np.linspace(0, 1, rows), noise].astype("float32")
    x = np.arange(1.0, columns + 1)
    b = (a @ x).astype("float32")
    found = np.asarray(jaxmg.gels(a, b, mesh=line(2), backend=backend))
    assert abs(found - x).max() < 5e-3  # as sgels


@pytest.mark.parametrize(
    ("kernels", "shape", "devices", "dtype"),
    [
        pytest.param("native", (200000, 9), (2, 1), "float32", marks=slow),
        *(full(form, (810000, 9), (1, 1), "float32") for form in ("native", "cuda", "lax")),
        *(full(form, (100000, 5), (3, 1), "complex64") for form in ("native", "cuda", "lax")),
    ],
    indirect=["kernels"],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::jaxmg.GatherWarning")
def test_the_error_does_not_grow_with_the_length(kernels, shape, devices, dtype):
    """The limits are in eps. LAPACK has 20 and 150 for equal entries, and 2 for the others."""
    for a, limit in ((np.full(shape, 0.1, dtype), 100), (1000 + gaussian(shape, dtype), 10)):
        factor = jaxmg.geqrf(a, **on_grid(devices, T_A=3))
        q, r = (np.asarray(x, np.result_type(dtype, "float64")) for x in (factor.q(), factor.r()))
        assert np.linalg.norm(q @ r - a) < limit * np.finfo(dtype).eps * np.linalg.norm(r)
        assert abs(q.conj().T @ q - np.eye(shape[1])).max() < limit * np.finfo(dtype).eps


@slow
@pytest.mark.every_pair
@pytest.mark.parametrize("rcond", [None, 1e-5])
@pytest.mark.parametrize("shape", [(12, 5), (5, 12)], ids=str)
def test_the_solution_and_its_gradient_at_any_scale(rcond, shape):
    a, b = gaussian(shape, "float32"), gaussian(shape[:1], "float32", 1)
    solve = jax.jit(jax.value_and_grad(lambda a, b: jaxmg.gels(a, b, rcond=rcond).sum()))
    value, gradient = jax.device_get(solve(a, b))
    for scale in map(np.float32, (2.0**-125, 2.0**-70, 2.0**70, 2.0**125)):
        found = jax.device_get(solve(a * scale, b * scale))
        np.testing.assert_allclose(found[0], value, atol=1e-5)
        if 1e-30 < scale < 1e30:
            np.testing.assert_allclose(found[1] * scale, gradient, atol=1e-5)


@pytest.mark.full
def test_float32_keeps_the_digits_that_the_normal_equations_lose():
    a = with_singular_values((400, 40), np.geomspace(1, 1e-4, 40), "float32")
    x = jaxmg.gels(a, a.sum(1), mesh=line(4), backend="xla")
    assert np.linalg.norm(np.asarray(x) - 1) / 40**0.5 < 1e-3


@pytest.mark.every_value
@pytest.mark.parametrize("shape", [(30, 8), (8, 30)], ids=str)
def test_rcond_gives_the_least_norm_at_any_rank(shape):
    b = gaussian(shape[:1])
    for name in ("half rank", "zero", "twin columns"):
        a = rectangles(shape, "float64")[name]
        assert_close(jaxmg.gels(a, b, rcond=1e-10), np.linalg.lstsq(a, b, 1e-10)[0])


@slow
@pytest.mark.one_case
@on_both
@pytest.mark.parametrize("rcond", [None, 1e-9])
def test_each_member_fails_alone(backend, rcond):
    a, b = np.stack([gaussian((20, 4))] * 3), np.stack([gaussian((20, 1))] * 3)
    a[1, 19, 3], b[2, 0] = np.nan, np.inf
    x, status = jaxmg.gels(a, b, 2, line(2), rcond=rcond, backend=backend, return_status=True)
    assert status.tolist() == [0, -1, -1]
    assert_close(np.asarray(x)[0], np.linalg.lstsq(a[0], b[0])[0])
    assert np.isnan(np.asarray(x)[1:]).all()


@pytest.mark.one_case
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_error_of_8000_eps_is_caught_at_any_length(dtype, monkeypatch):
    def wrong(s, right=xla.geqrf):
        packed, t = right(s)
        is_r = packed.own_rows >= packed.own_columns[:, None]
        error = jnp.where(is_r, 8000 * jnp.finfo(dtype).eps * packed.local, 0)
        return Reflectors(packed.of(packed.local + error), t)

    monkeypatch.setattr(xla, "geqrf", wrong)
    factor = jaxmg.geqrf(gaussian((100003, 3), dtype), 3, line(2), backend="xla")
    assert factor.status == jaxmg.Status.VERIFICATION_FAILED
    assert np.isnan(factor.r()).all()


@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (0, 0)], ids=str)
def test_an_empty_side(shape):
    a, how = np.ones(shape), {"mesh": line(2), "backend": "xla"}
    factor = jaxmg.geqrf(a, **how)
    assert (factor.q().shape, factor.r().shape) == ((shape[0], 0), (0, shape[1]))
    assert factor.apply(np.ones(0)).tolist() == [0] * shape[0]
    for rcond in (None, 0.1):
        assert jaxmg.gels(a, np.ones(shape[0]), rcond=rcond, **how).tolist() == [0] * shape[1]
    assert jaxmg.gels(np.eye(4, 2), np.ones((4, 0)), **how).shape == (2, 0)


@pytest.mark.slow
@pytest.mark.every_value
@pytest.mark.parametrize("backend", ["local", full("xla")])  # they share the rules
@pytest.mark.parametrize("shape", [(11, 5), (5, 11)], ids=str)
def test_derivatives(backend, shape):
    how = {"T_A": 2, "mesh": line(3, AUTO), "backend": backend}

    def ours(a, b):
        factor = jaxmg.geqrf(a, **how)
        return factor.q(), factor.r(), factor.apply(b, True), jaxmg.gels(a, b, **how)

    def theirs(a, b):
        q = jnp.linalg.qr(a[:, : min(shape)]).Q
        return q, jnp.triu(q.conj().T @ a), q.conj().T @ b, jnp.linalg.pinv(a) @ b

    assert_same_derivatives(
        ours, theirs, gaussian(shape, "complex128"), gaussian((shape[0], 2), "complex128")
    )


@slow
@pytest.mark.parametrize(("shape", "devices"), [((7, 3), 1), full((301, 5), 3)], ids=str)
def test_derivatives_of_the_complete_factors(shape, devices):
    assert_same_derivatives(
        lambda a: tuple(jaxmg.linalg.qr(a, "complete", mesh=line(devices, AUTO))),
        lambda a: tuple(jnp.linalg.qr(a, "complete")),
        gaussian(shape, "complex128"),
    )


@pytest.mark.full
def test_the_gradient_of_a_tall_r_needs_no_q():
    def squares(a):
        return (jaxmg.scipy.linalg.qr(a, mode="r", mesh=line(2, AUTO))[0] ** 2).sum()

    a = np.triu(gaussian((6, 3)))  # where the square Q has no derivative
    assert_close(jax.grad(squares)(a), 2 * a)


@pytest.mark.full
def test_a_second_derivative():
    def curvature(solve):
        return jax.jit(
            jax.hessian(lambda t: jnp.sin(solve(a + t * a[::-1] ** 2, a[:, 0] ** 3)).sum())
        )(0.1)

    a = gaussian((9, 4))
    assert_close(curvature(jaxmg.gels), curvature(lambda a, b: jnp.linalg.pinv(a) @ b))


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["xla", pytest.param("local", marks=slow)])
@pytest.mark.parametrize(("columns", "of_x"), [(6, P("x")), pytest.param(5, P(), marks=slow)])
def test_a_gradient_inside_shard_map(backend, columns, of_x):
    mesh, a, b = line(3, AUTO), gaussian((24, columns)), gaussian((24,), seed=1)

    @jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=of_x)
    def solve(a, b):
        return jaxmg.gels(a, b, 2, in_specs=P("x"), backend=backend)

    def gradients(solve):
        return jax.jit(jax.grad(lambda a, b: (solve(a, b) ** 3).sum(), (0, 1)))(a, b)

    assert_close(gradients(solve), gradients(lambda a, b: jnp.linalg.pinv(a) @ b))


@pytest.mark.full
@pytest.mark.parametrize("shape", [(96, 10**6), (10**7, 100)], ids=str)
def test_a_narrow_matrix_and_its_gradient_stay_split(shape):
    rows = jax.NamedSharding(line(8, AUTO), P("x"))
    arguments = [jax.ShapeDtypeStruct(x, "float32", sharding=rows) for x in (shape, shape[:1])]
    gradient = jax.jit(jax.grad(lambda a, b: (jaxmg.gels(a, b) ** 2).sum()))
    assert largest_buffer(gradient.lower(*arguments).compile()) < 1.2 * np.prod(shape) / 8


def test_donation():
    a = place(gaussian((24, 6)), line(2), P("x"))
    x = jaxmg.gels(a, np.ones(24), 3, backend="xla", donate=True)
    assert a.is_deleted()
    assert_close(x, np.linalg.lstsq(gaussian((24, 6)), np.ones(24))[0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": np.ones(4)}, ValueError, "a must be a matrix"),
        ({"b": np.ones(3)}, ValueError, r"b must have shape \(4,\)"),
        ({"b": np.ones(())}, ValueError, "got a scalar"),
        ({"rcond": -1}, ValueError, "rcond must be a number from 0"),
        ({"backend": "cusolvermg"}, ValueError, "no such routine"),
        ({"grid": (3, 1)}, ValueError, "These work"),
    ],
)
def test_misuse(arguments, error, message):
    with pytest.raises(error, match=message):
        jaxmg.gels(**{"a": np.eye(4, 3), "b": np.ones(4), "mesh": line(2), **arguments})
