"""The seconds of XLA's own kernels and library calls, from the bytes and flops that they need."""

import collections
import math
import re
from collections.abc import Sequence

from hlo.parse import Instruction
from model import libraries
from model.prices import DEPENDENT_LOAD, SCALAR_FLOPS, Prices, UnpricedError

_SLICES = {"slice", "dynamic-slice", "gather"}
_UPDATES = {"dynamic-update-slice": 1, "scatter": 2}  # the operand that holds the new entries
_NAMES = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
_MOVES = {
    *(
        "copy",
        "copy-start",
        "broadcast",
        "iota",
        "reshape",
        "transpose",
        "reverse",
        "concatenate",
        "pad",
    ),
    *("bitcast-convert", "partition-id", "complex", "real", "imag", *_NAMES, *_SLICES, *_UPDATES),
}
_CHEAP = {
    *("add", "subtract", "multiply", "negate", "abs", "sign", "minimum", "maximum", "clamp"),
    *("compare", "select", "convert", "is-finite", "floor", "ceil", "round-nearest-even"),
    *("and", "or", "xor", "not", "shift-left", "shift-right-logical", "shift-right-arithmetic"),
}
_ITERATED = {
    *("divide", "remainder", "sqrt", "rsqrt", "cbrt"),
    *("exponential", "log", "log-plus-one", "power", "sine", "cosine"),
}
_FLOPS = dict.fromkeys(_MOVES, 0) | dict.fromkeys(_CHEAP, 1) | dict.fromkeys(_ITERATED, 10)
_REAL_FLOPS_IN_A_COMPLEX_ONE = 4  # 2 in a sum, and 6 in a product
_SORTED_IN_A_BLOCK = 1024


def seconds(prices: Prices, instruction: Instruction) -> float:
    match instruction.opcode:
        case "custom-call":
            return _library_call(prices, instruction)
        case "sort":
            return _sort(prices, instruction)
        case "fft":  # a long transform goes through memory twice
            return 2 * (prices.call + 2 * instruction.arrays[0].bytes / prices.memory_bytes)
        case "fusion" | "fusion-start":  # one on another stream is not taken to be hidden
            fused = instruction.callees[0]
            if any(x.opcode == "fusion" for x in fused.instructions):  # phases of one launch
                phases = (x for x in fused.instructions if x.opcode not in _NAMES)
                launch = prices.xla_launch
                return launch + sum(seconds(prices, x) - launch for x in phases)
            if fused.root.opcode == "sort":
                return _sort(prices, fused.root)
            parameters = [x for x in fused.instructions if x.opcode == "parameter"]
            return _kernel(prices, fused.instructions, fused.root, parameters)
    return _kernel(prices, [instruction], instruction, instruction.operands)


def _kernel(
    prices: Prices, body: Sequence[Instruction], root: Instruction, inputs: Sequence[Instruction]
) -> float:
    """The longest of its traffic, its scalar arithmetic and its products."""
    needed, written = _entries_needed(body, root)
    read = sum(needed[x] * _entry_bytes(x) for x in inputs if needed[x])
    flops = sum(_scalar_flops(x, needed[x]) for x in body)
    products = sum(_product(prices, x) - prices.call for x in body if x.opcode == "dot")
    moving = (read + written) / prices.memory_bytes
    return prices.xla_launch + max(moving, flops / SCALAR_FLOPS, products)


def _entries_needed(
    body: Sequence[Instruction], root: Instruction
) -> tuple[collections.Counter[Instruction], int]:
    """How many entries of each instruction the results depend on, and the bytes of the results."""
    needed, written, in_place = collections.Counter[Instruction](), 0, set()
    for result in root.operands if root.opcode == "tuple" else [root]:
        while result.opcode == "bitcast" and result.operands[0] in body:
            (result,) = result.operands
        if result.opcode in _UPDATES:
            in_place.add(result)
            needed[result] = _size(result.operands[_UPDATES[result.opcode]])
            written += needed[result] * _entry_bytes(result)
        else:
            needed[result] = _size(result)
            written += sum(array.bytes for array in result.arrays)

    for user in reversed(body):
        for operand in user.operands[1:] if user in in_place else user.operands:
            if user.opcode in ("reduce", "reduce-window", "dot"):
                wanted = _size(operand)
            elif user.opcode in _SLICES:
                wanted = needed[operand] + needed[user]
            else:
                wanted = max(needed[operand], needed[user])
            needed[operand] = min(wanted, _size(operand))
    return needed, written


