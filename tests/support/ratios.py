"""LAPACK's test ratios: errors in the 1-norm, in units of N eps. A sound result scores about 1."""

import numpy as np
import scipy.linalg

EIGEN_LIMIT = 10
SOLVE_LIMIT = 5


def _norm(a):
    return np.abs(a).sum(0).max(initial=0)


def _wide(a):
    return np.asarray(a, np.result_type(a.dtype, "float64"))


def _in_units(error, size, dtype):
    return error / (max(size, 1) * np.finfo(dtype).eps)


def _largest(a):
    return np.abs(_wide(a)).max(initial=0) or 1


def decomposition(a, w, v):
    scale = _largest(a)  # or the products could overflow
    scaled, values, vectors = _wide(a) / scale, _wide(w) / scale, _wide(v)
    error = _norm(scaled - (vectors * values) @ vectors.conj().T) / (_norm(scaled) or 1e-300)
    return _in_units(error, len(a), v.dtype)


def orthogonality(v):
    return _in_units(_norm(np.eye(len(v)) - _wide(v).conj().T @ _wide(v)), len(v), v.dtype)


def eigenvalues(a, w):
    scaled = _wide(a) / _largest(a)
    error = np.abs(np.linalg.eigvalsh(scaled) - _wide(w) / _largest(a)).max(initial=0)
    return _in_units(error / (_norm(scaled) or 1e-300), len(a), w.dtype)


def assert_eigenvalues(a, w):
    assert (w.shape, w.dtype) == ((len(a),), np.finfo(a.dtype).dtype)
    assert np.all(np.diff(np.asarray(w)) >= 0)
    assert eigenvalues(a, w) < EIGEN_LIMIT


def assert_eigenpairs(a, w, v):
    assert_eigenvalues(a, w)
    assert (v.shape, v.dtype) == (a.shape, a.dtype)
    assert decomposition(a, w, v) < EIGEN_LIMIT
    assert orthogonality(v) < EIGEN_LIMIT


def assert_some_eigenpairs(a, w, v, first=0, b=None):
    """Those from ``first`` on of A v = w B v, for a well conditioned B, which is I by default."""
    w, v, size, real = np.asarray(w), np.asarray(v), len(a), np.finfo(a.dtype).dtype
    assert (w.dtype, v.dtype, v.shape) == (real, a.dtype, (size, len(w)))
    b = np.eye(size) if b is None else b
    of_a, of_b = _largest(a), _largest(b)
    a, b, w, v = _wide(a) / of_a, _wide(b) / of_b, _wide(w) / of_a * of_b, _wide(v) * of_b**0.5
    expected = scipy.linalg.eigvalsh(a, b)
    errors = (
        _norm(a @ v - b @ v * w) / (_norm(a) * _norm(v) or 1e-300),
        _norm(np.eye(len(w)) - v.conj().T @ b @ v),
        np.abs(w - expected[first : first + len(w)]).max() / (_norm(expected) or 1e-300),
    )
    assert _in_units(np.max(errors), size, real) < EIGEN_LIMIT


def cholesky(a, lower):
    scale = _largest(a)
    factor = _wide(lower) / np.sqrt(scale)
    error = _norm(_wide(a) / scale - factor @ factor.conj().T) / (_norm(_wide(a) / scale) or 1)
    return _in_units(error, len(a), lower.dtype)


def solution(a, x, b):
    """The backward error of the worst column."""
    scaled, wide = _wide(a) / _largest(a), _wide(x)
    residuals = np.abs(_wide(b) / _largest(a) - scaled @ wide).sum(0)
    errors = residuals / np.maximum(_norm(scaled) * np.abs(wide).sum(0), 1e-300)
    return _in_units(np.max(errors, initial=0), len(a), x.dtype)


def inverse(a, x):
    scaled, wide = _wide(a) / _largest(a), _wide(x) * _largest(a)
    error = _norm(np.eye(len(a)) - scaled @ wide) / (_norm(scaled) * _norm(wide) or 1)
    return _in_units(error, len(a), x.dtype)


def assert_solution(a, x, b):
    assert (x.shape, x.dtype) == (b.shape, np.result_type(a, b))
    assert solution(a, x, b) < SOLVE_LIMIT


def assert_factors(a, left, right, s=None):
    """A = left diag(s) right. The left one has orthonormal columns, or rows if it is wide."""
    scale, size = _largest(a), max(a.shape)
    assert left.dtype == right.dtype == a.dtype
    middle = _wide(right) / scale if s is None else (_wide(s) / scale)[:, None] * _wide(right)
    error = _norm(_wide(a) / scale - _wide(left) @ middle) / (_norm(_wide(a) / scale) or 1e-300)
    assert _in_units(error, size, a.dtype) < EIGEN_LIMIT
    for each in (left,) if s is None else (left, right):
        q = _wide(each).T if each.shape[0] < each.shape[1] else _wide(each)
        assert _in_units(_norm(np.eye(q.shape[1]) - q.conj().T @ q), size, a.dtype) < EIGEN_LIMIT


def assert_singular_values(a, s):
    scaled, s = _wide(a) / _largest(a), np.asarray(s)
    assert (s.shape, s.dtype) == ((min(a.shape),), np.finfo(a.dtype).dtype)
    assert np.all(np.diff(np.r_[s, 0]) <= 0)
    error = np.abs(np.linalg.svdvals(scaled) - _wide(s) / _largest(a)).max()
    assert _in_units(error / (_norm(scaled) or 1e-300), max(a.shape), s.dtype) < EIGEN_LIMIT


def assert_largest_triplets(a, u, s, vh):
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, np.finfo(a.dtype).dtype, a.dtype)
    assert np.all(np.diff(np.r_[s, 0]) <= 0)
    scaled, values, u, v = (
        _wide(a) / _largest(a),
        _wide(s) / _largest(a),
        _wide(u),
        _wide(vh).conj().T,
    )
    errors = [
        _norm(scaled @ v - u * values) / (_norm(scaled) * _norm(v) or 1e-300),
        _norm(scaled.conj().T @ u - v * values) / (_norm(scaled.T) * _norm(u) or 1e-300),
        np.abs(np.linalg.svdvals(scaled)[: len(s)] - values).max() / (_norm(scaled) or 1e-300),
        *(_norm(np.eye(len(s)) - q.conj().T @ q) for q in (u, v)),
    ]
    assert _in_units(np.max(errors), max(a.shape), a.dtype) < EIGEN_LIMIT
