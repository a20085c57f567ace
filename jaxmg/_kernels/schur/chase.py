"""Steps of the QR algorithm: bulges of two shifts each, which run down a Hessenberg matrix.

Bulges lie three rows apart, so all can move at once (Braman, Byers and Mathias, SIAM J. Matrix
Anal. Appl. 23, 2002). A bulge is *at* the first of the three rows that its reflector mixes.
"""

import jax.numpy as jnp
from jax import Array

from jaxmg._core.loops import count_up, over_blocks
from jaxmg._core.slicing import Offset, indices
from jaxmg._core.types import Pair
from jaxmg._kernels.dispatch import kernel, like
from jaxmg._kernels.householder import reflector
from jaxmg._kernels.schur.pairs import as_type

BULGE_ROWS = 3
_STEPS_IN_A_RUN = 16  # a GPU waits for the host at each trip of a loop whose length is traced


@kernel(updates=1, results=lambda window, *_: [like(window)])
def chase_chain(window: Array, shifts: Array, size: Offset, lead: Offset, steps: Offset) -> Pair:
    """U^H H U and U, for the H in the first ``size`` rows and columns. U is zero beyond them.

    Each bulge moves ``steps`` rows. Bulge m has the two complex ``shifts[m]``, and starts at the
    row ``lead`` - 3 m. It enters at row 0, and leaves at the last row.
    """

    def run(first: Array, state: Pair) -> Pair:
        def step(k: Array, state: Pair) -> Pair:
            end = jnp.where(first + k < steps, size, 0)
            return move_bulges(*state, shifts, lead + first + k, 0, end)

        return count_up(_STEPS_IN_A_RUN, step, state)

    start = window.T, identity_within(window, size)
    h, u = over_blocks(jnp.where(size > 0, steps, 0), _STEPS_IN_A_RUN, run, start)
    return h.T, u.T


def identity_within(window: Array, size: Offset) -> Array:
    return jnp.diag(indices(len(window)) < size).astype(window.dtype)


def move_bulges(h: Array, u: Array, shifts: Array, lead: Offset, top: Offset, end: Offset) -> Pair:
    """Q^H H Q and U Q for one step in the rows top:end. Both are indexed [row, column].

    Each row finds the reflector of its own bulge, so that a step needs no slice and no scatter.
    """
    row = indices(len(h))
    bulge = (lead + BULGE_ROWS - 1 - row) // BULGE_ROWS
    first = lead - BULGE_ROWS * bulge
    moves = (bulge >= 0) & (bulge < len(shifts)) & (first >= top) & (first < end - 1)
    rows = first[:, None] + indices(BULGE_ROWS)

    entering = _shifted_column(h, top, shifts.take((lead - top) // BULGE_ROWS, 0, mode="clip"))
    x = jnp.where((first == top)[:, None], entering, _entries(h, rows, first[:, None] - 1))
    v, tau, _ = reflector(jnp.where(rows < end, x, 0))
    own = jnp.where(rows == row[:, None], v, 0).sum(1)
    weights = v * jnp.where(moves, tau * own.conj(), 0)[:, None]

    def reflected(x: Array, weights: Array) -> Array:
        terms = (x.take(rows[:, k], 1, mode="clip") * weights[:, k] for k in range(BULGE_ROWS))
        return x - sum(terms)

    is_cleared = (moves & (first > top) & (row > first))[:, None] & (row == first[:, None] - 1)
    h = jnp.where(is_cleared, 0, reflected(h.T, weights.conj()).T)
    return reflected(h, weights), reflected(u, weights)


def _entries(h: Array, rows: Offset, columns: Offset) -> Array:
    return h.at[rows, columns].get(mode="clip", wrap_negative_indices=False)


def _shifted_column(h: Array, top: Offset, shifts: Array) -> Array:
    """A multiple of the first column of (H - s1) (H - s2), scaled so that no product underflows."""
    (h00, h01), (h10, h11), (_, h21) = _entries(h, top + indices(3)[:, None], top + indices(2))
    s1, s2 = shifts
    size = jnp.maximum(jnp.abs(h00 - s2) + jnp.abs(h10), jnp.finfo(h.dtype).tiny)
    below = h10 / size
    first = (h00 - s1) * ((h00 - s2) / size) + h01 * below
    return as_type(jnp.stack([first, below * ((h00 - s1) + (h11 - s2)), below * h21]), h.dtype)