def _scalar_flops(instruction: Instruction, entries: int) -> int:
    match instruction.opcode:
        case "dot":
            return 0
        case "reduce":
            return sum(map(_size, instruction.operands))
        case "reduce-window":
            window = re.search(r"size=([\dx]+)", instruction.attribute("window"))
            return entries * math.prod(map(int, window[1].split("x")))
    if instruction.opcode not in _FLOPS:
        raise UnpricedError(f"{instruction.label} is a {instruction.opcode}, which has no price.")
    is_complex = instruction.arrays[0].type == "c128"
    return (
        entries * _FLOPS[instruction.opcode] * (_REAL_FLOPS_IN_A_COMPLEX_ONE if is_complex else 1)
    )


def _product(prices: Prices, instruction: Instruction) -> float:
    """A dot, or XLA's call of cuBLAS, which keeps the same axes in its configuration."""
    left, right = (operand.arrays[0] for operand in instruction.operands[:2])

    def extent(kind: str) -> int:
        listed = re.search(rf'"lhs_{kind}_dimensions":\[(.*?)\]', instruction.attributes)
        axes = re.findall(
            r"\d+", listed[1] if listed else instruction.attribute(f"lhs_{kind}_dims")
        )
        return math.prod(left.dims[int(axis)] for axis in axes)

    batch, terms = extent("batch"), extent("contracting")
    rows, columns = (side.size // (batch * terms) for side in (left, right))
    shape = rows, columns, terms
    return libraries.gemm(
        prices, *libraries.as_real(*shape) if left.type == "c128" else shape, batch
    )


def _library_call(prices: Prices, instruction: Instruction) -> float:
    target, result = instruction.attribute("custom_call_target"), instruction.arrays[0]
    work = _REAL_FLOPS_IN_A_COMPLEX_ONE if result.type == "c128" else 1  # on the whole of a call
    match target:
        case "__cublas$gemm" | "__cublas$lt$matmul":
            return _product(prices, instruction)
        case "cusolver_syevd_ffi":
            *batch, order, _ = result.dims
            return math.prod(batch) * (work * libraries.syevd(prices, order) + prices.wait)
        case "cusolver_potrf_ffi":
            *batch, order, _ = result.dims
            return math.prod(batch) * work * libraries.potrf(prices, order)
        case "__cublas$triangularSolve":
            order = instruction.operands[0].arrays[0].dims[-1]
            return work * libraries.trsm(prices, order, result.size)
        case "cu_lu_pivots_to_permutation":  # one thread makes all the swaps
            return prices.xla_launch + instruction.operands[0].arrays[0].dims[-1] * DEPENDENT_LOAD
    raise UnpricedError(f"{instruction.label} calls {target}, which has no price.")


def _sort(prices: Prices, instruction: Instruction) -> float:
    """A bitonic sort, with a launch for each comparison at a distance beyond a block."""
    (axis,) = instruction.integers("dimensions")
    levels = ((instruction.arrays[0].dims[axis] - 1) // _SORTED_IN_A_BLOCK).bit_length()
    passes = (levels + 1) * (levels + 2) // 2
    traffic = 2 * sum(array.bytes for array in instruction.arrays)
    return passes * (prices.xla_launch + traffic / prices.memory_bytes)


def _size(instruction: Instruction) -> int:
    return instruction.arrays[0].size


def _entry_bytes(instruction: Instruction) -> int:
    return instruction.arrays[0]._replace(dims=()).bytes
