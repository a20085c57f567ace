"""From the user's arguments to a plan: the placement, the tile and the backend."""

from typing import Any

from jaxmg._backends.choice import BACKENDS, require_name, select
from jaxmg._core.arguments import Matrix, require_integer, working_type
from jaxmg._launch.memo import by_signature
from jaxmg._launch.resolve import Specs, order_of, resolve
from jaxmg._launch.tile_size import best_tile, warn_if_slow
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import AnyMesh
from jaxmg._routines.plan import Plan
from jaxmg._routines.record import Routine


@by_signature
def make_plan(
    routine: Routine,
    a: Matrix,
    b: Matrix | None,
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
) -> Plan:
    _refuse_array_as_tile(routine, T_A)
    dtype = working_type(a=a) if b is None else working_type(a=a, b=b)
    placement = resolve(a, mesh, in_specs)
    size = order_of(a, placement)
    require_name(backend)
    if T_A is None:
        T_A = best_tile(size, placement.parts, routine, dtype, placement.platform, backend)
    layout = Layout.fitted(size, require_integer("T_A", T_A, 1), placement.parts)
    backend = select(backend, routine.factorisation, placement, layout, dtype)
    if size == 0 or not BACKENDS[backend].IS_DISTRIBUTED:
        return Plan(placement, Layout(size, max(size, 1), 1), "local", dtype, in_specs is None)
    warn_if_slow(layout, routine, dtype, placement.platform, backend)
    return Plan(placement, layout, backend, dtype)


def _refuse_array_as_tile(routine: Routine, T_A: Any) -> None:
    shape = getattr(T_A, "shape", ())
    if not shape:
        return
    place = "third" if routine.takes_b else "second"
    raise TypeError(
        f"The {place} argument is the tile size T_A, which must be an integer or None, but got an "
        f"array of shape {shape}. {routine.if_given_b}".rstrip()
    )
