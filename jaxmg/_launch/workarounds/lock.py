"""A lock, so that one program at a time runs on several CPU devices. Each is waited for.

XLA's CPU client admits 32 programs to a device. Further ones wait in the threads that the first
need to reach their collectives, which is a deadlock. It makes no difference whether many threads
launch them or one that never waits.

Under ``grad`` JAX launches the backward program itself, after our call has returned. So a call
stands between two identities, which take and release the lock when they are evaluated eagerly, and
swap places when they are transposed. In a compiled program they are nothing.
"""

import threading
import time
from collections.abc import Callable

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxmg._core.types import Result, Tree

# An exception in a backward pass skips the release. So the lock lapses after this long,
# unless its program is running. A slow compilation thus lets in one more thread, which is harmless.
_LAPSE_SECONDS = 30.0


class _Lock:
    """A lock that a thread may take or release any number of times."""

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

    def release(self, results: object) -> None:
        thread = threading.get_ident()
        with self._changed:
            if self._holder == thread:
                self._lapses_at = float("inf")
        try:
            for result in jax.tree.leaves(results):
                if isinstance(result, Array):
                    result.block_until_ready()
        finally:
            with self._changed:
                if self._holder == thread:
                    self._holder = None
                    self._changed.notify()


_lock = _Lock()


def locked(
    function: Callable[..., Result], *arrays: object, before: Callable[..., None] = lambda *_: None
) -> Result:
    """``function(*arrays)``, which launches a program. If it does so now, ``before`` runs first."""
    results = None
    try:
        if is_tracing():
            return _marked(function(*_marked(arrays, takes=True)), takes=False)
        _lock.take()
        before(*arrays)
        results = function(*arrays)
        return results
    finally:
        _lock.release(results)


def is_tracing() -> bool:
    """Whether any transformation is under way, such as ``jit``, or ``grad`` without it."""
    try:
        jax.sharding.get_mesh()
    except ValueError:
        return True
    return False


def _marked(tree: Tree, takes: bool) -> Tree:
    return jax.tree.map(lambda x: x if isinstance(x, jax.Ref) else _mark.bind(x, takes=takes), tree)


_mark = Primitive("jaxmg_lock")
_mark.def_abstract_eval(lambda array, takes: array)
mlir.register_lowering(_mark, lambda _, array, takes: [array])
batching.defvectorized(_mark)


@_mark.def_impl
def _(array: Array, takes: bool) -> Array:
    if takes:
        _lock.take()
    else:
        _lock.release(array)
    return array


def _transposed(cotangent: Array, _: object, takes: bool) -> list[Array]:
    return [_mark.bind(cotangent, takes=not takes)]


ad.deflinear2(_mark, _transposed)
