"""Square systems: dense, triangular, tridiagonal and bidiagonal."""

import numpy as np
import scipy.linalg

from properties import errors
from properties.errors import adjoint, exactly, in_double, norm, op, relative
from properties.problem import Problem

_TRANS = "NTC"


def _lapack(name, *arrays, **options):
    """The first result of a routine whose last is LAPACK's info."""
    *results, info = scipy.linalg.get_lapack_funcs(name, arrays)(*arrays, **options)
    if info:
        raise np.linalg.LinAlgError(f"{name} gave {info}")
    return results[0] if len(results) == 1 else results


def _rcond(a, inverse):
    a, inverse = errors.precise(a), errors.precise(inverse)
    return 1 / (np.abs(a).sum(0).max() * np.abs(inverse).sum(0).max())


def _of_determinant(found, a):
    """Beside the effect of rounding the factors, and of rounding the sum of the logarithms."""
    scaled, scale = in_double(a)
    p, lower, upper = scipy.linalg.lu(scaled)
    pivots = upper.diagonal()
    inverse = _lapack("getri", *scipy.linalg.lu_factor(scaled))
    condition = norm(inverse.T * (p @ np.abs(lower) @ np.abs(upper))) + len(a) ** 0.5
    terms = np.log(np.abs(pivots) * scale)
    yield "logdet", np.abs(found["logdet"] - terms.sum()) / (condition + np.abs(terms).sum())
    if "sign" in found:
        sign = np.linalg.det(p) * np.prod(pivots / np.abs(pivots))
        yield "sign", np.abs(found["sign"] - sign) / condition


def _of_rcond(found, a, eps):
    """It is an estimate, so being off by a factor of k counts as k eps."""
    scaled = in_double(a)[0]
    ratio = found / _rcond(scaled, _lapack("getri", *scipy.linalg.lu_factor(scaled)))
    return eps * np.maximum(ratio, relative(1, ratio))


class PositiveDefiniteSystem(Problem):
    def choices(self):
        return {"adjoint": [False, True]}

    def draw(self, inputs):
        a = inputs.positive_definite(self.size)
        return inputs.scaled(a), inputs.scaled(inputs.columns_for(a, self.columns))

    def lapack(self, a, b):
        lower = _lapack("potrf", a, lower=True)
        inverse = _lapack("potri", lower, lower=True)
        inverse = inverse + adjoint(np.tril(inverse, -1))
        trans = "C" if self.options["adjoint"] else "N"
        return {
            "x": scipy.linalg.cho_solve((lower, True), b),
            "lower": lower,
            "inverse": inverse,
            "logdet": 2 * np.log(lower.diagonal().real).sum(),
            "rcond": _rcond(a, inverse).astype(a.real.dtype),
            "half_solution": scipy.linalg.solve_triangular(lower, b, trans, lower=True),
            "product": op(lower, trans) @ b,
        }

    def errors(self, found, a, b):
        """With A scaled to a unit diagonal, which changes no rounding error of Cholesky's."""
        scales = np.sqrt(a.diagonal().real)[:, None]
        unit = a / (scales * scales.T)
        if "x" in found:
            x, scaled_b = errors.as_columns(found["x"]) * scales, errors.as_columns(b) / scales
            yield "solution", errors.of_solution(unit, x, scaled_b)
        if "inverse" in found:
            inverse = found["inverse"] * (scales * scales.T)
            yield "inverse", errors.of_product(np.eye(len(a)), unit, inverse)
        if "lower" in found:
            lower = found["lower"]
            yield "triangle", exactly(not np.triu(lower, 1).any())
            yield "factor", errors.of_factors(unit, lower / scales, adjoint(lower / scales))
        if "half_solution" in found:
            triangle = adjoint(lower) if self.options["adjoint"] else lower
            yield "solution with L", errors.of_solution(triangle, found["half_solution"], b)
            yield "product with L", errors.of_product(found["product"], triangle, b)
        if "logdet" in found:
            yield from _of_determinant(found, a)
        if "rcond" in found:
            yield "rcond", _of_rcond(found["rcond"], a, self.eps)


