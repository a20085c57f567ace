"""How many eigenvalues each step of the QR algorithm finds, with the window that GPUs have.

The time model takes its usual course from here, since the data decide it.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxmg
from jaxmg._algorithms.general import qr_algorithm
from jaxmg._kernels.platforms import CUDA
from problems import general, use_cpu_devices

# From one sweep to the next, as shares of the window. Only the last is small enough for a sweep.
USUAL_COURSE = (0.44, 0.26, 0.22, 0.20, 0.19, 0.12)


def _sizes_on_gpus(size: int) -> qr_algorithm.Sizes:
    with mock.patch.object(qr_algorithm, "constants", return_value=CUDA):
        return qr_algorithm.Sizes.of(size, 2)


@contextmanager
def _changing_counts(change: Callable[[jax.Array, jax.Array], jax.Array]) -> Iterator[None]:
    original = qr_algorithm.deflate

    def deflate(similarity: object, end: jax.Array, sizes: object) -> tuple[object, ...]:
        *others, deflated = original(similarity, end, sizes)
        return *others, change(end, deflated)

    with mock.patch.object(qr_algorithm, "deflate", deflate):
        yield


@contextmanager
def in_the_usual_course(size: int) -> Iterator[None]:
    """Programs that are traced here have windows that the data do not decide. They cannot run."""
    window = _sizes_on_gpus(size).deflation
    found = np.cumsum(np.resize([int(share * window) for share in USUAL_COURSE], size))
    by_end = np.zeros(size + 1, np.int32)
    ends = size - np.r_[0, found[found < size]]
    by_end[ends] = -np.diff(ends, append=0)
    by_end[:window] = np.arange(window)
    never_splits = mock.patch.object(qr_algorithm, "_agreed_top", return_value=np.int32(0))
    with _changing_counts(lambda end, _: jnp.asarray(by_end)[end]), never_splits:
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--window-of", type=int, default=16384, help="the order that sets it")
    parser.add_argument("--dtype", default="complex128")
    options, counts = parser.parse_args(), []
    use_cpu_devices(1)

    def record(_: jax.Array, deflated: jax.Array) -> jax.Array:
        jax.debug.callback(lambda count: counts.append(int(count)), deflated)
        return deflated

    sizes = _sizes_on_gpus(options.window_of)
    with _changing_counts(record), mock.patch.object(qr_algorithm.Sizes, "of", return_value=sizes):
        a = general(options.size, options.dtype)
        jaxmg.geev(a, return_eigenvectors=False).block_until_ready()
    print(sizes, *counts)


if __name__ == "__main__":
    main()
