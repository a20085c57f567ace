"""Relative errors of results, which are about eps for a stable algorithm on any input.

So they are backward errors, or else divided by a condition number. The arguments are `precise`.
"""

import functools

import numpy as np

_PROBES = 12


def precise(array):
    """With more digits and a wider range, so that measuring neither rounds nor overflows."""
    array = np.asarray(array)
    if array.dtype.kind not in "fc":
        return array
    wider = np.float64 if np.finfo(array.dtype).bits == 32 else np.longdouble
    return array.astype(np.result_type(array, wider))


def in_double(a):
    """A multiple of ``a`` that LAPACK can take, and the number by which it was divided.

    That is no power of two, or a reference would share the rounding errors of LAPACK's result.
    """
    scale = np.ldexp(a.real.dtype.type(0.7), np.frexp(np.abs(a).max())[1])
    return (a / scale).astype("complex128" if a.dtype.kind == "c" else "float64"), scale


def adjoint(a):
    return a.conj().T


def op(a, trans):
    return {"N": a, "T": a.T, "C": adjoint(a)}[trans]


def norm(a, axis=None):
    return np.sqrt((a * a.conj()).real.sum(axis))


def lengths(a, axis):
    """Of the rows or the columns, to divide by: a zero one counts as the longest."""
    found = norm(a, axis)
    return np.where(found > 0, found, found.max() or 1)


def relative(error, size):
    """The largest quotient. An error of 0 is none, whatever the size."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.max(np.where(error == 0, 0, error / size))


def exactly(holds):
    return 0 if holds else np.inf


@functools.cache
def probes(count):
    """||E probes|| is about the Frobenius norm of E. Precise products have no BLAS, so are slow."""
    if count <= _PROBES:
        return np.eye(count)
    return np.random.default_rng(0).standard_normal((count, _PROBES)) / _PROBES**0.5


def distance(expected, *factors):
    """The Frobenius norm of ``expected`` less the product of the factors."""
    product = p = probes(expected.shape[1])
    for factor in reversed(factors):
        product = factor @ product
    return norm(expected @ p - product)


def of_factors(a, *factors):
    if a.shape[1] > a.shape[0]:
        a, factors = a.T, [factor.T for factor in reversed(factors)]
    return relative(distance(a, *factors), norm(a))


def of_orthonormality(q):
    """Of the columns, or of the rows if it is wide."""
    q = q.T if q.shape[0] < q.shape[1] else q
    return distance(np.eye(q.shape[1]), adjoint(q), q) / q.shape[1] ** 0.5


def of_product(c, a, b):
    b, c = as_columns(b), as_columns(c)
    if c.shape[1] > c.shape[0]:
        a, b, c = b.T, a.T, c.T
    (left, of_a), (right, of_b) = in_double(np.abs(a)), in_double(np.abs(b))
    return relative(distance(c, a, b), norm(left @ right) * of_a * of_b)


def of_solution(a, x, b):
    """Of the worst column, of a dozen at most. The scales of A's columns do not matter."""
    x, b = some_columns(x), some_columns(b)
    return relative(norm(b - a @ x, 0), norm(np.abs(a) @ np.abs(x) + np.abs(b), 0))


def of_least_squares(a, x, b):
    """Karlson and Waldén's estimate of the backward error, for columns of A of length 1."""
    scales, b = lengths(a, 0), some_columns(b)
    a, x = a / scales, some_columns(x) * scales[:, None]
    scaled, scale = in_double(a)
    u, s, _ = np.linalg.svd(scaled, full_matrices=False)
    s, r = s[:, None] * scale, b - a @ x
    sizes = np.sqrt((s * norm(x, 0)) ** 2 + norm(r, 0) ** 2)
    return norm(s * (adjoint(u) @ r) / np.where(sizes > 0, sizes, 1), 0).max() / s.max()


def of_least_norm(a, x, b):
    """The residual, and the part of x that A does not see. The scales of A's rows do not matter."""
    scales = lengths(a, 1)[:, None]
    a, x, b = a / scales, some_columns(x), some_columns(b) / scales
    scaled, scale = in_double(a)
    _, s, vh = np.linalg.svd(scaled, full_matrices=False)
    residual = relative(norm(b - a @ x, 0), s[0] * scale * norm(x, 0))
    unseen = relative(norm(x - adjoint(vh) @ (vh @ x), 0), norm(x, 0) * (s[0] / s[-1]))
    return np.maximum(residual, unseen)


def as_columns(b):
    return b.reshape(len(b), -1)


def some_columns(b):
    """Spread from the first to the last."""
    b = as_columns(b)
    return b[:, np.linspace(0, b.shape[1] - 1, min(b.shape[1], _PROBES)).astype(int)]
