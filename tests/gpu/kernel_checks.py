"""Our own CUDA kernels, one at a time, at sizes that fill a card.

The emulator runs a few blocks, and knows nothing of a real card's caches and scheduling. A race
would show here, as a broken invariant or as other bits on repetition.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from gpu.forms import untested_cuda
from gpu.rig import brief_verdict
from jaxmg._algorithms.eigh.to_band import padded_length
from jaxmg._algorithms.eigh.to_tridiagonal import fetch_groups, reduce_to_tridiagonal
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import count_up
from jaxmg._kernels import platforms
from jaxmg._kernels.bulge import apply_groups
from jaxmg._kernels.factorize import cholesky_panel, substitute, swap_rows
from jaxmg._kernels.householder import apply_reflectors, factor_panel, factor_wide_panel
from jaxmg._kernels.products import multiply_staircase, update_staircase
from jaxmg._kernels.secular import secular_roots
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix.layout import Layout
from support.matrices import gaussian

B = platforms.CUDA.band_widths[0]
CHASED = 8500  # more sweeps are in flight than an H100 has multiprocessors


def repeated(rig, dtype, function, *arrays):
    """The results of the CUDA forms, which must be the same every time."""
    arrays = jax.device_put(arrays, rig.devices[0])
    with untested_cuda(dtype):
        program = jax.jit(function).lower(*arrays).compile()
    first = program(*arrays)
    assert not any(np.isnan(x).any() for x in jax.tree.leaves(first)), "a result has NaN"
    for _ in range(1 if rig.hardware == "double" else 4):
        again = program(*arrays)
        for x, y in zip(*map(jax.tree.leaves, (first, again)), strict=True):
            assert np.asarray(x).tobytes() == np.asarray(y).tobytes(), "other bits on repetition"
    return first


def error(found, expected, size, dtype):
    """The worst row's, in units of sqrt(size) eps times the longest row."""
    found, expected = np.atleast_2d(wide(found), wide(expected))
    worst, longest = (np.linalg.norm(x, axis=1).max() for x in (found - expected, expected))
    return worst / (longest * np.sqrt(size) * np.finfo(dtype).eps)


def wide(array):
    return np.asarray(array, np.result_type(array.dtype, np.float64))


def panel_qr(rig, dtype, rows, width=B):
    """Also the way back through the panel, which scales columns with a kernel of ours."""
    rows, top = max(rig.size(rows, 128), width), 45
    factor = factor_panel if width <= B else factor_wide_panel
    a = gaussian((width, top + rows), dtype) / rows**0.5
    packed, t = repeated(rig, dtype, lambda a: factor(Window(a)[top:, :], width=width), a)
    packed, t = np.asarray(packed), np.asarray(t)
    assert np.array_equal(packed[:, :top], a[:, :top]), "rows above the window changed"
    a, packed = a[:, top:], packed[:, top:]
    v, r = np.triu(packed, 1) + np.eye(width, rows, dtype=dtype), np.tril(packed)

    def back(r, v, tau):
        return apply_reflectors(Window(r), Window(v), tau)

    restored = repeated(rig, dtype, back, r, v, np.diag(t))
    a, v, r = wide(a), wide(v), wide(r)
    pairs = [(r - r @ v.conj().T @ t @ v, a), (r @ r.conj().T, a @ a.conj().T), (restored, a)]
    return brief_verdict([error(*pair, rows, dtype) for pair in pairs])


def _chased(rig, dtype):
    """A sparse band matrix, its tridiagonal form, and the reflectors between them."""
    size = rig.size(CHASED, 80)
    band = gaussian((padded_length(size, B), B + 1), dtype) / B
    band[np.add.outer(np.arange(len(band)), np.arange(B + 1)) >= size] = 0
    band[:, 0] = band[:, 0].real
    lower = scipy.sparse.dia_array((wide(band[:size].T), -np.arange(B + 1)), (size, size))
    a = lower + scipy.sparse.tril(lower, -1).conj().T
    layout = Layout(size, size, 1)
    d, e, sweeps = repeated(rig, dtype, lambda x: reduce_to_tridiagonal(x, layout, (), True), band)
    t = scipy.sparse.diags_array([wide(e), wide(d), wide(e)], offsets=[-1, 0, 1])
    return a.tocsr(), t.tocsr(), sweeps, layout


def chase(rig, dtype):
    """The traces of the second and the fourth power are invariant."""
    a, t, _, layout = _chased(rig, dtype)
    traces = ([(abs(x) ** 2).sum() for x in (m, m @ m)] for m in (t, a))
    return brief_verdict([error(*pair, layout.size, dtype) for pair in zip(*traces, strict=True)])


