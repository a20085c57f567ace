"""What `syevd` and `sygvd` have in common: the wanted pairs, and the order of the results."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmg._core.arguments import require_integer, require_interval, require_subset
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._launch.call import Input, prepare
from jaxmg._launch.sharded_matrix import ShardedMatrix
from jaxmg._planning import REPLICATED, Plan, only_if

Subset = tuple[int, int]
Bounds = tuple[ArrayLike, ArrayLike]


def require_wanted(
    plan: Plan,
    subset: object,
    vectors: object,
    donate: object,
    by_value: object = None,
    max_count: object = None,
) -> Wanted:
    placement, size = plan.placement, plan.layout.size
    slots = _require_slots(subset, by_value, max_count)
    indices = require_subset(subset, size) if slots is None else range(min(slots, size))
    wanted = Wanted(indices, bool(vectors), bool(donate), max_count=slots)
    parts = placement.count(placement.column_axes)
    if placement.manual and wanted.vectors and wanted.columns % parts:
        given = f"subset_by_index={subset}" if slots is None else f"max_count={slots}"
        raise ValueError(
            f"{given} gives {wanted.columns} vectors, which {placement.spec} cannot split into "
            f"{parts} equal blocks. Widen it, or split the rows."
        )
    return wanted


def _require_slots(by_index: object, by_value: object, max_count: object) -> int | None:
    if by_value is None:
        if max_count is not None:
            raise ValueError(
                "max_count is only for subset_by_value. For the lowest pairs, pass "
                "subset_by_index=(0, count)."
            )
        return None
    if by_index is not None:
        raise ValueError("Pass either subset_by_index or subset_by_value, not both.")
    if max_count is None:
        raise ValueError(
            "subset_by_value needs max_count, the most pairs that the interval may hold, since "
            "the shapes of the results are static."
        )
    return require_integer("max_count", max_count, 0)


def bounds_of(plan: Plan, subset_by_value: object) -> list[Input]:
    """As inputs, so that another interval needs no new program."""
    if subset_by_value is None:
        return []
    bounds = require_interval(subset_by_value, np.finfo(plan.dtype).dtype)
    return [((bound,), REPLICATED) for bound in bounds]


def prepare_eigenproblem(
    plan: Plan,
    driver: Callable,
    inputs: Sequence[Input],
    wanted: Wanted,
    return_status: bool,
    **options: Hashable,
) -> Callable[[], Any]:
    """The call that gives ``w``, ``V`` and ``status``, as far as they were asked for."""
    size, count, arrays = plan.layout.size, wanted.columns, [x for x, _ in inputs]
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
