"""How an argument or a result looks to the user, and how to each device."""

from typing import NamedTuple

import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._matrix import Distribution

# Up to this many right-hand sides are replicated, and come to the factor. More stay sharded, and
# the factor's tiles come to them.
MOST_NARROW = 64


class ArgSpec(NamedTuple):
    """Of one batch element. ``shape`` is global, also inside the user's ``shard_map``.

    Without a ``distribution``, a device sees the whole array or pytree, as it is. With one, it sees
    a `DistMatrix`: a matrix or a vector that has a ``shape``, or else a packed factor.
    """

    shape: tuple[int, ...] | None = None  # without padding
    spec: P = P()  # the user's
    distribution: Distribution | None = None
    dtype: np.dtype | None = None  # to which an input is converted
    may_be_split: bool = False  # else it is replicated on any backend
    linear: bool = False  # the routine is linear in this input, and so can be transposed
    keeps_padding: bool = False  # the result leaves in equal shards, for a `ShardedMatrix`

    @property
    def is_matrix(self) -> bool:
        return self.shape is not None and len(self.shape) == 2

    @property
    def is_split(self) -> bool:
        return self.distribution is not None and bool(self.distribution.grid.axes)


REPLICATED = ArgSpec()


def only_if(wanted: object, spec: ArgSpec = REPLICATED) -> ArgSpec | None:
    return spec if wanted else None
