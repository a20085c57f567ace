"""What the benchmarks share: dense random problems, checks of their answers, and a timer."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg


def use_cpu_devices(count: int) -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)


def by_rows() -> jax.NamedSharding:
    """Rows over all devices, on Auto axes, which ``jnp.linalg`` needs."""
    return jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), P("x"))


def general(size: int, dtype: str, seed: int = 0) -> np.ndarray:
    real = np.finfo(dtype).dtype
    entries = np.random.default_rng(seed).random(
        (size, size * np.dtype(dtype).itemsize // real.itemsize), real
    )
    entries -= 0.5
    return entries.view(dtype)


def gaussian(size: int, dtype: str, seed: int = 0) -> np.ndarray:
    real = np.finfo(dtype).dtype
    shape = size, size * np.dtype(dtype).itemsize // real.itemsize
    return np.random.default_rng(seed).standard_normal(shape, real).view(dtype)


def hermitian(size: int, dtype: str, seed: int = 0) -> np.ndarray:
    a = general(size, dtype, seed)
    return a + a.conj().T


def positive_definite(size: int, dtype: str) -> np.ndarray:
    a = hermitian(size, dtype)
    a[np.diag_indices(size)] += size
    return a


def _assert_small(error: Any, scale: Any, a: np.ndarray) -> None:
    np.testing.assert_array_less(error, 30 * len(a) ** 0.5 * np.finfo(a.dtype).eps * scale)


def verify_values(a: np.ndarray, w: np.ndarray) -> None:
    """The trace and the Frobenius norm are invariant."""
    norm = np.linalg.norm(np.linalg.norm(a, axis=1))
    _assert_small(abs(w.sum() - np.trace(a)), norm, a)
    _assert_small(abs(np.linalg.norm(w) - norm), norm, a)


def verify_eigenpairs(a: np.ndarray, results: tuple[np.ndarray, np.ndarray]) -> None:
    (w, v), x = results, np.random.default_rng(1).standard_normal(len(a), np.finfo(a.dtype).dtype)
    coordinates = (x @ v).conj()
    _assert_small(np.linalg.norm(v @ (w * coordinates) - a @ x), np.linalg.norm(a @ x), a)
    _assert_small(np.linalg.norm(v @ coordinates - x), np.linalg.norm(x), a)


def verify_solution(a: np.ndarray, x: np.ndarray) -> None:
    norm = np.linalg.norm(np.linalg.norm(a, axis=1))
    _assert_small(np.linalg.norm(a @ x - 1), norm * np.linalg.norm(x), a)


def verify_some(pencil: tuple[np.ndarray, ...], results: tuple[np.ndarray, np.ndarray]) -> None:
    """Some pairs of A, or of A and B, by one combination of their vectors."""
    (a, *b), (w, v) = pencil, results
    x = np.random.default_rng(1).standard_normal(len(w))
    weighted, plain = (b[0] @ y if b else y for y in (v @ (w * x), v @ x))
    _assert_small(np.linalg.norm(a @ (v @ x) - weighted), np.linalg.norm(weighted), a)
    _assert_small(np.linalg.norm(plain @ v - x), np.linalg.norm(x), a)


def _for_ones(solve: Callable) -> Callable:
    return lambda a, **options: solve(a, np.ones(len(a), a.dtype), **options)


def _cholesky_solve(linalg: Any, a: Any, b: Any, **options: Any) -> Any:
    return linalg.cho_solve(linalg.cho_factor(a, lower=True, **options), b, **options)


def _lu_solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    factor = scipy.linalg.lu_factor(a.T, check_finite=False)
    return scipy.linalg.lu_solve(factor, b, trans=1, check_finite=False)


class Problem(NamedTuple):
    matrix: Callable[[int, str], Any]  # or a tuple of them
    verify: Callable[[Any, Any], None]
    flops: float  # that our algorithm needs for a real matrix, over N^3
    ours: Callable
    in_jax: Callable | None
    in_lapack: Callable  # of a real matrix, which it gets in its own column-major order


PROBLEMS = {
    "syevd": Problem(
        hermitian,
        verify_eigenpairs,
        20 / 3,
        jaxmg.syevd,
        jnp.linalg.eigh,
        lambda a: scipy.linalg.eigh(a.T, driver="evd", check_finite=False),
    ),
    "values": Problem(
        hermitian,
        verify_values,
        4 / 3,
        functools.partial(jaxmg.syevd, return_eigenvectors=False),
        jnp.linalg.eigvalsh,
        lambda a: scipy.linalg.eigvalsh(a.T, driver="evd", check_finite=False),
    ),
    "potrs": Problem(
        positive_definite,
        verify_solution,
        1 / 3,
        _for_ones(jaxmg.potrs),
        _for_ones(functools.partial(_cholesky_solve, jax.scipy.linalg)),
        _for_ones(lambda a, b: _cholesky_solve(scipy.linalg, a.T, b, check_finite=False)),
    ),
    "gesv": Problem(
        general,
        verify_solution,
        2 / 3,
        _for_ones(jaxmg.gesv),
        _for_ones(jnp.linalg.solve),
        _for_ones(_lu_solve),
    ),
}


def verify_inverse(a: np.ndarray, inverse: np.ndarray) -> None:
    """By its lower triangle, which is all that LAPACK gives."""
    verify_solution(a, scipy.linalg.blas.dsymv(1, inverse, np.ones(len(a)), lower=True))


def _dpotri(a: np.ndarray) -> np.ndarray:
    factor, _ = scipy.linalg.lapack.dpotrf(a.T, lower=True, clean=False)
    return scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]


def _verify_solutions(system: tuple[np.ndarray, np.ndarray], x: np.ndarray) -> None:
    (a, b), y = system, x.sum(1)
    _assert_small(np.linalg.norm(a @ y - b.sum(1)), np.linalg.norm(a) * np.linalg.norm(y), a)


# Their results are matrices.
INVERSES = {
    "potri": Problem(positive_definite, verify_inverse, 1, jaxmg.potri, None, _dpotri),
    "many": Problem(
        lambda size, dtype: (positive_definite(size, dtype), general(size, dtype, 1).T),
        _verify_solutions,
        7 / 3,
        lambda system, **options: jaxmg.potrs(*system, **options),
        None,
        lambda system: _cholesky_solve(scipy.linalg, system[0].T, system[1], check_finite=False),
    ),
}


def lowest_tenth(a: Any, **options: Any) -> Any:
    return jaxmg.syevd(a, subset_by_index=(0, a.shape[-1] // 10), **options)


def on_itself(routine: Callable, **fixed: Any) -> Callable:
    """For counts and memory, where one array may stand for both inputs."""
    return lambda a, **options: routine(a, a, **fixed, **options)


# These have no counterpart in jax.numpy.linalg.
EIGENPROBLEMS = {
    "sygvd": Problem(
        lambda size, dtype: (hermitian(size, dtype, 1), positive_definite(size, dtype)),
        verify_some,
        9,
        lambda pencil, **options: jaxmg.sygvd(*pencil, **options),
        None,
        lambda pencil: scipy.linalg.eigh(*(x.T for x in pencil), driver="gvd", check_finite=False),
    ),
    "tenth": Problem(
        hermitian,
        lambda a, results: verify_some((a,), results),
        2,
        lowest_tenth,
        None,
        lambda a: scipy.linalg.eigh(a.T, subset_by_index=(0, len(a) // 10 - 1), check_finite=False),
    ),
}


def tall(size: int, dtype: str) -> np.ndarray:
    """Eight times as long as it is wide."""
    return np.concatenate([general(size, dtype, seed) for seed in range(8)])


def verify_least_squares(a: np.ndarray, x: np.ndarray) -> None:
    norm = np.linalg.norm(a)
    _assert_small(np.linalg.norm((a @ x - 1) @ a), norm * len(a) ** 0.5, a)


def verify_svd(a: np.ndarray, results: tuple[np.ndarray, ...]) -> None:
    (u, s, vh), x = results, np.random.default_rng(1).standard_normal(a.shape[1])
    _assert_small(np.linalg.norm(u @ (s * (vh @ x)) - a @ x), np.linalg.norm(a @ x), a)
    _assert_small(np.linalg.norm((u @ (vh @ x)) @ u @ vh - x), np.linalg.norm(x), a)


def verify_singular_values(a: np.ndarray, s: np.ndarray) -> None:
    """A has the Frobenius norm of s, and A^H A has that of s^2."""
    for matrix, values in (a, s), (a.conj().T @ a, s**2):
        norm = np.linalg.norm(np.linalg.norm(matrix, axis=1))
        _assert_small(abs(np.linalg.norm(values) - norm), norm, a)


def _dgels(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    workspace = int(scipy.linalg.lapack.dgels_lwork(*a.shape, 1)[0])
    return scipy.linalg.lapack.dgels(a, b, lwork=workspace)[1][: a.shape[1]]


RECTANGULAR = {
    "gels": Problem(
        lambda size, dtype: np.asfortranarray(tall(size, dtype)),
        verify_least_squares,
        16 - 2 / 3,
        _for_ones(jaxmg.gels),
        None,
        _for_ones(_dgels),
    ),
    "gesvd": Problem(
        general,
        verify_svd,
        32,
        jaxmg.gesvd,
        None,
        lambda a: [x.T for x in scipy.linalg.svd(a.T, False, check_finite=False)[::-1]],
    ),
    "svdvals": Problem(
        gaussian,
        verify_singular_values,
        8 / 3,
        functools.partial(jaxmg.gesvd, compute_uv=False),
        None,
        lambda a: scipy.linalg.svdvals(a.T, check_finite=False),
    ),
}


def verify_similarity(a: np.ndarray, results: tuple[np.ndarray, np.ndarray]) -> None:
    """A = Z T Z^H for a T that is zero below its first subdiagonal."""
    (t, z), x = results, np.random.default_rng(1).standard_normal(len(a))
    coordinates = (x @ z).conj()
    _assert_small(
        np.linalg.norm(z @ (np.triu(t, -1) @ coordinates) - a @ x), np.linalg.norm(a @ x), a
    )
    _assert_small(np.linalg.norm(z @ coordinates - x), np.linalg.norm(x), a)


def verify_general_pairs(a: np.ndarray, results: tuple[np.ndarray, np.ndarray]) -> None:
    (w, v), x = results, np.random.default_rng(1).standard_normal(len(a))
    _assert_small(np.linalg.norm((x @ a) @ v - (x @ v) * w), np.linalg.norm(w) * len(a) ** 0.5, a)
    _assert_small(np.abs(np.linalg.norm(v, axis=0) - 1).max(), 1, a)


def verify_general_values(a: np.ndarray, w: np.ndarray) -> None:
    """The traces of A and of its square are invariant."""
    norm = np.linalg.norm(a)
    _assert_small(abs(w.sum() - np.trace(a)), norm, a)
    _assert_small(abs((w**2).sum() - np.einsum("ij,ji", a, a)), norm**2, a)


def verify_exponential(a: np.ndarray, exponential: np.ndarray) -> None:
    """Against Taylor's series, in short steps."""
    x, steps = np.random.default_rng(1).standard_normal(len(a)), 1 + int(len(a) ** 0.5 / 4)
    found = exponential @ x
    for _ in range(steps):
        term = x
        for k in range(1, 25):
            term = a @ term / (k * steps)
            x = x + term
    _assert_small(np.linalg.norm(found - x), np.linalg.norm(x), a)


