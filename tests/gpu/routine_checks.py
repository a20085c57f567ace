"""Each public routine on a large random problem, on all the devices.

NumPy checks the results by their products with a random vector, which takes O(N^2) work and
compiles nothing. A check takes a `Trial` and yields errors, in units of sqrt(N) eps.
"""

import dataclasses
import itertools
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from numpy.linalg import norm

import jaxmg
from gpu.forms import as_gpus_run
from gpu.kernel_checks import wide
from gpu.rig import brief_verdict
from partial_problems import hundredth
from problems import general, hermitian, positive_definite, sylvester_equation

# From these orders on, "auto" takes our kernels on one H100. It never does for the other routines.
EIGH_ORDER, SVD_ORDER = 8192, 4096
ORDER = 3222  # several delayed updates and levels of merges, and no multiple of the band
REHEARSED_ORDER = 100
CHAIN, TALL = 2**20, 131072


@dataclasses.dataclass
class Trial:
    size: int
    dtype: np.dtype
    mesh: Mesh
    backend: str | None
    remark: str = ""

    def run(self, function, *arrays):
        """What ``function(*arrays, **how)`` returns before its last result, the status."""
        how = {"mesh": self.mesh} | ({"backend": self.backend} if self.backend else {})
        arrays = jax.device_put(arrays, jax.NamedSharding(self.mesh, jax.P("x")))
        start = time.monotonic()
        lowered = jax.jit(lambda *arrays: function(*arrays, **how)).lower(*arrays)
        program, seconds = lowered.compile(), time.monotonic() - start
        whose = "our" if "jaxmg_cuda_" in lowered.as_text() else "JAX's"
        self.remark = f"N = {self.size} on {whose} kernels, compiled in {seconds:.0f} s"
        *results, status = jax.device_get(program(*arrays))
        assert status == 0, f"status {status}, {self.remark}"
        return [wide(result) for result in results]

    def call(self, routine, *arrays):
        return self.run(lambda *xs, **how: routine(*xs, return_status=True, **how), *arrays)

    def random(self, *shape, seed=1):
        return _random(shape, self.dtype, seed)

    def error(self, found, expected, scale=None, size=None):
        scale = norm(expected) if scale is None else scale
        unit = np.sqrt(size or self.size) * np.finfo(self.dtype).eps
        return norm(found - expected) / (scale * unit)

    def of_solution(self, a, x, b):
        """The backward error of one combination of the columns."""
        z = probe(x)
        return self.error(a @ (x @ z), b @ z, norm(a) / np.sqrt(len(a)) * norm(x @ z))

    def of_orthogonality(self, q):
        z = probe(q)
        return self.error(((q @ z).conj() @ q).conj(), z)


