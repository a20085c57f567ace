"""The kernels that only move or survey numbers. They have no CUDA form."""

import jax
import numpy as np
import pytest

from jaxmg._core.probes import probes
from jaxmg._kernels import moves
from jaxmg._kernels.survey import (
    compare_sides,
    longest_head,
    probe_rows,
    survey_rows,
    survey_triangles,
    survey_vectors,
)
from support.kernels import (
    assert_close,
    assert_same_bits,
    call,
    each_form_but_cuda,
    each_type,
    precise,
)
from support.matrices import gaussian
from support.selection import slow

pytestmark = [each_form_but_cuda, pytest.mark.usefixtures("bare_kernels")]


@each_type
def test_blank(dtype):
    for after in (gaussian((2, 3), dtype), np.full((), np.nan, dtype), np.full(1, np.inf, dtype)):
        found = call(moves.blank, after, shape=(2, 3, 5))
        np.testing.assert_array_equal(found, np.zeros((2, 3, 5), dtype), strict=True)


@each_type
def test_copied(dtype):
    a = gaussian((2, 3, 5), dtype)
    a[0, 0, :2] = np.nan, -0.0
    assert_same_bits(call(moves.copied, a), a)


@each_type
def test_take_columns(dtype):
    rows, wanted = gaussian((19, 7), dtype), np.int32([[6, 0, 7], [3, 3, 2**31 - 1]])
    expected = np.pad(rows, ((0, 0), (0, 1))).T[np.minimum(wanted, 7)]
    assert_same_bits(call(moves.take_columns, rows, wanted), expected)
    runs = np.int32([[0, 1, 2, 3, 4, 5], [1, 2, 3, 5, 4, 5], [6, 7, 3, 4, 5, 6]])
    expected = np.pad(rows, ((0, 0), (0, 1))).T[runs]
    assert_same_bits(call(moves.take_columns, rows, runs), expected)


@each_type
def test_unstacked(dtype):
    for array in (gaussian((3, 2, 5), dtype), gaussian((2, 0), dtype)):
        assert_same_bits(call(moves.unstacked, array), array)


@each_type
def test_probe_rows(dtype):
    """The survey and the checks that follow it take them from either."""
    for first in (0, 2**30 + 5):
        found = call(probe_rows, np.zeros((), dtype), first, shape=(9, 1000))
        assert_same_bits(found, np.asarray(probes(1000, 9, first)).astype(dtype))


@each_type
def test_pack_strip(dtype):
    rows, wanted = gaussian((9, 17), dtype), np.int32([[8, 0, 9, 4], [3, 3, -1, 7]])
    for start, count in [(0, 9), (4, 5), (12, 8), (3, 0)]:
        found = call(moves.pack_strip, rows, wanted, start, count, width=5)
        exists = (wanted >= 0) & (wanted < count)
        assert_same_bits(found[exists], rows[wanted[exists], start : start + 5])


@each_type
def test_unpack_strip(dtype):
    rows, parcels = gaussian((9, 17), dtype), gaussian((2, 3, 5), dtype, 1)
    source = np.int32([5, 0, 6, 2, 2, 1, 99, 4, 6])
    moved = np.pad(parcels.reshape(6, 5), ((0, 1), (0, 0)))[np.minimum(source, 6)]
    for start, seen, count in [(0, 0, 9), (4, 2, 5), (12, 4, 0), (12, 5, 9)]:
        found = call(moves.unpack_strip, rows, parcels, source, start, seen, count)
        expected = rows.copy()
        expected[:, start + seen : start + 5] = moved[:, seen:]
        stays = (np.arange(9) >= count) & (source < 6) & (found == rows).all(1)
        assert_same_bits(found[~stays], expected[~stays])


def test_swaps_to_permutation():
    rng, own = np.random.default_rng(0), np.arange(23)
    for swaps in (own, rng.integers(own, 23), np.full(23, 22)):
        expected = own.astype(np.int32)
        for row, partner in enumerate(swaps):
            expected[[row, partner]] = expected[[partner, row]]
        assert_same_bits(call(moves.swaps_to_permutation, np.int32(swaps)), expected)


