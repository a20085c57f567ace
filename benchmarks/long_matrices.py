"""How the time and the memory of a tall matrix grow with its length, in float64 on CPU devices."""

import argparse

import jax

import jaxmg
from problems import by_rows, compiled, shards_beyond_input, timed, use_cpu_devices

ROUTINES = {"gels": lambda a: jaxmg.gels(a, a[:, 0]), "polar": jaxmg.polar, "gesvd": jaxmg.gesvd}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="and ten times as many")
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--devices", type=int, default=8)
    options = parser.parse_args()
    use_cpu_devices(options.devices)
    make = jax.jit(jax.random.uniform, static_argnums=1, out_shardings=by_rows())
    for name, routine in ROUTINES.items():
        seconds, shards = [], []
        for rows in (options.rows, 10 * options.rows):
            a = make(jax.random.key(0), (rows, options.columns))
            program = compiled(routine, a)
            seconds.append(min(timed(program, a)[0] for _ in range(3)))
            shards.append(shards_beyond_input(program, a))
        (short, long), (few, many) = seconds, shards
        print(f"{name:6}{short:6.2f} s and {long:.2f} s, ratio {long / short:.1f};", end=" ")
        print(f"{few:.2f} and {many:.2f} shards, ratio {10 * many / few:.1f}", flush=True)


if __name__ == "__main__":
    main()
