"""From the user's arguments to a plan: the placement, the tile and the backend."""

from typing import Any

from jaxmg import _backends
from jaxmg._core.arguments import Matrix, require_integer, working_type
from jaxmg._launch.memo import by_signature
from jaxmg._launch.resolve import Specs, order_of, resolve
from jaxmg._launch.tile_size import best_tile, warn_if_slow
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.placement import AnyMesh
from jaxmg._routines.plan import Plan


@by_signature
def make_plan(
    routine: str,
    a: Matrix,
    b: Matrix | None,
    T_A: int | None,
    mesh: AnyMesh | None,
    in_specs: Specs | None,
    backend: str,
) -> Plan:
    _refuse_array_as_tile(routine, T_A, "second" if b is None else "third")
    dtype = working_type(a=a) if b is None else working_type(a=a, b=b)
    placement = resolve(a, mesh, in_specs)
    size = order_of(a, placement)
    _backends.require_name(backend)
    if T_A is None:
        T_A = best_tile(size, placement.parts, routine, dtype, placement.platform, backend)
    layout = Layout.fitted(size, require_integer("T_A", T_A, 1), placement.parts)
    backend = _backends.select(backend, routine, placement, layout, dtype)
    if backend == "local" or size == 0:
        return Plan(placement, Layout(size, max(size, 1), 1), "local", dtype, in_specs is None)
    warn_if_slow(layout, routine, dtype, placement.platform, backend)
    return Plan(placement, layout, backend, dtype)


def _refuse_array_as_tile(routine: str, T_A: Any, place: str) -> None:
    shape = getattr(T_A, "shape", ())
    if not shape:
        return
    advice = {
        ("syevd", "second"): " syevd does not solve the generalised problem A v = w B v.",
        ("potrf", "second"): " To solve A x = b, use potrs(a, b).",
        ("getrf", "second"): " To solve A x = b, use gesv(a, b).",
    }
    raise TypeError(
        f"The {place} argument is the tile size T_A, which must be an integer or None, but got an "
        f"array of shape {shape}.{advice.get((routine, place), '')}"
    )
