"""Keeps jaxlib's batched LAPACK calls from waiting for the thread pool that they run in.

``ParallelBatchMap``, in jaxlib/cpu/lapack_kernels.cc, hands a batch to XLA's pool and blocks. Once
as many calls do so as there are threads, none is left to work. It skips the pool for one matrix or
for little work, so we hand it a batch in pieces that are this small.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.types import Result

_BATCHES_CAN_HANG = jax.__version_info__ < (0, 12)
_MOST_FLOPS_IN_ONE_THREAD = 200_000  # kMinWorkPerTask


def in_one_thread(routine: Callable[..., Result], flops: int, a: Array, *others: Array) -> Result:
    """``routine(a, *others)``, for which jaxlib counts at most ``flops`` if ``a`` is real."""
    if not _BATCHES_CAN_HANG:
        return routine(a, *others)
    return _in_pieces(routine, flops * (3 if jnp.iscomplexobj(a) else 1), False)(a, *others)


def _in_pieces(routine: Callable[..., Result], flops: int, is_stack: bool) -> Callable[..., Result]:
    """``is_stack`` says that an inner ``vmap`` has made a batch of the matrix already."""
    unbatched = jax.custom_batching.custom_vmap(routine)

    @unbatched.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[Result, object]:
        at_once = jax.vmap(routine, [0 if has_axis else None for has_axis in batched])
        # An export may leave a size open, and it then counts as large.
        is_open = any(map(jax.export.is_symbolic_dim, (size, flops)))
        fitting = 0 if is_open else _MOST_FLOPS_IN_ONE_THREAD // max(flops, 1)
        stacked = is_stack or batched[0]  # else vmap only adds columns to one matrix's solve

        def piece_by_piece(*arrays: Array) -> Result:
            def one(own: list[Array | None]) -> Result:
                return unbatched(*(x if y is None else y for x, y in zip(arrays, own, strict=True)))

            stacks = [x if has_axis else None for x, has_axis in zip(arrays, batched, strict=True)]
            return lax.map(one, stacks, batch_size=fitting if fitting > 1 else None)

        if stacked and (is_open or size > fitting):
            results = lax.platform_dependent(*arrays, cpu=piece_by_piece, default=at_once)
        else:
            results = _in_pieces(at_once, flops * size, stacked)(*arrays)
        return results, jax.tree.map(lambda _: True, results)

    return unbatched
