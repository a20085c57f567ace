"""The kernels of divide and conquer, in each of their forms."""

import numpy as np
import pytest
import scipy.linalg

from jaxmg._kernels.merge import Merge, deflate, exact_z, merge_columns, merged_spectra
from jaxmg._kernels.secular import secular_roots
from jaxmg._kernels.tridiagonal import merge_strip, solve_leaves, tear
from support.kernels import (
    assert_close,
    assert_same_bits,
    call,
    each_form,
    each_form_but_cuda,
    each_real_type,
    precise,
)
from support.matrices import gaussian, tridiagonal

pytestmark = [each_real_type, pytest.mark.usefixtures("bare_kernels")]

POLES = 45  # more than a warp has lanes


def secular_equations(dtype):
    """Poles and weights, a row for each equation."""
    rng, eps = np.random.default_rng(0), float(np.finfo(dtype).eps)
    even, index = np.linspace(-1, 1, POLES), np.arange(POLES)
    weights = rng.uniform(0.1, 1, POLES) / POLES
    equations = [
        (even, weights),
        (even, weights * np.geomspace(1, eps**2, POLES)[rng.permutation(POLES)]),
        (1 + 16 * eps * index, weights),
        (np.geomspace(eps, 1, POLES), weights * 1e-3),
        (even[index // 3], weights),
        (np.where(index < 9, even, 1e3), weights * (index < 9)),
        (np.where(index < 1, even, 1e3), weights * (index < 1)),
    ]
    return np.array(equations, dtype).swapaxes(0, 1)[..., rng.permutation(POLES)]


@each_form
def test_secular_roots(dtype):
    poles, weights = secular_equations(dtype)
    below = poles[:, 4:]  # so the roots fill no whole number of blocks
    wanted = weights[:, 4:] > 0
    wanted[0, ::5] = False
    origins, offsets = call(secular_roots, poles, weights, below, wanted)

    for equation, slot in zip(*np.nonzero(wanted), strict=True):
        d, w = (np.longdouble(x[equation][weights[equation] > 0]) for x in (poles, weights))
        low, origin, offset = (np.longdouble(x[equation, slot]) for x in (below, origins, offsets))
        high = d[d > low].min(initial=np.inf)
        assert (origin, np.sign(offset)) in ((low, 1), (high, -1))
        assert abs(offset) <= (high - low) * 0.501
        # Eigenvectors need the offset itself to be accurate, and not only the root.
        terms = w / (d - origin - offset)
        assert_close(1 + terms.sum(), np.zeros(()), dtype, scale=1 + abs(terms).sum())

    expected = np.linalg.eigvalsh(np.diag(poles[1]) + np.outer(*[np.sqrt(precise(weights[1]))] * 2))
    ranks = np.searchsorted(np.sort(poles[1]), below[1])
    assert_close(origins[1] + offsets[1], expected[ranks], dtype)


@each_form_but_cuda
@pytest.mark.parametrize("order", [1, 30])
def test_solve_leaves(order, dtype):
    diagonals, subdiagonals = gaussian((2, 3, order), dtype)
    subdiagonals[1, ::4], subdiagonals[:, -1] = 0, np.nan
    values, vectors = call(solve_leaves, diagonals, subdiagonals)
    for d, e, w, z in zip(diagonals, subdiagonals, values, precise(vectors).mT, strict=True):
        t = precise(tridiagonal(d, e[:-1]))
        assert_close(w, np.linalg.eigvalsh(t), dtype)
        assert_close(z.T @ z, np.eye(order), dtype)
        assert_close(z * w @ z.T, t, dtype)


@each_form
def test_merge_strip(dtype):
    pairs, half, rows, width = 2, 150, 11, 7
    z, u = gaussian((2 * pairs, half, rows), dtype), gaussian((pairs, width, 2 * half), dtype, 1)
    # The CPU form has another way for stretches of 64 rows that deflation left nearly empty.
    u[0, :, 64:128] *= np.eye(width, 64, 3, dtype)
    u[1, :, half:] *= np.eye(width, half, 140, dtype)
    for start in (0, 13, 2 * half - width):
        merged, strip = gaussian((pairs, 2 * half, 2 * rows), dtype, 2), slice(start, start + width)
        merged[:, strip] = np.nan
        found = call(merge_strip, merged, z, u, start)
        for pair in range(pairs):
            blocks = scipy.linalg.block_diag(*precise(z[2 * pair : 2 * pair + 2]))
            assert_close(found[pair, strip], u[pair] @ blocks, dtype)
        merged[:, strip] = found[:, strip]
        assert_same_bits(found, merged)


@each_form_but_cuda
def test_tear(dtype):
    d, e = 100 * gaussian((10,), dtype), 100 * gaussian((9,), dtype, 1)
    diagonals, subdiagonals, scale = call(tear, d, e, shape=(4, 3))
    assert 1 <= scale * abs(tridiagonal(d, e)).sum(1).max() < 2
    assert np.log2(scale) % 1 == 0
    joined = scipy.linalg.block_diag(*map(tridiagonal, diagonals, subdiagonals[:, :-1]))
    for last, cut in zip((2, 5, 8), subdiagonals[:-1, -1], strict=True):
        u = np.eye(12)[last] + np.sign(cut) * np.eye(12)[last + 1]
        joined = joined + abs(cut) * np.outer(u, u)
    expected = scipy.linalg.block_diag(scale * tridiagonal(d, e), 4 * np.eye(2))
    assert_close(joined, precise(expected), dtype)


class Pairs:
    """Two pairs of blocks, with equal values and negligible rows, and their merge on 3 parts."""

    HALF, PARTS, COUNT = 21, 3, 14

    def __init__(self, dtype):
        values, first, last = gaussian((3, 4, self.HALF), dtype) / 4
        values[0, 3:6] = values[1, 8] = values[0, 1]
        last[0, 10] = first[1, 2] = last[2, 0] = 1e-25
        self.halves = np.stack([values, first, last]).T
        self.couplings = np.array([0.3, -0.2], dtype)
        self.d, self.first, self.last = (precise(x).reshape(2, -1) for x in (values, first, last))
        signs = np.sign(self.couplings)[:, None]
        self.z = abs(precise(self.couplings)[:, None]) ** 0.5 * np.hstack(
            [last[::2], signs * first[1::2]]
        )

    def on_parts(self, kernel, arguments, **options):
        return [call(kernel, *arguments(part), part, **options) for part in range(self.PARTS)]

    def deflated(self):
        found = self.on_parts(deflate, lambda _: (self.halves, self.couplings), count=self.COUNT)
        return *found[0][:2], *map(np.hstack, list(zip(*found, strict=True))[2:])

    def merge(self):
        poles, weights, below, is_root, mirror, direction = self.deflated()
        origin, offset = call(secular_roots, poles, weights, below, is_root)
        fields = is_root, np.where(is_root, origin, below), np.where(is_root, offset, 0), mirror
        roots, own = np.stack(fields).T, np.split(direction, self.PARTS, 1)
        z = self.on_parts(exact_z, lambda part: (poles, roots, own[part]))
        return Merge(poles, roots, np.concatenate(z))

    def spectra(self):
        merge = self.merge()
        found = self.on_parts(merged_spectra, lambda _: (merge, self.halves), count=self.COUNT)
        return np.concatenate(found)

    def vectors(self, start=0, count=2 * HALF):
        slots = np.arange(2 * self.HALF, dtype=np.int32)[::-1]
        found = call(merge_columns, self.merge(), self.spectra(), slots, start, count=count)
        return precise(found[:, ::-1].mT)


@each_form_but_cuda
def test_deflate(dtype):
    pairs = Pairs(dtype)
    poles, weights, below, is_root, mirror, direction = pairs.deflated()
    cluster, negligible = [1, 3, 4, 5, 29], ([0, 0, 1], [10, 23, 0])
    assert_close(below, pairs.d, dtype)
    assert_close(weights, pairs.z**2, dtype)
    assert (poles[negligible] > 8).all()
    np.testing.assert_array_equal(np.flatnonzero(~is_root), [3, 4, 5, 10, 23, 29, 42])
    m, unit = precise(mirror[0, cluster]), pairs.z[0, cluster] / np.linalg.norm(pairs.z[0, cluster])
    assert_close(direction[0, cluster], unit, dtype)
    assert_close(abs(unit - m * (m @ unit)), np.eye(5)[0], dtype)


@each_form_but_cuda
def test_exact_z(dtype):
    pairs = Pairs(dtype)
    # Rounding the poles moves z by eps over their least distance.
    assert_close(pairs.merge().z[..., 0].T, pairs.z, dtype, scale=10)


@each_form_but_cuda
def test_merged_spectra(dtype):
    pairs = Pairs(dtype)
    (values, first, last, _), u = pairs.spectra().T, pairs.vectors()
    for k, (d, z) in enumerate(zip(pairs.d, pairs.z, strict=True)):
        assert_close(np.sort(values[k]), np.linalg.eigvalsh(np.diag(d) + np.outer(z, z)), dtype)
        assert_close(first[k], pairs.first[k, : pairs.HALF] @ u[k, : pairs.HALF], dtype)
        assert_close(last[k], pairs.last[k, pairs.HALF :] @ u[k, pairs.HALF :], dtype)


@each_form_but_cuda
def test_merge_columns(dtype):
    pairs = Pairs(dtype)
    vectors, values = pairs.vectors(), pairs.spectra().T[0]
    for d, z, w, u in zip(pairs.d, pairs.z, values, vectors, strict=True):
        assert_close(u.T @ u, np.eye(len(d)), dtype)
        assert_close(u * w @ u.T, np.diag(d) + np.outer(z, z), dtype)
    assert_close(pairs.vectors(2, 5), vectors[..., -7:-2], dtype)
