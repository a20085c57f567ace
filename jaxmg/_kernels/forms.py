"""Which form of the kernels is being traced, and with which constants."""

from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

import jax
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint

from jaxmg._kernels import platforms

_SWITCH_VALUES = ("auto", "native", "lax")


class Choice(NamedTuple):
    constants: platforms.Platform
    form: Literal["cpu", "cuda", "lax"]
    lowered_for: str = "cpu"  # a program that is lowered for any other platform gets the lax forms
    exports_lax: bool = False  # so that what jax.export makes runs without jaxmg


# Both are part of jit's cache key.
switch = jax.make_user_context(default_value="auto")
chosen = jax.make_user_context(default_value=Choice(platforms.CPU, "cpu"))
# Set while a lax form is lowered for a compiler that chooses layouts. jax.export takes no hints.
hints_layouts = jax.make_user_context(default_value=False)


def kernel_form(form: Literal["auto", "native", "lax"]) -> AbstractContextManager[None]:
    """A context that forces a form of the kernels on the calls that are traced within it.

    Args:
        form: ``"native"`` is C++ on CPUs, and CUDA for the ``xla`` backend on NVIDIA's GPUs; a
            call raises RuntimeError if that cannot run. ``"lax"`` is plain JAX, which runs
            anywhere but more slowly. ``"auto"``, the default, is ``"native"`` where that works,
            and otherwise ``"lax"`` after one RuntimeWarning.

    With ``"lax"``, ``backend="auto"`` prefers cuSolverMg or ``local`` on GPUs, where they can run.
    The context belongs to the thread. All the processes of a job must use the same form.
    """
    if not isinstance(form, str) or form not in _SWITCH_VALUES:
        raise ValueError(f"form must be 'auto', 'native' or 'lax', got {form!r}.")
    return switch(form)


def constants() -> platforms.Platform:
    return chosen.value.constants


def row_major(block: Array) -> Array:
    """Keeps XLA's favourite layout for a block from spreading to a shard, which it would copy."""
    layout = Layout(tuple(range(block.ndim)))
    return with_layout_constraint(block, layout) if hints_layouts.value else block
