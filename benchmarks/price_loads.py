"""Calls that, with those of kernel_loads.py, give the prices of the time model on one GPU.

One that is too short to time by itself is repeated within its program.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxmg._kernels import factorize, products, secular
from jaxmg._kernels.window import Window
from kernel_loads import PARTS, Load, random

IN_A_TRIP = 16  # launches, beside which the loop's own is small


def trips(size: int) -> int:
    return size // 128


def tile(size: int) -> int:
    return size // 64


def large_shape(size: int) -> tuple[int, int, int]:
    return size // 4, size // 4, size // 8


def skinny_shapes(size: int) -> dict[str, tuple[int, int, int]]:
    """The rows, columns and terms of products that have few tiles, as on the way to a band."""
    return {
        "product of one tile": (32, 32, size // 8),
        "product of few tiles": (tile(size), 32, size // 8),
        "product of short sums": (size // 8, 32, tile(size)),
    }


def lu_heights(size: int) -> dict[str, int]:
    return {"tall LU panel": size, "short LU panel": size // 8}


def _repeated(step: Callable, arguments: tuple, size: int, in_a_trip: int, shape: str) -> Load:
    def function(x: jax.Array, *others: jax.Array) -> jax.Array:
        def trip(_: jax.Array, x: jax.Array) -> jax.Array:
            for _ in range(in_a_trip):
                x = step(x, *others)
            return x

        return lax.fori_loop(0, trips(size), trip, x)

    return Load(function, arguments, 1, shape, repeats=trips(size) * in_a_trip)


def launch_by_xla(size: int) -> Load:
    def step(x: jax.Array) -> jax.Array:
        return lax.optimization_barrier(x / 2 + 1)  # which keeps the steps from being fused

    return _repeated(step, (random(32),), size, IN_A_TRIP, "32 entries")


def launch_by_a_handler(size: int) -> Load:
    """This handler does not wait, and its kernel finds no root to seek."""

    def step(below: jax.Array, poles: jax.Array, wanted: jax.Array) -> jax.Array:
        return secular.secular_roots(poles, poles, below, wanted)[0]

    arguments = (jnp.ones((1, 1)), jnp.ones((1, 1)), jnp.zeros((1, 1), bool))
    return _repeated(step, arguments, size, IN_A_TRIP, "no root")


def _add_product(c: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    return products.add_product(Window(c), Window(left), Window(right), adjoint_left=True)


def _operands(rows: int, cols: int, terms: int) -> tuple[jax.Array, ...]:
    return random(cols, rows), random(rows, terms, seed=1), random(cols, terms, seed=2)


def small_product(size: int, name: str | None = None) -> Load:
    """A wait for the descriptor, and a call. Without a name, that call has next to no work."""
    shape = skinny_shapes(size)[name] if name else (8, 8, 8)
    return _repeated(_add_product, _operands(*shape), size, 1, "{} x {} x {}".format(*shape))


def large_product(size: int) -> Load:
    rows, cols, terms = shape = large_shape(size)
    flops = 2 * rows * cols * terms
    return Load(_add_product, _operands(*shape), 1, f"{rows} x {cols} x {terms}", flops)


def lu_panel(size: int, name: str) -> Load:
    rows, cols = lu_heights(size)[name], tile(size)

    def function(a: jax.Array) -> tuple:
        return factorize.lu_panel(Window(a), width=cols)

    return Load(function, (random(cols, rows),), 1, f"{rows} x {cols}")


def triangular_solve(size: int) -> Load:
    """In cuBLAS, which gets it only with fewer than 8192 vectors."""
    order, vectors = tile(size), size // PARTS

    def function(x: jax.Array, triangle: jax.Array) -> jax.Array:
        how = {"lower": True, "adjoint": False, "unit_diagonal": True}
        return factorize.substitute(Window(x), Window(triangle), width=order, **how)

    arguments = (random(vectors, order), random(order, order, seed=1))
    return Load(function, arguments, 1, f"{order} x {vectors}", order**2 * vectors)


def leaf(size: int) -> Load:
    order = size // 32
    return Load(jnp.linalg.eigh, (random(order, order),), 0, f"order {order}")


LOADS: dict[str, Callable[[int], Load]] = {
    "launch by XLA": launch_by_xla,
    "launch by a handler": launch_by_a_handler,
    "tiny product": small_product,
    **{name: functools.partial(small_product, name=name) for name in skinny_shapes(0)},
    "large product": large_product,
    **{name: functools.partial(lu_panel, name=name) for name in lu_heights(0)},
    "triangular solve": triangular_solve,
    "leaf": leaf,
}
