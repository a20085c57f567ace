"""tridiagonal_solve."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from scipy.linalg import get_lapack_funcs

import jaxmg
from jaxmg._algorithms.chains.pivoted import Rows
from jaxmg._algorithms.chains.refined import refine, solve_once
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_sharded,
    each_portable_form,
    grid,
    largest_buffer,
    line,
    place,
)
from support.matrices import TYPES, gaussian
from support.ratios import assert_solution
from support.twins import assert_close, assert_same_derivatives


def dense(dl, d, du):
    return jnp.diag(dl[1:], -1) + jnp.diag(d) + jnp.diag(du[:-1], 1)


def in_jax(dl, d, du, b):
    return jnp.linalg.solve(dense(dl, d, du), b)


def solve(diagonals, b, devices):
    return jax.device_get(jaxmg.tridiagonal_solve(*diagonals, b, line(devices), return_status=True))


@each_portable_form
@pytest.mark.parametrize(("dtype", "devices"), list(zip(TYPES, (2, 4, 1, 3), strict=True)))
def test_families(kernels, dtype, devices, subtests):
    size, limits = 60, np.finfo(dtype)
    random, ones, b = gaussian((3, size), dtype), np.ones(size, dtype), gaussian((size, 2), dtype)
    random[0, 0], random[2, -1] = np.nan, np.inf  # ignored
    regular = {
        "random": random,
        "zero diagonal, with singular blocks": [ones, 0 * ones, ones],
        "second difference": [-ones, 2 * ones, -ones],
        "diagonal": [0 * ones, random[1], 0 * ones],
        "huge": np.nan_to_num(random, posinf=0) * limits.max**0.7,
        "tiny": np.nan_to_num(random, posinf=0) * limits.tiny**0.7,
    }
    for name, diagonals in regular.items():
        with subtests.test(name):
            x, status = solve(diagonals, b, devices)
            assert status == 0
            assert_solution(np.asarray(dense(*diagonals)), x, b)

    index = np.arange(size)
    failing = [([-ones, np.where(index % (size - 1) == 0, ones, 2 * ones), -ones], b, 1)]
    for row in (0, 31, size - 1):
        failing.append((np.where(index == row, 0, regular["second difference"]), b, 1))
        for bad in (np.nan, np.inf):
            failing.append(([ones, np.where(index == row, bad, 3 * ones), ones], b, -1))
            failing.append((random, np.where(index[:, None] == row, bad, b), -1))
    for diagonals, rhs, expected in failing:
        x, status = solve(diagonals, rhs, devices)
        assert status == expected
        assert np.isnan(x).all()


@each_portable_form
@pytest.mark.parametrize(
    ("size", "devices"),
    [(0, 2), (1, 1), (1, 3), (5, 8), (39, 4), pytest.param(4111, 2, marks=pytest.mark.slow)],
)
def test_any_length(kernels, size, devices):
    (dl, d, du), b = gaussian((3, size)), gaussian((size,), seed=1)
    x, status = solve((dl, d, du), b, devices)
    residual = d * x - b
    residual[1:] += dl[1:] * x[:-1]
    residual[:-1] += du[:-1] * x[1:]
    assert (status, x.shape) == (0, b.shape)
    assert np.abs(residual).max(initial=0) <= 1e-14 * np.abs(x).max(initial=0)


def gtsv(dl, d, du, b):
    return get_lapack_funcs("gtsv", (d,))(dl[1:], d, du[:-1], b)[3:]


def hard_systems(size, random):
    ones, signs = np.ones(size), random.choice([-1, 1], size)
    conductances, gaps = random.integers(1, 99, size + 1), 10 ** random.uniform(-4, 4, size + 1)
    conductances[[0, -1]] = 0
    left, right = conductances[:-1], conductances[1:]
    return {
        "insulated": [-left, left + right, -right],
        "dominant": [-ones, 4 * ones, -ones],
        "convection": [-11 * ones, 12 * ones, -ones],
        "Poisson": [-ones, 2 * ones, -ones],
        "Helmholtz": [-ones, 1.7 * ones, -ones],
        "growing": [-(1 + 20 / size) * ones, ones, 0 * ones],
        "spline": [gaps[:-1], 2 * (gaps[:-1] + gaps[1:]), gaps[1:]],
        "zero diagonal": [signs, 0 * ones, ones],
        "random": random.normal(size=(3, size)),
    }


@pytest.mark.every_value
@each_portable_form
@pytest.mark.parametrize(
    ("dtype", "size", "devices"),
    [
        ("float32", 4100, 4),
        pytest.param("float32", 1000, 1, marks=pytest.mark.slow),
        pytest.param("complex64", 1001, 8, marks=pytest.mark.slow),
    ],
)
def test_the_accuracy_and_the_verdict_of_gtsv(kernels, dtype, size, devices, subtests):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    wild = 2.0 ** random.integers(-10, 11, (2, size))
    scalings = {"none": (1, 1), "rows": (wild[0], 1), "columns": (1, wild[1]), "both": wild}
    scalings |= {"tiny": (2.0**-100, 1), "huge": (2.0**100, 1)}
    for name, (dl, d, du) in hard_systems(size, random).items():
        for scaling, (rows, columns) in scalings.items():
            columns = columns * np.ones(size)
            scaled = dl * np.roll(columns, 1), d * columns, du * np.roll(columns, -1), np.ones(size)
            arrays = (rows * np.array(scaled)).astype(dtype)
            (x, status), (peer, info) = solve(arrays[:3], arrays[3], devices), gtsv(*arrays)
            with subtests.test(name, scaling=scaling):
                assert status == (1 if info else 0 if np.isfinite(peer).all() else -4)
                if status == 0:
                    exact = gtsv(*arrays.astype(np.result_type(dtype, "float64")))[0]
                    ours, theirs = (abs((v - exact) * columns).max() for v in (x, peer))
                    assert ours <= max(2 * theirs, 2 * limits.eps * abs(exact * columns).max())


@pytest.mark.parametrize("devices", [1, 2])
def test_a_tiny_column_is_not_singular(devices):
    dl, d, du, b = np.array([[0, -1], [4, 4e-7], [-1e-7, 0], [1, 1]], "float32")
    np.testing.assert_allclose(solve((dl, d, du), b, devices)[0], [1 / 3, 1e7 / 3], rtol=3e-7)


@pytest.mark.parametrize("devices", [1, 2])
def test_overflow_is_not_singularity(devices):
    x, status = solve(
        np.array([[0, 0], [1, 1e-10], [0, 0]], "float32"), np.full(2, 1e30, "float32"), devices
    )
    assert status == jaxmg.Status.VERIFICATION_FAILED
    assert np.isnan(x).all()


@pytest.mark.parametrize("kernels", ["native", "lax"], indirect=True)
def test_a_complex_division_that_overflows_gives_no_zero(kernels):
    zeros, d = np.zeros(4, "complex64"), np.full(4, 2.5e38 + 2e38j, "complex64")
    assert solve((zeros, d, zeros), zeros + 1e30, 2)[1] == jaxmg.Status.VERIFICATION_FAILED


@pytest.mark.parametrize("kernels", ["native", "lax"], indirect=True)
def test_a_solution_near_underflow(kernels):
    size, random = 60, np.random.default_rng(0)
    for of_a, of_b in [(1, 1e-35), (1, 1e-37), (1e37, 1)]:
        arrays = np.float32(of_a * np.outer([1, 2.5, 1], np.ones(size)))
        b = np.float32(of_b * random.uniform(1, 2, size))
        exact = gtsv(*np.float64(arrays), np.float64(b))[0]
        x, status = solve(arrays, b, 2)
        assert status == 0
        np.testing.assert_allclose(x, exact, rtol=0, atol=5e-7 * abs(exact).max())


def test_everyday_systems_need_no_sequential_pass():
    @jax.jit
    def verdicts(dl, d, du):
        b, rows = jnp.ones((*d.shape, 1)), Rows(dl, d, du, jnp.zeros((1, 2)))
        x, ends, done = solve_once(b, rows, 300, ())
        return done, refine(x, ends, b, rows, 300, ())[1]

    systems = hard_systems(10**5, np.random.default_rng(0))
    for name in ("dominant", "spline", "convection", "Poisson", "Helmholtz", "insulated"):
        done, converged = verdicts(*np.array(systems[name], "float64")[:, None])
        assert (done, converged) == (name in ("dominant", "spline"), name != "insulated"), name


@pytest.mark.parametrize(
    ("kernels", "check_vma"),
    [("native", True), pytest.param("lax", True, marks=pytest.mark.slow), ("native", False)],
    indirect=["kernels"],
)
@pytest.mark.parametrize("split", [True, False])
def test_inside_shard_map(kernels, check_vma, split):
    mesh, spec = line(2, AUTO), P(None, "x") if split else P("x")

    @jax.shard_map(mesh=mesh, in_specs=spec, out_specs=(spec, P(spec[0])), check_vma=check_vma)
    def ours(*arrays):
        return jaxmg.tridiagonal_solve(
            *arrays, in_specs=spec if split else None, return_status=True
        )

    arrays = *gaussian((3, 2, 12)), gaussian((2, 12, 2))
    assert_same_derivatives(lambda *x: ours(*x)[0], jax.vmap(in_jax), *arrays)


@pytest.mark.parametrize("shape", [(0,), (0, 5), (2, 0)])
def test_empty_systems(shape):
    def ours(d):
        return jaxmg.tridiagonal_solve(d, d, d, d, line(2, AUTO), return_status=True)

    x, tangent, status = jax.jvp(ours, (jnp.ones(shape),), (jnp.ones(shape),), has_aux=True)
    assert x.shape == tangent.shape == shape
    np.testing.assert_array_equal(status, np.zeros(shape[:-1], "int32"), strict=True)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("shape", [(8, 0), (4, 8, 0), (4, 0, 1), (0, 8, 1)])
def test_an_empty_result_on_explicit_axes(shape, jit):
    def ours(d, b):
        return jaxmg.tridiagonal_solve(d, d, d, b, line(2, EXPLICIT), return_status=True)

    x, status = (jax.jit(ours) if jit else ours)(np.ones(shape[:-1]), np.ones(shape))
    assert np.asarray(x).shape == shape
    np.testing.assert_array_equal(status, np.zeros(shape[:-2], "int32"), strict=True)


def test_an_empty_result_whose_mesh_only_the_matrix_has():
    d = place(np.ones(8), line(2, EXPLICIT), P("x"))
    assert np.asarray(jax.jit(jaxmg.tridiagonal_solve)(d, d, d, np.ones((8, 0)))).shape == (8, 0)


def test_a_batch_on_auto_axes_stays_split():
    d = place(np.ones((8, 50)), line(4, AUTO), P("x"))
    text = jax.jit(jaxmg.tridiagonal_solve).lower(d, d, d, d).compile().as_text()
    assert not re.findall(r" (?:all-\w+(?:-all)?|collective-permute)\(", text)


def test_rounding_does_not_add_up_along_a_dominant_system():
    dl, d, du, b = np.random.default_rng(0).uniform(-1, 1, (4, 10**6)).astype("float32")
    split, whole = (solve((dl, d + 3, du), b, devices)[0] for devices in (2, 1))
    np.testing.assert_allclose(split, whole, rtol=0, atol=20 * np.finfo("float32").eps)


@pytest.mark.every_pair
@pytest.mark.quick
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
@pytest.mark.parametrize("spec", [P("x"), P(None, "y"), P("x", "y")], ids=str)
def test_a_batch_with_one_singular_member(axis_type, spec):
    mesh, (dl, d, du, b) = grid((2, 2), (axis_type,) * 2), gaussian((4, 22, 10), "complex128")
    dl[3, 4] = d[3, 4] = du[3, 4] = 0
    x, status = jaxmg.tridiagonal_solve(
        *(place(v, mesh, spec) for v in (dl, d, du, b)), return_status=True
    )
    assert_sharded(x, mesh, spec)
    assert status.tolist() == [int(i == 3) for i in range(22)]
    assert_close(np.delete(np.asarray(x), 3, 0), np.delete(jax.vmap(in_jax)(dl, d, du, b), 3, 0))


@pytest.mark.every_value
@pytest.mark.quick
@pytest.mark.parametrize("devices", [1, 3])
def test_derivatives_and_vmap(devices):
    def ours(*arrays):
        return jaxmg.tridiagonal_solve(*arrays, line(devices, AUTO))

    arrays = *gaussian((3, 2, 11), "complex128"), gaussian((2, 11, 2), "complex128")
    assert_same_derivatives(jax.vmap(ours), jax.vmap(in_jax), *arrays)


def compiled(shape, spec):
    d = jax.ShapeDtypeStruct(shape, "float64", sharding=jax.NamedSharding(line(4), spec))
    with jax.set_mesh(line(4)):
        return (
            jax.jit(jax.grad(lambda d: jaxmg.tridiagonal_solve(d, d, d, d).sum()))
            .lower(d)
            .compile()
        )


def test_what_is_exchanged():
    collectives = r"\[([\d,]*)\]\S* (?:all-\w+(?:-all)?|collective-permute)\("
    assert not re.findall(collectives, compiled((1000, 200), P("x")).as_text())
    short, long = (compiled((size,), P("x")) for size in (2**14, 2**24))
    shapes = re.findall(collectives, long.as_text())
    assert 0 < max(np.prod([int(n) for n in shape.split(",") if n]) for shape in shapes) <= 40
    assert largest_buffer(long) <= 3 * 2**22  # the upper factor, of a quarter of the rows
    assert long.as_text().count("\n") < 1.2 * short.as_text().count("\n")


def test_misuse():
    with pytest.raises(ValueError, match=r"one shape.*\(3,\), \(4,\), \(3,\) and \(4, 1\)"):
        jaxmg.tridiagonal_solve(np.ones(3), np.ones(4), np.ones(3), np.ones((4, 1)))
    with pytest.raises(ValueError, match="an entry for each axis"):
        jaxmg.tridiagonal_solve(*np.ones((4, 2, 2)), line(2), P("x"))
    with pytest.raises(TypeError, match="float16"):
        jaxmg.tridiagonal_solve(*np.ones((4, 3), "float16"))
