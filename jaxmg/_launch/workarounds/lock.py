"""Programs on several CPU devices take turns, and each is waited for.

XLA's CPU client admits 32 programs to a device. Further ones wait in the threads that the first
need to reach their collectives, which is a deadlock. It makes no difference whether many threads
launch them or one that never waits.

Under ``grad`` JAX launches the backward program itself, after our call has returned. So a call
stands between two identities, which take and end the turn when they are evaluated eagerly, and
swap places when they are transposed. In a compiled program they are nothing.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# An exception in a backward pass skips the end of its turn. So a turn lapses after this long,
# unless its program is running. A slow compilation thus lets in one more thread, which is harmless.
_LAPSE_SECONDS = 30.0


class _Turn:
    """A lock that a thread may take or end any number of times."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holder: int | None = None
        self._lapses_at = 0.0

    def take(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self._holder not in (None, thread) and time.monotonic() < self._lapses_at:
                self._changed.wait(_LAPSE_SECONDS)
            self._holder, self._lapses_at = thread, time.monotonic() + _LAPSE_SECONDS

    def end(self, results: Any) -> None:
        thread = threading.get_ident()
        with self._changed:
            if self._holder == thread:
                self._lapses_at = float("inf")
        try:
            for result in jax.tree.leaves(results):
                if isinstance(result, jax.Array):
                    result.block_until_ready()
        finally:
            with self._changed:
                if self._holder == thread:
                    self._holder = None
                    self._changed.notify()


_turn = _Turn()


def in_turn(function: Callable[..., Any], *arrays: Any) -> Any:
    """``function(*arrays)``, for a function that launches a program."""
    results = None
    try:
        if is_tracing():
            return _marked(function(*_marked(arrays, takes=True)), takes=False)
        _turn.take()
        results = function(*arrays)
        return results
    finally:
        _turn.end(results)


def is_tracing() -> bool:
    """Whether any transformation is under way, such as ``jit``, or ``grad`` without it."""
    try:
        jax.sharding.get_mesh()
    except ValueError:
        return True
    return False


def _marked(tree: Any, takes: bool) -> Any:
    return jax.tree.map(lambda array: _mark.bind(array, takes=takes), tree)


_mark = Primitive("jaxmg_turn")
_mark.def_abstract_eval(lambda array, takes: array)
mlir.register_lowering(_mark, lambda _, array, takes: [array])
batching.defvectorized(_mark)


@_mark.def_impl
def _(array: Any, takes: bool) -> Any:
    if takes:
        _turn.take()
    else:
        _turn.end(array)
    return array


def _transposed(cotangent: Any, _: Any, takes: bool) -> list[Any]:
    return [_mark.bind(cotangent, takes=not takes)]


ad.deflinear2(_mark, _transposed)
