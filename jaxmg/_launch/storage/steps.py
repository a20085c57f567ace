"""The steps of reading and writing, which the processes take together."""

import contextlib
from collections.abc import Iterator

import jax

from jaxmg._launch import agreement
from jaxmg._matrix import Placement
from jaxmg._planning.meshes import outside_context_mesh


def in_any_process(placement: Placement, holds: bool) -> bool:
    return agreement.differ(placement, [holds]) or holds


@contextlib.contextmanager
def in_every_process(placement: Placement, step: str) -> Iterator[None]:
    """Waits for all processes to end a step. If it raises in one, it does so in all."""
    try:
        yield
    except Exception:
        agreement.differ(placement, [True])
        raise
    if agreement.differ(placement, [False]):
        raise RuntimeError(f"Another process failed while {step}. Its error says why.")


@contextlib.contextmanager
def on_single_devices() -> Iterator[None]:
    with outside_context_mesh(), jax.transfer_guard("allow"):
        yield
