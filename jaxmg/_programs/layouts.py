"""Keeps XLA from gathering or moving a large matrix in the steps between the linear algebra."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Var

from jaxmg._core.types import Arrays
from jaxmg._programs import jaxprs, libraries, rules
from jaxmg._programs.site import Site

Step = tuple[JaxprEqn, tuple[bool, ...]]  # with whether each result is used


def with_transposes_folded(steps: Iterable[Step]) -> Iterator[Step]:
    """A product takes A in the place of its transpose, which would have to be redistributed."""
    origins: dict[Any, Any] = {}
    for equation, used in steps:
        if equation.primitive is lax.transpose_p and tuple(equation.params["permutation"]) == (
            1,
            0,
        ):
            origins[equation.outvars[0]] = equation.invars[0]
        elif equation.primitive is lax.dot_general_p:
            summed, batch = equation.params["dimension_numbers"]
            if len(summed[0]) == 1 and not batch[0]:
                folds = [isinstance(x, Var) and x in origins for x in equation.invars]
                operands = [
                    origins[x] if fold else x
                    for x, fold in zip(equation.invars, folds, strict=True)
                ]
                summed = tuple(
                    (1 - k,) if fold else (k,) for (k,), fold in zip(summed, folds, strict=True)
                )
                parameters = equation.params | {"dimension_numbers": (summed, batch)}
                equation = equation.replace(invars=operands, params=parameters)
        yield equation, used


def kept_split(site: Site, equation: JaxprEqn) -> Callable[..., Arrays]:
    """The function of an equation that is no linear algebra."""
    function, name = jaxprs.function_of(equation), equation.primitive.name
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
    return equation.primitive.name in _AXES or libraries.is_error_callback(equation)


def made_of_vectors(site: Site, jaxpr: Jaxpr) -> set[Var]:
    """The large matrices that come from no other. Nothing would tell XLA to split them."""
    found: set[Var] = set()
    for equation in jaxpr.eqns:
        sources = (x for x in equation.invars if isinstance(x, Var) and site.is_large(x.aval))
        if found.issuperset(sources):
            found.update(x for x in equation.outvars if site.is_large(x.aval))
    return found


# XLA gathers a matrix that is split along an axis which an operation indexes or scans. These find
# another axis to split, for each operand and for each result.

Axes = tuple[Sequence[int | None], Sequence[int | None]]


def _other_axis(site: Site, shape: Sequence[int], untouched: Sequence[int]) -> int | None:
    long = site.long_axes(shape)
    free = [axis for axis in long if axis in untouched]
    return free[0] if 0 < len(free) < len(long) else None


def _windows(
    site: Site, whole: Any, parts: Any, dropped: Sequence[int], kept: Sequence[int]
) -> Any:
    """The axis of a matrix, and that of the parts which are gathered from it or scattered to it."""
    pairs = zip((k for k in range(whole.ndim) if k not in dropped), kept, strict=True)
    axes = {own: other for own, other in pairs if whole.shape[own] == parts.shape[other]}
    axis = _other_axis(site, whole.shape, list(axes))
    return None if axis is None or not site.is_large(parts) else (axis, axes[axis])


def _of_gather(site: Site, equation: JaxprEqn) -> Axes | None:
    how, whole, parts = (
        equation.params["dimension_numbers"],
        equation.invars[0],
        equation.outvars[0],
    )
    dropped = *how.collapsed_slice_dims, *how.operand_batching_dims
    axes = _windows(site, whole.aval, parts.aval, dropped, how.offset_dims)
    return axes and ([axes[0]], [axes[1]])


def _of_scatter(site: Site, equation: JaxprEqn) -> Axes | None:
    how, (whole, _, parts) = equation.params["dimension_numbers"], equation.invars
    dropped = *how.inserted_window_dims, *how.operand_batching_dims
    axes = _windows(site, whole.aval, parts.aval, dropped, how.update_window_dims)
    return axes and ([axes[0], None, axes[1]], [axes[0]])


def _of_dynamic_slice(site: Site, equation: JaxprEqn) -> Axes | None:
    shapes, is_update = rules.shapes_of(equation), equation.primitive is lax.dynamic_update_slice_p
    whole, part = shapes[0], shapes[1] if is_update else equation.params["slice_sizes"]
    axis = _other_axis(site, whole, [k for k, size in enumerate(whole) if size == part[k]])
    return None if axis is None else ([axis, axis if is_update else None], [axis])


def _of_scan_or_sort(site: Site, equation: JaxprEqn) -> Axes | None:
    shape, along = (
        rules.shapes_of(equation)[0],
        equation.params.get("axis", equation.params.get("dimension")),
    )
    axis = _other_axis(site, shape, [k for k in range(len(shape)) if k != along])
    return None if axis is None else ([axis] * len(equation.invars), [axis] * len(equation.outvars))


_AXES: dict[str, Callable[[Site, JaxprEqn], Axes | None]] = {
    "gather": _of_gather,
    **dict.fromkeys(("scatter", "scatter-add", "scatter-mul"), _of_scatter),
    **dict.fromkeys(("dynamic_slice", "dynamic_update_slice"), _of_dynamic_slice),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "sort"), _of_scan_or_sort),
}
