"""Times each stage of the eigensolver by itself, in float64 on 2 CPU devices."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._backends.xla.eigh.back_transform import apply_band_reflectors, apply_sweeps
from jaxmg._backends.xla.eigh.divide_conquer import SplitVectors, solve_tridiagonal
from jaxmg._backends.xla.eigh.to_band import Panels, choose_band_width, reduce_to_band
from jaxmg._backends.xla.eigh.to_tridiagonal import reduce_to_tridiagonal
from jaxmg._layout import Layout
from problems import by_rows, hermitian, timed, use_cpu_devices, verify_eigenpairs

DEVICES, AXES = 2, ("x",)


def stage(title: str, function: Callable, *arguments: Any) -> Any:
    """Runs ``function`` on each device. Every array is kept as the devices' copies end to end."""
    mapped = jax.shard_map(
        function, mesh=by_rows().mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False
    )
    seconds, results = timed(jax.jit(mapped).lower(*arguments).compile(), *arguments)
    print(f"{title:28}{seconds:6.2f} s", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=6144)
    size = parser.parse_args().size
    use_cpu_devices(DEVICES)
    layout = Layout(size, jaxmg.choose_tile_size(size, DEVICES), DEVICES)
    b, where, a = choose_band_width(layout), (layout, AXES), hermitian(size, "float64")

    def to_band(rows: jax.Array) -> tuple:
        band, panels = reduce_to_band(rows, b, *where)
        return band, panels.packed, panels.tau

    def back_to_dense(x: jax.Array, packed: jax.Array, tau: jax.Array) -> jax.Array:
        return apply_band_reflectors(x, Panels(packed, tau, b), *where)

    def back_to_band(z: SplitVectors, sweeps: jax.Array) -> jax.Array:
        return apply_sweeps(z, sweeps, *where)

    band, *panels = stage("dense to band", to_band, jax.device_put(a, by_rows()))
    d, e, sweeps = stage(
        "band to tridiagonal", lambda x: reduce_to_tridiagonal(x, *where, True), band
    )
    w, z = stage("divide and conquer", lambda d, e: solve_tridiagonal(d, e, *where, True), d, e)
    x = stage("back through the sweeps", back_to_band, z, sweeps)
    v = stage("back through the panels", back_to_dense, x, *panels)
    verify_eigenpairs(a, (jax.device_get(w)[:size], jax.device_get(v).T))


if __name__ == "__main__":
    main()
