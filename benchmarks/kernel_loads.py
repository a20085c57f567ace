"""A call of each CUDA kernel as the first of 8 devices makes it in its first step, in float64.

Later steps have smaller windows. The entries are random, and only Cholesky's panel cares.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

import jaxmg
from jaxmg._algorithms.eigh.to_band import delayed_columns, padded_length
from jaxmg._algorithms.eigh.to_tridiagonal import reduce_to_tridiagonal
from jaxmg._core.integers import ceil_div
from jaxmg._core.slicing import indices
from jaxmg._kernels import bulge, factorize, householder, platforms, products, secular
from jaxmg._kernels.forms import switch
from jaxmg._kernels.window import Staircase, Window
from jaxmg._matrix.layout import Layout

PARTS, B = 8, platforms.CUDA.band_widths[0]


class Load(NamedTuple):
    function: Callable
    arguments: tuple[jax.Array, ...]
    updates: int  # the first so many arguments are overwritten
    shape: str
    flops: float = 0  # that are needed, so without those that a staircase wastes
    traffic: float = 0  # the fewest bytes read and written, where they are the limit
    repeats: int = 1  # of what is timed, within the function
    may_use_tensor_cores: bool = True


def random(*shape: int, seed: int = 0) -> jax.Array:
    return _random(shape, seed)


@functools.partial(jax.jit, static_argnums=0)
def _random(shape: tuple[int, ...], seed: int) -> jax.Array:
    return jax.random.uniform(jax.random.key(seed), shape, "float64", -1, 1) / shape[-1] ** 0.5


def _layout(size: int, routine: str) -> Layout:
    return Layout.fitted(size, jaxmg.choose_tile_size(size, PARTS, routine, platform="gpu"), PARTS)


def _staircase(layout: Layout) -> tuple[jax.Array, jax.Array, int]:
    """A shard, the tops of its part of the lower triangle, and how many entries that has."""
    tops = layout.to_global(0, indices(layout.capacity))
    return random(layout.capacity, layout.size), tops, int((layout.size - tops).clip(0).sum())


def _rank(size: int) -> int:
    return 2 * B * (delayed_columns(_layout(size, "syevd"), platforms.CUDA) // B)


def groups_and_panels(size: int) -> tuple[int, int]:
    """Of reflectors and of vectors, in a call of `apply_groups`."""
    groups = min(platforms.CUDA.groups_at_once, ceil_div(size, B))
    return groups, ceil_div(size // PARTS, platforms.CUDA.lanes[1])


def apply_groups(size: int) -> Load:
    groups, panels = groups_and_panels(size)
    lanes, steps = platforms.CUDA.lanes[1], ceil_div(size, B)
    x = random(panels, padded_length(size, B), lanes)
    v = random(groups, steps, B, B, seed=1)
    blocks = v.at[..., 0].set(2 / (1 + (v[..., 1:] ** 2).sum(-1)))
    flops = 4 * B * B * sum(steps - group for group in range(groups)) * panels * lanes
    shape = f"{groups} groups, {size} x {panels * lanes}"
    return Load(bulge.apply_groups, (x, blocks, jnp.int32(0)), 1, shape, flops, 2 * x.nbytes)


def chase_bulges(size: int) -> Load:
    length, layout = padded_length(size, B), _layout(size, "syevd")
    band = jnp.where(indices(length)[:, None] + indices(B + 1) < size, random(length, B + 1), 0)

    def function(band: jax.Array) -> tuple:
        return reduce_to_tridiagonal(band, layout, (), True)

    return Load(function, (band,), 0, f"order {size}, band {B}", 6 * size**2 * B)


def factor_panel(size: int) -> Load:
    def function(a: jax.Array) -> tuple:
        return householder.factor_panel(Window(a), width=B)

    return Load(function, (random(B, size),), 1, f"{size} x {B}", 3 * size * B**2, 16 * size * B)


def factor_wide_panel(size: int, height: int = 1, form: str = "native") -> Load:
    """A panel of the SVD on one GPU, made ``height`` times as tall."""
    rows, width = height * size, size // 32

    def function(a: jax.Array) -> tuple:
        with switch(form):
            return householder.factor_wide_panel(Window(a), width=width)

    return Load(function, (random(width, rows),), 1, f"{rows} x {width}", 3 * rows * width**2)


def multiply_staircase(size: int) -> Load:
    a, tops, entries = _staircase(_layout(size, "syevd"))

    def function(a: jax.Array, tops: jax.Array, x: jax.Array, y: jax.Array) -> tuple:
        return products.multiply_staircase(Staircase(Window(a), tops), Window(x), Window(y))

    arguments, shape = (a, tops, random(B, len(a)), random(B, size)), f"{size} x {len(a)} x {B}"
    return Load(function, arguments, 0, shape, 4 * entries * B, 8 * entries)


def update_staircase(size: int, routine: str) -> Load:
    layout = _layout(size, routine)
    (a, tops, entries), rank = (
        _staircase(layout),
        _rank(size) if routine == "syevd" else layout.tile,
    )

    def function(a: jax.Array, tops: jax.Array, x: jax.Array) -> jax.Array:
        stairs = Staircase(Window(a), tops)
        return products.update_staircase(stairs, Window(x), Window(x), tops, width=rank, sign=-1)

    shape = f"{size} x {len(a)} x {rank}"
    return Load(function, (a, tops, random(rank, size)), 1, shape, 2 * entries * rank)


def add_product(size: int) -> Load:
    pending = _rank(size) // 2  # the mean

    def function(c: jax.Array, left: jax.Array) -> jax.Array:
        return products.add_product(
            Window(c), Window(left), Window(left)[:B, :], sign=-1, adjoint_right=True
        )

    arguments, shape = (random(B, size), random(pending, size)), f"{size} x {B} x {pending}"
    return Load(function, arguments, 1, shape, 2 * size * B * pending, 8 * size * (pending + 2 * B))


def delay_reflection(size: int) -> Load:
    pending = _rank(size) // 2

    def function(*arrays: jax.Array) -> tuple:
        return householder.delay_reflection(*map(Window, arrays[:4]), arrays[4])

    heights = (pending + 2 * B, pending + 2 * B, B, B)
    arguments = (*(random(each, size, seed=i) for i, each in enumerate(heights)), random(B, B))
    flops, traffic = size * B * (4 * pending + 6 * B), 8 * size * (2 * pending + 6 * B)
    return Load(function, arguments, 2, f"{size} x {B} x {pending}", flops, traffic)


def apply_reflectors(size: int) -> Load:
    block = size // PARTS
    width = max(B, min(platforms.CUDA.reflectors_at_once, block // 4))

    def function(x: jax.Array, v: jax.Array, tau: jax.Array) -> jax.Array:
        return householder.apply_reflectors(Window(x), Window(v), tau)

    v = random(width, size, seed=1)
    arguments = (random(block, size), v, 2 / (v * v).sum(1))
    return Load(function, arguments, 1, f"{size} x {block} x {width}", 4 * size * block * width)


def secular_roots(size: int) -> Load:
    """One device's roots of the last merge."""
    poles, count = jnp.linspace(-1, 1, size)[None], size // PARTS
    arguments = (poles, random(1, size) ** 2, poles[:, :count], jnp.ones((1, count), bool))
    traffic = 16 * size * count  # one pass of each root over the poles, which are in the cache
    return Load(secular.secular_roots, arguments, 0, f"{count} roots, {size} poles", 0, traffic)


