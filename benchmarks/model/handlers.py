"""The seconds of each call and launch that a handler makes."""

import re
from collections.abc import Sequence

from hlo.parse import Array
from jaxmg._core.integers import ceil_div
from model import libraries
from model.dry_run import Call, Extent
from model.prices import (
    CLOCK,
    DEFLATION_EXPONENT,
    DEPENDENT_LOAD,
    PANEL_QR,
    REAL_SHARE_ON_THE_HOST,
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
    r"|cuMemAllocHost_v2|cuMemcpy(DtoH|HtoD)Async_v2"
    r"|(cublas|cusolverDn)(Create|SetStream|SetWorkspace)(_v2)?|\w+_bufferSize"
)
# These take as long as one pass over their extents.
_PASSES = {"cuMemcpyDtoDAsync_v2", "cuMemsetD8Async", "CopyThree", "SumParts", "CoupleBundles"}
# These read an entry for each one that they write, however large the source is.
_COPIES = {"GatherRows": "to", "CopyStaircase": "to", "ScaleColumns": "a", "MoveUpper": "to"}
_BAND = _WARP = 32
_PANEL_ROWS_OF_A_BLOCK = 256
STAGES = 8  # the warps of a block, on the way back through the sweeps
TENSOR_CYCLES = 88 * 8  # for a block of reflectors and 32 vectors: so many DMMA, of 8 cycles


def is_bookkeeping(call: Call) -> bool:
    return bool(_BOOKKEEPING.fullmatch(call.name))


def seconds(prices: Prices, call: Call, first: Array, descriptor: Sequence[int]) -> float:
    """Some kernels read their bounds on the card: from the descriptor, for the first operand."""
    match call.name:
        case (
            "cublasDgemm_v2"
            | "cublasDgemmStridedBatched"
            | "cublasZgemm_v2"
            | "cublasZgemmStridedBatched"
        ):
            result, names = call.extent("C"), [extent.name for extent in call.extents]
            shape = result.rows, result.columns, call.extent("A").size // result.rows
            shape = libraries.as_real(*shape) if first.type == "c128" else shape
            return libraries.gemm(prices, *shape, batch=names.count("C"), adds="old C" in names)
        case "cublasDtrsm_v2":
            return libraries.trsm(prices, call.extent("A").rows, call.extent("B").size)
        case "cusolverDnDpotrf":
            return libraries.potrf(prices, call.extent("A").rows)
        case "cusolverDnDgetrf":
            return libraries.getrf(prices, call.extent("A").rows, call.extent("A").columns)
    return prices.call + _kernel(prices, call, first, descriptor)


def on_the_host(prices: Prices, kernel: str, first: Array, descriptor: Sequence[int]) -> float:
    """What a handler computes there, with the copies of its window."""
    if kernel != "deflate_window":
        return 0
    share = 1 if first.type == "c128" else REAL_SHARE_ON_THE_HOST
    return share * prices.host_deflation * (descriptor[0] / 256) ** DEFLATION_EXPONENT


def _kernel(prices: Prices, call: Call, first: Array, descriptor: Sequence[int]) -> float:
    if call.name in _PASSES:
        return sum(extent.bytes for extent in call.extents) / prices.memory_bytes
    if call.name in _COPIES:
        return 2 * call.extent(_COPIES[call.name]).bytes / prices.memory_bytes
    match call.name:
        case "FindBadPivot" | "FindZeroPivot":
            return ceil_div(call.extent("a").columns, _WARP) * DEPENDENT_LOAD
        case "MirrorLower":
            return 8 * min(_window(first, descriptor)) ** 2 / prices.memory_bytes
        case "FactorPanel":
            a, has_bounds = call.extent("a"), call.extent("bounds").size > 0
            rows, columns = _window(first, descriptor) if has_bounds else (a.rows, a.columns)
            return _panel_qr(prices, rows, columns)
        case "SolveTriangle":
            return _small_solve(prices, call.extent("b"))
        case "SwapRows":
            rows, columns = _window(first, descriptor)
            swaps = min(rows, call.extent("swaps").size) * columns
            return SERIAL_PART + swaps * SWAP_BYTES / prices.memory_bytes if swaps else 0
        case "ChaseBulges":
            return 2 * call.extent("steps_done").size * prices.chase_step
        case "SecularRoots":
            terms = call.extent("below").size * call.extent("poles").rows
            return terms * SECULAR_FLOPS / SCALAR_FLOPS
        case "ApplyGroups" | "ApplyBundles":
            return _sweeps(prices, call, first, descriptor[0])
    raise UnpricedError(f"A handler calls {call.name}, which has no price.")


def _window(array: Array, bounds: Sequence[int]) -> tuple[int, int]:
    """Its rows and columns."""
    (top, bottom, left, right), (columns, rows) = bounds, array.dims
    return max(0, min(bottom, rows) - max(top, 0)), max(0, min(right, columns) - max(left, 0))


def _panel_qr(prices: Prices, rows: int, columns: int) -> float:
    """A panel that the registers cannot hold is read and written for each column."""
    if not (rows and columns):
        return 0
    passes = 2 * (columns + 1) if rows > _PANEL_ROWS_OF_A_BLOCK * prices.multiprocessors else 0
    traffic = passes * 8 * rows * columns / prices.memory_bytes
    return PANEL_QR + columns * prices.grid_barrier + traffic


def _small_solve(prices: Prices, b: Extent) -> float:
    """Loads, arithmetic and stores, in turn. Column vectors do not coalesce, so count double."""
    passes = 4 if b.rows <= _BAND else 2
    return passes * b.bytes / prices.memory_bytes + 2 * _BAND * b.size / SCALAR_FLOPS


def _sweeps(prices: Prices, call: Call, vectors: Array, first_group: int) -> float:
    """A multiprocessor takes some vectors down the rows, in a pipeline with a warp for a group."""
    panels, length, _ = vectors.dims
    blocks, steps = call.extent("grid").rows, length // _BAND - 1 - first_group
    if call.name == "ApplyGroups":
        cycles, steps_to_fill = _BAND * prices.sweep_cycles, STAGES - 1
    else:  # fewer vectors in a block save multiplications, but none of the time beside them
        beside = TENSOR_CYCLES * (1 / prices.sweep_efficiency - 1)
        cycles, steps_to_fill = TENSOR_CYCLES * panels / blocks + beside, 2 * STAGES
    waves = ceil_div(blocks, prices.multiprocessors)
    return waves * (steps + steps_to_fill) * STAGES * cycles / CLOCK
