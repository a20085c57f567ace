"""Times each stage of the eigensolver by itself, in float64 on 2 CPU devices."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._algorithms.eigh.back_transform import apply_band_reflectors, apply_sweeps
from jaxmg._algorithms.eigh.divide_conquer import SplitVectors, solve_tridiagonal
from jaxmg._algorithms.eigh.to_band import (
    Panels,
    choose_band_width,
    distribute_padded,
    reduce_to_band,
)
from jaxmg._algorithms.eigh.to_tridiagonal import reduce_to_tridiagonal
from jaxmg._kernels.choice import kernels_for
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix
from problems import by_rows, hermitian, timed, use_cpu_devices, verify_eigenpairs

DEVICES, AXES = 2, ("x",)
STAGES = (
    "dense to band",
    "band to tridiagonal",
    "divide and conquer",
    "back through the sweeps",
    "back through the panels",
)


def on_each_device(function: Callable) -> Callable:
    """Every array is kept as the devices' copies end to end."""
    mesh = by_rows().mesh
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    )


def run_stages(
    columns: jax.Array, layout: Layout, timer: Callable = timed
) -> Iterator[tuple[float, Any]]:
    """The seconds and results of each of `STAGES`, for a matrix stored a column to a row.

    The results are the band; T's diagonals; the values and T's split vectors; the band's vectors;
    and the values and vectors. Large arrays are let go as soon as they have been used.
    """
    mesh, dtype, where = by_rows().mesh, columns.dtype, (layout, AXES)
    with kernels_for(mesh, dtype):
        b = choose_band_width(layout)

    def stage(function: Callable, *arguments: Any) -> tuple[float, Any]:
        with kernels_for(mesh, dtype):
            program = on_each_device(function).lower(*arguments).compile()
        return timer(program, *jax.block_until_ready(arguments))

    def to_band(rows: jax.Array) -> tuple:
        square = Distribution.square(*where)
        band, panels = reduce_to_band(
            distribute_padded(DistMatrix(rows, square.in_columns), b, square), b
        )
        return band, panels.reflectors, panels.tau

    def back_to_dense(x: jax.Array, reflectors: DistMatrix, tau: jax.Array) -> jax.Array:
        return apply_band_reflectors(x, Panels(reflectors, tau, b))

    def back_to_band(z: SplitVectors, sweeps: jax.Array) -> jax.Array:
        return apply_sweeps(z, sweeps, *where)

    seconds, (band, *panels) = stage(to_band, columns)
    del columns
    yield seconds, band
    seconds, (d, e, sweeps) = stage(lambda x: reduce_to_tridiagonal(x, *where, True), band)
    yield seconds, (d, e)
    seconds, (w, z) = stage(lambda d, e: solve_tridiagonal(d, e, *where, range(layout.size)), d, e)
    w = jax.device_get(w)[: layout.size]
    yield seconds, (w, z)
    seconds, x = stage(back_to_band, z, sweeps)
    del z, sweeps
    yield seconds, x
    seconds, v = stage(back_to_dense, x, *panels)
    del x, panels
    yield seconds, (w, v)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=6144)
    size = parser.parse_args().size
    use_cpu_devices(DEVICES)
    layout = Layout(size, jaxmg.choose_tile_size(size, DEVICES), DEVICES)
    a = hermitian(size, "float64")
    stages = run_stages(jax.device_put(a, by_rows()), layout)
    for title in STAGES:
        seconds, results = next(stages)
        print(f"{title:28}{seconds:6.2f} s", flush=True)
    w, v = jax.device_get(results)
    verify_eigenpairs(a, (w, v.T))


if __name__ == "__main__":
    main()
