import itertools

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core.slicing import pad_to
from jaxmg._matrix.dealing import to_blocks, to_cyclic
from jaxmg._matrix.layout import Layout
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_sharded,
    each_portable_form,
    grid,
    line,
    per_device,
)

SHAPES = [(1, 1, 4), (39, 1, 8), (39, 4, 8), (100, 7, 4), (100, 25, 4), (100, 24, 4), (64, 8, 2)]

RANDOM_SHAPES = np.random.default_rng(0).integers(1, (150, 20, 9), (12, 3)).tolist()


def dealt(layout):
    """Each part's indices, found by dealing out the tiles."""
    tiles = np.split(np.arange(layout.size), range(layout.tile, layout.size, layout.tile))
    return [
        np.concatenate([[], *tiles[p :: layout.parts]]).astype(int) for p in range(layout.parts)
    ]


def test_arithmetic_agrees_with_dealing_out_tiles():
    for size, tile, parts in itertools.product([1, 2, 7, 39, 64], [1, 2, 5, 16, 100], [1, 2, 3, 8]):
        layout = Layout(size, tile, parts)
        longest = len(dealt(layout)[0])
        assert layout.capacity == longest + -longest % tile
        for part, owned in enumerate(dealt(layout)):
            local = np.arange(len(owned))
            assert np.all(layout.owner(owned) == part)
            np.testing.assert_array_equal(layout.to_local(owned), local)
            np.testing.assert_array_equal(layout.to_global(part, local), owned)
            bounds = np.arange(size + 1)
            np.testing.assert_array_equal(
                layout.count_below(part, bounds), owned.searchsorted(bounds)
            )


def test_arithmetic_at_random_orders_up_to_the_limit():
    random = np.random.default_rng(1)
    for size, tile, parts in (2 ** random.uniform(0, (30, 12, 10), (500, 3))).astype(int).tolist():
        layout = Layout.fitted(size, tile, parts)
        index = np.append(random.integers(0, size, 50), size - 1).astype("int32")
        owner, local = layout.owner(index), layout.to_local(index)
        assert local.max() < layout.capacity < layout.block + layout.tile
        np.testing.assert_array_equal(layout.to_global(owner, local), index, strict=True)
        np.testing.assert_array_equal(layout.count_below(owner, index), local)
        assert layout.count_below(np.arange(parts), size).sum() == size


@pytest.mark.every_pair
@each_portable_form
@pytest.mark.parametrize("shape", RANDOM_SHAPES, ids=str)
def test_redistribution_of_random_shapes(shape, kernels, inside_a_routine):
    layout = Layout.fitted(*shape)
    a = numbered(layout.block * layout.parts, layout.size).astype("float32")
    a[layout.size :] = 0

    def there_and_back(rows):
        cyclic = to_cyclic(pad_to(rows, (layout.capacity, layout.size)), layout, ("x",))
        return cyclic, to_blocks(cyclic, layout, ("x",))[: layout.block]

    cyclic, back = map(np.asarray, per_device(there_and_back, layout.parts, P("x"), P("x"))(a))
    for shard, owned in zip(np.split(cyclic, layout.parts), dealt(layout), strict=True):
        np.testing.assert_array_equal(shard[: len(owned)], a[owned])
        assert not shard[len(owned) :].any()
    np.testing.assert_array_equal(back, a)


def test_a_tile_never_exceeds_a_block():
    assert Layout.fitted(100, 1000, 4) == Layout(100, 25, 4)
    assert Layout.fitted(0, 8, 4).capacity == 0


def test_calculate_padding():
    assert [jaxmg.calculate_padding(25, tile) for tile in (7, 5, 1, 32)] == [3, 0, 0, 7]
    with pytest.raises(ValueError, match="T_A"):
        jaxmg.calculate_padding(25, 0)


def numbered(rows, columns):
    return np.arange(1, rows * columns + 1).reshape(rows, columns)


@pytest.mark.every_value
@pytest.mark.parametrize("shape", [*SHAPES, (10, 7, 4), (0, 1, 2)], ids=str)
def test_block_to_cyclic_deals_out_tiles_and_cyclic_to_block_undoes_it(shape):
    layout, mesh = Layout(*shape), line(shape[2])
    a = numbered(layout.size, layout.size)
    c = jaxmg.block_to_cyclic(a, layout.tile, mesh)
    assert_sharded(c, mesh, P("x"))
    for shard, owned in zip(np.split(np.asarray(c), layout.parts), dealt(layout), strict=True):
        np.testing.assert_array_equal(shard[: len(owned)], a[owned], strict=True)
        assert not shard[len(owned) :].any()
    np.testing.assert_array_equal(jaxmg.cyclic_to_block(c, layout.tile, mesh), a, strict=True)


@pytest.mark.quick
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_the_cyclic_layout_of_columns_under_jit_keeps_every_bit(axis_type):
    mesh, spec = grid((2, 2), (axis_type,) * 2), P(None, ("x", "y"))
    a = numbered(20, 20) * (1 + 1j)
    a[:3, 7] = np.nan, -0.0, np.inf

    @jax.jit
    def there_and_back(a):
        c = jaxmg.block_to_cyclic(a, 2, mesh, spec)
        return c, jaxmg.cyclic_to_block(c, 2, mesh, spec)

    c, back = there_and_back(a)
    np.testing.assert_array_equal(c, np.asarray(jaxmg.block_to_cyclic(a.T, 2, mesh)).T)
    assert np.asarray(back).tobytes() == a.tobytes()
    assert_sharded(back, mesh, spec)


def test_cyclic_to_block_refuses_a_matrix_of_another_layout():
    c = jaxmg.block_to_cyclic(np.eye(10), 4, line(2))
    with pytest.raises(ValueError, match=r"c has shape \(16, 10\).*\(12, 10\).*T_A = 3"):
        jaxmg.cyclic_to_block(c, 3, line(2))
