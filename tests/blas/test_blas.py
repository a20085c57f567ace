"""Products, solves and swaps of distributed matrices, on each kind of grid, against NumPy.

No tile divides its side, and some devices have a tile fewer than others.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from jaxmg._blas.gemm import gemm
from jaxmg._blas.gemv import lower_times
from jaxmg._blas.herk import herk
from jaxmg._blas.norms import longest_column_of_upper
from jaxmg._blas.reflectors import hemm
from jaxmg._blas.swaps import finish_swaps, swap_beside_tile
from jaxmg._blas.trsm import trsm, trsv
from jaxmg._core.slicing import pad_to
from jaxmg._kernels.dense import Triangle
from jaxmg._kernels.forms import chosen, constants
from jaxmg._kernels.window import Window
from jaxmg._matrix.distribution import Distribution
from support.distributed import dealt, on_devices
from support.matrices import gaussian, hermitian
from support.twins import assert_close

SIZE, TILE, DTYPE = 29, 3, "complex128"
TILES = TILE, TILE
GRIDS = [(1, 1), (1, 3), (3, 1), (2, 3), (4, 2)]
# The lax form brings the constants of GPUs, with which tiles are sent ahead.
pytestmark = pytest.mark.parametrize(
    ("grid", "kernels"),
    [*((grid, "native") for grid in GRIDS), pytest.param((2, 2), "lax", marks=pytest.mark.slow)],
    indirect=["kernels"],
    ids=str,
)


@pytest.fixture(autouse=True)
def panels_go_in_many_pieces(bare_kernels):
    with chosen(chosen.value._replace(constants=constants()._replace(smallest_message=1))):
        yield


def own_rows_of(panel, a):
    """This device's rows of a whole panel, one column to a row."""
    return pad_to(a.rows.part_of(jnp.asarray(panel.T)), (panel.shape[1], a.local.shape[1]))


def op(a, transposed, conjugated):
    a = a.T if transposed else a
    return a.conj() if conjugated else a


@pytest.mark.parametrize(
    "sides",
    [(29, 5, 23), (29, 23, 2), (2, 23, 29), (29, 1, 23)],
    ids=["C stays", "A stays", "B stays", "outer"],
)
def test_gemm(grid, sides):
    rows, terms, columns = sides
    power, scale = (jnp.int32(-3), 1 / 8) if terms > 1 else (None, 1)
    a, b = gaussian((rows, terms), DTYPE), gaussian((terms, columns), DTYPE, 1)
    # Each factor is plain, conjugated, transposed, and both. Each pair of transposes occurs.
    ops = list(itertools.product((False, True), repeat=2))
    pairs = list(zip(ops, [ops[0], ops[3], ops[1], ops[2]], strict=True))
    stored = [
        dealt(op(factor, *how), (3, 2), grid)
        for pair in pairs
        for factor, how in zip((a, b), pair, strict=True)
    ]

    def products(*factors):
        return [
            gemm(op(left, *of_left), op(right, *of_right), target, 4, power)
            for left, right, (of_left, of_right) in zip(
                factors[::2], factors[1::2], pairs, strict=True
            )
        ]

    target = Distribution.of((rows, columns), (2, 3), stored[0].grid)
    assert_close(on_devices(products, *stored), [a @ b * scale] * len(pairs))


def test_herk(grid):
    a, (left, right) = hermitian(SIZE, DTYPE), gaussian((2, SIZE, 4), DTYPE, 1)
    parts = [slice(0, SIZE), slice(7, SIZE), slice(0, 17)]

    def updates(a):
        factors = [Window(own_rows_of(panel, a)) for panel in (left, right)]
        return [herk(a, a[part, part], *factors, width=4, sign=-1) for part in parts]

    for part, found in zip(parts, on_devices(updates, dealt(a, TILES, grid)), strict=True):
        expected = a.copy()
        expected[part, part] -= left[part] @ right[part].conj().T
        assert_close(np.tril(found), np.tril(expected))


def test_hemm_reads_only_the_lower_triangle(grid):
    a, v, start = hermitian(SIZE, DTYPE), gaussian((SIZE, 4), DTYPE, 1), 5
    v[:start] = 0

    def product(a):
        return [a.rows.whole(hemm(a, own_rows_of(v, a), jnp.int32(start)))]

    [found] = on_devices(product, dealt(a + np.triu(a, 1), TILES, grid))
    assert_close(found.T[start:], (a @ v)[start:])


def test_products_and_norms_of_a_triangle(grid):
    a, x = gaussian((SIZE, SIZE), DTYPE), gaussian((2, SIZE), DTYPE, 1)

    def results(a):
        products = [lower_times(a, jnp.asarray(x), adjoint) for adjoint in (False, True)]
        return [*products, longest_column_of_upper(a, jnp.float64(0.5))[None]]

    *products, [longest] = on_devices(results, dealt(a, TILES, grid))
    assert_close(products, [x @ np.tril(a).T, x @ np.tril(a).conj()])
    exact = (abs(np.triu(a) / 2) ** 2).sum(0).max()
    assert 1 - 1e-14 < longest / exact < grid[0] + 1e-14


TRIANGLES = [
    Triangle(lower=True, unit_diagonal=True),
    Triangle(lower=True, adjoint=True),
    Triangle(lower=False),
    Triangle(lower=False, adjoint=True, unit_diagonal=True),
]


def solution(packed, triangle, b):
    t = np.tril(packed) if triangle.lower else np.triu(packed)
    if triangle.unit_diagonal:
        np.fill_diagonal(t, 1)
    return np.linalg.solve(t.conj().T if triangle.adjoint else t, b)


@pytest.mark.parametrize("replicated", [False, True], ids=["trsm", "trsv"])
def test_triangular_solves(grid, replicated):
    packed = gaussian((SIZE, SIZE), DTYPE) / 8 + 2 * np.eye(SIZE)
    b = gaussian((SIZE, 11), DTYPE, 1)

    def solves(t, x):
        if replicated:
            return [trsv(t, jnp.asarray(b.T), triangle).T for triangle in TRIANGLES]
        return [trsm(t, x, triangle) for triangle in TRIANGLES]

    found = on_devices(solves, dealt(packed, TILES, grid), dealt(b, (TILE, 2), grid))
    assert_close(found, [solution(packed, triangle, b) for triangle in TRIANGLES])


def test_swaps_reach_every_column_outside_their_tile(grid):
    a, start = gaussian((SIZE, SIZE), DTYPE), 2 * TILE
    swaps = np.int32([20, 2, 20])  # counted from the tile's first row; one row moves twice
    pivots = np.arange(SIZE, dtype="int32")
    pivots[start : start + TILE] = start + swaps

    def swap(a):
        swapped = swap_beside_tile(a, jnp.int32(start), jnp.asarray(swaps))
        return [finish_swaps(swapped, jnp.asarray(pivots))]

    expected, outside = a.copy(), np.arange(SIZE) // TILE != start // TILE
    for row, partner in enumerate(pivots):
        expected[[row, partner]] = expected[[partner, row]]
    [found] = on_devices(swap, dealt(a, TILES, grid))
    np.testing.assert_array_equal(found[:, outside], expected[:, outside])
