"""The trips of the loops of `eigsh`, from a real run of its iteration on a small diagonal matrix.

The time model takes them from here, since the data decide them. The stand-in has the same number
of strips, and the same shares of wanted and of spare vectors. So each of its filters damps the same
part of the spectrum, and needs about the same degree.
"""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from jaxmg._algorithms.subspace import blocks, chebyshev, iteration
from jaxmg._algorithms.subspace.convergence import Tolerance
from jaxmg._algorithms.subspace.operators import Hermitian
from jaxmg._algorithms.subspace.sizes import Sizes, sizes_for
from jaxmg._core.varying import cond, while_loop
from jaxmg._matrix import Grid
from partial_problems import CHASE_SIZE, CHASE_TOLERANCE, chase_count, free_electrons
from problems import use_cpu_devices

Course = dict[str, list[int]]  # the trips of each run of a loop, or whether a branch was taken

ROUNDS, DEGREES, PASSES, BOUNDS = "rounds", "filter", "Cholesky_QR", "Lanczos"
_LOOPS = {ROUNDS: iteration, DEGREES: chebyshev, PASSES: blocks}
_STRIP = 24  # of the stand-in


@contextlib.contextmanager
def _replacing(loop: Callable, choice: Callable) -> Iterator[None]:
    """The iteration's `while_loop` and `cond`, by functions that take a name first."""
    with contextlib.ExitStack() as stack:
        for name, module in _LOOPS.items():
            stack.enter_context(
                mock.patch.object(module, "while_loop", functools.partial(loop, name))
            )
        stack.enter_context(mock.patch.object(iteration, "cond", functools.partial(choice, BOUNDS)))
        yield


def with_named_loops() -> contextlib.AbstractContextManager[None]:
    """Programs that are traced here have the names of a `Course` as scopes, and no other change."""

    def named(control: Callable, name: str, *arguments: Any) -> Any:
        with jax.named_scope(name):
            return control(*arguments)

    return _replacing(functools.partial(named, while_loop), functools.partial(named, cond))


def _recording(course: Course) -> contextlib.AbstractContextManager[None]:
    def record(name: str, count: jax.Array) -> None:
        jax.debug.callback(lambda count: course[name].append(int(count)), count, ordered=True)

    def loop(name: str, goes_on: Callable, step: Callable, first: Any) -> Any:
        trips, last = while_loop(
            lambda x: goes_on(x[1]), lambda x: (x[0] + 1, step(x[1])), (0, first)
        )
        record(name, trips)
        return last

    def choice(name: str, holds: jax.Array, *branches: Callable) -> Any:
        record(name, holds)
        return cond(holds, *branches)

    return _replacing(loop, choice)


def sizes_of(size: int, devices: int) -> Sizes:
    if not (sizes := sizes_for(size, chase_count(size), devices, has_fallback=False)):
        raise ValueError(f"eigsh does not iterate at N = {size} on {devices} devices.")
    return sizes


def course_of(size: int, sizes: Sizes, strip: int = _STRIP) -> Course:
    """From a random start, on the spectrum of `free_electrons`."""
    scale, course = min(1, strip / sizes.strip), {name: [] for name in (*_LOOPS, BOUNDS)}
    small = sizes._replace(wanted=round(scale * sizes.wanted), strip=min(strip, sizes.strip))
    w = jnp.asarray(free_electrons(round(scale * size)))
    operator = Hermitian(blocks.Space(len(w), Grid((), 1, 1)), w.dtype, lambda x: x * w)
    tolerance = Tolerance(jnp.asarray(CHASE_TOLERANCE), jnp.zeros(()))
    with _recording(course):
        solve = functools.partial(iteration.lowest_pairs, operator, small, None, tolerance)
        found = jax.jit(solve)(jnp.int32(0))
    jax.effects_barrier()
    error = abs(found.ritz.values - w[: small.block])[: small.wanted].max()
    assert found.status == 0, "the stand-in did not converge"
    assert error < CHASE_TOLERANCE, "the stand-in gave other values"
    return course


def summary(course: Course, sizes: Sizes) -> str:
    (rounds,) = course[ROUNDS]
    products = sizes.strip * sum(course[DEGREES]) + rounds * sizes.block
    return (
        f"{sizes.wanted} pairs in {sizes.strips} strips of {sizes.strip}: {rounds} rounds, "
        f"{products:,} products with a vector, {sum(course[PASSES])} passes of Cholesky QR, "
        f"Lanczos in {sum(course[BOUNDS])} of the rounds"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=CHASE_SIZE)
    parser.add_argument("--devices", type=int, default=16)
    parser.add_argument("--strip", type=int, default=_STRIP, help="of the stand-in")
    options = parser.parse_args()
    use_cpu_devices(1)
    sizes = sizes_of(options.size, options.devices)
    course = course_of(options.size, sizes, options.strip)
    print(summary(course, sizes), f"degrees: {course[DEGREES]}", sep="\n")


if __name__ == "__main__":
    main()
