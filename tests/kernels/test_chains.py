"""The kernels of recurrences and tridiagonal systems. They have no CUDA form."""

import numpy as np
import pytest

from jaxmg._algorithms.chains.pivoted import Rows, eliminate_rows, substitute_rows
from jaxmg._algorithms.chains.segments import correct_segments, fill_segments, outline_segments
from jaxmg._algorithms.chains.steps import run_steps, summarise_steps
from jaxmg._algorithms.chains.tridiagonal import solve_whole
from support.kernels import assert_close, call, each_form_but_cuda, precise, types
from support.matrices import TYPES, gaussian

pytestmark = [each_form_but_cuda, pytest.mark.usefixtures("bare_kernels")]

each_type = pytest.mark.parametrize("dtype", TYPES[::-1])
each_direction = pytest.mark.parametrize("reverse", [False, True])
each_transposition = pytest.mark.parametrize("transposed", [True, False])


def recurrence(dtype, reverse, transposed):
    """The coefficients and the first state; then each step's x, and the last state."""
    a, b = gaussian((2, 37, 3), dtype)
    a, first = a / abs(a) * np.geomspace(0.8, 1.3, 37, dtype=a.real.dtype)[:, None], b[0] + 1
    x, s = precise(b), precise(first)
    for i in range(len(a))[:: -1 if reverse else 1]:
        x[i] += s if transposed else a[i] * s
        s = a[i] * x[i] if transposed else x[i]
    return (a, b, first), x, s


@pytest.mark.every_pair
@each_type
@each_direction
@each_transposition
def test_run_steps(dtype, reverse, transposed):
    arguments, x, _ = recurrence(dtype, reverse, transposed)
    assert_close(call(run_steps, *arguments, reverse=reverse, transposed=transposed), x, dtype)


@pytest.mark.every_pair
@each_type
@each_direction
@each_transposition
def test_summarise_steps(dtype, reverse, transposed):
    (a, b, first), _, last = recurrence(dtype, reverse, transposed)
    product, exponent, total = call(summarise_steps, a, b, reverse=reverse, transposed=transposed)
    assert_close(product * 2.0**exponent, precise(a).prod(0), dtype)
    assert_close(product * 2.0**exponent * first + total, last, dtype)


LENGTH, OUTER = 9, [0, 1, 9, 10, 18, 19, 29, 30]  # the ends of 29 rows, counted from -1


def systems(dtype, pivots=False):
    """Nine of 29 rows with their b, and the unknowns from -1 to 29 that solve them."""
    dl, d, du = gaussian((3, 9, 29), dtype) / 8
    d += 2
    if pivots:
        d[:, 4:6], du[:, 4], dl[:, 5] = 0, 2, 2
    x = precise(gaussian((9, 31, 2), dtype, 1))
    b = dl[..., None] * x[:, :-2] + d[..., None] * x[:, 1:-1] + du[..., None] * x[:, 2:]
    links = np.stack([dl[:, 0], du[:, -1]], 1)
    dl[:, 0] = du[:, -1] = np.nan
    return b.astype(dtype), Rows(dl, d, du, links), x


@types("complex128")
def test_solve_whole(dtype):
    b, (dl, d, du, links), _ = systems(dtype, pivots=True)
    dl[8, 7] = d[8, 7] = du[8, 7] = 0
    du[2, 9] = d[2, 10] = dl[2, 11] = 0  # a column of zeros, within a group of four systems
    found, status = call(solve_whole, b, Rows(dl, d, du, 0 * links))
    assert status.tolist() == [int(k in (2, 8)) for k in range(9)]
    for k in np.flatnonzero(status == 0):
        a = np.diag(dl[k, 1:], -1) + np.diag(d[k]) + np.diag(du[k, :-1], 1)
        assert_close(found[k], np.linalg.solve(precise(a), b[k]), dtype)


@types("float64")
def test_eliminate_rows(dtype):
    b, rows, x = systems(dtype, pivots=True)
    waiting = np.concatenate([np.tile([1, 0], (9, 1)), x[:, 0]], 1).astype(dtype)
    last, upper, y = call(eliminate_rows, waiting, b, rows)
    longer = np.pad(x, ((0, 0), (0, 1), (0, 0)))
    assert_close(sum(upper[..., [k]] * longer[:, k : k + 29] for k in range(3)), y, dtype)
    assert_close((last[:, :2, None] * x[:, -2:]).sum(1), last[:, 2:], dtype)
    assert (abs(upper[..., 0]) > 0.5).all()


@types("complex128")
def test_substitute_rows(dtype):
    x, upper = gaussian((5, 14, 2), dtype), gaussian((5, 12, 3), dtype, 1) / 4
    upper[..., 0] += 2
    y = sum(upper[..., [k]] * x[:, k : k + 12] for k in range(3))
    pair, found = call(substitute_rows, x[:, -2:], y, upper)
    assert_close(pair, x[:, :2], dtype)
    assert_close(found, x[:, 1:-1], dtype)


@types("complex128")
def test_outline_segments(dtype):
    b, rows, x = systems(dtype)
    guess = gaussian((9, 2, 31), dtype, 2)
    r, *outlines = call(
        outline_segments, guess[..., 1:-1], guess[..., OUTER], b, rows, length=LENGTH
    )
    steps = (x - guess.mT)[:, OUTER]
    assert_close(sum(a[..., None] * steps[:, k : k + 6] for k, a in enumerate(outlines)), r, dtype)
    assert (abs(outlines[1]) > 1).all()


@types("float32", "complex128")
def test_fill_segments(dtype):
    b, rows, x = systems(dtype)
    found, measures = call(fill_segments, x[:, OUTER].mT.astype(dtype), b, rows, length=LENGTH)
    assert_close(found.mT, x[:, 1:-1], dtype)
    assert_close(measures[:, 1:], (abs(found.real) + abs(found.imag)).max(-1), dtype)
    assert ((measures[:, 0] > 0) & (measures[:, 0] < 0.25)).all()
    rows.d[3, 20] = 1e-3
    _, measures = call(fill_segments, x[:, OUTER].mT.astype(dtype), b, rows, length=LENGTH)
    assert np.isinf(measures[:, 0]).tolist() == [k == 3 for k in range(9)]


@types("float64")
def test_correct_segments(dtype):
    b, rows, x = systems(dtype)
    step = gaussian((9, 2, 31), dtype, 2) / 1000
    guess = (x.mT - step).astype(dtype)
    arrays = guess[..., 1:-1], guess[..., OUTER], step[..., OUTER]
    found, progress = call(correct_segments, *arrays, b, rows, length=LENGTH)
    assert_close(found.mT, x[:, 1:-1], dtype)
    for field, v in [(1, step[..., 1:-1]), (2, found)]:
        assert_close(progress[..., field], (abs(v.real) + abs(v.imag)).max(-1), dtype, scale=1)
    assert ((progress[..., 0] > 1e-4) & (progress[..., 0] < 0.5)).all()