def _rounding_spoils_solution(a, b):
    """Whether the true x, rounded to the type, leaves a residual above eps.

    That takes a subnormal entry of x, with its few digits, for a heavy column of A.
    """
    dtype, a, b = a.dtype, errors.precise(a), errors.precise(b)
    (left, of_a), (right, of_b) = in_double(a), in_double(b)
    x = np.linalg.solve(left, right).astype(a.dtype) * (of_b / of_a)
    x = errors.some_columns(x)
    with np.errstate(all="ignore"):
        return errors.of_solution(a, errors.precise(x.astype(dtype)), a @ x) > np.finfo(dtype).eps


class GeneralSystem(Problem):
    def choices(self):
        return {"trans": _TRANS}

    def matrix(self, inputs):
        """One that is well conditioned, or None to draw again."""
        return inputs.general(self.shape, full_rank=True)

    def draw(self, inputs):
        a = self.matrix(inputs)
        if a is None:
            return None
        b = inputs.columns_for(op(a, self.options["trans"]), self.columns)
        a, b = inputs.scaled(a), inputs.scaled(b)
        return None if _rounding_spoils_solution(op(a, self.options["trans"]), b) else (a, b)

    def lapack(self, a, b):
        lu, pivots = _lapack("getrf", a)
        inverse = scipy.linalg.lu_solve((lu, pivots), np.eye(len(a), dtype=a.dtype))
        sign, logdet = np.linalg.slogdet(a)
        return {
            "x": scipy.linalg.lu_solve((lu, pivots), b, _TRANS.index(self.options["trans"])),
            "inverse": inverse,
            "sign": sign,
            "logdet": logdet,
            "rcond": _rcond(a, inverse).astype(a.real.dtype),
            "lu": lu,
            "pivots": pivots,
            "column_swaps": np.arange(len(a), dtype=pivots.dtype),
        }

    def errors(self, found, a, b):
        if "x" in found:
            yield "solution", errors.of_solution(op(a, self.options["trans"]), found["x"], b)
        if "inverse" in found:
            yield "inverse", errors.of_product(np.eye(len(a)), a, found["inverse"])
        if "lu" in found:
            permuted = _swapped(_swapped(a, found["pivots"]).T, found.get("column_swaps", [])).T
            lower, upper = np.tril(found["lu"], -1) + np.eye(len(a)), np.triu(found["lu"])
            scales = errors.lengths(permuted, 0)
            yield "factors", errors.of_factors(permuted / scales, lower, upper / scales)
        if "logdet" in found:
            yield from _of_determinant(found, a)
        if "rcond" in found:
            yield "rcond", _of_rcond(found["rcond"], a, self.eps)


def _swapped(a, swaps):
    order = list(range(len(a)))
    for row, other in enumerate(swaps):
        order[row], order[other] = order[other], order[row]
    return a[order]


class Determinant(Problem):
    def draw(self, inputs):
        """Scaled so that the determinant is in range."""
        a = inputs.general(self.shape, full_rank=True)
        logdet = np.linalg.slogdet(a).logabsdet + inputs.rng.uniform(-50, 50)
        return ((a / np.exp(logdet / self.size)).astype(inputs.dtype),)

    def lapack(self, a):
        return {"det": np.linalg.det(a)}

    def errors(self, found, a):
        modulus = np.abs(found["det"])
        yield from _of_determinant({"sign": found["det"] / modulus, "logdet": np.log(modulus)}, a)


class TriangularSystem(Problem):
    def choices(self):
        return {"lower": [False, True], "trans": _TRANS, "unit_diagonal": [False, False, True]}

    def draw(self, inputs):
        """A factor of a matrix, since a random triangle is all but singular. NaN fills the rest."""
        a, is_unit = inputs.general(self.shape, full_rank=True), self.options["unit_diagonal"]
        t = scipy.linalg.lu(a)[1] if is_unit else np.linalg.qr(a).R.T
        t = t if self.options["lower"] else t.T
        b = inputs.columns_for(op(t, self.options["trans"]), self.columns)
        t = t.astype(inputs.dtype) if is_unit else inputs.scaled(t)
        return np.where(self._is_read(), t, np.nan), inputs.scaled(b)

    def _is_read(self):
        below = np.tri(self.size, k=-self.options["unit_diagonal"], dtype=bool)
        return below if self.options["lower"] else below.T

    def lapack(self, t, b):
        return {"x": scipy.linalg.solve_triangular(t, b, **self.options, check_finite=False)}

    def errors(self, found, t, b):
        t = np.where(self._is_read(), t, np.eye(self.size))
        yield "solution", errors.of_solution(op(t, self.options["trans"]), found["x"], b)


