"""Problems of any shape: products, QR, least squares, the SVD and the polar decomposition."""

import numpy as np
import scipy.linalg

from properties import errors
from properties.errors import adjoint, exactly, in_double, norm, op, relative
from properties.problem import Problem


class _Rectangular(Problem):
    sizes = (*Problem.sizes, "long")
    is_square = False

    def draw(self, inputs):
        return (inputs.scaled(inputs.general(self.shape)),)


def _svd(a):
    """Of A^T if A is wide, as in `jaxmg.gesvd`. LAPACK's two errors can differ 40-fold."""
    if a.shape[0] < a.shape[1]:
        u, s, vh = _svd(a.T)
        return vh.T, s, u.T
    return scipy.linalg.svd(a, full_matrices=False)


def singular_values(a):
    """By another method than `_svd`, and in double precision."""
    scaled, scale = in_double(a)
    return scipy.linalg.svdvals(scaled) * scale


class Product(_Rectangular):
    def choices(self):
        return {"trans_a": "NTC", "trans_b": "NTC" if self.columns else "N"}

    def draw(self, inputs):
        inner = self.shape[self.options["trans_a"] == "N"]
        b = op(inputs.general((inner, *(self.columns or (1,)))), self.options["trans_b"])
        a = inputs.scaled(inputs.general(self.shape))
        return a, inputs.scaled(b if self.columns else b[:, 0])

    def _operands(self, a, b):
        return op(a, self.options["trans_a"]), op(b, self.options["trans_b"])

    def lapack(self, a, b):
        return {"c": np.matmul(*self._operands(a, b))}

    def errors(self, found, a, b):
        yield "product", errors.of_product(found["c"], *self._operands(a, b))


class QR(_Rectangular):
    def draw(self, inputs):
        a = inputs.general(self.shape)
        return inputs.scaled(a), inputs.scaled(inputs.columns_for(a, self.columns))

    def lapack(self, a, b):
        q, r = scipy.linalg.qr(a, mode="economic")
        return {"q": q, "r": r, "qhb": adjoint(q) @ b, "qqhb": q @ (adjoint(q) @ b)}

    def errors(self, found, a, b):
        """Householder's method is stable column by column."""
        q, r, scales = found["q"], found["r"], errors.lengths(a, 0)
        yield "triangle", exactly(not np.tril(r, -1).any())
        yield "factors", errors.of_factors(a / scales, q, r / scales)
        yield "orthonormality", errors.of_orthonormality(q)
        if "qhb" in found:
            b, qhb, qqhb = map(errors.some_columns, (b, found["qhb"], found["qqhb"]))
            yield "Q^H b", relative(norm(qhb - adjoint(q) @ b, 0), norm(b, 0))
            yield "Q Q^H b", relative(norm(qqhb - q @ qhb, 0), norm(b, 0))


class LeastSquares(_Rectangular):
    """Of full rank, once the columns are scaled, or the rows of a wide matrix."""

    def draw(self, inputs):
        shape = max(self.shape), min(self.shape)
        if inputs.chance(0.1):  # Householder's method copes if the heavy rows come first
            weight = inputs.choose("rows", {"first two heavy": lambda: 1 / inputs.eps})
            a = inputs.normal(*shape) * np.where(np.arange(shape[0]) < 2, weight, 1)[:, None]
        else:
            a = inputs.general(shape, full_rank=inputs.chance(0.7))
            if not inputs.is_well_conditioned(a / errors.lengths(a, 0)):
                return None
        a = a if shape == self.shape else a.T
        return inputs.scaled(a), inputs.scaled(inputs.columns_for(a, self.columns))

    def lapack(self, a, b):
        rows, columns = a.shape
        padded = np.pad(errors.as_columns(b), [(0, max(columns - rows, 0)), (0, 0)])
        _, x, info = scipy.linalg.get_lapack_funcs("gels", (a,))(a, padded)
        if info:
            raise np.linalg.LinAlgError(f"gels gave {info}")
        return {"x": x[:columns].reshape(columns, *b.shape[1:])}

    def errors(self, found, a, b):
        measure = errors.of_least_norm if len(a) < a.shape[1] else errors.of_least_squares
        yield "solution", measure(a, found["x"], b)


