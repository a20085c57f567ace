"""For tests of what happens when the CUDA forms are first used."""

import contextlib
import functools
import re
import threading

import jax
import pytest

from jaxmg._kernels import choice
from jaxmg._kernels.cuda import readiness

_era = jax.make_user_context(default_value=None)


@contextlib.contextmanager
def first_use():
    """Hides what this process has built, tested, traced and warned of, and then restores it.

    Handles and modules belong to the extension, and stay.
    """
    with pytest.MonkeyPatch.context() as patch, _era(object()):
        for name in ("_obstacle", "_install", "_any_loads_lazily"):
            patch.setattr(readiness, name, functools.cache(getattr(readiness, name).__wrapped__))
        patch.setattr(choice, "_first_warning", threading.Lock())
        yield


def handlers_in(lowered, form):
    """The kernels for which a program calls a handler of the "cpu" or the "cuda" form."""
    return set(re.findall(rf"custom_call @jaxmg_{form}_(\w+)", lowered.as_text()))