def _random(shape, dtype, seed):
    real = np.finfo(dtype).dtype
    *rest, last = shape
    parts = (*rest, last * dtype.itemsize // real.itemsize)
    return (np.random.default_rng(seed).random(parts, real) - real.type(0.5)).view(dtype)


def probe(matrix):
    return np.random.default_rng(2).standard_normal(matrix.shape[1])


def swapped(size, dtype):
    """It needs row swaps at every distance, but has no growth that could hide an error."""
    a = general(size, dtype)
    a[np.diag_indices(size)] += 2 * size**0.5
    return np.random.default_rng(0).permutation(a)


def syevd(t):
    a = hermitian(t.size, t.dtype)
    (w, v), z = t.call(jaxmg.syevd, a), probe(a)
    assert (np.diff(w) >= 0).all(), "the eigenvalues do not ascend"
    yield t.error(a @ (v @ z), v @ (w * z))
    yield t.of_orthogonality(v)


def sygvd(t):
    a, b = hermitian(t.size, t.dtype, 1), positive_definite(t.size, t.dtype)
    (w, v), z = t.call(jaxmg.sygvd, a, b), probe(a)
    yield t.error(a @ (v @ z), b @ (v @ (w * z)))
    yield t.error(((b @ (v @ z)).conj() @ v).conj(), z)


def _two_bands(t, seed):
    """A Hermitian matrix, and how many of its eigenvalues lie in the band far below the others."""
    a, count = hermitian(t.size, t.dtype, seed), max(2, hundredth(t.size))
    low = np.linspace(0, t.size - 1, count).astype(int)
    a[low, low] -= np.linspace(4, 8, count) * t.size**0.5
    return a, count


def _few_pairs(t, a, count, b=None):
    """Without the fallback, which would hide an iteration that stalls."""

    def eigsh(a, b=None, **how):
        return jaxmg.eigsh(a, count, b=b, fallback=False, **how)

    w, v = t.call(eigsh, a, *([] if b is None else [b]))
    z, times_b = probe(v), (lambda x: x) if b is None else (lambda x: b @ x)
    assert (np.diff(w) >= 0).all(), "the eigenvalues do not ascend"
    assert w[-1] < -2 * t.size**0.5, "an eigenvalue is not of the lower band"
    yield t.error(a @ (v @ z), times_b(v @ (w * z)))
    yield t.error((times_b(v @ z).conj() @ v).conj(), z)


def eigsh(t):
    yield from _few_pairs(t, *_two_bands(t, 0))


def eigsh_of_pencil(t):
    yield from _few_pairs(t, *_two_bands(t, 1), positive_definite(t.size, t.dtype) / t.size)


def funm(t):
    a = hermitian(t.size, t.dtype)
    [square], z = t.call(lambda a, **how: jaxmg.funm(a, jnp.square, **how), a), probe(a)
    yield t.error(square @ z, a @ (a @ z))


def funm_multiply(t):
    a, b = hermitian(t.size, t.dtype), t.random(t.size, 3)
    [x] = t.call(lambda a, b, **how: jaxmg.funm_multiply(a, jnp.square, b, **how), a, b)
    yield t.error(x, a @ (a @ wide(b)))


def gradient_of_syevd(t):
    """Of u^T A^2 u, by way of the values and the vectors."""

    def loss(a, u, **how):
        w, v, status = jaxmg.syevd(a, return_status=True, **how)
        return (((u[:, None] * v).sum(0) * w) ** 2).sum(), status

    a, u = hermitian(t.size, t.dtype), t.random(t.size)
    [gradient], z = t.run(jax.grad(loss, has_aux=True), a, u), probe(a)
    # The vectors' derivative divides by gaps of about 1 / N, so the unit is N eps.
    yield t.error(gradient @ z, u * (a @ u @ z) + a @ u * (u @ z), size=t.size**2)


def gesvd(t):
    a = general(t.size, t.dtype)
    (u, s, vh), z = t.call(jaxmg.gesvd, a), probe(a)
    assert (np.diff(s, append=0) <= 0).all(), "the singular values do not descend to zero"
    yield t.error(u @ (s * (vh @ z)), a @ z)
    yield from map(t.of_orthogonality, (u, vh))


def svds(t):
    """The lower band has the largest magnitudes, and the rows are put out of order."""
    a, count = _two_bands(t, 0)
    a = np.random.default_rng(0).permutation(a)
    u, s, vh = t.call(lambda a, **how: jaxmg.svds(a, count, fallback=False, **how), a)
    z, v = probe(u), vh.conj().T
    assert (np.diff(s, append=2 * t.size**0.5) <= 0).all(), "these are not the largest values"
    yield t.error(a @ (v @ z), u @ (s * z))
    yield t.error(((u @ z).conj() @ a).conj(), v @ (s * z))
    yield from map(t.of_orthogonality, (u, v))


def polar(t):
    a = general(t.size, t.dtype)
    (u, h), z = t.call(jaxmg.polar, a), probe(a)
    assert (h.diagonal().real > 0).all(), "H is not positive"
    yield t.error(u @ (h @ z), a @ z)
    yield t.error((z @ h).conj(), h @ z)
    yield t.of_orthogonality(u)


def potrs(t):
    a, b = positive_definite(t.size, t.dtype), t.random(t.size, 3)
    yield t.of_solution(a, *t.call(jaxmg.potrs, a, b), b)


def potrf(t):
    def lower(a, **how):
        factor = jaxmg.potrf(a, **how)
        return factor.lower(), factor.status

    a = positive_definite(t.size, t.dtype)
    [triangle], z = t.run(lower, a), probe(a)
    yield t.error(np.tril(triangle) @ (z @ triangle).conj(), a @ z)


def potri(t):
    a = positive_definite(t.size, t.dtype)
    [inverse], z = t.call(jaxmg.potri, a), probe(a)
    yield t.error(a @ (inverse @ z), z)


def gradient_of_potrs(t):
    """Of b^T A^-1 b, which is -x x^T."""

    def loss(a, b, **how):
        x, status = jaxmg.potrs(a, b, return_status=True, **how)
        return (b * x).sum(), (x, status)

    def with_solution(a, b, **how):
        gradient, others = jax.grad(loss, has_aux=True)(a, b, **how)
        return gradient, *others

    a, b = positive_definite(t.size, t.dtype), t.random(t.size, 1)
    (gradient, x), z = t.run(with_solution, a, b), probe(a)
    yield t.of_solution(a, x, b)
    yield t.error(gradient @ z, -x @ (z @ x))


def gesv(t):
    """B is wide here, and narrow in the other solves."""
    a, b = swapped(t.size, t.dtype), t.random(t.size, t.size // 4)
    yield t.of_solution(a, *t.call(jaxmg.gesv, a, b), b)


def getrf(t):
    def solve_transposed(a, b, **how):
        return jaxmg.getrf(a, **how).solve(b, "T", return_status=True)

    a, b = swapped(t.size, t.dtype), t.random(t.size, 3)
    yield t.of_solution(a.T, *t.run(solve_transposed, a, b), b)


def geqrf(t):
    def factors(a, **how):
        factor = jaxmg.geqrf(a, **how)
        return factor.q(), factor.r(), factor.status

    a = t.random(2 * t.size, t.size)
    (q, r), z = t.run(factors, a), probe(a)
    yield t.error(q @ (np.triu(r) @ z), a @ z)
    yield t.of_orthogonality(q)


def _least_squares(t, a):
    """The residual is orthogonal to the columns."""
    b = t.random(len(a), 1, seed=3)
    [x], a = t.call(jaxmg.gels, a, b), wide(a)
    length = norm(a) / np.sqrt(a.shape[1])
    return t.error((a @ x - b).conj().T @ a, 0, length * (length * norm(x) + norm(b)))


def gels(t):
    yield _least_squares(t, t.random(2 * t.size, t.size))


def gels_of_nearly_constant_columns(t):
    """A long sum of like terms loses digits if a product adds them one at a time."""
    yield _least_squares(t, 0.3 + 0.01 * t.random(t.size, 24))


def matmul(t):
    a, b = t.random(t.size, t.size), t.random(t.size, t.size // 2, seed=3)
    [c], z = t.call(jaxmg.matmul, a, b), probe(b)
    yield t.error(c @ z, a @ (b @ z))


def trsm(t):
    a, b = np.tril(positive_definite(t.size, t.dtype)), t.random(t.size, t.size // 4)
    yield t.of_solution(a, *t.call(jaxmg.trsm, a, b), b)


def _similarity(t, routine):
    a = general(t.size, t.dtype)
    (form, q), z = t.call(routine, a), probe(a)
    yield t.error(q @ (np.triu(form, -1) @ (z @ q).conj()), a @ z)
    yield t.of_orthogonality(q)


def hessenberg(t):
    yield from _similarity(t, jaxmg.hessenberg)


def schur(t):
    yield from _similarity(t, jaxmg.schur)


def geev(t):
    a = general(t.size, t.dtype)
    (w, u, v), z = t.call(lambda a, **how: jaxmg.geev(a, left=True, **how), a), probe(a)
    yield t.error(a @ (v @ z), v @ (w * z))
    yield t.error((z @ u.conj().T) @ a, (z * w) @ u.conj().T)


def expm(t):
    """Against Taylor's series."""
    a = general(t.size, t.dtype) * (8 / t.size**0.5)
    [exponential], z = t.call(jaxmg.expm, a), probe(a)
    terms = itertools.accumulate(range(1, 50), lambda term, k: a @ term / k, initial=z)
    yield t.error(exponential @ z, sum(terms))


def solve_sylvester(t):
    a, b, c = sylvester_equation(t.size, t.dtype)
    [x], z = t.call(jaxmg.solve_sylvester, a, b, c), probe(c)
    yield t.error(a @ (x @ z) + x @ (b @ z), c @ z)


def tridiagonal_solve(t):
    """The first system is diagonally dominant, and the second needs pivots."""
    dl, d, du, b = (t.random(2, t.size, seed=seed) for seed in range(4))
    d[0] += 2
    dl[:, 0] = du[:, -1] = 0

    def solve(*columns, **how):
        dl, d, du, b = (each.T for each in columns)
        x, status = jaxmg.tridiagonal_solve(dl, d, du, b[..., None], return_status=True, **how)
        return x[..., 0], abs(status).max()

    [x] = t.run(solve, dl.T, d.T, du.T, b.T)
    products = dl * np.roll(x, 1, 1) + d * x + du * np.roll(x, -1, 1)
    yield from (t.error(products[i], b[i], norm(x[i]), size=3) for i in range(2))


def linear_recurrence(t):
    a, b = 1 - abs(t.random(t.size, 4)) / 100, t.random(t.size, 4, seed=3)
    [x] = t.run(lambda a, b, **how: (jaxmg.linear_recurrence(a, b, **how), 0), a, b)
    yield t.error(a * np.vstack([np.zeros(4), x[:-1]]) + b, x, size=3)


def _by_name(*checks):
    return {check.__name__: check for check in checks}


EIGH = _by_name(syevd, sygvd, funm, funm_multiply, gradient_of_syevd)
SVD = _by_name(gesvd, polar)
PARTIAL = _by_name(eigsh, eigsh_of_pencil, svds)
CHOLESKY = _by_name(potrs, potrf, potri, gradient_of_potrs)
LU, QR, BLAS = _by_name(gesv, getrf), _by_name(geqrf, gels), _by_name(matmul, trsm)
CHAINS = _by_name(tridiagonal_solve, linear_recurrence)
GENERAL = _by_name(geev, expm, schur, hessenberg, solve_sylvester)
DENSE = EIGH | SVD | PARTIAL | GENERAL | CHOLESKY | LU | QR | BLAS
DEFAULT_SIZES = {
    **dict.fromkeys(DENSE, SVD_ORDER),
    **dict.fromkeys(EIGH, EIGH_ORDER),
    **dict.fromkeys(CHAINS, CHAIN),
}


def routine(rig, dtype, check, size=ORDER, backend=None, form="auto"):
    """With no ``backend``, none is named. A fall back to the lax forms is a failure."""
    size = REHEARSED_ORDER if rig.hardware == "double" else size
    trial = Trial(size - size % len(rig.devices), dtype, rig.mesh(), backend)
    with as_gpus_run(form), warnings.catch_warnings():
        warnings.filterwarnings("error", "jaxmg", RuntimeWarning)
        errors = list(check(trial))
    return f"{brief_verdict(errors)}, {trial.remark}"
