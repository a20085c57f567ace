"""Keeps the settings of a trace for a rule or a lowering, which may run after they were left."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from jaxmg._core.numerics import standard_promotion

Settings = tuple[tuple[Callable, Hashable], ...]  # each of JAX's contexts, with its value


def saved(*contexts: Any) -> Settings:
    return tuple((context, context.value) for context in contexts)


@contextlib.contextmanager
def restored(settings: Settings) -> Iterator[None]:
    with contextlib.ExitStack() as stack, standard_promotion():
        for context, value in settings:
            stack.enter_context(context(value))
        yield
