"""Control flow that also works where ``shard_map`` tracks which values differ between devices.

There, both ends of a loop and both branches of a ``cond`` must vary over the same mesh axes. So
inside a routine every such value counts as varying over all the axes that its inputs vary over.
Without the tracking, all of this does nothing.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
from jax import lax

Tree = TypeVar("Tree")

_routine_axes = jax.make_user_context(default_value=frozenset())


def varying_axes(tree: Any) -> frozenset[str]:
    types = (jax.typeof(leaf).manual_axis_type for leaf in jax.tree.leaves(tree))
    return frozenset().union(*(kind.varying for kind in types))


def vary(tree: Tree, axes: Iterable[str] | None = None) -> Tree:
    """Marks arrays as varying over ``axes``, by default those of the routine. No data moves."""
    wanted = _routine_axes.value if axes is None else frozenset(axes)
    if not wanted:
        return tree
    return jax.tree.map(
        lambda leaf: lax.pcast(leaf, tuple(sorted(wanted - varying_axes(leaf))), to="varying"), tree
    )


def uniformly_varying(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Makes everything in ``function(*arrays)`` vary over the axes that any of the arrays does."""

    @functools.wraps(function)
    def uniform(*arrays: Any) -> Tree:
        with _routine_axes(varying_axes(arrays)):
            return vary(function(*vary(arrays)))

    return uniform


def _with_varying_result(function: Callable[..., Tree]) -> Callable[..., Tree]:
    return lambda *arguments: vary(function(*arguments))


def cond(holds: jax.Array, then: Callable, otherwise: Callable, *operands: Any) -> Any:
    return lax.cond(holds, _with_varying_result(then), _with_varying_result(otherwise), *operands)


def while_loop(holds: Callable[[Tree], Any], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    return lax.while_loop(holds, _with_varying_result(step), vary(state))


def fori_loop(begin: Any, end: Any, step: Callable[[Any, Tree], Tree], state: Tree) -> Tree:
    return lax.fori_loop(vary(begin), vary(end), _with_varying_result(step), vary(state))
