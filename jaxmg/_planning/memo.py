"""Spares a repeated eager call its planning, which takes longer than solving a small system."""

import functools
import types
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxmg._core.types import PaddedMatrix, Result
from jaxmg._kernels.choice import as_on_gpus
from jaxmg._kernels.forms import switch
from jaxmg._planning.meshes import concrete_context_mesh

_AS_THEY_ARE = frozenset({types.NoneType, types.FunctionType, str, tuple})


def by_signature(function: Callable[..., Result]) -> Callable[..., Result]:
    """Memoises a function that looks only at the types and shardings of the arrays it gets."""

    # The arguments cannot be the key, which would keep the arrays alive.
    @functools.lru_cache(maxsize=1024)
    def place_for(*signature: object) -> list[Result]:
        return []

    @functools.wraps(function)
    def memoised(*arguments: object) -> Result:
        mesh = jax.sharding.get_abstract_mesh()
        settings = jax.enable_x64.value, switch.value, as_on_gpus.value
        context = mesh.empty or (mesh, concrete_context_mesh()), settings
        try:
            place = place_for(*map(_signature, arguments), context)
        except TypeError:  # a tracer, or a wrong argument
            place = []
        if not place:
            place.append(function(*arguments))
        return place[0]

    return memoised


def _signature(value: object) -> object:
    if type(value) in _AS_THEY_ARE:  # the test for a JAX array is slow
        return value
    if isinstance(value, PaddedMatrix):
        return value.shape, _signature(value.padded)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    if isinstance(value, Array) and not isinstance(value, jax.core.Tracer):
        return value.shape, value.dtype, value.weak_type, value.sharding
    return type(value), value
