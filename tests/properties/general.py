"""Square matrices that need not be Hermitian."""

import numpy as np
import scipy.linalg

from properties import errors
from properties.errors import adjoint, distance, exactly, in_double, norm, relative
from properties.problem import Problem


def _in_range(function, a):
    """SciPy's answer for a multiple of ``a`` with entries near 1, and the divisor."""
    scale = np.ldexp(a.real.dtype.type(1), np.frexp(np.abs(a).max())[1] - 1)
    return function(a / scale), scale


def _of_similarity(a, t, z):
    yield "similarity", errors.of_factors(a, z, t, adjoint(z))
    yield "orthonormality", errors.of_orthonormality(z)


class General(Problem):
    def draw(self, inputs):
        return (inputs.scaled(inputs.general(self.shape)),)


class Hessenberg(General):
    def lapack(self, a):
        (h, q), scale = _in_range(lambda a: scipy.linalg.hessenberg(a, calc_q=True), a)
        return {"h": h * scale, "q": q.astype(a.dtype)}

    def errors(self, found, a):
        yield "zeros", exactly(not np.tril(found["h"], -2).any())
        yield from _of_similarity(a, found["h"], found["q"])


class Schur(General):
    def choices(self):
        return {"output": ["real", "real", "complex"]}

    def lapack(self, a):
        return dict(zip("tz", scipy.linalg.schur(a, **self.options), strict=True))

    def errors(self, found, a):
        t = found["t"]
        yield "zeros", exactly(not np.tril(t, -1 if t.dtype.kind == "c" else -2).any())
        yield from _of_similarity(a, t, found["z"])


class GeneralEigenpairs(General):
    """Eigenvalues alone are held to their sum, since some may be too ill conditioned to compare."""

    def choices(self):
        return {"return_eigenvectors": [True, True, True, False], "left": [False, False, True]}

    def lapack(self, a):
        (w, u, v), scale = _in_range(lambda a: scipy.linalg.eig(a, left=True), a)
        results = {"w": w * scale, "u": u, "v": v}
        return {name: x.astype(np.result_type(a, "complex64")) for name, x in results.items()}

    def errors(self, found, a):
        w, root = found["w"], len(a) ** 0.5
        yield "trace", relative(abs(w.sum() - a.trace()), norm(a) * root)
        for name, matrix, values in ("v", a, w), ("u", adjoint(a), w.conj()):
            if name in found:
                x = found[name]
                yield f"{name}: residual", relative(distance(x * values, matrix, x), norm(a) * root)
                yield f"{name}: lengths", np.abs(norm(x, 0) - 1).max()


class Exponential(Problem):
    """The true value is that of SciPy for A / 3, cubed. The norm of A bounds the condition."""

    def draw(self, inputs):
        a = inputs.general(self.shape)
        size = inputs.choose("norm", {x: lambda x=x: x for x in (1e-9, 0.1, 1, 5, 30)})
        return ((a * (size / (np.linalg.norm(a, 2) or 1))).astype(self.dtype),)

    def lapack(self, a):
        return {"x": scipy.linalg.expm(a)}

    def errors(self, found, a):
        a = a.astype("complex128" if a.dtype.kind == "c" else "float64")
        true = np.linalg.matrix_power(scipy.linalg.expm(a / 3), 3)
        yield "exp(A)", norm(found["x"] - true) / norm(true) / max(1, np.linalg.norm(a, 2))


class ExponentialsDerivative(Exponential):
    """Along A itself, it is A exp(A)."""

    def lapack(self, a):
        x, dx = scipy.linalg.expm_frechet(a, a)
        return {"x": x.astype(a.dtype), "dx": dx.astype(a.dtype)}

    def errors(self, found, a):
        yield from super().errors(found, a)
        yield (
            "derivative",
            relative(distance(found["dx"], a, found["x"]), norm(a) * norm(found["x"])),
        )


class SquareRoot(Problem):
    def draw(self, inputs):
        a = inputs.general(self.shape)
        return (inputs.scaled(a + 1.1 * (np.linalg.norm(a, 2) or 1) * np.eye(self.size)),)

    def lapack(self, a):
        x, scale = _in_range(scipy.linalg.sqrtm, a)
        return {"x": (x * np.sqrt(scale)).astype(np.result_type(a, "complex64"))}

    def errors(self, found, a):
        yield "square", errors.of_factors(a, found["x"], found["x"])


class Square(Problem):
    """As a function of the eigenvalues, for a matrix whose eigenvectors are far from dependent."""

    def draw(self, inputs):
        v = np.eye(self.size) + inputs.orthonormal(*self.shape) / 2
        values = inputs.spectrum(self.size, full_rank=True)
        return ((v * values @ np.linalg.inv(v)).astype(self.dtype),)

    def lapack(self, a):
        w, v = scipy.linalg.eig(a)
        return {"x": (v * w**2 @ scipy.linalg.inv(v)).astype(np.result_type(a, "complex64"))}

    def errors(self, found, a):
        yield "square", errors.of_product(found["x"], a, a)


class Sylvester(Problem):
    """The spectra of A and -B are apart."""

    def draw(self, inputs):
        order = (self.columns or (self.size,))[0]
        a, b = inputs.general(self.shape), inputs.general((order, order))
        b += 1.1 * (np.linalg.norm(a, 2) + np.linalg.norm(b, 2) or 1) * np.eye(order)
        both = inputs.scaled(scipy.linalg.block_diag(a, b))
        c = inputs.scaled(inputs.columns_for(a, (order,)))
        return both[: self.size, : self.size], both[self.size :, self.size :], c

    def lapack(self, a, b, c):
        return {"x": scipy.linalg.solve_sylvester(a, b, c)}

    def errors(self, found, a, b, c):
        x, sizes = found["x"], [np.linalg.norm(y, 2) * of_y for y, of_y in map(in_double, (a, b))]
        yield "residual", relative(norm(a @ x + x @ b - c), sum(sizes) * norm(x))
