"""The compiled programs that are kept between calls, and the bound on them.

JAX keeps what it has traced and compiled for a function, its derivatives and batched forms
included, for as long as that function lives. So this module holds the only lasting reference to
each jitted function, and drops those that have not been used for longest.

On CPUs each of a program's kernels takes memory mappings, hundreds in all, and XLA crashes when
Linux grants no more. One function may stand for any number of programs, so the mappings are
counted and not estimated.
"""

import collections
import functools
import gc
import threading
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
from jax.stages import Lowered, Wrapped

_MOST_FUNCTIONS = 1024
_USUAL_MAPPING_LIMIT = 65530  # a higher one is ignored, so that this bounds memory too
_COMPILATION = "/jax/core/compile/backend_compile_duration"


class Kept:
    """Stands for a jitted function, which is made again if it has been dropped."""

    def __init__(self, make: Callable[[], Wrapped]) -> None:
        self.make = make

    @property
    def __call__(self) -> Wrapped:
        """Calling this object calls the jitted function directly, so tracebacks leave it out."""
        return _cache.function(self)

    def lower(self, *arrays: object) -> Lowered:
        return _cache.function(self).lower(*arrays)


def kept(make: Callable[..., Any]) -> Callable[..., Kept]:
    """Like ``functools.cache``, for a ``make`` that returns ``jax.jit`` of a new function."""

    @functools.lru_cache(maxsize=_MOST_FUNCTIONS)
    @functools.wraps(make)
    def find(*key: Hashable) -> Kept:
        return Kept(functools.partial(make, *key))

    return find


class _Cache:
    def __init__(self) -> None:
        self._functions: collections.OrderedDict[Kept, Wrapped] = collections.OrderedDict()
        self._lock = threading.RLock()  # a finaliser may call a routine
        self._may_have_grown = False
        self._others_mappings = 0  # those that were left when every function had been dropped

    def note(self, event: str, *_: object, **__: object) -> None:
        """Counting takes milliseconds, so it waits until JAX has compiled something."""
        if event == _COMPILATION:
            self._may_have_grown = True

    def function(self, key: Kept) -> Wrapped:
        with self._lock:
            if key in self._functions:
                self._functions.move_to_end(key)
            if self._may_have_grown:
                self._may_have_grown = False
                self._free_mappings()
            if key not in self._functions:
                self._functions[key] = key.make()
                self._keep_newest(_MOST_FUNCTIONS)
            return self._functions[key]

    def _keep_newest(self, count: int) -> None:
        while len(self._functions) > count:
            self._functions.popitem(last=False)

    def _free_mappings(self) -> None:
        """Leaves free a quarter of the mappings that the rest of the process does not need."""
        used, limit = count_mappings(), mapping_limit()
        self._others_mappings = min(self._others_mappings, used)
        while used > limit - (limit - self._others_mappings) // 4:
            if not self._functions:
                self._others_mappings = used
                _warn_if_few_are_left(used, limit)
                return
            self._keep_newest(len(self._functions) * 3 // 4)
            gc.collect()  # JAX's objects have cycles
            used = count_mappings()


def count_mappings() -> int:
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:  # not Linux
        return 0


def mapping_limit() -> int:
    try:
        return min(int(Path("/proc/sys/vm/max_map_count").read_text()), _USUAL_MAPPING_LIMIT)
    except OSError:
        return _USUAL_MAPPING_LIMIT


def _warn_if_few_are_left(used: int, limit: int) -> None:
    if used > 0.9 * limit:
        warnings.warn(
            f"This process has {used} memory mappings, and XLA crashes if it reaches Linux's "
            "vm.max_map_count. They are not jaxmg's to free. If your own jitted functions have "
            "been compiled for many shapes, call jax.clear_caches() now and then.",
            RuntimeWarning,
            stacklevel=1,
        )


_cache = _Cache()
jax.monitoring.register_event_duration_secs_listener(_cache.note)