class TruncatedLeastSquares(_Rectangular):
    """Of any rank, with no singular value near the threshold."""

    rcond = 1e-3

    def draw(self, inputs):
        a = inputs.general(self.shape)
        s = scipy.linalg.svdvals(a)
        if np.any((s > s[0] * self.rcond / 2) & (s < s[0] * self.rcond * 2)):
            return None
        return inputs.scaled(a), inputs.scaled(inputs.columns_for(a, self.columns))

    def _truncated(self, u, s, vh):
        rank = np.sum(s > self.rcond * s[0])
        return u[:, :rank], s[:rank], vh[:rank]

    def lapack(self, a, b):
        u, s, vh = self._truncated(*_svd(a))
        right = adjoint(vh) / s
        return {"x": right @ (adjoint(u) @ b), "pinv": right @ adjoint(u), "rank": np.int64(len(s))}

    def errors(self, found, a, b):
        scaled, scale = in_double(a)
        u, s, vh = self._truncated(*scipy.linalg.svd(scaled, False, lapack_driver="gesvd"))
        if not len(s):
            yield "zero", exactly(not any(result.any() for result in found.values()))
            return
        s, condition = s * scale, s[0] / s[-1]
        if "rank" in found:
            yield "rank", exactly(found["rank"] == len(s))
        if "pinv" in found:
            true = adjoint(vh) / s
            yield "pseudo-inverse", errors.of_factors(found["pinv"], true, adjoint(u)) / condition
        if "x" in found:
            b = errors.some_columns(b)
            inner = adjoint(u) @ b
            true = adjoint(vh) / s @ inner
            size = condition * (norm(true, 0) + norm(b - u @ inner, 0) / s[-1])
            yield "solution", relative(norm(errors.some_columns(found["x"]) - true, 0), size)


class SVD(_Rectangular):
    def choices(self):
        return {"compute_uv": [True, True, True, False]}

    def lapack(self, a):
        return dict(zip(("u", "s", "vh"), _svd(a), strict=True))

    def errors(self, found, a):
        s, true = found["s"], singular_values(a)
        yield "order", exactly(np.all(np.diff(s, append=0) <= 0))
        yield "values", relative(np.abs(s - true), true[0])
        if "u" in found:
            yield "factors", errors.of_factors(a, found["u"] * s, found["vh"])
            yield "orthonormality of U", errors.of_orthonormality(found["u"])
            yield "orthonormality of V", errors.of_orthonormality(found["vh"])


class Polar(_Rectangular):
    def __init__(self, rng, dtype, shape, columns):
        """A long and wide matrix is turned, since its H would be huge."""
        super().__init__(rng, dtype, shape[::-1] if shape[1] > 1000 else shape, columns)

    def lapack(self, a):
        u, s, vh = _svd(a)
        h = adjoint(vh) * (s / 2) @ vh
        return {"u": u @ vh, "h": h + adjoint(h)}

    def errors(self, found, a):
        u, h = found["u"], found["h"]
        yield "factors", errors.of_factors(a, u, h)
        yield "orthonormality", errors.of_orthonormality(u)
        yield "symmetry", relative(norm(h - adjoint(h)), norm(h))
        w = scipy.linalg.eigvalsh(in_double(h)[0])
        yield "definiteness", relative(max(-w[0], 0), w[-1])


class Rank(_Rectangular):
    """With no singular value near the default threshold."""

    def draw(self, inputs):
        (a,) = super().draw(inputs)
        s = singular_values(errors.precise(a))
        threshold = s[0] * max(self.shape) * inputs.eps
        return None if np.any((s > threshold / 8) & (s < threshold * 8)) else (a,)

    def lapack(self, a):
        s = scipy.linalg.svdvals(a)
        return {"rank": np.sum(s > s[0] * (max(a.shape) * np.finfo(a.dtype).eps))}

    def errors(self, found, a):
        s = singular_values(a)
        yield "rank", exactly(found["rank"] == np.sum(s > s[0] * max(a.shape) * self.eps))


class Condition(_Rectangular):
    def draw(self, inputs):
        return (inputs.scaled(inputs.general(self.shape, full_rank=True)),)

    def lapack(self, a):
        s = _svd(a)[1]
        return {"cond": s[0] / s[-1]}

    def errors(self, found, a):
        """Its reciprocal is as accurate as a singular value."""
        s = singular_values(a)
        yield "reciprocal", np.abs(1 / found["cond"] - s[-1] / s[0])
