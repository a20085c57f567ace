"""What `syevd` and `sygvd` have in common: the wanted pairs, and the order of the results."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxmg._core.arguments import require_subset
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._launch.call import Input, prepare
from jaxmg._launch.sharded_matrix import ShardedMatrix
from jaxmg._planning import REPLICATED, Plan, only_if

Subset = tuple[int, int]


def require_wanted(plan: Plan, subset: object, vectors: object, donate: object) -> Wanted:
    placement, size = plan.placement, plan.layout.size
    wanted = Wanted(require_subset(subset, size), bool(vectors), bool(donate))
    parts = placement.count(placement.column_axes)
    if placement.manual and len(wanted.of_vectors) % parts:
        raise ValueError(
            f"subset_by_index={subset} gives {len(wanted.subset)} vectors, which {placement.spec} "
            f"cannot split into {parts} equal blocks. Widen it, or split the rows."
        )
    return wanted


def prepare_eigenproblem(
    plan: Plan,
    driver: Callable,
    inputs: Sequence[Input],
    wanted: Wanted,
    return_status: bool,
    **options: Hashable,
) -> Callable[[], Any]:
    """The call that gives ``w``, ``V`` and ``status``, as far as they were asked for."""
    size, count, arrays = plan.layout.size, len(wanted.subset), [x for x, _ in inputs]
    has_no_vector = wanted.vectors and count == 0 < size  # the input is still screened
    wanted = wanted._replace(vectors=wanted.vectors and not has_no_vector)
    of_v = only_if(wanted.vectors, plan.matrix_spec((size, count)))
    outputs = {"w": REPLICATED, "v": of_v, "status": only_if(return_status or has_no_vector)}
    call = prepare(plan, driver, inputs, outputs, wanted.spare, wanted=wanted, **options)

    def with_empty_v() -> tuple[Any, ...]:
        w, status = call(*arrays)
        rows = jax.tree.leaves(arrays)[0].shape[-2]
        v: Any = jnp.zeros_like(w, plan.dtype, shape=(*w.shape[:-1], rows, 0))
        v = ShardedMatrix(v, (size, 0), plan.placement.spec) if plan.keeps_padding else v
        return (w, v, status) if return_status else (w, v)

    return with_empty_v if has_no_vector else functools.partial(call, *arrays)
