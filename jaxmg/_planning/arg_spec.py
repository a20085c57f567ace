"""How an array looks to the user, and how to each device."""

from typing import NamedTuple

from jax.sharding import PartitionSpec as P

# Up to this many right-hand sides are replicated, and come to the factor. More stay sharded, and
# the factor's tiles come to them.
MOST_NARROW = 64


class ArgSpec(NamedTuple):
    """Of one member of a batch. ``shape`` is global, also inside the user's ``shard_map``."""

    shape: tuple[int, ...] | None = None  # without padding; None for a pytree that passes as it is
    spec: P = P()  # the user's
    transposed: bool = False  # the devices see its columns as rows; a vector as one row
    split: bool = False  # each device sees a block of those rows, and not all of them
    in_blocks: bool = False  # if split, it sees the user's own block, whichever way that is cut
    linear: bool = False  # the routine is linear in this input, and so can be transposed

    @property
    def column_count(self) -> int:
        """A vector is one column."""
        return self.shape[1] if self.shape and len(self.shape) > 1 else 1


REPLICATED = ArgSpec()


def only_if(wanted: bool, view: ArgSpec = REPLICATED) -> ArgSpec | None:
    return view if wanted else None
