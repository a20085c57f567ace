"""The compiled programs that are kept between calls."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxmg._program import Program


@functools.lru_cache(maxsize=1024)
def jitted(program: Program, donate: bool) -> Callable[..., Any]:
    def routine(*arrays: Any) -> tuple[Any, ...]:
        return program(*arrays)

    routine.__name__ = f"jaxmg_{program.per_device.__name__}"  # as profiles show it
    return jax.jit(routine, donate_argnums=(0,) if donate else ())
