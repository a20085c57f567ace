"""The jobs on hardware can go on where they stopped, and draw the right conclusions from times."""

import argparse
import math
import re

import pytest

import gpu_findings
import price_loads
from gpu import options, plan, table
from gpu.rows import FAILED, PASSED, Outcome
from model import libraries
from model.prices import MID


def names_of_rows():
    return [job.name(row) for job in plan.jobs(False, True) for row in job.rows]


def test_the_rows_that_a_table_names_are_those_that_the_next_command_takes():
    names, late = names_of_rows(), [3, 5, 6, 7, 40, 41]
    assert len(set(names)) == len(names)
    assert options.to_ranges(late) == "3,5-7,40-41"
    given = argparse.Namespace(rows=options.from_ranges("3,5-7,40-41"), list=False)
    given.match = given.skip = None
    assert options.choose(names, given) == {names[number - 1]: number for number in late}
    given.match, given.skip = re.compile("default"), re.compile("polar")
    assert list(options.choose(names, given).values()) == [3, 5, 6]


def test_the_table_stays_short_and_ends_with_the_failures():
    passed = Outcome(PASSED, "error 0.12, N = 8192 on our kernels, compiled in 20 s")
    outcomes = dict.fromkeys(names_of_rows(), passed)
    for number, name in enumerate(list(outcomes)[::2]):
        outcomes[name] = Outcome(FAILED, f"{number:160}; see {number}.log")
    lines = list(table.lines(outcomes))
    assert len("\n".join(lines)) < 10000
    assert lines[-2 - table.MOST_FAILURES].startswith(f"{FAILED}  default: syevd [float64]")


@pytest.mark.parametrize(
    ("ratios", "order"),
    [((4, 2, 0.5), 2912), ((0.9, 2, 0.5), 2912), ((0.9, 0.5, 0.2), 1024), ((3, 0.9, 1.1), None)],
)
def test_auto_should_switch_where_xla_wins_for_good(ratios, order):
    assert gpu_findings.switch(dict(zip((1024, 2048, 4096), ratios, strict=True)))[0] == order


def test_the_times_of_the_model_give_back_its_prices():
    size, tile, before = 32768, price_loads.tile(32768), MID.wait + MID.xla_launch
    seconds = {
        "launch by XLA": MID.xla_launch,
        "launch by a handler": MID.call,
        "tiny product": before + MID.call,
        "triangular solve": MID.wait + libraries.trsm(MID, tile, tile * size // 8),
    }
    for name, rows in price_loads.lu_heights(size).items():
        seconds[name] = before + libraries.getrf(MID, rows, tile)
    for name, shape in price_loads.skinny_shapes(size).items():
        seconds[name] = before + libraries.gemm(MID, *shape)
    found = gpu_findings.prices(seconds, size)
    assert len(found) == 8
    for name, price in found.items():
        assert math.isclose(price, getattr(MID, name)), name
