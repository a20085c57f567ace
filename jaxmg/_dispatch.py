"""Pairs the ``lax`` form of a kernel with its native form."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxmg._arguments import SUPPORTED_TYPES
from jaxmg._extension import extension
from jaxmg._varying import vary

# `with lax_forms(True):` runs the lax forms on CPUs too. It is part of jit's cache key.
lax_forms = jax.make_user_context(default_value=False)

Kernel = Callable[..., Any]


def kernel(
    in_place: tuple[int, ...] = (), types: tuple[str, ...] = SUPPORTED_TYPES
) -> Callable[[Kernel], Kernel]:
    """Makes a function the ``lax`` form of the native kernel of its name.

    Its positional arguments are arrays, and its keyword-only ones static integers or flags.
    Result i replaces argument ``in_place[i]``. The native form takes a first argument of ``types``.
    """

    def decorate(lax_form: Kernel) -> Kernel:
        jitted = jax.jit(lax_form, static_argnames=inspect.getfullargspec(lax_form).kwonlyargs)

        @functools.wraps(lax_form)
        def dispatch(*arrays: jax.Array, **options: int) -> Any:
            arrays = vary(arrays)

            def in_lax(*arrays: jax.Array) -> Any:
                return vary(jitted(*arrays, **options))

            def native(*arrays: jax.Array) -> Any:
                _register()
                call = jax.ffi.ffi_call(
                    f"jaxmg_{lax_form.__name__}",
                    jax.eval_shape(in_lax, *arrays),
                    input_output_aliases={argument: i for i, argument in enumerate(in_place)},
                    vmap_method="sequential",
                )
                attributes = {"sharers": _devices_per_process(), **options}
                results = call(*arrays, **{name: np.int32(v) for name, v in attributes.items()})
                return vary(tuple(results) if isinstance(results, list) else results)

            if lax_forms.value or arrays[0].dtype.name not in types:
                return in_lax(*arrays)
            return lax.platform_dependent(*arrays, cpu=native, default=in_lax)

        return dispatch

    return decorate


def _devices_per_process() -> int:
    """How many devices call BLAS at once, and so have to share its threads."""
    return max(1, jax.sharding.get_abstract_mesh().size // jax.process_count())


@functools.cache
def _register() -> None:
    host = extension().host
    host.load_lapack()
    for name, handler in host.handlers().items():
        jax.ffi.register_ffi_target(f"jaxmg_{name}", handler, platform="cpu")
