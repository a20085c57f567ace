"""Refuses a program for which a limit on the process's address space leaves no room.

If one CPU device gets its buffers and another does not, the first waits in a collective until XLA
aborts the process.
"""

import functools
import mmap
import resource
from typing import Any

import jax

from jaxmg._core.types import Matrix

# For two buffers that a device's first call makes: one of OpenBLAS, and its thread's heap.
_FIRST_CALL_BYTES = 96 * 2**20


def is_limited() -> bool:
    """Whether ``ulimit -v`` or ``ulimit -d`` is in force."""
    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(soft != resource.RLIM_INFINITY for soft, _ in map(resource.getrlimit, kinds))


def require_room(jitted: Any, arrays: tuple[object, ...], devices: int) -> None:
    needed = devices * _bytes_per_device(jitted, jax.tree.map(_like, arrays))
    try:
        mmap.mmap(-1, needed + 1, mmap.MAP_PRIVATE).close()  # no page is touched
    except OSError:
        raise MemoryError(
            f"This call needs {needed / 2**20:.0f} MiB more for its {devices} devices, and the "
            "limit on the process's address space leaves less. Raise the limit (ulimit -v, "
            "ulimit -d), free other arrays, or pass donate=True."
        ) from None


@functools.lru_cache(maxsize=1024)
def _bytes_per_device(jitted: Any, arrays: tuple[object, ...]) -> int:
    """This compiles the program, and the call that follows reuses it."""
    plan = jitted.lower(*arrays).compile().memory_analysis()
    planned = plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    # The handlers' largest scratch is that of the eigensolver's leaves. A small call gets a small
    # margin, or it would be refused although earlier calls have made those buffers.
    return planned + planned // 16 + min(4 * planned, _FIRST_CALL_BYTES)


def _like(array: Matrix) -> jax.ShapeDtypeStruct:
    sharding, weak = getattr(array, "sharding", None), jax.typeof(array).weak_type
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding, weak_type=weak)
