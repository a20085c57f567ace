"""The points at which derivatives are tested: generic, or with repeated or zero values.

The 8 eigenvalues or singular values lie in three groups: three low, four in the middle, and one on
top. Values repeat only within a group, so a loss that keeps the groups apart stays smooth.
"""

import numpy as np
import scipy.linalg

from properties.inputs import hermitian_part
from properties.programs import pick

SIZE, LOW, LARGE = 8, 3, 49
_GENERIC = np.array([0.4, 0.55, 0.7, 1.2, 1.35, 1.5, 1.65, 2.2])
_PATTERNS = [[0, 0, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3, 3, 5, 5, 7], [0, 0, 0, 3, 3, 3, 3, 7]]


def spectrum(inputs, kind):
    rng, index = inputs.rng, np.arange(SIZE)
    values = _GENERIC + rng.uniform(-0.03, 0.03, SIZE)
    repeated = values[pick(rng, _PATTERNS)]
    if kind == "nearly repeated":
        gap = inputs.eps ** rng.uniform(0.15, 1)
        inputs.story.append(f"gaps of {gap / inputs.eps:.3g} eps")
        return repeated + gap * index
    return {
        "generic": values,
        "repeated": repeated,
        "all equal": np.ones(SIZE),
        "one zero": values * (index > 0),
        "several zero": values * (index >= LOW),
        "all zero": np.zeros(SIZE),
    }[kind]


def _bases(inputs, *sides):
    """In the standard basis, equal values stay exactly equal."""
    options = {
        "random": lambda: [inputs.orthonormal(side, SIZE) for side in sides],
        "standard": lambda: [np.eye(side, SIZE) for side in sides],
    }
    return inputs.choose("vectors", options)


def _hermitian(inputs, kind):
    (v,) = _bases(inputs, SIZE)
    return v * spectrum(inputs, kind) @ v.conj().T


def _unit(array):
    return array / np.linalg.norm(array, 2)


def _hermitian_direction(inputs, size=SIZE):
    return _unit(hermitian_part(inputs.normal(size, size)))


# Each of these gives two arrays, and a direction for each.


def hermitian(inputs, kind, shape):
    point = hermitian_part(_hermitian(inputs, kind)), _unit(inputs.normal(SIZE, 2))
    return point, (_hermitian_direction(inputs), _unit(inputs.normal(SIZE, 2)))


def pencil(inputs, kind, shape):
    factors = {"dense": lambda: np.eye(SIZE) + 0.3 * _unit(inputs.normal(SIZE, SIZE))}
    if kind != "generic":
        factors["identity"] = lambda: np.eye(SIZE)
    x = inputs.choose("b", factors)
    point = x @ _hermitian(inputs, kind) @ x.conj().T, x @ x.conj().T
    directions = _hermitian_direction(inputs) / 2, _hermitian_direction(inputs) / 4
    return tuple(map(hermitian_part, point)), directions


def rectangle(inputs, kind, shape):
    u, v = _bases(inputs, *shape)
    point = u * spectrum(inputs, kind) @ v.conj().T, _unit(inputs.normal(shape[0], 2))
    return point, tuple(_unit(inputs.normal(*array.shape)) for array in point)


def square(inputs, kind, shape):
    return rectangle(inputs, kind, (SIZE, SIZE))


def tall(inputs, kind, shape):
    return rectangle(inputs, kind, (max(shape), SIZE))


def not_normal(inputs, kind, shape):
    """At times the middle group is of complex pairs. The direction moves no value far."""
    t, index = np.diag(spectrum(inputs, kind)), np.arange(SIZE)
    if kind == "generic" and inputs.chance(0.5):
        t[[3, 4, 5, 6], [4, 3, 6, 5]] = 0.5, -0.3, -0.2, 0.4
    couplings = {"none": lambda: 0, "defective": lambda: 0.1 * np.eye(SIZE, k=1) * (index < LOW)}
    t = t + inputs.choose("coupling", couplings)
    options = {
        "skewed": lambda: np.eye(SIZE) + 0.3 * _unit(inputs.normal(SIZE, SIZE)),
        "standard": lambda: np.eye(SIZE),
    }
    v = inputs.choose("vectors", options if kind != "generic" else {"skewed": options["skewed"]})
    point = v @ t @ np.linalg.inv(v), _unit(inputs.normal(SIZE, 2))
    return point, tuple(_unit(inputs.normal(*array.shape)) / 4 for array in point)


def dense(inputs, kind, shape):
    """Of any kind: a matrix whose Hessenberg form has a subdiagonal near 1."""
    q = scipy.linalg.block_diag(1, inputs.orthonormal(SIZE - 1, SIZE - 1))
    h = np.eye(SIZE, k=-1) + np.triu(_unit(inputs.normal(SIZE, SIZE)))
    point = q @ h @ q.conj().T, _unit(inputs.normal(SIZE, 2))
    return point, tuple(_unit(inputs.normal(*array.shape)) / 4 for array in point)


# For the iterations, which need more room.


def _enlarged(inputs, a, values, shape=(LARGE, LARGE)):
    """With more eigenvalues or singular values, from this interval."""
    rest = np.eye(*np.subtract(shape, a.shape)) * inputs.rng.uniform(
        *values, (shape[0] - len(a), 1)
    )
    return scipy.linalg.block_diag(a, rest)


def large_pencil(inputs, kind, shape):
    """Its other eigenvalues lie above the low group."""
    (a, b), _ = pencil(inputs, kind, shape)
    point = _enlarged(inputs, a, (1.2, 4)), _enlarged(inputs, b, (1, 1))
    return point, tuple(_hermitian_direction(inputs, LARGE) / scale for scale in (2, 4))


def large_hermitian(inputs, kind, shape):
    """Likewise."""
    (a, b), (_, db) = hermitian(inputs, kind, shape)
    return (_enlarged(inputs, a, (1.2, 4)), b), (_hermitian_direction(inputs, LARGE), db)


def large_rectangle(inputs, kind, shape):
    """Its other singular values lie below the middle group."""
    (a, b), (_, db) = rectangle(inputs, kind, shape)
    a = _enlarged(inputs, a, (0, 0.7), np.add(shape, LARGE - SIZE))
    return (a, b), (_unit(inputs.normal(*a.shape)), db)
