"""What `syevd` and `sygvd` have in common: the wanted pairs, and the order of the results."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jaxmg._core.arguments import require_subset
from jaxmg._drivers.eigen.pairs import Wanted
from jaxmg._launch.call import bare_if_single, run
from jaxmg._launch.program import PerDevice
from jaxmg._planning.arg_spec import REPLICATED, ArgSpec, only_if
from jaxmg._planning.plan import Plan

Subset = tuple[int, int]


def require_wanted(plan: Plan, subset: Any, vectors: Any, donate: Any) -> Wanted:
    placement, size = plan.placement, plan.layout.size
    wanted = Wanted(require_subset(subset, size), bool(vectors), bool(donate))
    parts = placement.count(placement.column_axes)
    if placement.manual and len(wanted.of_vectors) % parts:
        raise ValueError(
            f"subset_by_index={subset} gives {len(wanted.subset)} vectors, which {placement.spec} "
            f"cannot split into {parts} equal blocks. Widen it, or split the rows."
        )
    return wanted


def run_eigenproblem(
    plan: Plan,
    per_device: PerDevice,
    inputs: Sequence[tuple[Any, ArgSpec]],
    wanted: Wanted,
    return_status: Any,
    **options: Any,
) -> Any:
    """``w``, ``V`` and ``status``, as far as they were asked for."""
    size, count = plan.layout.size, len(wanted.subset)
    is_empty = wanted.vectors and count == 0 < size  # the input is still screened
    wanted = wanted._replace(vectors=wanted.vectors and not is_empty)
    of_v = plan.matrix._replace(shape=(size, count if wanted.vectors else size))
    outputs = REPLICATED, only_if(return_status), only_if(wanted.vectors, of_v)
    donate_for = only_if(wanted.spare, of_v)
    w, *others = run(plan, per_device, inputs, outputs, donate_for, wanted=wanted, **options)
    if is_empty:
        rows = inputs[0][0].shape[-2]
        others.append(jnp.zeros_like(w, plan.dtype, shape=(*w.shape[:-1], rows, 0)))
    return bare_if_single((w, *reversed(others)))
