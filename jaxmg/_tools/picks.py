"""Which backend a call on a square matrix gets, if its rows are split over a whole mesh."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np
from jax.sharding import Mesh

from jaxmg._api.records import ROUTINES
from jaxmg._backends.choice import Pick, select
from jaxmg._drivers.matmul import MATMUL
from jaxmg._drivers.trsm import TRSM
from jaxmg._matrix import GridShape, Placement
from jaxmg._planning import Routine
from jaxmg._planning.grid_shape import setting_of
from jaxmg._planning.planner import problem_of

RECORDS = {**ROUTINES, "funm_multiply": ROUTINES["funm"], "trsm": TRSM, "matmul": MATMUL}
_ORDERS = tuple(2**power for power in range(10, 18))


def pick_on(
    mesh: Mesh, routine: Routine, size: int, dtype: np.dtype, backend: str, grid: GridShape | None
) -> Pick:
    placement = Placement(mesh, mesh.axis_names, ())
    setting = setting_of(routine, dtype, placement.platform, backend, mesh.size)
    return select(backend, problem_of(setting, (size, size), mesh.size, grid=grid), placement)


def explain_auto(mesh: Mesh, size: int, dtype: np.dtype, grid: GridShape | None) -> Iterator[str]:
    """Lines of text, for this order and some powers of two. Routines that fare alike share them."""
    orders = sorted({size, *_ORDERS})
    alike = collections.defaultdict(list)
    for name, routine in RECORDS.items():
        alike[tuple(pick_on(mesh, routine, n, dtype, "auto", grid) for n in orders)].append(name)
    for picks, names in alike.items():
        yield ", ".join(names)
        for pick, run in itertools.groupby(zip(picks, orders, strict=True), lambda pair: pair[0]):
            first, *others = (order for _, order in run)
            span = f"N = {first} to {others[-1]}" if others else f"N = {first}"
            yield f"  {span:22}{pick.backend}, since {pick.reason}"
