"""From the Hessenberg to the Schur form: multishift QR with aggressive early deflation.

The method is that of Braman, Byers and Mathias (SIAM J. Matrix Anal. Appl. 23, 2002). All its
sequential work is in small windows on the diagonal. The first device does that work, so that all
take the same path, and all then apply the window's unitary matrix to the rest, as products.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.general.interleaved import (
    diagonals,
    fetch_block,
    transform_around,
    with_block,
    with_zero,
)
from jaxmg._core.collectives import Axes, broadcast, position
from jaxmg._core.integers import ceil_div
from jaxmg._core.loops import count_up
from jaxmg._core.progress import report, stage
from jaxmg._core.slicing import indices
from jaxmg._core.status import Status, flag
from jaxmg._core.types import ArrayTuple
from jaxmg._core.varying import while_loop
from jaxmg._kernels.forms import constants
from jaxmg._kernels.products import transform_rows
from jaxmg._kernels.schur.chase import BULGE_ROWS, chase_chain
from jaxmg._kernels.schur.deflate import deflate_window
from jaxmg._kernels.schur.pairs import Diagonals
from jaxmg._kernels.schur.shifts import kicked, top_of_block
from jaxmg._kernels.window import Window
from jaxmg._matrix import DistMatrix

_STAGE = "QR algorithm"
_MOST_STALLS = 120  # iterations in a row that find no eigenvalue
_ENOUGH_DEFLATED = 0.14  # of a window, to look at the next one without a sweep
_SHIFTS_PER_ROW = 2 / 3  # of a window
_SMALLEST_WINDOW = 13
_LARGEST_IN_ONE_WINDOW = 256  # on one device


class Sizes(NamedTuple):
    deflation: int  # the order of that window, with the column of its spike
    chains: int  # in a sweep
    bulges: int  # in a chain

    @classmethod
    def of(cls, size: int, devices: int) -> "Sizes":
        platform = constants()
        if size <= (_LARGEST_IN_ONE_WINDOW if devices == 1 else _SMALLEST_WINDOW):
            return cls(size, 0, 0)
        window = max(_SMALLEST_WINDOW, min(int(platform.deflation_window * size**0.5), size // 8))
        bulges = int(_SHIFTS_PER_ROW * (window - 1)) // 2
        chains = ceil_div(bulges, platform.longest_chain)
        return cls(window, chains, bulges // chains)

    @property
    def chase(self) -> int:
        """The order of that window. A chain moves by its own length in it, for the fewest flops."""
        return 2 * BULGE_ROWS * self.bulges


class Similarity(NamedTuple):
    """Q^H H Q and Q^H X, for the Q so far."""

    h: DistMatrix
    vectors: DistMatrix


class _Iteration(NamedTuple):
    similarity: Similarity
    end: Array  # of the rows that have not converged
    stalls: Array


@stage(_STAGE)
def qr_algorithm(start: Similarity) -> tuple[Similarity, Array]:
    """Makes an interleaved Hessenberg matrix with entries of O(1) a Schur form. Also the status."""
    size = start.h.rows.size
    sizes = Sizes.of(size, start.h.grid.size)

    def step(state: _Iteration) -> _Iteration:
        similarity, values, deflated = deflate(state.similarity, state.end, sizes)
        end, stalls = state.end - deflated, jnp.where(deflated > 0, 0, state.stalls + 1)
        report(_STAGE, size - end, size)
        if not sizes.chains:
            return _Iteration(similarity, end, stalls)
        middle = diagonals(similarity.h)
        top = _agreed_top(middle, end, stalls, start.h.grid.axes)
        similarity = similarity._replace(h=with_zero(similarity.h, top, top - 1))
        shifts = kicked(_in_pairs(values, sizes.deflation - deflated, sizes), middle, end, stalls)
        is_due = (deflated <= _ENOUGH_DEFLATED * sizes.deflation) & (end - top >= sizes.deflation)
        return _Iteration(sweep(similarity, shifts, top, end, sizes, is_due), end, stalls)

    first = _Iteration(start, jnp.int32(size), jnp.int32(0))
    last = while_loop(lambda x: (x.end > 0) & (x.stalls < _MOST_STALLS), step, first)
    return last.similarity, flag(last.end > 0, Status.NO_CONVERGENCE)


def deflate(similarity: Similarity, end: Array, sizes: Sizes) -> tuple[Similarity, Array, Array]:
    """Also the eigenvalues that stay in the window before ``end``, and how many have left it."""
    start = jnp.maximum(end - sizes.deflation, 0)

    def work(window: Array, size: Array) -> ArrayTuple:
        return deflate_window(window, size, jnp.int32(start > 0))

    with stage("deflate"):
        similarity, (values, deflated) = _in_window(similarity, start, end, sizes.deflation, work)
    return similarity, values, deflated


def _agreed_top(h: Diagonals, end: Array, stalls: Array, axes: Axes) -> Array:
    return broadcast(top_of_block(h, end, stalls), 0, axes)


def _in_pairs(values: Array, count: Array, sizes: Sizes) -> Array:
    """The last of ``count`` eigenvalues, as pairs of shifts: conjugate or real, if H is real."""
    wanted = values.take(count - 1 - indices(2 * sizes.chains * sizes.bulges), mode="clip")
    has_partner = jnp.cumsum(wanted.imag != 0)[-1] % 2 == 0
    last = jnp.where(has_partner, wanted[-1], wanted[-1].real)
    wanted = jnp.append(wanted[:-1], last)
    return wanted[jnp.argsort(wanted.imag == 0, stable=True)].reshape(-1, 2)


@stage("sweep")
def sweep(
    similarity: Similarity, shifts: Array, top: Array, end: Array, sizes: Sizes, is_due: Array
) -> Similarity:
    """If it ``is_due``, a QR step with all the shifts in the rows top:end, chain by chain."""
    room, length = sizes.chase, BULGE_ROWS * (sizes.bulges - 1)
    # A window starts a row above the last bulge, and the first bulge stops 3 rows before its end.
    stop = room - BULGE_ROWS
    advance = stop - length - 1
    windows = 1 + ceil_div(jnp.maximum(end - top - room, 0), advance)

    def step(k: Array, similarity: Similarity) -> Similarity:
        chain, number = jnp.divmod(k, windows)
        start, lead = top + number * advance, jnp.where(number == 0, 0, length + 1)
        steps = jnp.where(number == windows - 1, end - start - 1 + length, stop) - lead

        def work(window: Array, size: Array) -> ArrayTuple:
            return chase_chain(
                window, shifts.reshape(sizes.chains, -1, 2)[chain], size, lead, steps
            )

        return _in_window(similarity, start, jnp.minimum(start + room, end), room, work)[0]

    return count_up(is_due * sizes.chains * windows, step, similarity)


def _in_window(
    similarity: Similarity,
    start: Array,
    end: Array,
    room: int,
    work: Callable[[Array, Array], ArrayTuple],
) -> tuple[Similarity, list[Array]]:
    """``work(window, size)`` gives U^H window U, U and any other results. Size 0 spares it."""
    (h, x), size, axes = similarity, end - start, similarity.h.grid.axes
    found = work(fetch_block(h, start, size, room), jnp.where(position(axes) == 0, size, 0))
    window, u, *others = broadcast(found, 0, axes)
    h = transform_around(with_block(h, start, size, window), start, size, u)
    return Similarity(h, x.of(transform_rows(Window(x.local)[start:end, :], u))), others