class _Chain(Problem):
    sizes = ("tiny", "small", "long")

    @property
    def work(self):
        return self.size / 1500


def _of_chain(terms, b):
    """The residual of the worst column, where the terms should add up to b."""
    return relative(norm(b - sum(terms), 0), norm(sum(map(np.abs, terms)) + np.abs(b), 0))


class TridiagonalSystem(_Chain):
    def draw(self, inputs):
        size, ones = self.size, np.ones((3, self.size))
        bands = {
            "normal": lambda: inputs.normal(3, size),
            "dominant": lambda: inputs.normal(3, size) + np.c_[[0, 12, 0]],
            "Poisson": lambda: ones * np.c_[[-1, 2, -1]],
            "diffusion": lambda: ones * np.c_[[-1, 2 + 10 ** inputs.rng.uniform(-6, 0), -1]],
            "Helmholtz": lambda: ones * np.c_[[-1, inputs.rng.uniform(0, 2), -1]],
            "diagonal": lambda: inputs.normal(3, size) * np.c_[[0, 1, 0]],
            "zero diagonal": lambda: ones * np.c_[[1, size % 2 / 2, 1]],
        }
        bands = inputs.choose("bands", bands) * inputs.weights("rows", size, zeros=False)
        columns = inputs.weights("columns", size, zeros=False)
        dl, d, du = inputs.scaled(bands * [np.roll(columns, shift) for shift in (1, 0, -1)])
        return d, dl, du, inputs.scaled(inputs.columns_for(d[:, None] != 0, self.columns))

    def lapack(self, d, dl, du, b):
        if self.size == 1:  # which SciPy's wrapper does not take
            return {"x": b / d[0]}
        return {"x": _lapack("gtsv", dl[1:], d, du[:-1], b)[-1]}

    def errors(self, found, d, dl, du, b):
        x = np.pad(errors.some_columns(found["x"]), [(1, 1), (0, 0)])
        terms = dl[:, None] * x[:-2], d[:, None] * x[1:-1], du[:, None] * x[2:]
        yield "solution", _of_chain(terms, errors.some_columns(b))


class Recurrence(_Chain):
    """It is a bidiagonal system."""

    def choices(self):
        return {"reverse": [False, True]}

    @property
    def _order(self):
        return slice(None, None, -1 if self.options["reverse"] else 1)

    def draw(self, inputs):
        size, rng = self.size, inputs.rng
        coefficients = {
            "normal": lambda: 0.8 * inputs.normal(size),
            "one": lambda: np.ones(size),
            "near one": lambda: np.full(size, 1 + rng.uniform(-10, 10) / (size + 10)),
            "phases": lambda: np.sign(inputs.normal(size)),
            "some zero": lambda: 1.0 * (rng.random(size) < 0.9),
        }
        a = inputs.choose("a", coefficients).astype(inputs.dtype)
        terms = inputs.columns_for(np.ones((size + 1, 1)), ())
        terms = inputs.scaled(terms * inputs.weights("terms", size + 1, zeros=True))
        return terms[1:], a, terms[0]

    def lapack(self, b, a, x0):
        bands = np.stack([np.ones_like(a, shape=len(a) + 1), np.pad(-a[self._order], (0, 1))])
        x = _lapack("tbtrs", bands, np.append(x0, b[self._order])[:, None], uplo="L")
        return {"x": x[1:, 0][self._order]}

    def errors(self, found, b, a, x0):
        x, a, b = (each[self._order] for each in (found["x"], a, b))
        yield "solution", _of_chain((x, -a * np.append(x0, x[:-1])), b)