def _sylvester(solve: Callable) -> Callable:
    return lambda abc, **options: solve(*abc, **options)


def sylvester_equation(size: int, dtype: str) -> tuple[np.ndarray, ...]:
    a, b, c = (general(size, dtype, seed) for seed in range(3))
    a[np.diag_indices(size)] += size**0.5
    return a, b, c


def verify_sylvester(abc: tuple[np.ndarray, ...], x: np.ndarray) -> None:
    (a, b, c), y = abc, np.random.default_rng(1).standard_normal(len(x))
    _assert_small(np.linalg.norm(a @ (x @ y) + x @ (b @ y) - c @ y), np.linalg.norm(c @ y), a)


def _without_check(function: Callable, **options: Any) -> Callable:
    return functools.partial(function, check_finite=False, **options)


# The flops of the QR algorithm are for a random matrix of order 3072.
NOT_HERMITIAN = {
    "hessenberg": Problem(
        general,
        verify_similarity,
        16 / 3,
        jaxmg.hessenberg,
        None,
        _without_check(scipy.linalg.hessenberg, calc_q=True),
    ),
    "schur": Problem(
        general, verify_similarity, 13, jaxmg.schur, None, _without_check(scipy.linalg.schur)
    ),
    "geev": Problem(
        general, verify_general_pairs, 16, jaxmg.geev, None, _without_check(scipy.linalg.eig)
    ),
    "eigvals": Problem(
        general,
        verify_general_values,
        7,
        functools.partial(jaxmg.geev, return_eigenvectors=False),
        None,
        _without_check(scipy.linalg.eigvals),
    ),
    "expm": Problem(general, verify_exponential, 20.7, jaxmg.expm, None, scipy.linalg.expm),
    "solve_sylvester": Problem(
        sylvester_equation,
        verify_sylvester,
        36,
        _sylvester(jaxmg.solve_sylvester),
        None,
        _sylvester(scipy.linalg.solve_sylvester),
    ),
}

EVERY_PROBLEM = PROBLEMS | INVERSES | EIGENPROBLEMS | RECTANGULAR | NOT_HERMITIAN


def timed(call: Callable, *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    results = jax.block_until_ready(call(*arguments))
    return time.perf_counter() - start, results


def best_time(
    problem: Problem, a: np.ndarray, call: Callable, given: Any, repeats: int = 1
) -> float:
    """The least time of ``call(given)``, which must solve the problem of ``a`` every time."""
    times = []
    for _ in range(repeats):
        seconds, results = timed(call, given)
        problem.verify(a, jax.device_get(results))
        times.append(seconds)
        del results
    return min(times)


def compiled(function: Callable, a: Any, **options: Any) -> Any:
    """``function`` ready to run on ``a``, so that no timing includes compilation."""
    return jax.jit(functools.partial(function, **options)).lower(a).compile()


def shards_beyond_input(program: Any, a: Any) -> float:
    """What XLA allots to a compiled call on each device, in units of its input there."""
    memory = program.memory_analysis()
    extra = memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return extra / (a.size * a.dtype.itemsize / jax.device_count())
