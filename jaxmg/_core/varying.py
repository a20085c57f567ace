"""Control flow that also works where ``shard_map`` tracks which values differ between devices.

There, both ends of a loop and both branches of a ``cond`` must vary over the same mesh axes. So
inside a routine every such value counts as varying over all the axes that its inputs vary over.
Without the tracking, all of this does nothing.
"""

import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import jax
from jax import Array, lax

from jaxmg._core.slicing import Offset
from jaxmg._core.types import Tree

_routine_axes = jax.make_user_context(default_value=frozenset())


def varying_axes(tree: object) -> frozenset[str]:
    types = (jax.typeof(leaf).manual_axis_type for leaf in jax.tree.leaves(tree))
    return frozenset().union(*(kind.varying for kind in types))


def vary(tree: Tree, axes: Iterable[str] | None = None) -> Tree:
    """Marks arrays as varying over ``axes``, by default those of the routine. No data moves."""
    wanted = _routine_axes.value if axes is None else frozenset(axes)
    if not wanted:
        return tree
    return jax.tree.map(
        lambda x: lax.pcast(x, tuple(sorted(wanted - varying_axes(x))), to="varying"), tree
    )


def uniformly_varying(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Makes everything in ``function(*arrays)`` vary over the axes that any of the arrays does."""

    @functools.wraps(function)
    def uniform(*arrays: object) -> Tree:
        with varying_as(arrays):
            return vary(function(*vary(arrays)))

    return uniform


def varying_as(tree: object) -> AbstractContextManager[None]:
    """A context in which the routine's axes are those that any of these arrays varies over."""
    return _routine_axes(varying_axes(tree))


def with_varying_result(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """For the body of a loop or a branch. It is a new function, or JAX would reuse an old trace."""
    if not _routine_axes.value:
        return functools.partial(function)
    return lambda *arguments: vary(function(*arguments))


def cond(
    holds: Array, then: Callable[..., Tree], otherwise: Callable[..., Tree], *operands: object
) -> Tree:
    return lax.cond(holds, with_varying_result(then), with_varying_result(otherwise), *operands)


def while_loop(holds: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    return lax.while_loop(holds, with_varying_result(step), vary(state))


def fori_loop(begin: Offset, end: Offset, step: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
    return lax.fori_loop(vary(begin), vary(end), with_varying_result(step), vary(state))
