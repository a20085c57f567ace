"""The memory of a program's value and gradient with and without `distribute`. Nothing is run."""

import math
import re
from collections.abc import Callable

import jax

import jaxmg
from library_programs import PROGRAMS, Program
from problems import by_rows, shards_beyond_input, use_cpu_devices

DEVICES, SIZE = 8, 16384


def measure(function: Callable, program: Program) -> tuple[float, bool]:
    """The shards beyond the input, and whether a device's program has a whole matrix."""
    types = [
        jax.ShapeDtypeStruct(shape, float, sharding=by_rows() if shape == (SIZE, SIZE) else None)
        for shape in program.shapes(SIZE)
    ]
    compiled = jax.jit(function).lower(*types).compile()
    shapes = re.findall(r"\bf64\[([\d,]+)\]", compiled.as_text())
    largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
    matrix = jax.ShapeDtypeStruct((SIZE, SIZE), float)
    return shards_beyond_input(compiled, matrix), largest >= SIZE**2


def main() -> None:
    use_cpu_devices(DEVICES)
    print(f"Shards per device beyond the input, at N = {SIZE} on {DEVICES} devices")
    print(f"{'':12}{'JAX':>20}{'grad(distribute)':>20}{'distribute(grad)':>20}")
    for name, program in PROGRAMS.items():
        plain = jax.value_and_grad(program.function)
        ways = (
            plain,
            jax.value_and_grad(jaxmg.distribute(program.function)),
            jaxmg.distribute(plain),
        )
        cells = (measure(way, program) for way in ways)
        texts = (f"{shards:.1f}{', whole' * is_whole}" for shards, is_whole in cells)
        print(f"{name:12}", *(f"{text:>20}" for text in texts), sep="", flush=True)


if __name__ == "__main__":
    main()
