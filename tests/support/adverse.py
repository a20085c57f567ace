"""Matrices on which rounding is at its worst: it adds up with one sign, or the entries grow."""

import numpy as np
import scipy.linalg


def nearly_constant(size, dtype):
    """Positive definite matrices c + d I, by name. Few of the numbers are exact in binary."""
    pairs = [(c, d) for c in (0.2, 0.3, 0.625, 0.7) for d in (0.01, 1)] + [(0.11, 30), (1, 0.1)]
    return {f"{c} + {d} I": (c + d * np.eye(size)).astype(dtype) for c, d in pairs}


def wilkinson_growth(size):
    """Partial pivoting doubles the last column at each step."""
    a = np.eye(size) - np.tri(size, k=-1)
    a[:, -1] = 1
    return a


def mild_growth(size, steps):
    """The last column doubles only so many times, but all the way down."""
    a = np.eye(size) - np.tri(size, k=-1) * (np.arange(size) < steps)
    a[:, -1] = 1
    return a


def growing(size, dtype):
    """Well-conditioned matrices of an even order, at least 16, that grow under partial pivoting."""
    rng, step = np.random.default_rng(0), scipy.linalg.expm([[-0.05, 0.3], [0.3, -0.05]])
    shooting = np.eye(size) - np.kron(np.eye(size // 2, k=-1), step) + np.eye(size, k=size - 2)
    inexact = 0.3 * (np.eye(size) - np.tri(size, k=-1) * rng.uniform(0.9, 1, (size, size)))
    inexact[:, -1] = rng.uniform(0.5, 1, size)
    phases = np.array([1, 1j] if np.dtype(dtype).kind == "c" else [1, -1])[np.arange(size) % 2]
    families = {
        "Wilkinson's": wilkinson_growth(size),
        "Wilkinson's, inexact": inexact * phases,
        "Wilkinson's 14, padded": scipy.linalg.block_diag(wilkinson_growth(14), np.eye(size - 14)),
        "Wilkinson's, twice": np.kron(np.eye(2), wilkinson_growth(size // 2)),
        "multiple shooting": shooting,
        **{f"{steps} steps of growth": mild_growth(size, steps) for steps in (4, 5, 7)},
    }
    return {name: a.astype(dtype) for name, a in families.items()}