def way_back(rig, dtype):
    """A Q X = Q T X, and Q keeps lengths. Every block gets the same vectors."""
    a, t, sweeps, layout = _chased(rig, dtype)
    size, at_once, panels = layout.size, platforms.CUDA.groups_at_once, rig.size(300, 128)
    x = gaussian((size, B // 2), dtype, seed=1)
    panel = np.zeros((padded_length(size, B), B), dtype)
    panel[:size] = np.hstack([x, t @ x])
    count = ceil_div(size, at_once * B)

    def transform(panel, sweeps):
        def step(k, x):
            first = (count - 1 - k) * at_once
            return apply_groups(x, fetch_groups(sweeps, first, at_once, layout, ()), first)

        x = count_up(count, step, jnp.tile(panel, (panels, 1, 1)))
        return x[0, :size], (x == x[0]).all()

    transformed, alike = repeated(rig, dtype, transform, panel, sweeps)
    assert alike, "the blocks disagree"
    q_x, q_t_x = np.hsplit(wide(transformed), 2)
    pairs = [(q_t_x.T, (a @ q_x).T), (q_x.conj().T @ q_x, wide(x).conj().T @ x)]
    return brief_verdict([error(*pair, size, dtype) for pair in pairs])


def row_swaps(rig, dtype):
    """Half of the swaps stay among the first rows, where they depend on each other."""
    rows, cols, count = rig.size(32768), rig.size(600), rig.size(1024)
    a, own = gaussian((cols, rows), dtype), np.arange(count)
    swaps = np.random.default_rng(0).integers(own, np.where(own % 2, rows, count), dtype=np.int32)
    order = np.arange(rows)
    for i, j in enumerate(swaps):
        order[[i, j]] = order[[j, i]]
    swapped = repeated(rig, dtype, lambda a, swaps: swap_rows(Window(a), swaps), a, swaps)
    assert np.array_equal(swapped, a[:, order]), "the rows are not where the swaps put them"
    return "exact"


def roots(rig, dtype):
    """They interlace the poles, and the secular function vanishes at a sample of them."""
    count, real, generator = rig.size(16384), np.finfo(dtype).dtype, np.random.default_rng(0)
    poles = ((np.arange(count) + generator.uniform(0, 0.5, count)) / count).astype(real)
    weights = (10 ** generator.uniform(-6, 0, count) / count).astype(real)
    arguments = (x[None] for x in (poles, weights, poles, weights > 0))
    origin, offset = (wide(x[0]) for x in repeated(rig, real, secular_roots, *arguments))
    assert (origin - poles + offset > 0).all(), "a root is below its pole"
    assert ((origin[:-1] - poles[1:]) + offset[:-1] < 0).all(), "a root is above the next pole"
    terms = weights / (poles - origin[::17, None] - offset[::17, None])
    residuals = abs(1 + terms.sum(1)) / (1 + abs(terms).sum(1))
    return brief_verdict(residuals / (np.sqrt(count) * np.finfo(real).eps))


def staircases(rig, dtype):
    """Two of our kernels gather the rows and mask the steps that cuBLAS then multiplies."""
    rows, cols = rig.size(8192), rig.size(2048)
    a, x, y = (gaussian(shape, dtype) for shape in ((cols, rows), (B, cols), (B, rows)))
    tops = Layout(rows, rig.size(256), 4).to_global(1, np.arange(cols, dtype=np.int32))
    counts = np.arange(rows) >= tops[:, None]

    def use(a, x, y, tops):
        stairs = Staircase(Window(a), tops)
        updated = update_staircase(stairs, Window(y), Window(y), tops, width=B, sign=-1)
        down, across = multiply_staircase(stairs, Window(x), Window(y))
        return jnp.where(jnp.arange(rows) >= tops[:, None], updated, 0), down, across

    found, a = repeated(rig, dtype, use, a, x, y, tops), counts * wide(a)
    expected = (a - counts * (wide(y)[:, tops].conj().T @ y), x @ a, y @ a.conj().T)
    return brief_verdict([error(*pair, rows, dtype) for pair in zip(found, expected, strict=True)])


def many_vectors(rig, dtype):
    """With a triangle and with its adjoint, which the kernel takes in the reverse order."""
    order, x = rig.size(300, 8), gaussian((rig.size(40000, 4), rig.size(300, 8)), dtype)
    lower = np.tril(gaussian((order, order), dtype)) / order + np.eye(order, dtype=dtype)

    def solve(x, t):
        how = {"width": order, "lower": True, "unit_diagonal": False}
        return [substitute(Window(x), Window(t), adjoint=each, **how) for each in (False, True)]

    forward, backward = map(wide, repeated(rig, dtype, solve, x, lower.T))
    products = forward @ lower.T, backward @ lower.conj()
    return brief_verdict([error(each, x, order, dtype) for each in products])


def bad_pivots(rig, dtype):
    """NVIDIA does not say what potrf makes of a NaN pivot, so a kernel of ours looks for one."""
    width, values = rig.size(1024), (1, -1, np.nan)
    panels = np.stack([np.eye(width, 4 * width, dtype=dtype)] * len(values))
    panels[:, width - 3, width - 3] = values

    def infos(panels):
        return jnp.stack([cholesky_panel(Window(a), width=width)[1] for a in panels])

    found = repeated(rig, dtype, infos, panels).tolist()
    assert found == [0, width - 2, width - 2], f"info is {found} for the pivots {values}"
    return "found"
