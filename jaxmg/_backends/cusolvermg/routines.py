"""cuSolverMg's routines, as each device calls them inside ``shard_map``.

On a grid of no axes one device works alone, and needs no ``shard_map``.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._algorithms.eigh import Spectrum, of_vectors, to_standard
from jaxmg._algorithms.eigh.origin import Origin, rolled_columns
from jaxmg._algorithms.pivoting import Pivots
from jaxmg._backends.cusolvermg import library
from jaxmg._core.collectives import pmax, position
from jaxmg._core.loops import usually_once
from jaxmg._core.progress import in_one_step
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, flag, nan_unless_ok
from jaxmg._core.varying import vary, while_loop
from jaxmg._matrix import DistMatrix, Distribution
from jaxmg._matrix.redistribute import permute_columns, redistribute

# How long a device waits for the others. They have all just left a collective, so this only
# expires if one has failed. The solve itself may take any time.
ARRIVAL_TIMEOUT_SECONDS = 120.0

_INT32 = jax.ShapeDtypeStruct((), np.int32)
_NO_TICKET = -1  # none that is drawn is negative


def input_distribution(storage: Distribution) -> Distribution:
    """The handlers deal out a block of columns themselves, in place."""
    return storage.in_columns.padded_to(storage.packed_shape)


@in_one_step("diagonalise")
def syevd(
    a: DistMatrix, storage: Distribution, wanted: range, origin: Origin | None = None
) -> Spectrum:
    """From the lower triangle. The library finds all the vectors or none."""
    size, block = storage.columns.size, redistribute(a, input_distribution(storage))
    values = jax.ShapeDtypeStruct((size,), np.finfo(a.dtype).dtype)
    out, w, info = _call("syevd", [block.local], [values, _INT32], storage, vectors=bool(wanted))
    # The library promises ascending values, but that of CUDA 13.0 does not always keep to it.
    w, order = jax.lax.sort((w, indices(size)), num_keys=1)
    v = block.of(out)
    if wanted:
        v = permute_columns(v, order, jnp.int32((order != indices(size)).any()))
        v = v if origin is None else rolled_columns(v, origin(w), wanted.stop)
        v = v.select_columns(wanted.start, wanted.stop)
    v = redistribute(v, of_vectors(storage, wanted))
    return Spectrum(w, v, flag(info != 0, Status.NO_CONVERGENCE))


def sygst(a: DistMatrix, factor: DistMatrix) -> DistMatrix:
    """The library has no such routine, so this is our own, on its factor."""
    return to_standard.sygst(redistribute(a, factor.distribution), factor)


def diagonalise(a: DistMatrix, wanted: range, origin: Origin | None = None) -> Spectrum:
    return syevd(a, a.distribution, wanted, origin)


@in_one_step("Cholesky")
def potrf(a: DistMatrix, storage: Distribution) -> tuple[DistMatrix, Array]:
    """The upper triangle of the factor is undefined."""
    factor, info = _call("potrf", [a.local], [_INT32], storage)
    return DistMatrix(factor, storage), info


def potrs(factor: DistMatrix, b: DistMatrix) -> DistMatrix:
    return _solve("potrs", factor, b)


@in_one_step("inverse")
def potri(factor: DistMatrix) -> DistMatrix:
    """The lower triangle of (L Lᴴ)⁻¹, or NaN if L is singular.

    The upper triangle and the padding are undefined. XLA copies a factor that is still in use.
    """
    lower, info = _call("potri", [factor.local], [_INT32], factor.distribution)
    return factor.of(nan_unless_ok(info, lower))


@in_one_step("LU")
def getrf(a: DistMatrix, storage: Distribution) -> tuple[DistMatrix, Array, Array]:
    # The library counts its pivots from 1 and deals them out like the columns.
    own_pivots = jax.ShapeDtypeStruct((len(a.local),), np.int32)
    factor, dealt, info = _call("getrf", [a.local], [own_pivots, _INT32], storage)
    return DistMatrix(factor, storage), storage.columns.whole(dealt[None])[0] - 1, info


def getrs(factor: DistMatrix, pivots: Pivots, b: DistMatrix) -> DistMatrix:
    return _solve("getrs", factor, b, pivots.swaps.take(factor.own_columns, mode="clip") + 1)


def _solve(routine: str, factor: DistMatrix, b: DistMatrix, *pivots: Array) -> DistMatrix:
    """The handlers take a block of the columns of B on each device, and keep its padding."""
    block = redistribute(b, factor.distribution.resized(b.shape).in_columns)
    operands, count = [factor.local, block.local, *pivots], np.int64(b.columns.size)
    [x] = _call(routine, operands, [], factor.distribution, updated=1, count=count)
    return redistribute(block.of(x), b.distribution)


def _call(
    routine: str,
    operands: Sequence[Array],
    further_results: Sequence[jax.ShapeDtypeStruct],
    distribution: Distribution,
    updated: int = 0,
    **options: bool | np.int64,
) -> Sequence[Array]:
    """Calls a native routine, which runs once for all the devices of a grid of one row.

    Its first result is operand number ``updated``, changed in place.
    """
    library.load()
    layout, axes = distribution.flat, distribution.grid.axes
    attributes = {
        "routine": routine,
        "size": np.int64(layout.size),
        "tile": np.int64(layout.tile),
        "parts": np.int64(layout.parts),
        "timeout": np.float64(ARRIVAL_TIMEOUT_SECONDS),
        **options,
    }
    place, before, after = jnp.int32(position(axes)), operands[:updated], operands[updated + 1 :]
    draw = jax.ffi.ffi_call(library.target("ticket"), _INT32, vmap_method="sequential")
    run = jax.ffi.ffi_call(
        library.target(routine),
        [jax.ShapeDtypeStruct(operands[updated].shape, operands[updated].dtype), *further_results],
        input_output_aliases={updated: 0},
        vmap_method="sequential",
    )

    def meet(state: tuple[Array, ...]) -> tuple[Array, ...]:
        arrays = *before, state[1], *after
        # The largest of the devices' tickets names their meeting. A ticket ignores its arguments;
        # they keep XLA from merging the tickets of different calls.
        ticket = pmax(vary(draw(*vary((*arrays, place)), **attributes)), axes)
        return ticket, *run(*vary((*arrays, jnp.stack([ticket, place]))), **attributes)

    # On CPUs, XLA keeps collectives in one order, but may run any other operation beside them. One
    # device could then wait in a collective, even the user's, while the others wait at the meeting.
    # A loop that holds a collective takes its place in that order as a whole.
    unset = (jnp.zeros(x.shape, x.dtype) for x in further_results)
    with usually_once():
        state = jnp.int32(_NO_TICKET), operands[updated], *unset
        return while_loop(lambda state: state[0] == _NO_TICKET, meet, state)[1:]
