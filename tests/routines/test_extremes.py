"""Input that LAPACK answers only thanks to subnormal numbers, or in spite of growth."""

import jax
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core.scaling import ldexp
from support import ratios
from support.adverse import growing, wilkinson_growth
from support.devices import each_backend, line
from support.matrices import gaussian, general, hermitian, positive_definite

SIZE, TILE, DEVICES, COUNT = 100, 7, 3, 3
each_type = pytest.mark.parametrize("dtype", ["float32", "complex128"])


def how(backend):
    return {"T_A": TILE, "mesh": line(DEVICES), "backend": backend}


def times_two_to(power, x):
    """Exactly, but for the rounding of a subnormal result."""
    return np.ldexp(np.ascontiguousarray(x).view(np.finfo(x.dtype).dtype), power).view(x.dtype)


def assert_scaled(found, power, expected):
    """``found`` is 2^power ``expected``, but for rounding and the spacing of subnormal numbers."""
    info = np.finfo(expected.dtype)
    error = np.abs(times_two_to(-power, np.asarray(found)) - expected).max()
    spacing = 2.0 ** (info.minexp - info.nmant - power)
    assert error <= 200 * info.eps * np.abs(expected).max() + spacing


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("inside_a_routine")
def test_ldexp_reads_and_writes_subnormal_numbers(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    bits = np.frombuffer(rng.bytes(80_000), f"uint{info.bits}").copy()
    bits[::2] >>= rng.integers(0, info.bits, len(bits) // 2).astype(bits.dtype)
    x = np.concatenate([np.array([0, -0.0, np.inf, -info.max], dtype), bits.view(dtype)])
    power = rng.integers(-3 * info.maxexp, 3 * info.maxexp, len(x)) // rng.choice([1, 30], len(x))
    with np.errstate(all="ignore"):
        expected = np.ldexp(x, power)
    found = np.asarray(ldexp(x, power.astype("int32")))
    # A tie is rounded away from zero, and not to even.
    np.testing.assert_allclose(found, expected, rtol=0, atol=info.smallest_subnormal)
    normal = ~(np.abs(expected) < info.tiny)
    np.testing.assert_array_equal(found[normal], expected[normal])


@pytest.mark.every_value
@each_type
@each_backend
def test_solves_at_both_ends_of_the_range(backend, kernels, dtype, subtests):
    info = np.finfo(dtype)
    top, low = info.maxexp - 1, info.minexp
    # Small integers stay exact as subnormal numbers.
    b = np.round(gaussian((SIZE, COUNT), dtype) * 64) / 256
    spd, any_a = (
        np.round(make(SIZE, dtype, 2) * 4096) / 4096 for make in (positive_definite, general)
    )
    scales = [
        (top, top - 1),
        (top, 0),
        (top - 12, 0),
        (0, low),
        (0, top - 3),
        (low, low),
        (low + 8, -9),
    ]
    for power_a, power_b in scales:
        with subtests.test(a=power_a, b=power_b):
            scaled_b, power = times_two_to(power_b, b), power_b - power_a
            chol = jaxmg.potrf(times_two_to(power_a, spd), **how(backend))
            assert_scaled(chol.solve(scaled_b), power, np.linalg.solve(spd, b))
            lu = jaxmg.getrf(times_two_to(power_a, any_a), **how(backend))
            assert_scaled(lu.solve(scaled_b), power, np.linalg.solve(any_a, b))
            assert_scaled(lu.solve(scaled_b, "C"), power, np.linalg.solve(any_a.conj().T, b))
            for found, a in ((chol.logdet(), spd), (lu.slogdet()[1], any_a)):
                expected = np.linalg.slogdet(a).logabsdet + SIZE * power_a * np.log(2)
                np.testing.assert_allclose(found, expected, rtol=50 * info.eps)


@pytest.mark.every_value
@each_type
@each_backend
def test_the_inverse_and_the_factor_at_both_ends_of_the_range(backend, kernels, dtype):
    info, a = np.finfo(dtype), np.eye(SIZE, dtype=dtype) + 2**-7
    lower, b = np.linalg.cholesky(a), gaussian((SIZE, COUNT), dtype)
    for power in (info.maxexp - 16, info.maxexp - 12, info.maxexp - 2, info.minexp + 2):
        factor = jaxmg.potrf(times_two_to(power, a), **how(backend))
        assert_scaled(factor.inverse(), -power, np.linalg.inv(a))
        assert_scaled(factor.lower(), power // 2, lower)
        assert_scaled(factor.solve_triangular(b), -power // 2, np.linalg.solve(lower, b))


@pytest.mark.every_value
@each_backend
def test_the_inverse_of_a_huge_matrix_is_as_good_as_scipys(backend, kernels):
    for scale in (1e34, 1e35):
        a = (scale * (np.eye(SIZE) + 0.01)).astype("float32")
        assert ratios.inverse(a, np.asarray(jaxmg.potri(a, **how(backend)))) < 0.1


@pytest.mark.every_value
@each_type
@each_backend
def test_the_inverse_of_a_huge_block_beside_an_ordinary_one(backend, kernels, dtype):
    block = np.eye(SIZE - 1, dtype=dtype) + 2**-7
    for power in np.finfo(dtype).maxexp - np.array([16, 12, 8]):
        a = scipy.linalg.block_diag(np.ones(1, dtype), times_two_to(power, block))
        found = np.asarray(jaxmg.potri(a, **how(backend)))
        assert found[0, 0] == 1
        assert_scaled(found[1:, 1:], -int(power), np.linalg.inv(block))


@pytest.mark.every_value
@each_type
@each_backend
def test_eigenvalues_among_the_subnormal_numbers(backend, kernels, dtype):
    a, power = np.eye(SIZE, dtype=dtype) / 4 + 2**-7, np.finfo(dtype).minexp
    w, _, status = jaxmg.syevd(times_two_to(power, a), return_status=True, **how(backend))
    assert status == 0
    assert_scaled(w, power, np.linalg.eigvalsh(a))


@pytest.mark.full
@each_type
def test_a_function_of_a_matrix_near_underflow(dtype, subtests):
    info, where = np.finfo(dtype), {"mesh": line(2), "backend": "xla"}
    a, b = (np.round(x * 64) / 256 for x in (hermitian(12, dtype), gaussian((12, 2), dtype)))
    top, low = info.maxexp - 4, info.minexp
    for power_a, power_b in [(low + 24, -24), (low // 2, low // 2), (0, low), (top, low), (low, 0)]:
        with subtests.test(a=power_a, b=power_b):
            unequal = np.c_[b[:, 0] / 16, times_two_to(power_b, b[:, 1])]
            x = jaxmg.funm_multiply(times_two_to(power_a, a), lambda w: w, unequal, **where)
            assert_scaled(x[:, 0], power_a - 4, a @ b[:, 0])
            assert_scaled(x[:, 1], power_a + power_b, a @ b[:, 1])
    assert_scaled(jaxmg.funm(times_two_to(low + 4, a), lambda w: w, **where), low + 4, a)


@pytest.mark.full
def test_the_inverse_solves_a_x_equals_i_for_either_sharding():
    """For these graded rows, a solve with A^T leaves A X - I at over 200 eps |A| |X|."""
    rng, identity = np.random.default_rng(398), np.eye(20)
    sparse = rng.standard_normal((20, 20)) * (rng.random((20, 20)) < 0.1) + identity
    a = (sparse * rng.permutation(np.geomspace(1, 1e-6, 20))[:, None]).astype("float32")
    for spec in (P("x"), P(None, "x")):
        x = np.asarray(jaxmg.getrf(a, 4, line(2), spec, backend="xla").inverse(), "float64")
        limit = 2 * np.finfo("float32").eps * np.linalg.norm(np.abs(a) @ np.abs(x))
        assert np.linalg.norm(a @ x - identity) <= limit


@pytest.mark.every_value
@each_backend
def test_the_largest_multiple_of_the_identity_and_the_widest_diagonal(backend, kernels):
    largest, b = (
        np.finfo("float32").max,
        np.ones((SIZE, COUNT), "float32") * np.float32([1, 3, 1e30]),
    )
    for diagonal in (np.full(SIZE, largest), np.geomspace(1e-7, 1e35, SIZE, dtype="float32")):
        for factorise in (jaxmg.getrf, jaxmg.potrf):
            x = factorise(np.diag(diagonal), **how(backend)).solve(b)
            np.testing.assert_allclose(x, b / diagonal[:, None], rtol=1e-6)


@pytest.mark.every_pair
@each_type
@each_backend
def test_growth_under_partial_pivoting_is_mended(backend, kernels, dtype, subtests):
    b = gaussian((SIZE, COUNT), dtype)
    b[:, 0] = 0.7
    for name, a in growing(SIZE, dtype).items():
        with subtests.test(name):
            factor = jaxmg.getrf(a, **how(backend))
            # The limit is far below LAPACK's ratio, which mild growth would meet.
            assert ratios.solution(a, np.asarray(factor.solve(b)), b) < 0.1
            assert ratios.solution(a.conj().T, np.asarray(factor.solve(b, "C")), b) < 0.1
            expected = np.linalg.slogdet(scipy.linalg.qr(a.astype("complex128"))[1]).logabsdet
            sign = np.linalg.slogdet(a[::-1, ::-1].T.astype("complex128")).sign
            np.testing.assert_allclose(factor.slogdet(), (sign, expected), rtol=1e-4, atol=1e-4)


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("backend", "spec", "donate"),
    [("local", P("x"), False), ("xla", P("x"), True), ("xla", P(None, "x"), True)],
    ids=str,
)
def test_gesv_of_wilkinsons_matrices_for_fifty_right_hand_sides(backend, spec, donate):
    mesh, b = line(2), gaussian((16, 50), "float32")
    for order in (9, 12, 14, 16):
        a = scipy.linalg.block_diag(wilkinson_growth(order), np.eye(16 - order)).astype("float32")
        placed = jax.device_put(a, jax.NamedSharding(mesh, spec))
        x = jaxmg.gesv(placed, b, 3, donate=donate, backend=backend)
        assert ratios.solution(a, np.asarray(x), b) < 0.2