def cholesky_panel(size: int) -> Load:
    tile = _layout(size, "potrs").tile

    def function(a: jax.Array) -> tuple:
        return factorize.cholesky_panel(Window(a), width=tile)

    a = random(tile, size) + 4 * jnp.eye(tile, size)
    return Load(function, (a,), 1, f"{size} x {tile}", tile**2 * (size - 2 * tile / 3))


def lu_panel(size: int) -> Load:
    tile = _layout(size, "gesv").tile

    def function(a: jax.Array) -> tuple:
        return factorize.lu_panel(Window(a), width=tile)

    return Load(function, (random(tile, size),), 1, f"{size} x {tile}", tile**2 * (size - tile / 3))


def swap_rows(size: int) -> Load:
    layout = _layout(size, "gesv")
    tile, cols = layout.tile, layout.capacity

    def function(a: jax.Array, swaps: jax.Array) -> jax.Array:
        return factorize.swap_rows(Window(a), swaps)

    swaps = jax.random.randint(jax.random.key(0), (tile,), indices(tile), size, jnp.int32)
    shape = f"{tile} swaps, {size} x {cols}"
    return Load(function, (random(cols, size), swaps), 1, shape, 0, 32 * tile * cols)


def substitute(size: int) -> Load:
    """LU's update."""
    layout = _layout(size, "gesv")
    tile, cols = layout.tile, layout.capacity

    def function(a: jax.Array, panel: jax.Array) -> jax.Array:
        how = {"lower": True, "adjoint": False, "unit_diagonal": True}
        return factorize.substitute(Window(a), Window(panel), width=tile, **how)

    arguments = (random(cols, size), random(tile, size, seed=1))
    return Load(
        function, arguments, 1, f"{size} x {cols} x {tile}", tile * cols * (2 * size - tile)
    )


def large_product(size: int) -> Load:
    order = size // 4
    arguments = (random(order, order), random(order, order, seed=1))
    return Load(jnp.matmul, arguments, 0, f"{order} x {order} x {order}", 2 * order**3)


def large_copy(size: int) -> Load:
    a = random(size // PARTS, size)
    return Load(jnp.negative, (a,), 0, f"{size} x {len(a)}", 0, 2 * a.nbytes)


LOADS: dict[str, Callable[[int], Load]] = {
    "ceiling: XLA's product": large_product,
    "ceiling: XLA's negation": large_copy,
    **{
        load.__name__: load
        for load in (
            *(apply_groups, chase_bulges, factor_panel, multiply_staircase, add_product),
            *(delay_reflection, apply_reflectors, secular_roots),
            *(cholesky_panel, lu_panel, swap_rows, substitute, factor_wide_panel),
        )
    },
    # These two show whether cuSOLVER takes over at the right height.
    "wide panel, tall": functools.partial(factor_wide_panel, height=4),
    "wide panel, tall, lax": functools.partial(factor_wide_panel, height=4, form="lax"),
    "apply_groups, plain": lambda size: apply_groups(size)._replace(may_use_tensor_cores=False),
    "update_staircase, syevd": functools.partial(update_staircase, routine="syevd"),
    "update_staircase, potrs": functools.partial(update_staircase, routine="potrs"),
}
