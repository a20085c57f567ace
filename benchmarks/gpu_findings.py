"""What the times of `make gpu-bench` imply: the model's prices, and where "auto" should switch."""

import contextlib
import itertools
import math
from collections.abc import Mapping

import price_loads
from jaxmg._core.integers import ceil_div
from kernel_loads import PARTS, B, groups_and_panels
from model import libraries
from model.handlers import STAGES, TENSOR_CYCLES
from model.prices import CLOCK, MID, PANEL_QR, SERIAL_PART, Prices


def prices(seconds: Mapping[str, float], size: int) -> dict[str, float]:
    """Those with which the model gives these times, which are by the names of the loads.

    A price is left out if a time that it needs is, or if it is a difference that noise has made
    negative. Those of links need several GPUs.
    """
    found: dict[str, float] = {}
    unless_missing, tile = contextlib.suppress(KeyError), price_loads.tile(size)
    with unless_missing:
        found["gemm_flops"] = (
            2 * math.prod(price_loads.large_shape(size)) / seconds["large product"]
        )
    with unless_missing:
        found["memory_bytes"] = 16 * size * (size // PARTS) / seconds["ceiling: XLA's negation"]
    with unless_missing:
        found["xla_launch"] = seconds["launch by XLA"]
    with unless_missing:
        found["call"] = seconds["launch by a handler"]
    with unless_missing:  # a trip also counts itself
        found["wait"] = seconds["tiny product"] - found["call"] - found["xla_launch"]
    with unless_missing:
        found["grid_barrier"] = (seconds["factor_panel"] - found["call"] - PANEL_QR) / B
    with unless_missing:
        found["chase_step"] = seconds["chase_bulges"] / (2 * size)
    with unless_missing:
        blocks = _blocks_in_turn(size, steps_to_fill=STAGES - 1)
        found["sweep_cycles"] = seconds["apply_groups, plain"] * CLOCK / (B * blocks)
    with unless_missing:
        at_the_peak = TENSOR_CYCLES * _blocks_in_turn(size, steps_to_fill=2 * STAGES) / CLOCK
        found["sweep_efficiency"] = at_the_peak / seconds["apply_groups"]
    with unless_missing:
        (tall, many), (short, few) = price_loads.lu_heights(size).items()
        found["lu_entry"] = (seconds[tall] - seconds[short]) / (tile * (many - few))
        column = (seconds[short] - seconds["tiny product"]) / tile
        found["lu_column"] = column - few * found["lu_entry"]
    with unless_missing:
        solving = seconds["triangular solve"] - found["wait"] - SERIAL_PART
        found["trsm_flops"] = tile**2 * (size // PARTS) / solving
    with unless_missing:
        found["leaf"] = seconds["leaf"]
    found = {name: price for name, price in found.items() if price > 0}
    with unless_missing:
        found |= _of_skinny_products(seconds, size, MID._replace(**found))
    return found


def _blocks_in_turn(size: int, steps_to_fill: int) -> int:
    """Of reflectors, for which a multiprocessor takes time in the load `apply_groups`."""
    groups, panels = groups_and_panels(size)
    return ceil_div(panels, MID.multiprocessors) * groups * (ceil_div(size, B) + steps_to_fill)


def _of_skinny_products(seconds: Mapping[str, float], size: int, known: Prices) -> dict[str, float]:
    """The pair of prices that fits them best."""
    shapes = price_loads.skinny_shapes(size)
    beyond_a_call = {name: seconds[name] - seconds["tiny product"] for name in shapes}

    def misfit(pair: dict[str, float]) -> float:
        modelled = (libraries.gemm(known._replace(**pair), *shape) for shape in shapes.values())
        measured = (known.call + max(0, each) for each in beyond_a_call.values())
        return sum(math.log(x / y) ** 2 for x, y in zip(modelled, measured, strict=True))

    pairs = itertools.product((2**i for i in range(8)), range(10, 151))
    candidates = ({"gemm_splits": n, "multiprocessor_bytes": 1e9 * rate} for n, rate in pairs)
    return min(candidates, key=misfit)


def switch(ratios: Mapping[int, float]) -> tuple[int | None, str]:
    """The order from which xla is faster, and how that is known. It takes xla's time over local's.

    Between two orders the ratio is taken to be a power of the order.
    """
    sizes = sorted(ratios)
    slower = [size for size in sizes if ratios[size] > 1]
    if not slower:
        return sizes[0], "or less: xla won at every order"
    if (below := slower[-1]) == sizes[-1]:
        return None, f"local won at {below}, the largest order"
    above = sizes[sizes.index(below) + 1]
    share = math.log(ratios[below]) / math.log(ratios[below] / ratios[above])
    return 32 * math.ceil(below * (above / below) ** share / 32), f"between {below} and {above}"
