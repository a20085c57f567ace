"""What a 32-bit factor saves and what rcond costs, in float64 on 2 CPU devices."""

import argparse

import jax
import numpy as np

from problems import PROBLEMS, by_rows, compiled, timed, use_cpu_devices

VARIANTS = {"plain": {}, "rcond": {"return_rcond": True}, "float32": {"factor_dtype": "float32"}}


def residual_ratio(a: np.ndarray, x: np.ndarray) -> float:
    """LAPACK's, for a right-hand side of ones."""
    unit = len(a) * np.finfo(a.dtype).eps
    return np.abs(a @ x - 1).sum() / (unit * np.linalg.norm(a, 1) * np.abs(x).sum())


def of_condition(size: int, condition: float) -> np.ndarray:
    """Positive definite: a diagonal matrix, turned by one reflector."""
    w, v = np.geomspace(1, 1 / condition, size), np.random.default_rng(0).standard_normal(size)
    v /= np.linalg.norm(v)
    half = np.outer(v, (v @ (w * v)) * v - w * v)
    return np.diag(w) + 2 * (half + half.T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    use_cpu_devices(2)
    for name in ("potrs", "gesv"):
        a = PROBLEMS[name].matrix(options.size, "float64")
        sharded = jax.device_put(a, by_rows())
        programs = [compiled(PROBLEMS[name].ours, sharded, **how) for how in VARIANTS.values()]
        rounds = [[timed(each, sharded)[0] for each in programs] for _ in range(options.rounds)]
        seconds = np.min(rounds, 0)
        for title, program, time in zip(VARIANTS, programs, seconds, strict=True):
            ratio = residual_ratio(a, np.asarray(jax.tree.leaves(program(sharded))[0]))
            print(f"{name:6}{title:8}{time:6.2f} s, {time / seconds[0]:.2f}, residual {ratio:.1e}")
        hard = of_condition(options.size, 1e12)
        ratio = residual_ratio(hard, np.asarray(programs[-1](jax.device_put(hard, by_rows()))))
        print(f"{name:6}float32 at condition 1e12: residual {ratio:.1e}", flush=True)


if __name__ == "__main__":
    main()
