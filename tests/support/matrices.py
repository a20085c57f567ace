"""Families of test matrices, after those of LAPACK's own tests."""

import numpy as np
import scipy.linalg

TYPES = ("float32", "float64", "complex64", "complex128")


def gaussian(shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def hermitian(size, dtype="float64", seed=0):
    a = gaussian((size, size), dtype, seed)
    return a + a.conj().T


def unitary(size, dtype, seed=0):
    """Always in double precision."""
    return np.linalg.qr(gaussian((size, size), np.result_type(dtype, "float64"), seed))[0]


def rotated(spectrum, dtype, seed=0):
    q = unitary(len(spectrum), dtype, seed)
    a = (q * spectrum) @ q.conj().T
    return (a + a.conj().T) / 2


def tridiagonal(diagonal, subdiagonal):
    return np.diag(diagonal) + np.diag(subdiagonal, -1) + np.diag(np.conj(subdiagonal), 1)


def wilkinson(size):
    return tridiagonal(np.abs(np.arange(size) - (size - 1) / 2), np.ones(size - 1))


def glued_wilkinson(size, glue):
    a = scipy.linalg.block_diag(*[wilkinson(21)] * (size // 21 + 1))
    joints = np.arange(21, len(a), 21)
    a[joints, joints - 1] = a[joints - 1, joints] = glue
    return a[:size, :size]


def spectra(size, eps):
    """Eigenvalues of either sign, with condition number 1 / eps."""
    signs = np.random.default_rng(1).choice([-1, 1], size)
    return {
        "arithmetic": signs * np.linspace(1, eps, size),
        "geometric": signs * np.geomspace(1, eps, size),
        "clustered at eps": signs * np.where(np.arange(size) == 0, 1, eps),
        "clustered at one": signs * np.where(np.arange(size) == 0, eps, 1),
    }


def eigenproblems(size, dtype):
    """Hermitian matrices, by name."""
    info = np.finfo(dtype)
    eps, random, x = float(info.eps), hermitian(size, dtype), gaussian((size,), dtype)
    grades = np.geomspace(1, eps, size)
    families = {
        "zero": np.zeros((size, size)),
        "identity": np.eye(size),
        **{f"{name}, diagonal": np.diag(w) for name, w in spectra(size, eps).items()},
        **{f"{name}, rotated": rotated(w, dtype) for name, w in spectra(size, eps).items()},
        "random": random,
        "tridiagonal": tridiagonal(x.real, x[1:]),
        "second difference": tridiagonal(np.full(size, 2), -np.ones(size - 1)),
        "rank one": np.outer(x, x.conj()),
        "ones": np.ones((size, size)),
        "Wilkinson": wilkinson(size),
        "glued Wilkinson": glued_wilkinson(size, np.sqrt(eps)),
        "barely glued Wilkinson": glued_wilkinson(size, 100 * eps),
        "graded down": np.outer(grades, grades) * random,
        "graded up": np.outer(grades[::-1], grades[::-1]) * random,
        "graded to 1e-30 with noise": np.diag(np.geomspace(1e-30, 1, size)) + 1e-32 * random,
        "near overflow": random * (info.max / (16 * size)),
        "near underflow": random * (info.tiny / eps),
    }
    return {name: a.astype(dtype) for name, a in families.items()}


def positive_definite(size, dtype="float64", condition=10, seed=0):
    return rotated(np.geomspace(1, 1 / condition, size), dtype, seed).astype(dtype)


def general(size, dtype="float64", condition=10, seed=0):
    values = np.geomspace(1, 1 / condition, size)
    left, right = unitary(size, dtype, seed + 1), unitary(size, dtype, seed + 2)
    return ((left * values) @ right).astype(dtype)


def _conditioned_and_scaled(make, size, dtype):
    info = np.finfo(dtype)
    eps, small = float(info.eps), float(info.tiny / info.eps / 4)
    return {
        "diagonal": np.diag(np.linspace(1, 2, size)),
        "condition 2": make(size, dtype, 2),
        "condition sqrt(0.1 / eps)": make(size, dtype, np.sqrt(0.1 / eps)),
        "condition 0.1 / eps": make(size, dtype, 0.1 / eps),
        "near underflow": make(size, dtype, 2) * small,
        "near overflow": make(size, dtype, 2) / small,
    }


def positive_definite_systems(size, dtype):
    t, jitter = np.linspace(0, 1, size), 30 * size * np.finfo(dtype).eps * np.eye(size)
    families = {
        **_conditioned_and_scaled(positive_definite, size, dtype),
        "Gaussian kernel": np.exp(-50 * (t[:, None] - t) ** 2) + jitter,
        "Hilbert": scipy.linalg.hilbert(size) + jitter,
    }
    return {name: a.astype(dtype) for name, a in families.items()}


def general_systems(size, dtype):
    random, shift = gaussian((size, size), dtype), np.roll(np.eye(size), 1, 0)
    families = {
        **_conditioned_and_scaled(general, size, dtype),
        "random": random,
        "upper triangular": np.linalg.qr(general(size, dtype)).R,
        "lower triangular": np.linalg.qr(general(size, dtype)).R.T,
        "zero diagonal": (random - np.diag(np.diag(random))) if size > 1 else random,
        "permutation": np.random.default_rng(0).permutation(np.eye(size)),
        "pivots from the last row": shift.T + 1e-3 * random,
    }
    return {name: a.astype(dtype) for name, a in families.items()}


def with_singular_values(shape, values, dtype):
    left, right = (unitary(n, dtype, seed)[:, : len(values)] for seed, n in enumerate(shape))
    return ((left * values) @ right.conj().T).astype(dtype)


def rectangles(shape, dtype):
    """Matrices of any rank, by name."""
    (rows, columns), short, info = shape, min(shape), np.finfo(dtype)
    eps, random = float(info.eps), gaussian(shape, dtype)
    spectra = {
        "rank one": np.ones(1),
        "half rank": np.ones(short // 2),
        "graded to eps": np.geomspace(1, eps, short),
        "repeated": np.repeat([2.0, 1.0], short)[short // 2 :][:short],
    }
    kahan = 0.93 ** np.arange(rows)[:, None] * (np.eye(*shape) - 0.36 * np.triu(np.ones(shape), 1))
    families = {
        **{name: with_singular_values(shape, s, dtype) for name, s in spectra.items()},
        "random": random,
        "zero": np.zeros(shape),
        "ones": np.ones(shape),
        "identity": np.eye(*shape),
        "twin columns": random[:, np.arange(columns) // 2],
        "twin rows": random[np.arange(rows) // 2],
        "zero rows and columns": random * np.outer(np.arange(rows) % 3, np.arange(columns) % 3),
        "Läuchli": np.vstack([np.ones(columns), eps**0.5 * np.eye(rows - 1, columns)]),
        "Kahan": kahan,
        "Vandermonde": np.vander(np.linspace(0, 1, rows), columns, increasing=True),
        "near overflow": random * (info.max / (16 * max(shape))),
        "partly subnormal": random * (8 * info.tiny),
        "near underflow": random * (info.tiny / eps),
    }
    return {name: a.astype(dtype) for name, a in families.items()}
