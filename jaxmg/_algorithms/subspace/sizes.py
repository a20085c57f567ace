"""How large a block is, how it is cut into strips, and when a dense routine is the better."""

from typing import NamedTuple

from jaxmg._core.integers import ceil_div, round_up

_FEWEST_SPARES = 12
# A few gathered strips take a fraction of a shard. Narrower ones would wait for memory.
_STRIPS_PER_SHARD, _NARROWEST_STRIP, _WIDEST_STRIP = 16, 32, 512
_SMALL_BLOCK = 512  # every device can hold a few squares of this order
_PRODUCTS_OF_DENSE = 2  # with a vector, over N: about the time of a dense routine
_LEAST_STEPS, _MOST_STEPS = 16, 4096  # products with the whole block
MOST_STEPS_OF_SOLVE = 2**15  # whatever the order, since rounding can delay the end far beyond N


class Sizes(NamedTuple):
    wanted: int
    strip: int
    strips: int
    budget: int  # of products with a vector

    @property
    def block(self) -> int:
        return self.strip * self.strips

    @property
    def steps_of_solve(self) -> int:
        """For a derivative. Its solve has no spare vectors to widen the gap, and so gets longer."""
        return min(8 * self.budget // self.block, MOST_STEPS_OF_SOLVE)


def widest_strip(size: int, parts: int) -> int:
    return min(max(size // (_STRIPS_PER_SHARD * parts), _NARROWEST_STRIP), _WIDEST_STRIP)


def sizes_for(size: int, wanted: int, parts: int, has_fallback: bool) -> Sizes | None:
    """For an operator of this order on so many devices, or None if a dense routine should answer.

    As many spare vectors as wanted ones take the fewest products, and `guard` needs that many.
    """
    least = wanted + max(wanted, _FEWEST_SPARES)
    strips = ceil_div(least, widest_strip(size, parts))
    strips = max(strips, 2) if wanted >= _NARROWEST_STRIP else strips  # so that the spares can rest
    strip = round_up(ceil_div(least, strips), 8)
    block = strip * strips
    of_dense = _PRODUCTS_OF_DENSE * size
    # An iteration that has taken as long as the dense routine is often nearly done.
    budget = 3 * of_dense // 2 if has_fallback else min(_MOST_STEPS * block, 2**30)
    fits = 2 * block <= size and (block <= _SMALL_BLOCK or block**2 * parts <= size**2)
    can_win = not has_fallback or of_dense >= _LEAST_STEPS * block
    return Sizes(wanted, strip, strips, budget) if wanted and fits and can_win else None
