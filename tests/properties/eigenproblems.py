"""Hermitian eigenproblems and matrix functions.

LAPACK's result is that of divide and conquer. True values come from QR iteration in double
precision, so in 64-bit types both errors include that of the reference.
"""

import numpy as np
import scipy.linalg

from properties import errors
from properties.errors import adjoint, distance, exactly, in_double, norm, relative
from properties.inputs import hermitian_part
from properties.problem import Problem


class Eigenpairs(Problem):
    def choices(self):
        size = self.size
        subsets = [None, None, (0, size // 3 + 1), (size // 2, size - size // 4)]
        return {"subset_by_index": subsets, "return_eigenvectors": [True, True, True, False]}

    @property
    def wanted(self):
        return slice(*self.options["subset_by_index"] or (None,))

    def draw(self, inputs):
        return (inputs.scaled(inputs.hermitian(self.size)),)

    def lapack(self, a):
        w, v = scipy.linalg.eigh(a, driver="evd")
        return {"w": w[self.wanted], "v": v[:, self.wanted]}

    def errors(self, found, a):
        w, (scaled, scale) = found["w"], in_double(a)
        true = scipy.linalg.eigvalsh(scaled, driver="ev") * scale
        largest = np.abs(true).max()
        yield "order", exactly(np.all(np.diff(w) >= 0))
        yield "values", relative(np.abs(w - true[self.wanted]), largest)
        if (v := found.get("v")) is not None:
            yield "residual", relative(distance(v * w, a, v), largest * len(w) ** 0.5)
            yield "orthonormality", errors.of_orthonormality(v)


class PositiveEigenpairs(Problem):
    """Those in (0, inf], with a slot for every pair. Unused values are 0 here."""

    draw = Eigenpairs.draw

    def lapack(self, a):
        w, v = scipy.linalg.eigh(a, driver="evd")
        padding = 0, np.count_nonzero(w <= 0)
        return {"w": np.pad(w[w > 0], padding), "v": np.pad(v[:, w > 0], [(0, 0), padding])}

    def errors(self, found, a):
        """A value within rounding of zero may fall on either side."""
        (scaled, scale), used = in_double(a), np.count_nonzero(found["w"] > 0)
        true = scipy.linalg.eigvalsh(scaled, driver="ev") * scale
        w, v, largest = found["w"][:used], found["v"][:, :used], np.abs(true).max()
        yield "unused slots", exactly(not (found["w"][used:].any() or found["v"][:, used:].any()))
        with_zeros = np.pad(w, (self.size - used, 0))
        yield "values", relative(np.abs(with_zeros - np.maximum(true, 0)), largest)
        yield "residual", relative(distance(v * w, a, v), largest * used**0.5) if used else 0
        yield "orthonormality", errors.of_orthonormality(v) if used else 0


class GeneralisedEigenpairs(Eigenpairs):
    def draw(self, inputs):
        pencil = inputs.hermitian(self.size), inputs.positive_definite(self.size)
        return tuple(map(inputs.scaled, pencil))

    def lapack(self, a, b):
        w, v = scipy.linalg.eigh(a, b, driver="gvd")
        return {"w": w[self.wanted], "v": v[:, self.wanted]}

    def errors(self, found, a, b):
        """With B scaled to a unit diagonal, which changes no rounding error of the reduction."""
        scales, w = np.sqrt(b.diagonal().real), found["w"]
        a, b = a / np.outer(scales, scales), b / np.outer(scales, scales)
        (first, of_a), (second, of_b) = in_double(a), in_double(b)
        true = scipy.linalg.eigvalsh(first, second, driver="gv") * (of_a / of_b)
        least, most = scipy.linalg.eigvalsh(second)[[0, -1]] * of_b
        size = np.linalg.norm(first, 2) * of_a + np.abs(true).max() * most
        yield "order", exactly(np.all(np.diff(w) >= 0))
        yield "values", relative(np.abs(w - true[self.wanted]), size / least)
        if "v" in found:
            v, root = found["v"] * scales[:, None], len(w) ** 0.5
            p = errors.probes(len(w))
            residual = norm(a @ (v @ p) - b @ (v * w @ p))
            yield "residual", relative(residual, size * root / least**0.5)
            yield "orthonormality", distance(np.eye(len(w)), adjoint(v), b, v) * least / most / root


class EigenpairsWithCutoff(Problem):
    """No eigenvalue of B is near the cutoff. Dropped values are 0 here."""

    cutoff = 0.01

    def draw(self, inputs):
        size, rng = self.size, inputs.rng
        dropped = rng.uniform(-1, 1, size) * inputs.eps ** rng.uniform(0.5, 1.2)
        is_kept = np.arange(size) <= rng.integers(size)
        values, basis = (
            np.where(is_kept, rng.uniform(0.2, 1, size), dropped),
            inputs.orthonormal(size, size),
        )
        b = hermitian_part(basis * values @ adjoint(basis))
        return inputs.scaled(inputs.hermitian(size)), inputs.scaled(b)

    def _basis(self, b):
        values, vectors = scipy.linalg.eigh(b, driver="evd")
        is_kept = values > self.cutoff * values[-1]
        return vectors[:, is_kept] / np.sqrt(values[is_kept])

    def lapack(self, a, b):
        x = self._basis(b)
        w, y = scipy.linalg.eigh(adjoint(x) @ a @ x, driver="evd")
        padding = 0, self.size - len(w)
        return {"w": np.pad(w, padding), "v": np.pad(x @ y, [(0, 0), padding])}

    def errors(self, found, a, b):
        (first, of_a), (second, of_b) = in_double(a), in_double(b)
        x = self._basis(second)
        kept, size = x.shape[1], np.linalg.norm(first, 2) * np.linalg.norm(x, 2) ** 2
        w, v = found["w"] * (of_b / of_a), found["v"] * of_b**0.5
        yield "dropped pairs", exactly(not (w[kept:].any() or v[:, kept:].any()))
        y, w = adjoint(x) @ second @ v[:, :kept], w[:kept]
        yield "span", errors.of_factors(v[:, :kept], x, y)
        yield "residual", relative(distance(y * w, adjoint(x), first, x, y), size * kept**0.5)
        yield "orthonormality", errors.of_orthonormality(y)


class MatrixFunction(Problem):
    """Of f(w) = |w|, which suits every scale, and whose condition number is 1."""

    def draw(self, inputs):
        a = inputs.hermitian(self.size)
        return inputs.scaled(a), inputs.scaled(inputs.columns_for(a, self.columns))

    def lapack(self, a, b):
        w, v = scipy.linalg.eigh(a, driver="evd")
        return {"f": v * np.abs(w) @ adjoint(v), "fb": v * np.abs(w) @ (adjoint(v) @ b)}

    def errors(self, found, a, b):
        scaled, scale = in_double(a)
        w, v = scipy.linalg.eigh(scaled, driver="ev")
        true = v * np.abs(w) @ adjoint(v) * scale
        if "f" in found:
            yield "f(A)", relative(norm(found["f"] - true), norm(a))
        if "fb" in found:
            b, fb = errors.some_columns(b), errors.some_columns(found["fb"])
            yield "f(A) b", relative(norm(fb - true @ b, 0), np.abs(w).max() * scale * norm(b, 0))


class Density(Problem):
    """V |w| V^H, for A V = S V diag(w)."""

    draw = GeneralisedEigenpairs.draw

    def lapack(self, a, s):
        w, v = scipy.linalg.eigh(a, s, driver="gvd")
        return {"p": v * np.abs(w) @ adjoint(v)}

    def errors(self, found, a, s):
        """With S scaled to a unit diagonal, as for its eigenpairs."""
        roots = np.sqrt(s.diagonal().real)
        scales = np.outer(roots, roots)
        (first, of_a), (second, of_s) = in_double(a / scales), in_double(s / scales)
        w, v = scipy.linalg.eigh(first, second, driver="gv")
        least, most = scipy.linalg.eigvalsh(second)[[0, -1]]
        error = found["p"] * scales * (of_s / of_a * of_s) - v * np.abs(w) @ adjoint(v)
        yield "density", relative(norm(error), (norm(first) + norm(w) * most) / least**2)
