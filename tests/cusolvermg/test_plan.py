"""The native layout and its plans, replayed on column numbers against Python's `Layout`."""

import itertools

import numpy as np
import pytest

from jaxmg._core.extension import extension
from jaxmg._core.integers import ceil_div
from jaxmg._matrix.layout import Layout

EMPTY, SPARE = -1, -1
# Around the orders at which the bytes of a matrix, and then its entries, pass 2^31 and 2^32.
LARGE_SIZES = (11_586, 16_384, 23_171, 32_767, 32_768, 46_340, 46_341, 65_537)
each_seed = pytest.mark.parametrize("seed", range(4))


def random_layouts(seed, count, largest):
    """Sizes and tiles are spread evenly in their logarithm, so that small ones are common."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        size, tile = (int(limit ** rng.random()) for limit in (largest, 1025))
        yield Layout(size, tile, int(rng.integers(1, 33)))


def native(layout):
    return extension().mg.Layout(layout.size, layout.tile, layout.parts)


def plan(layout, to_cyclic):
    return native(layout).to_cyclic() if to_cyclic else native(layout).to_block()


def arrangement(layout, cyclic):
    """The column in each place of each part. A part's spare tile follows its shard."""
    places = np.full((layout.parts, layout.capacity + layout.tile), EMPTY)
    columns = np.arange(layout.size)
    if cyclic:
        places[layout.owner(columns), layout.to_local(columns)] = columns
    else:
        places[columns // layout.block, columns % layout.block] = columns
    return places


def replay(moves, places, layout):
    def window(part, column, count):
        start = layout.capacity if column == SPARE else column
        assert 0 < count <= layout.tile
        assert column == SPARE or 0 <= column <= layout.capacity - count
        return places[part, start : start + count]

    for from_part, from_column, to_part, to_column, count in moves:
        source, target = window(from_part, from_column, count), window(to_part, to_column, count)
        assert EMPTY not in source
        assert (target == EMPTY).all()
        target[:], source[:] = source, EMPTY
    return places


@pytest.mark.parametrize("to_cyclic", [True, False])
@pytest.mark.parametrize("parts", [1, 2, 3, 4, 8, 32])
def test_moves_reach_the_other_layout(parts, to_cyclic):
    for size, tile in itertools.product([1, 2, 3, 7, 16, 39, 64, 100, 257], [1, 2, 3, 5, 16, 300]):
        layout = Layout(size, tile, parts)
        moved = replay(plan(layout, to_cyclic), arrangement(layout, not to_cyclic), layout)
        np.testing.assert_array_equal(moved, arrangement(layout, to_cyclic), err_msg=str(layout))


def assert_plans_work(layout):
    cyclic = replay(plan(layout, True), arrangement(layout, False), layout)
    np.testing.assert_array_equal(cyclic, arrangement(layout, True), err_msg=str(layout))
    block = replay(plan(layout, False), cyclic, layout)
    np.testing.assert_array_equal(block, arrangement(layout, False), err_msg=str(layout))


@each_seed
def test_plans_of_random_layouts(seed):
    for layout in random_layouts(seed, 60, 2000):
        assert_plans_work(layout)


@pytest.mark.parametrize("size", LARGE_SIZES)
def test_plans_of_large_matrices(size):
    for tile, parts in [(256, 2), (1024, 7), (500, 32)]:
        assert_plans_work(Layout(size, tile, parts))


@each_seed
def test_arithmetic_agrees_with_python_up_to_the_largest_order(seed):
    rng = np.random.default_rng(seed)
    edges = [Layout(size, 256, seed + 1) for size in (*LARGE_SIZES, 2**31 - 1)]
    for layout in [*edges, *random_layouts(seed, 200, 2**31)]:
        ours = native(layout)
        assert (ours.block, ours.capacity) == (layout.block, layout.capacity), layout
        for column in [0, layout.size - 1, *rng.integers(layout.size, size=5).tolist()]:
            part = int(rng.integers(layout.parts))
            assert ours.in_block(column) == divmod(column, layout.block), layout
            assert ours.in_cyclic(column) == (layout.owner(column), layout.to_local(column)), layout
            assert ours.count_below(part, column + 1) == layout.count_below(part, column + 1), (
                layout
            )


@pytest.mark.parametrize("size", [*LARGE_SIZES, 2**24 + 1])
def test_bytes_do_not_wrap(size):
    layout = Layout(size, 256, 1)
    for columns in (layout.tile, size - 1, layout.capacity):
        assert native(layout).bytes(columns) == columns * size * 16


@each_seed
def test_a_batch_takes_its_columns_from_the_blocks(seed):
    rng = np.random.default_rng(seed)
    for layout in random_layouts(seed, 60, 5000):
        first = int(rng.integers(layout.size))
        count = int(rng.integers(1, layout.size - first + 1))
        batch = Layout(count, layout.tile, layout.parts)
        source, target = arrangement(layout, False), np.full_like(arrangement(batch, True), EMPTY)
        for part, column, to_part, to, run in native(layout).excerpt(first, count, native(batch)):
            target[to_part, to : to + run] = source[part, column : column + run] - first
        np.testing.assert_array_equal(target, arrangement(batch, True), err_msg=str(layout))


@pytest.mark.parametrize("size", [2187, 46_341, 2**22 + 1])
@pytest.mark.parametrize("parts", [3, 8])
def test_runs_stay_long_when_blocks_end_within_tiles(size, parts):
    layout = Layout(size, 256, parts)
    assert len(plan(layout, True)) <= 4 * (ceil_div(size, layout.tile) + parts)


def test_one_device_moves_nothing():
    assert plan(Layout(100, 7, 1), True) == []
