"""Counts what each of 8 GPUs would queue for syevd, potrs and gesv in float64. It needs no GPU.

The CUDA handlers run behind their test double, which checks and counts calls but computes nothing.
Eight shards of a large matrix would not fit one host, so each device runs alone, with stand-ins
for its collectives. That changes the matrix, but a handler's work depends only on its windows.
The counts are first compared with those of the public routines on 8 devices, at a small order.

XLA's own launches, collectives and waits are left out: for_h100s.py counts those. The flops leave
out the leaves of divide and conquer, and all that is O(N^2).
"""

import argparse
import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxmg
from jaxmg._algorithms.eigh import divide_conquer
from jaxmg._backends import xla
from jaxmg._core import collectives
from jaxmg._core.integers import ceil_div
from jaxmg._kernels import platforms
from jaxmg._kernels.choice import as_on_gpus, kernels_for
from jaxmg._kernels.dense import Triangle
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from problems import PROBLEMS, by_rows, use_cpu_devices

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cuda_double import double

PARTS, AXES, ROUTINES = 8, ("x",), ("syevd", "potrs", "gesv")
LARGE = 512  # the shortest side of a product that the double counts as large
BLAS, SOLVER = ("cublasDgemm_v2", "cublasDtrsm_v2"), ("cusolverDnDpotrf", "cusolverDnDgetrf")
LIBRARY_FLOPS = tuple(f"{name} flops" for name in double.ROUTINES)
COUNTERS = (
    *("handlers", "waits", "large gemm flops"),
    *(*BLAS, *SOLVER, *double.KERNELS, *LIBRARY_FLOPS),
)


def counts_of(program: Callable, *arguments: Any) -> list[Counter]:
    """What a dry run adds to the counters of each device."""

    def read() -> list[Counter]:
        return [Counter({name: double.count(name, i) for name in COUNTERS}) for i in range(PARTS)]

    before = read()
    with double.settings(dry=1):
        jax.block_until_ready(program(*arguments))
    double.assert_clean()
    return [new - old for new, old in zip(read(), before, strict=True)]


def together(routine: str, layout: Layout) -> list[Counter]:
    """A dry solve changes nothing, so only the identity passes the routine's own verification."""
    a = jax.device_put(np.eye(layout.size), by_rows())
    program = jax.jit(lambda a: PROBLEMS[routine].ours(a, T_A=layout.tile, backend="xla"))
    return counts_of(program.lower(a).compile(), a)


def in_backend(routine: str, layout: Layout) -> Any:
    """The calls that a routine makes of its backend, for one right-hand side."""
    distribution = Distribution.square(layout, AXES)
    if routine == "syevd":
        return xla.syevd(jnp.zeros((layout.block, layout.size)), distribution, range(layout.size))
    factorise = xla.potrf if routine == "potrs" else xla.getrf
    factor, *_ = factorise(jnp.zeros(distribution.packed_shape), distribution)
    triangles = {
        "potrs": (Triangle(True), Triangle(True, adjoint=True)),
        "gesv": (Triangle(True, unit_diagonal=True), Triangle(False)),
    }
    return xla.substitute(factor, jnp.ones((1, layout.size)), triangles[routine], True)


@contextlib.contextmanager
def stand_ins(position: jax.Array, merges: Counter) -> Iterator[None]:
    """Collectives that keep their shapes, and merges whose flops are added up but not done."""

    def unchanged(arrays: Any, *_: Any) -> Any:
        return arrays

    def merge_strip(merged: jax.Array, z: jax.Array, u: jax.Array, _: jax.Array) -> jax.Array:
        (_, half, rows), (_, width, order) = z.shape, u.shape
        flops = 2 * u.size * rows * ceil_div(order, width)  # of all the strips of this level
        merges.update({"all": flops, "large": flops * (min(width, half, rows) >= LARGE)})
        return merged

    lax = SimpleNamespace(
        axis_index=lambda _: position,
        all_gather=lambda part, _: jnp.stack([part] * PARTS),
        **dict.fromkeys(("psum", "pmax", "pmin", "all_to_all"), unchanged),
    )
    with (
        mock.patch.object(collectives, "lax", lax),
        mock.patch.object(divide_conquer, "merge_strip", merge_strip),
    ):
        yield


def alone(routine: str, layout: Layout, devices: list[int]) -> Iterator[tuple[Counter, Counter]]:
    """For each device, the double's counts and the flops of the merges."""
    merges: Counter = Counter()

    def program(position: jax.Array) -> Any:
        with stand_ins(position, merges):
            return in_backend(routine, layout)

    compiled = jax.jit(program).lower(np.int32(0)).compile()
    for device in devices:
        yield counts_of(compiled, np.int32(device))[0], merges


def own_flops(routine: str, layout: Layout) -> float:
    """One device's, in the panel QR with its T, in the chase, and on the way back through it."""
    b, square = platforms.CUDA.band_widths[0], layout.size**2
    return square * (1.5 * b / PARTS + 6 * b + 2 * layout.block) if routine == "syevd" else 0


def default_layout(routine: str, size: int) -> Layout:
    return Layout.fitted(size, jaxmg.choose_tile_size(size, PARTS, routine, platform="gpu"), PARTS)


def check_method(routine: str, layout: Layout) -> None:
    found = [counts for counts, _ in alone(routine, layout, list(range(PARTS)))]
    for device, (one, real) in enumerate(zip(found, together(routine, layout), strict=True)):
        if one != real or not real["handlers"]:
            sys.exit(f"{routine} on device {device} counts {one} alone, but {real} in company")


def report(routine: str, layout: Layout, devices: list[int]) -> None:
    for device, (counts, merges) in zip(devices, alone(routine, layout, devices), strict=True):
        groups = (["handlers"], ["waits"], BLAS, SOLVER, double.KERNELS, LIBRARY_FLOPS)
        *calls, in_libraries = (sum(counts[name] for name in group) for group in groups)
        large = counts["large gemm flops"]
        flops = in_libraries + own_flops(routine, layout) + merges["all"]
        print(
            f"{routine:6}{layout.tile:5}{device:7}",
            *(f"{count:9}" for count in calls),
            f"{in_libraries / 1e12:9.2f}{large / in_libraries:7.1%}",
            f"{flops / 1e12:9.2f}{(large + merges['large']) / flops:7.1%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routines", nargs="*", default=ROUTINES)
    parser.add_argument("--size", type=int, default=32768)
    parser.add_argument("--devices", type=int, nargs="+", default=list(range(PARTS)))
    parser.add_argument("--check-size", type=int, default=2048, help="a multiple of 8")
    options = parser.parse_args()
    use_cpu_devices(PARTS)
    double.install()
    # The devices are made ready here, since their self-test would fail in a dry run.
    with as_on_gpus(True), jaxmg.kernel_form("native"), kernels_for(by_rows().mesh, np.dtype("f8")):
        for routine in options.routines:
            check_method(routine, default_layout(routine, options.check_size))
        print(f"At N = {options.check_size}, each device counts the same alone as in company.")
        print(f"N = {options.size}. A large product has every side {LARGE} or more.")
        print(f"{'in libraries':>85}{'in all':>17}")
        print(
            f"{'T_A':>11}{'device':>7}",
            *(f"{name:>9}" for name in ("handlers", "waits", "cuBLAS", "cuSOLVER", "launches")),
            *[f"{'Tflop':>9}{'large':>7}"] * 2,
            flush=True,
        )
        for routine in options.routines:
            report(routine, default_layout(routine, options.size), options.devices)


if __name__ == "__main__":
    main()
