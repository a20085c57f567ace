"""Keeps XLA from gathering or moving a large matrix in the steps between the linear algebra."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Var

from jaxmg._core.types import Arrays
from jaxmg._programs import libraries, rules
from jaxmg._programs.site import Site

Step = tuple[JaxprEqn, tuple[bool, ...]]  # with whether each result is used


def with_transposes_folded(steps: Iterable[Step]) -> Iterator[Step]:
    """A product takes A in the place of its transpose, which would have to be redistributed."""
    origins: dict[Var, Any] = {}
    for equation, used in steps:
        if equation.primitive is lax.transpose_p and list(equation.params["permutation"]) == [1, 0]:
            origins[equation.outvars[0]] = equation.invars[0]
        is_product = equation.primitive is lax.dot_general_p
        yield _product_of_origins(equation, origins) if is_product else equation, used


def _product_of_origins(product: JaxprEqn, origins: dict[Var, Any]) -> JaxprEqn:
    summed, batch = product.params["dimension_numbers"]
    if len(summed[0]) != 1 or batch[0]:
        return product
    operands, axes = list(product.invars), list(summed)
    for k, operand in enumerate(product.invars):
        if isinstance(operand, Var) and operand in origins:
            operands[k], axes[k] = origins[operand], (1 - summed[k][0],)
    parameters = product.params | {"dimension_numbers": (tuple(axes), batch)}
    return product.replace(invars=operands, params=parameters)


def kept_split(site: Site, equation: JaxprEqn, function: Callable) -> Callable[..., Arrays]:
    """The ``function`` of an equation that is no linear algebra, with constraints around it."""
    name = equation.primitive.name
    if libraries.is_error_callback(equation):
        return functools.partial(libraries.raise_without_results, equation)
    axes = _AXES[name](site, equation) if name in _AXES else None
    if axes is None:
        return function

    def split(arrays: Arrays, axes: Sequence[int | None]) -> Arrays:
        pairs = itertools.zip_longest(arrays, axes)
        return [x if axis is None else site.split(x, axis) for x, axis in pairs]

    return lambda *arrays: split(function(*split(arrays, axes[0])), axes[1])


def has_rule(equation: JaxprEqn) -> bool:
    """Whether this module may change its jaxpr. An iota may start a matrix that comes from none."""
    return equation.primitive.name in (*_AXES, "iota") or libraries.is_error_callback(equation)


def results_made_of_vectors(site: Site, jaxpr: Jaxpr) -> list[Var]:
    """The large matrices that come from no other. Nothing would tell XLA to split them."""
    found: set[Var] = set()
    for equation in jaxpr.eqns:
        sources = (x for x in equation.invars if isinstance(x, Var) and site.is_large(x.aval))
        if found.issuperset(sources):
            found.update(x for x in equation.outvars if site.is_large(x.aval))
    return [x for x in jaxpr.outvars if isinstance(x, Var) and x in found]


# XLA gathers a matrix that is split along an axis which an operation indexes or scans. These find
# another axis to split, for each operand and for each result.

Axes = tuple[Sequence[int | None], Sequence[int | None]]


def _other_axis(site: Site, shape: Sequence[int], untouched: Sequence[int]) -> int | None:
    long = site.long_axes(shape)
    free = [axis for axis in long if axis in untouched]
    return free[0] if 0 < len(free) < len(long) else None


def _whole_slices(
    site: Site, matrix: Any, slices: Any, dropped: Sequence[int], kept: Sequence[int]
) -> tuple[int, int] | None:
    """An axis that a gather or scatter of large ``slices`` takes whole, in the matrix and in those.

    The axes of the matrix that are not ``dropped`` are, in order, the ``kept`` ones of the slices.
    """
    pairs = zip((k for k in range(matrix.ndim) if k not in dropped), kept, strict=True)
    whole = {own: other for own, other in pairs if matrix.shape[own] == slices.shape[other]}
    axis = _other_axis(site, matrix.shape, list(whole))
    return None if axis is None or not site.is_large(slices) else (axis, whole[axis])


def _of_gather(site: Site, equation: JaxprEqn) -> Axes | None:
    matrix, slices = equation.invars[0].aval, equation.outvars[0].aval
    how = equation.params["dimension_numbers"]
    dropped = *how.collapsed_slice_dims, *how.operand_batching_dims
    axes = _whole_slices(site, matrix, slices, dropped, how.offset_dims)
    return None if axes is None else ([axes[0]], [axes[1]])


def _of_scatter(site: Site, equation: JaxprEqn) -> Axes | None:
    matrix, _, slices = (x.aval for x in equation.invars)
    how = equation.params["dimension_numbers"]
    dropped = *how.inserted_window_dims, *how.operand_batching_dims
    axes = _whole_slices(site, matrix, slices, dropped, how.update_window_dims)
    return None if axes is None else ([axes[0], None, axes[1]], [axes[0]])


def _of_dynamic_slice(site: Site, equation: JaxprEqn) -> Axes | None:
    shapes, is_update = rules.shapes_of(equation), equation.primitive is lax.dynamic_update_slice_p
    whole, part = shapes[0], shapes[1] if is_update else equation.params["slice_sizes"]
    axis = _other_axis(site, whole, [k for k, size in enumerate(whole) if size == part[k]])
    return None if axis is None else ([axis, axis if is_update else None], [axis])


def _along_one_axis(site: Site, equation: JaxprEqn) -> Axes | None:
    shape, options = getattr(equation.outvars[0].aval, "shape", ()), equation.params
    along = options.get("axis", options.get("dimension"))
    axis = _other_axis(site, shape, [k for k in range(len(shape)) if k != along])
    return None if axis is None else ([axis] * len(equation.invars), [axis] * len(equation.outvars))


def _of_pad(site: Site, equation: JaxprEqn) -> Axes | None:
    padding = equation.params["padding_config"]
    axis = _other_axis(
        site, rules.shapes_of(equation)[0], [k for k, x in enumerate(padding) if not any(x)]
    )
    return None if axis is None else ([axis], [axis])


def _of_scan(site: Site, equation: JaxprEqn) -> Axes:
    """It indexes the first axis of the arrays that have one more than in its body."""

    def axis_of(outer: Any, inner: Any) -> int | None:
        shape = getattr(outer.aval, "shape", ())
        is_stacked = len(shape) > getattr(inner, "ndim", 0)
        return _other_axis(site, shape, range(1, len(shape))) if is_stacked else None

    body = equation.params["jaxpr"]
    of_operands = list(map(axis_of, equation.invars, body.in_avals))
    return of_operands, list(map(axis_of, equation.outvars, body.out_avals))


_AXES: dict[str, Callable[[Site, JaxprEqn], Axes | None]] = {
    "gather": _of_gather,
    **dict.fromkeys(("scatter", "scatter-add", "scatter-mul"), _of_scatter),
    **dict.fromkeys(("dynamic_slice", "dynamic_update_slice"), _of_dynamic_slice),
    **dict.fromkeys(
        ("cumsum", "cumprod", "cummax", "cummin", "sort", "concatenate"), _along_one_axis
    ),
    "pad": _of_pad,
    "scan": _of_scan,
}
