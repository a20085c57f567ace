"""Communication inside ``shard_map``. With no ``axes`` there is one part, and none is needed."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core.primitives import psum_p

from jaxmg._core.integers import divide
from jaxmg._core.slicing import Offset
from jaxmg._core.types import Tree
from jaxmg._core.varying import vary, varying_axes

Axes = tuple[str, ...]

# Whether a device must do nothing else while it is in a collective. It is part of jit's cache key.
kept_apart = jax.make_user_context(default_value=False)


@dataclasses.dataclass(frozen=True)
class Team:
    """``size`` of the devices along ``axes``, ``stride`` positions apart. No axis names them."""

    axes: Axes
    size: int
    stride: int

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """The positions of the devices in this team, and of every other one like it."""
        positions = np.arange(lax.axis_size(self.axes)).reshape(-1, self.size, self.stride)
        return tuple(map(tuple, positions.mT.reshape(-1, self.size).tolist()))


Among = Axes | Team


def position(among: Among) -> Array:
    """Which part of the work this device has."""
    if isinstance(among, Team):
        return divide(divide(position(among.axes), among.stride)[0], among.size)[1]
    return lax.axis_index(among) if among else jnp.int32(0)


def _run(collective: Callable[[Tree], Tree], arrays: Tree) -> Tree:
    """If `kept_apart`, the collective is a call that XLA may not inline, and so cannot overlap."""
    if not kept_apart.value:
        return collective(arrays)
    return set_xla_metadata(jax.jit(collective)(arrays), inlineable="false")


def psum(arrays: Tree, among: Among) -> Tree:
    if not isinstance(among, Team):
        return _run(functools.partial(lax.psum, axis_name=among), arrays) if among else arrays

    # lax.psum refuses groups where shard_map tracks which values vary.
    def add_up(array: Array) -> Array:
        total = psum_p.bind(array, axes=among.axes, axis_index_groups=among.groups)
        return vary(total, varying_axes(array))

    return _run(lambda x: jax.tree.map(add_up, x), arrays)


def pmax(array: Array, axes: Axes) -> Array:
    return _run(lambda x: lax.pmax(x, axes), array) if axes else array


def pmin(array: Array, axes: Axes) -> Array:
    return _run(lambda x: lax.pmin(x, axes), array) if axes else array


def gather(part: Array, among: Among) -> Array:
    """Every part's array, stacked along a new first axis."""
    if isinstance(among, Team):
        return _run(lambda x: lax.all_gather(x, among.axes, axis_index_groups=among.groups), part)
    return _run(lambda x: lax.all_gather(x, among), part) if among else part[None]


def joined(part: Array, axes: Axes, axis: int = 0) -> Array:
    """Every part's array, one after another along an axis."""
    return _run(lambda x: lax.all_gather(x, axes, axis=axis, tiled=True), part) if axes else part


def broadcast(arrays: Tree, root: Offset, among: Among) -> Tree:
    """The arrays of part ``root``, with the same bits on every device."""
    is_root = position(among) == root
    return psum(jax.tree.map(lambda array: jnp.where(is_root, array, 0), arrays), among)


def exchange(parcels: Array, among: Among) -> Array:
    """Sends ``parcels[p]`` to part p; entry p of the result came from part p."""
    if isinstance(among, Team):
        axes, groups = among.axes, among.groups
        return _run(lambda x: lax.all_to_all(x, axes, 0, 0, axis_index_groups=groups), parcels)
    return _run(lambda x: lax.all_to_all(x, among, 0, 0), parcels) if among else parcels


def neighbours(x: Array, axis: int, step: int, axes: Axes) -> Array:
    """x[i + step] along an axis that ``axes`` split, for a step of 1 or -1; zero past the ends."""
    size, parts = x.shape[axis], lax.axis_size(axes)
    leaving = 0 if step > 0 else size - 1
    edge = lax.slice_in_dim(x, leaving, leaving + 1, axis=axis)
    pairs = [(p + step, p) for p in range(parts) if 0 <= p + step < parts]
    edge = lax.ppermute(edge, axes, pairs) if pairs else jnp.zeros_like(edge)
    # One pass, where a slice and a concatenation would take two.
    widths = [(-step, step, 0) if k == axis else (0, 0, 0) for k in range(x.ndim)]
    is_arriving = lax.broadcasted_iota(jnp.int32, x.shape, axis) == size - 1 - leaving
    return jnp.where(is_arriving, edge, lax.pad(x, jnp.zeros_like(x, shape=()), widths))