@each_type
@pytest.mark.parametrize("shape", [(13, 263), slow((1, 1)), slow((270, 4))], ids=str)
def test_survey_rows(shape, dtype):
    count, size = shape
    # The CPU form needs real probes, whose length is a multiple of four.
    p, q = (gaussian((2, n // 4 * 4 + 4), seed=n).astype(dtype) for n in (size, count))
    growing = gaussian(shape, dtype) * np.geomspace(1e-3, 1, count)[:, None]
    limits = np.finfo(dtype)
    for magnitude in (1, float(limits.max) / 16, float(limits.tiny / limits.eps**2)):
        rows = (growing * magnitude).astype(dtype)
        scale, squares, parts, times_p, q_times = call(survey_rows, rows, p, q)
        m = precise(rows) * scale
        assert np.frexp(scale)[0] == 0.5
        assert 1 <= max(abs(m.real).max(), abs(m.imag).max()) < 2
        assert_close(squares, (abs(m) ** 2).sum(), dtype)
        assert_close(parts, (abs(m.real) + abs(m.imag)).sum(), dtype)
        assert_close(times_p[:, :count], p[:, :size] @ m.T, dtype)
        assert_close(q_times[:, :size], q[:, :count] @ m, dtype)


@each_type
@pytest.mark.parametrize(("count", "size"), [(3, 1), (70, 531)])
def test_survey_vectors(count, size, dtype):
    info, u = np.finfo(dtype), gaussian((5, size), dtype, 1)
    magnitudes = np.geomspace(1e12 * float(info.tiny), float(info.max) / 64, count)[:, None]
    v = (gaussian((count, size), dtype) * magnitudes).astype(dtype)
    scale, norm, one_norm, products = call(survey_vectors, v, u)
    x = precise(v) * scale
    largest = np.maximum(abs(x.real), abs(x.imag)).max(1)
    assert (np.frexp(scale)[0] == 0.5).all()
    assert ((largest >= 1) & (largest < 2)).all()
    assert_close(norm, np.linalg.norm(x, axis=1, keepdims=True), dtype)
    assert_close(one_norm, abs(x).sum(1, keepdims=True), dtype)
    assert_close(products, x @ u.T, dtype)

    v[0], v[1, -1], v[2, -1] = 0, np.nan, np.inf
    scale, norm, _, products = call(survey_vectors, v, u)
    assert (scale[0], norm[0], products[0].any()) == (1 / info.tiny, 0, False)
    assert not np.isfinite(products[1:3]).any()

    v[0], v[1] = info.max, info.smallest_subnormal  # their scales stay normal numbers
    scale, norm, one_norm, _ = call(survey_vectors, v, u)
    assert tuple(scale[:2, 0]) == (info.tiny, 1 / info.tiny)
    assert_close(one_norm[0], np.full(1, 4.0 * size), dtype)
    assert norm[1] <= size * info.eps


def test_a_batch_of_surveys_is_no_loop():
    v, u = gaussian((9, 2, 7)), gaussian((4, 7))
    batched = jax.jit(jax.vmap(survey_vectors, (0, None)))
    assert "while" not in batched.lower(v, u).as_text()
    scale, _, _, products = batched(v, u)
    assert_close(products, (v * np.asarray(scale)) @ u.T, "float64")


@each_type
def test_longest_head(dtype):
    rows = gaussian((19, 37), dtype) * np.arange(1, 38).astype(dtype)
    rows[3, 30], scale = np.nan, np.finfo(dtype).dtype.type(0.25)
    for lengths in (np.arange(19), np.zeros(19), np.arange(19) * 5 - 9):
        squares = np.where(np.arange(37) < lengths[:, None], abs(rows * scale) ** 2, 0)
        found = call(longest_head, rows, np.int32(lengths), scale)
        np.testing.assert_allclose(found, squares.sum(1).max(), rtol=20 * np.finfo(dtype).eps)
    assert call(longest_head, rows, np.full(19, 37, "int32"), scale) == np.inf


@each_type
def test_compare_sides(dtype):
    right = gaussian((6, 9), dtype)
    left = right.conj() * right.dtype.type(1 + 1e-3)
    left[4:] = np.nan  # only four probes count
    asymmetry, gross, is_any_gross = call(compare_sides, right, left)
    assert_close(asymmetry, np.linalg.norm(precise(right - left.conj())[:4]) / 2, dtype)
    assert (gross, is_any_gross) == (0, False)
    left[:4, 7] = right[:4, 7].conj() + 3
    _, gross, is_any_gross = call(compare_sides, right, left)
    assert_close(gross, np.float64(3), dtype)
    assert is_any_gross


@each_type
@pytest.mark.parametrize("count", [0, 11])
def test_survey_triangles(count, dtype):
    rows, first = gaussian((11, 30), dtype), 7
    rows[gaussian(rows.shape, "float64", 1) > 0.5] = 0
    below, above = np.tril(rows[:count], first - 1), np.triu(rows[:count], first + 1)
    found = call(survey_triangles, rows, np.finfo(dtype).dtype.type(0.5), first, count)
    assert tuple(found[:2]) == (np.count_nonzero(below), np.count_nonzero(above))
    assert_close(found[2], np.linalg.norm(precise(below + above)) ** 2 / 4, dtype)
