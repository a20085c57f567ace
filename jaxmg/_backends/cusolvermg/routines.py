"""cuSolverMg's routines, as each device calls them inside ``shard_map``.

On a grid of no axes one device works alone, and needs no ``shard_map``.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmg._algorithms.eigh import to_standard
from jaxmg._backends.cusolvermg import library
from jaxmg._core.collectives import pmax, position
from jaxmg._core.loops import usually_once
from jaxmg._core.progress import in_one_step
from jaxmg._core.slicing import indices, pad_to
from jaxmg._core.status import Status, flag, nan_unless_ok
from jaxmg._core.varying import vary, while_loop
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.redistribute import distribute, permute_rows, select_rows, undistribute

# How long a device waits for the others. They have all just left a collective, so this only
# expires if one has failed. The solve itself may take any time.
ARRIVAL_TIMEOUT_SECONDS = 120.0

_INT32 = jax.ShapeDtypeStruct((), np.int32)
_NO_TICKET = -1  # none that is drawn is negative


@in_one_step("diagonalise")
def syevd(
    block: jax.Array, distribution: Distribution, wanted: range
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Diagonalises the matrix of which this device has a block of columns, from its lower triangle.

    Returns the ascending eigenvalues, this device's block of the wanted eigenvectors as rows, and
    the status. The block is undefined in its padding rows, and everywhere if none is wanted. The
    library finds all the vectors or none.
    """
    layout, axes = distribution.flat, distribution.grid.axes
    padded = jnp.pad(block, ((0, layout.capacity - layout.block), (0, 0)))
    values = jax.ShapeDtypeStruct((layout.size,), np.finfo(block.dtype).dtype)
    out, w, info = _call("syevd", [padded], [values, _INT32], distribution, vectors=bool(wanted))
    # The library promises ascending values, but that of CUDA 13.0 does not always keep to it.
    w, order = jax.lax.sort((w, indices(layout.size)), num_keys=1)
    if wanted:
        moves = jnp.int32((order != indices(layout.size)).any())
        out = permute_rows(out, order, moves, layout, axes)
    v = select_rows(out[: layout.block], wanted or range(layout.size), layout, axes)
    return w, v, flag(info != 0, Status.NO_CONVERGENCE)


def sygst(block: jax.Array, factor: DistMatrix) -> DistMatrix:
    """The library has no such routine, so this is our own, on its factor."""
    a = distribute(pad_to(block, factor.local.shape), factor.distribution)
    return to_standard.sygst(a, factor)


def diagonalise(a: DistMatrix, wanted: range) -> tuple[jax.Array, jax.Array, jax.Array]:
    return syevd(undistribute(a), a.distribution, wanted)


@in_one_step("Cholesky")
def potrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array]:
    """Factors A = L Lᴴ in place, from this part's block of columns padded to the capacity.

    Returns the factor, whose upper triangle is undefined, and 0 or the order of the first leading
    minor that is not positive definite.
    """
    factor, info = _call("potrf", [block], [_INT32], distribution)
    return DistMatrix(factor, distribution), info


def potrs(factor: DistMatrix, x: jax.Array, count: int) -> jax.Array:
    """(L Lᴴ)⁻¹ x for ``count`` columns in the block layout. The padding of ``x`` is kept."""
    return _solve("potrs", factor, [x], count)


@in_one_step("inverse")
def potri(factor: DistMatrix) -> DistMatrix:
    """The lower triangle of (L Lᴴ)⁻¹, or NaN if L is singular.

    The upper triangle and the padding are undefined. XLA copies a factor that is still in use.
    """
    lower, info = _call("potri", [factor.local], [_INT32], factor.distribution)
    return factor.of(nan_unless_ok(info, lower))


@in_one_step("LU")
def getrf(block: jax.Array, distribution: Distribution) -> tuple[DistMatrix, jax.Array, jax.Array]:
    """Factors P A = L U in place, from this part's block of columns padded to the capacity.

    Returns the factor, all N row swaps counted from 0, and 0 or the position, counted from 1, of
    a zero pivot.
    """
    # The library counts its pivots from 1 and deals them out like the columns.
    own_pivots = jax.ShapeDtypeStruct((len(block),), np.int32)
    factor, dealt, info = _call("getrf", [block], [own_pivots, _INT32], distribution)
    return DistMatrix(factor, distribution), distribution.columns.whole(dealt[None])[0] - 1, info


def getrs(factor: DistMatrix, pivots: jax.Array, x: jax.Array, count: int) -> jax.Array:
    """U⁻¹ L⁻¹ P x for ``count`` columns in the block layout. The padding of ``x`` is kept."""
    return _solve("getrs", factor, [x, pivots.take(factor.own_columns, mode="clip") + 1], count)


def _solve(routine: str, factor: DistMatrix, others: Sequence[jax.Array], count: int) -> jax.Array:
    operands = [factor.local, *others]
    [x] = _call(routine, operands, [], factor.distribution, updated=1, count=np.int64(count))
    return x


def _call(
    routine: str,
    operands: Sequence[jax.Array],
    further_results: Sequence[jax.ShapeDtypeStruct],
    distribution: Distribution,
    updated: int = 0,
    **options: Any,
) -> Sequence[jax.Array]:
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

    def meet(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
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
