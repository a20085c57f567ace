"""The seconds of each call and launch that a handler makes."""

import re
from collections.abc import Sequence

from hlo.parse import Array
from jaxmg._core.integers import ceil_div
from model import libraries
from model.dry_run import Call
from model.prices import (
    CLOCK,
    PANEL_QR,
    SCALAR_FLOPS,
    SECULAR_FLOPS,
    SERIAL_PART,
    SWAP_BYTES,
    Prices,
    UnpricedError,
)

# These queue nothing. A launch is logged again under its kernel's name, and the price of a wait
# covers the copy of the descriptor.
_BOOKKEEPING = re.compile(
    r"scratch|cu(Ctx|Device|Event|Func|Launch|Module|Occupancy)\w+"
    r"|cuMemAllocHost_v2|cuMemcpyDtoHAsync_v2"
    r"|(cublas|cusolverDn)(Create|SetStream|SetWorkspace)(_v2)?|\w+_bufferSize"
)
# These take as long as one pass over their extents.
_PASSES = {"cuMemcpyDtoDAsync_v2", "cuMemsetD8Async", "ScaleColumns"}
# These read an entry for each one that they write, however large the source is.
_COPIES = {"GatherRows", "CopyStaircase"}
_BAND = 32


def is_bookkeeping(call: Call) -> bool:
    return bool(_BOOKKEEPING.fullmatch(call.name))


def seconds(prices: Prices, call: Call, first: Array, descriptor: Sequence[int]) -> float:
    """Some kernels read their bounds on the card: from the descriptor, for the first operand."""
    match call.name:
        case "wait":
            return prices.wait
        case "cublasDgemm_v2" | "cublasDgemmStridedBatched":
            result, batch = call.extent("C"), sum(x.name == "C" for x in call.extents)
            terms = call.extent("A").size // result.rows
            return libraries.gemm(prices, result.rows, result.columns, terms, batch)
        case "cublasDtrsm_v2":
            return libraries.trsm(prices, call.extent("A").rows, call.extent("B").size)
        case "cusolverDnDpotrf":
            return libraries.potrf(prices, call.extent("A").rows)
        case "cusolverDnDgetrf":
            return libraries.getrf(prices, call.extent("A").rows, call.extent("A").columns)
    return prices.call + _kernel(prices, call, first, descriptor)


def _kernel(prices: Prices, call: Call, first: Array, descriptor: Sequence[int]) -> float:
    if call.name in _PASSES:
        return 2 * max(extent.bytes for extent in call.extents) / prices.memory_bytes
    if call.name in _COPIES:
        return 2 * call.extent("to").bytes / prices.memory_bytes
    match call.name:
        case "FindBadPivot":
            return 0  # it reads a diagonal
        case "FactorPanel":
            rows, columns = _window(first, descriptor)
            return PANEL_QR + columns * prices.grid_barrier if rows and columns else 0
        case "SwapRows":
            rows, columns = _window(first, descriptor)
            swaps = min(rows, call.extent("swaps").size) * columns
            return SERIAL_PART + swaps * SWAP_BYTES / prices.memory_bytes if swaps else 0
        case "ChaseBulges":
            return 2 * call.extent("steps_done").size * prices.chase_step
        case "SecularRoots":
            terms = call.extent("below").size * call.extent("poles").rows
            return terms * SECULAR_FLOPS / SCALAR_FLOPS
        case "ApplyGroups":
            return _blocks_in_turn(prices, call, first, descriptor) * (
                _BAND * prices.sweep_cycles / CLOCK
            )
    raise UnpricedError(f"A handler calls {call.name}, which has no price.")


def _window(array: Array, bounds: Sequence[int]) -> tuple[int, int]:
    """Its rows and columns."""
    (top, bottom, left, right), (columns, rows) = bounds, array.dims
    return max(0, min(bottom, rows) - max(top, 0)), max(0, min(right, columns) - max(left, 0))


def _blocks_in_turn(prices: Prices, call: Call, vectors: Array, descriptor: Sequence[int]) -> int:
    """The blocks of reflectors for which a multiprocessor takes time, on the way back.

    Each warp takes a group, one step behind the next. The vectors go in waves.
    """
    steps = vectors.dims[1] // _BAND - 1
    groups = call.extent("reflectors").size // (steps * _BAND**2)
    waves = ceil_div(call.extent("grid").rows, prices.multiprocessors)
    return waves * groups * (steps - descriptor[0] + groups - 1)
