"""From each kind of distribution to each other, against NumPy. No tile divides its side."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxmg._matrix import exchange
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.grid import Grid
from jaxmg._matrix.redistribute import permute_columns, redistribute
from support.distributed import on_devices, spread_out
from support.matrices import gaussian
from support.selection import full

pytestmark = pytest.mark.usefixtures("bare_kernels")
SHAPE = 29, 23
GRID = Grid(("x",), 2, 3)
KINDS = {
    "rows": Distribution.blocks(SHAPE, GRID.as_column),
    "columns": Distribution.blocks(SHAPE, GRID.as_row),
    "blocks": Distribution.blocks(SHAPE, GRID),
    "transposed blocks": Distribution.blocks(SHAPE[::-1], GRID).T,
    "flat tiles": Distribution.of(SHAPE, (3, 2), GRID.as_row),
    "tiles": Distribution.of(SHAPE, (3, 3), GRID),
    "transposed tiles": Distribution.of(SHAPE[::-1], (2, 2), GRID.reshaped(3, 2)).T,
}


def assert_arrives(source, targets):
    a = gaussian(SHAPE, "complex128")

    def move(matrix):
        whole = redistribute(matrix.conj(), matrix.distribution.replicated)
        moved = [redistribute(matrix.conj(), target) for target in targets]
        return [*moved, redistribute(whole, matrix.distribution)]

    for found in on_devices(move, spread_out(a, source)):
        np.testing.assert_array_equal(found, a.conj())


@pytest.mark.parametrize("kernels", ["native", full("lax")], indirect=True)
@pytest.mark.parametrize("source", KINDS)
def test_to_every_kind(source):
    assert_arrives(KINDS[source], KINDS.values())


@pytest.mark.parametrize("kernels", ["lax"], indirect=True)
@pytest.mark.parametrize("most_sent", [0, 4], ids=["in two exchanges", "in one"])
def test_blocks_in_many_strips(most_sent, monkeypatch):
    monkeypatch.setattr(exchange, "_SMALL_MESSAGE", 60)
    monkeypatch.setattr(exchange, "_MOST_SHARDS_SENT", most_sent)
    assert_arrives(KINDS["blocks"], [KINDS["transposed blocks"], KINDS["tiles"]])


@pytest.mark.parametrize("kernels", ["native"], indirect=True)
def test_permute_columns():
    a, order = gaussian(SHAPE), np.random.default_rng(0).permutation(SHAPE[1]).astype("int32")

    def permute(matrix):
        return [permute_columns(matrix, jnp.asarray(order), jnp.int32(x)) for x in (0, 1)]

    unmoved, moved = on_devices(permute, spread_out(a, KINDS["tiles"]))
    np.testing.assert_array_equal(unmoved, a)
    np.testing.assert_array_equal(moved, a[:, order])
