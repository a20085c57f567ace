"""Evaluates a formula for the entries of a matrix, each on the device that is to hold it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmg._core.arguments import floating_type
from jaxmg._launch.boundary import constrained
from jaxmg._launch.workarounds.retyping import without_explicit_axes
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._planning.meshes import on_auto_axes


def evaluate(f: Callable, placement: Placement, sides: tuple[int, ...]) -> Array:
    """The padding repeats the last row and column, so that f sees no index beyond them."""
    shape, spec = placement.padded(placement.spec, sides), placement.spec
    index = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(int))

    def entries(f: Callable, mesh: AnyMesh, *constants: Array) -> tuple[Array]:
        every = (lax.broadcasted_iota(index.dtype, shape, axis) for axis in (0, 1))
        i, j = (
            constrained(mesh, jnp.minimum(x, n - 1), spec)
            for x, n in zip(every, sides, strict=True)
        )
        return (constrained(mesh, _as_entries(f(*constants, i, j), shape), spec),)

    try:
        return on_auto_axes(placement.mesh, functools.partial(entries, f), [spec])[0]
    except ValueError:  # JAX refuses to mix Auto axes with an Explicit array that f closes over
        if not placement.mesh.explicit_axes:
            raise
    traced = jax.make_jaxpr(f)(index, index)

    def retyped(*arrays: Array) -> Array:
        (found,) = without_explicit_axes(traced.jaxpr, arrays[:-2], *arrays[-2:])
        return found

    return on_auto_axes(
        placement.mesh, functools.partial(entries, retyped), [spec], *traced.consts
    )[0]


def _as_entries(found: Array, shape: tuple[int, ...]) -> Array:
    entries = jnp.asarray(found)
    if entries.shape not in (shape, ()):
        raise ValueError(
            f"f must give one number for each pair of indices, but for indices of shape {shape} "
            f"it gives the shape {entries.shape}."
        )
    return jnp.broadcast_to(entries, shape).astype(floating_type("the result of f", entries.dtype))
