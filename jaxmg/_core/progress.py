"""The stages of a routine: their names in a profile, and their progress bars."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmg._core.types import Arguments, Result

if TYPE_CHECKING:
    from tqdm import tqdm


# It is part of jit's cache key, so a program that is traced outside `progress` has no callback.
shows_progress = jax.make_user_context(default_value=False)

# By a stage's name and its count of steps: its open bar, the steps that it has reported, and those
# that it had yet to report when its bar finished. XLA may run the callbacks in any order.
_bars: dict[tuple[str, int], "tqdm"] = {}
_reported: dict[tuple[str, int], set[int]] = {}
_overdue: dict[tuple[str, int], collections.Counter[int]] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """A context whose calls show a bar for each stage, in a terminal or a notebook.

    It acts on the calls that are traced within it, which compile anew and report each step to the
    host. Of several processes, all must enter it, and that of the mesh's first device draws. On
    leaving, it waits for the calls to finish.
    """
    try:
        with shows_progress(True):
            yield
    finally:
        jax.effects_barrier()
        with _lock:
            while _bars:  # those of stages that failed
                _bars.popitem()[1].close()
            _reported.clear()
            _overdue.clear()


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    """A context, or a decorator, that names a stage in JAX's profiler."""
    with jax.named_scope(name.replace(" ", "_")):
        yield


def report(name: str, done: ArrayLike, total: ArrayLike, after: Array | None = None) -> None:
    """Moves the bar of a stage, if there are bars, once ``after`` has been computed.

    A stage reports each of its steps from 1 to ``total`` once, and may announce itself with 0.
    """
    if not shows_progress.value:
        return
    axes = jax.sharding.get_abstract_mesh().manual_axes
    device = lax.axis_index(axes) if axes else 0
    witness = 0 if after is None or after.size == 0 else after[(0,) * after.ndim]
    draw = functools.partial(_draw, name)
    jax.debug.callback(draw, device, jnp.minimum(done, total), total, witness)


def _draw(name: str, *numbers: ArrayLike) -> None:
    from tqdm.auto import tqdm

    # Arithmetic on JAX's arrays would wait for the program, which is waiting for this callback.
    device, done, total = (int(np.asarray(x)) for x in numbers[:3])
    if device != 0:
        return
    key = name, total
    with _lock:
        overdue = _overdue.setdefault(key, collections.Counter())
        if overdue[done]:
            overdue[done] -= 1
            return
        if key not in _bars:
            _bars[key], _reported[key] = tqdm(desc=name, total=total, unit="step"), set()
        _bars[key].update(max(done - _bars[key].n, 0))
        _reported[key].add(done)
        if done == total:
            _bars.pop(key).close()
            overdue.update(set(range(total)) - _reported.pop(key))


def in_one_step(name: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes a stage of a function that calls a library, and whose first argument is an array."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def reported(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            report(name, 0, 1, after=jax.tree.leaves(arguments)[0])
            with stage(name):
                results = function(*arguments, **options)
            report(name, 1, 1, after=jax.tree.leaves(results)[0])
            return results

        return reported

    return decorate
