"""Families of matrices that are not Hermitian, and the ratios that their results must pass."""

import numpy as np
import scipy.optimize

from support.matrices import gaussian, hermitian, unitary
from support.ratios import EIGEN_LIMIT, _in_units, _largest, _norm, _wide, orthogonality


def jordan(size, value=0.5, block=None):
    """With blocks of that order, or a single one."""
    return value * np.eye(size) + np.diag(np.arange(1, size) % (block or size) != 0, 1)


def lindbladian(levels):
    """Of a driven, damped oscillator, on the real and imaginary parts of a density matrix."""
    lowering, one = np.diag(np.sqrt(np.arange(1, levels)), 1), np.eye(levels)
    number = lowering.T @ lowering
    h = number + 0.7 * (lowering + lowering.T)
    decay = np.kron(lowering, lowering) - (np.kron(number, one) + np.kron(one, number)) / 2
    transposed = np.arange(levels**2).reshape(levels, levels).T.ravel()
    return decay + (np.kron(h, one) - np.kron(one, h))[:, transposed]


def general_eigenproblems(size, dtype):
    """By name."""
    info, random, q = np.finfo(dtype), gaussian((size, size), dtype), unitary(size, dtype)
    eps, grades = float(info.eps), np.geomspace(1, info.eps, size)
    shuffle = np.random.default_rng(0).permutation(size)
    levels = int(np.ceil(size**0.5))
    cornered = jordan(size)
    cornered[-1, 0] += eps**2
    families = {
        "zero": np.zeros((size, size)),
        "identity": np.eye(size),
        "upper triangular": np.triu(random),
        "lower triangular": np.tril(random),
        "shuffled triangle": np.triu(random)[shuffle][:, shuffle],
        "triangle around a core": np.triu(random)
        + np.outer(*[np.arange(size) % 9 > 5] * 2) * random,
        "Jordan": jordan(size),
        "nilpotent": jordan(size, 0).T,
        "Jordan, rotated": q @ jordan(size) @ q.conj().T,
        "Jordan blocks of 3, rotated": q @ jordan(size, 1, 3) @ q.conj().T,
        "Jordan with a tiny corner": cornered,
        "cyclic shift": np.roll(np.eye(size), 1, 0),
        "companion": np.vstack([random[:1], np.eye(size - 1, size)]),
        "Grcar": np.triu(np.tri(size, k=3)) - np.eye(size, k=-1),
        "Hessenberg": np.triu(random, -1),
        "unitary": q,
        "skew": random - random.conj().T,
        "repeated rotations": np.kron(np.eye(size), [[0, 1], [-1, 0]])[:size, :size],
        "Hermitian": hermitian(size, dtype),
        "random": random,
        "rank one": np.outer(random[0], random[-1]),
        "ones": np.ones((size, size)),
        "graded by a similarity": grades[:, None] * random / grades,
        "graded down": np.outer(grades, grades) * random,
        "graded up": np.outer(grades[::-1], grades[::-1]) * random,
        "near overflow": random * (info.max / (16 * size)),
        "near underflow": random * (info.tiny / eps),
        "Lindbladian": lindbladian(levels)[:size, :size],
    }
    return {name: a.astype(dtype) for name, a in families.items()}


def assert_similar(a, t, z):
    """A = Z T Z^H, with a unitary Z."""
    assert t.shape == z.shape == a.shape
    scaled, wide = _wide(a) / _largest(a), _wide(z)
    error = _norm(scaled - wide @ (_wide(t) / _largest(a)) @ wide.conj().T)
    assert _in_units(error / (_norm(scaled) or 1e-300), len(a), t.dtype) < EIGEN_LIMIT
    assert orthogonality(z) < EIGEN_LIMIT


def assert_hessenberg(a, h, q):
    assert_similar(a, h, q)
    assert not np.tril(h, -2).any()
    assert not np.diag(h, -1).imag.any()


def assert_schur(a, t, z):
    """A real form has LAPACK's 2 x 2 blocks."""
    assert_similar(a, t, z)
    t = np.asarray(t)
    assert not np.tril(t, -1 if np.iscomplexobj(t) else -2).any()
    (k,) = np.nonzero(np.diag(t, -1))
    assert np.all(np.diff(k) > 1)
    np.testing.assert_array_equal(t[k, k], t[k + 1, k + 1])
    np.testing.assert_array_equal(np.sign(t[k, k + 1]), -np.sign(t[k + 1, k]))


def assert_general_eigenpairs(a, w, v):
    w, v = np.asarray(w), np.asarray(v)
    assert w.dtype == v.dtype == np.result_type(a, "complex64")
    scaled = _wide(a) / _largest(a)
    error = _norm(scaled @ v - _wide(v) * (_wide(w) / _largest(a)))
    assert _in_units(error / (_norm(scaled) * _norm(v) or 1e-300), len(a), v.dtype) < EIGEN_LIMIT
    lengths = np.linalg.norm(_wide(v), axis=0)
    assert _in_units(np.abs(lengths - 1).max(initial=0), len(a), v.dtype) < EIGEN_LIMIT


def assert_conjugate_pairs(w, v):
    """Of a real matrix."""
    w, v = np.asarray(w), np.asarray(v)
    (upper,) = np.nonzero(w.imag > 0)
    assert 2 * len(upper) == np.count_nonzero(w.imag)
    np.testing.assert_array_equal(w[upper + 1], w[upper].conj())
    np.testing.assert_array_equal(v[:, upper + 1], v[:, upper].conj())
    assert not v[:, w.imag == 0].imag.any()


def distance_of_spectra(found, expected):
    """The largest error, if the eigenvalues are paired as closely as can be."""
    distances = np.abs(np.asarray(found)[:, None] - expected)
    return distances[scipy.optimize.linear_sum_assignment(distances)].max(initial=0)


def assert_sylvester(a, b, c, x):
    assert (x.shape, x.dtype) == (c.shape, np.result_type(a, b, c))
    scale, wide = max(_largest(a), _largest(b)), _wide(x) / _largest(x)
    a, b, c = _wide(a) / scale, _wide(b) / scale, _wide(c) / scale / _largest(x)
    error = _norm(a @ wide + wide @ b - c) / ((_norm(a) + _norm(b)) * _norm(wide) or 1e-300)
    assert _in_units(error, max(c.shape), x.dtype) < EIGEN_LIMIT
