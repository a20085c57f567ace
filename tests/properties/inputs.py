"""Structured input: zero, repeated and graded rows, columns and spectra, means and scales."""

import numpy as np
import scipy.linalg

from properties.programs import pick


class Inputs:
    """Draws arrays for one type. ``story`` lists what was chosen, for the report of a failure."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.story = rng, np.dtype(dtype), []
        self.eps = float(np.finfo(dtype).eps)
        # Full rank must be beyond doubt, or a refusal would be right too.
        self.largest_condition = self.eps**-0.6

    def choose(self, what, options, twice=()):
        """Calls one of the values of ``options``. The keys in ``twice`` are twice as likely."""
        name = pick(self.rng, [*options, *twice])
        self.story.append(f"{what}: {name}")
        return options[name]()

    def chance(self, probability):
        return self.rng.random() < probability

    def normal(self, *shape):
        """Like all else here but `scaled`, in double precision."""
        real = self.rng.standard_normal(shape)
        return real + 1j * self.rng.standard_normal(shape) if self.dtype.kind == "c" else real

    def orthonormal(self, rows, columns):
        return np.linalg.qr(self.normal(rows, columns)).Q

    def spectrum(self, count, full_rank):
        """Descending from about 1."""
        rng, index = self.rng, np.arange(count)
        least = self.eps ** (rng.uniform(0.1, 0.5) if full_rank else rng.uniform(0.3, 1.3))
        levels = rng.choice([1, 0.5, 0.25], count)
        options = {
            "arithmetic": lambda: np.linspace(1, least, count),
            "graded": lambda: np.geomspace(1, least, count),
            "equal": lambda: np.ones(count),
            "repeated": lambda: levels,
            "nearly repeated": lambda: levels + self.eps ** rng.uniform(0.3, 1) * rng.random(count),
            "one large": lambda: np.where(index == 0, 1, least),
            "one small": lambda: np.where(index == count - 1, least, 1),
        }
        if not full_rank:
            options["partly zero"] = lambda: (1 + rng.random(count)) * (index <= rng.choice(index))
        return -np.sort(-self.choose("spectrum", options))

    def _unscaled(self, shape, full_rank):
        rng, (rows, columns), short = self.rng, shape, min(shape)
        i, j = np.ogrid[:rows, :columns]

        def rotated():
            left, right = self.orthonormal(rows, short), self.orthonormal(columns, short)
            return left * self.spectrum(short, full_rank) @ right.T

        def diagonal():
            return np.eye(*shape) * self.spectrum(short, full_rank)[np.minimum(i, short - 1)]

        options = {
            "normal": lambda: self.normal(*shape),
            "rotated spectrum": rotated,
            "diagonal": diagonal,
            "permuted diagonal": lambda: rng.permutation(diagonal()),
            "large mean": lambda: 10 ** rng.uniform(0, 4) + self.normal(*shape),
            "means by column": lambda: 10 ** rng.uniform(0, 4, columns) + self.normal(*shape),
            "constant and diagonal": lambda: 0.1 + np.eye(*shape),
            "small integers": lambda: np.round(self.normal(*shape)),
            "sparse": lambda: self.normal(*shape) * (rng.random(shape) < 0.1) + np.eye(*shape),
            "banded": lambda: self.normal(*shape) * (abs(i - j) <= rng.integers(1, 4)),
            "blocks": lambda: self.normal(*shape) * (3 * i // rows == 3 * j // columns),
        }
        if not full_rank:
            options |= {
                "constant": lambda: np.full(shape, pick(rng, [0.1, 0.1, 1, 0])),
                "triangular": lambda: np.triu(self.normal(*shape)),
                "smooth": lambda: 1 / (1 + i + j),
            }
        while True:
            told = len(self.story)
            a = self.choose("entries", options, twice=["normal", "rotated spectrum"])
            if not full_rank or self.is_well_conditioned(a):
                return a
            del self.story[told:]

    def is_well_conditioned(self, a):
        s = scipy.linalg.svdvals(a)
        return s[0] < self.largest_condition * s[-1]

    def weights(self, what, count, *, zeros, least=None):
        """For rows or columns. More often than not they are all 1."""
        if self.chance(0.6):
            return np.ones(count)
        least, index = (least or self.eps**1.2) ** self.rng.uniform(0.2, 1), np.arange(count)
        options = {
            "graded down": lambda: np.geomspace(1, least, count),
            "graded up": lambda: np.geomspace(least, 1, count),
            "graded and shuffled": lambda: self.rng.permutation(np.geomspace(1, least, count)),
            "a few heavy": lambda: np.where(self.rng.permutation(count) < 2, 1, least),
        }
        if zeros:
            options |= {
                "first half zero": lambda: 1.0 * (index >= count // 2),
                "last half zero": lambda: 1.0 * (index <= count // 2),
                "every other zero": lambda: 1.0 * (index % 2),
                "some zero": lambda: 1.0 * (self.rng.random(count) < 0.8),
            }
        return self.choose(what, options)

    def _repeats(self, what, count):
        """Indices of rows or columns, which mostly take each once."""
        index = np.arange(count)
        if self.chance(0.85):
            return index
        options = {
            "in pairs": lambda: index // 2,
            "in a cycle": lambda: index % self.rng.integers(1, count + 1),
            "one twice": lambda: np.where(index == count - 1, 0, index),
        }
        return self.choose(f"repeated {what}", options)

    def general(self, shape, *, full_rank=False):
        """With ``full_rank``, it is well conditioned but for the weights of rows and columns."""
        a = self._unscaled(shape, full_rank)
        if not full_rank:
            a = a[self._repeats("rows", shape[0])][:, self._repeats("columns", shape[1])]
        rows = self.weights("rows", shape[0], zeros=not full_rank)
        return rows[:, None] * a * self.weights("columns", shape[1], zeros=not full_rank)

    def _with_spectrum(self, values):
        size = len(values)
        bases = {
            "random": lambda: self.orthonormal(size, size),
            "permutation": lambda: self.rng.permutation(np.eye(size)),
            "reflector of ones": lambda: np.eye(size) - 2 / size,
        }
        basis = self.choose("eigenvectors", bases, twice=["random"])
        return basis * values @ basis.conj().T

    def hermitian(self, size):
        if self.chance(0.5):
            signs = pick(self.rng, [1, -1, self.rng.choice([1, -1], size)])
            a = self._with_spectrum(signs * self.spectrum(size, full_rank=False))
        else:
            a = self._unscaled((size, size), full_rank=False)
        if self.chance(0.15):
            a = a + self.choose("diagonal", {"shifted": lambda: 1000 * np.eye(size)})
        index, weights = self._repeats("lines", size), self.weights("lines", size, zeros=True)
        return hermitian_part(a[index][:, index] * np.outer(weights, weights))

    def positive_definite(self, size):
        def gram():
            x = self._unscaled((size, size), full_rank=False)
            x = x @ x.conj().T
            ridge = self.eps ** self.rng.uniform(0, 0.5) * (np.linalg.norm(x) or 1)
            return x + ridge * np.eye(size)

        options = {
            "spectrum": lambda: self._with_spectrum(self.spectrum(size, full_rank=True)),
            "Gram matrix and ridge": gram,
        }
        a = self.choose("definite", options)
        weights = self.weights("lines", size, zeros=False, least=self.eps)
        return hermitian_part(a * np.outer(weights, weights))

    def columns_for(self, a, columns):
        """Right-hand sides for the rows of ``a``."""
        shape = len(a), *columns
        options = {
            "normal": lambda: self.normal(*shape),
            "in the range": lambda: a @ self.normal(a.shape[1], *columns),
            "large mean": lambda: 1000 + self.normal(*shape),
            "unit vectors": lambda: np.eye(len(a), *columns or (1,)).reshape(shape),
        }
        b = self.choose("b", options)
        return b * self.weights("columns of b", *columns, zeros=True) if columns else b

    def scaled(self, a):
        """In the type, and at times near an end of its range.

        No row or column comes within 1 / eps of the subnormal numbers, which XLA takes for zero.
        """
        a = np.asarray(a)
        if not a.any() or self.chance(0.65):
            return a.astype(self.dtype)
        info, moduli = np.finfo(self.dtype), np.abs(a)
        lines = np.concatenate([np.ravel(moduli.max(axis)) for axis in range(a.ndim)])
        lowest = info.minexp + info.nmant + 1 - np.log2(lines[lines > 0].min())
        highest = info.maxexp - 4 - np.log2(max(a.shape)) - np.log2(moduli.max())
        power = int(pick(self.rng, [lowest, highest, *self.rng.uniform(lowest, highest, 2)]))
        self.story.append(f"times 2^{power}")
        return (a * 2.0 ** (power // 2) * 2.0 ** (power - power // 2)).astype(self.dtype)


def hermitian_part(a):
    return (a + a.conj().mT) / 2
