"""A few eigenpairs or singular triplets. Unless a matrix is tiny, it is large enough to iterate."""

import numpy as np
import scipy.linalg

from properties import errors
from properties.eigenproblems import Eigenpairs, GeneralisedEigenpairs
from properties.errors import adjoint, distance, exactly, in_double, relative
from properties.problem import Problem
from properties.rectangles import SVD, singular_values

_MOST = 4  # of the pairs
_LARGEST_TINY_SIDE = 8
_CROWD, _NEAR = 12, 1e-5  # as many values as there are spare vectors, within this share of the norm
_LEAST_SIDES = {False: 32, True: 128}  # from which they iterate, by whether they have a fallback


class _Few(Problem):
    def __init__(self, *arguments, **fixed):
        super().__init__(*arguments, **fixed)
        if max(self.shape) > _LARGEST_TINY_SIDE:
            lack = max(_LEAST_SIDES[self.options["fallback"]] - min(self.shape), 0)
            self.shape = tuple(side + lack for side in self.shape)
            self.size = self.shape[0]

    def choices(self):
        return {"k": range(1, min(_MOST, *self.shape) + 1), "fallback": [False, True]}


class _AtOneEnd(_Few):
    def choices(self):
        return super().choices() | {"which": ["SA", "LA"]}

    @property
    def wanted(self):
        k = self.options["k"]
        return slice(k) if self.options["which"] == "SA" else slice(-k, None)

    def draw(self, inputs):
        arrays = super().draw(inputs)
        return arrays if self.options["fallback"] or not self._is_crowded(*arrays) else None

    def _is_crowded(self, *arrays):
        """Whether so many values are near a wanted one, though not equal, that it may stall."""
        w = scipy.linalg.eigvalsh(*(in_double(errors.precise(x))[0] for x in arrays))
        gaps, norm = np.abs(w[:, None] - w[self.wanted]), np.abs(w).max()
        is_near = (gaps > 100 * self.eps * norm) & (gaps < _NEAR * norm)
        return is_near.sum(0).max() >= _CROWD


class FewEigenpairs(_AtOneEnd, Eigenpairs):
    pass


class FewGeneralisedEigenpairs(_AtOneEnd, GeneralisedEigenpairs):
    pass


class FewTriplets(_Few, SVD):
    """A full S is measured by its diagonal."""

    def choices(self):
        return super().choices() | {"diagonal": [True, False]}

    def lapack(self, a):
        (u, s, vh), k = super().lapack(a).values(), self.options["k"]
        s = s[:k] if self.options["diagonal"] else np.diag(s[:k]).astype(a.dtype)
        return {"u": u[:, :k], "s": s, "vh": vh[:k]}

    def errors(self, found, a):
        u, s, v, true = found["u"], found["s"], adjoint(found["vh"]), singular_values(a)
        if s.ndim == 2:
            yield "diagonal", exactly(np.array_equal(s, np.diag(s.diagonal().real)))
            s = s.diagonal().real
        yield "order", exactly(np.all(np.diff(s, append=0) <= 0))
        yield "values", relative(np.abs(s - true[: len(s)]), true[0])
        residual = np.hypot(distance(u * s, a, v), distance(v * s, adjoint(a), u))
        yield "residual", relative(residual, true[0] * len(s) ** 0.5)
        yield "orthonormality of U", errors.of_orthonormality(u)
        yield "orthonormality of V", errors.of_orthonormality(v)
