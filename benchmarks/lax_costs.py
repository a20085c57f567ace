"""Counts what decides the speed of the lax kernels on GPUs: flops, launches and bytes sent.

It runs a routine's own program with the floating-point work replaced by counters. The index
arithmetic stays, so every loop runs as often as it would. Checks of the data pass, and other
integers that depend on it count as zero: nothing fails, and the secular solver, which is O(N^2),
takes no steps.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.sharding import PartitionSpec as P

from jaxmg._dispatch import lax_forms
from problems import PROBLEMS, by_rows, use_cpu_devices

ELEMENTWISE = {"add", "sub", "mul", "div", "integer_pow"}
LINEAR_ALGEBRA = {  # flops, from the shape (..., m, n) of the last operand
    "cholesky": lambda m, n: n**3 / 3,
    "lu": lambda m, n: m * n**2 - n**3 / 3,
    "geqrf": lambda m, n: 2 * m * n**2 - 2 * n**3 / 3,
    "eigh": lambda m, n: 14 / 3 * n**3,
}
PASSING_CHECKS = ("is_finite", "reduce_and")
# XLA fuses elementwise operations into those that store or reduce their results.
FUSION_ROOTS = ("dynamic_update_slice", "scatter", "reduce", "arg", "sort")
# Bytes that a device sends in a ring, over those of its operand.
SENT = {
    "psum": lambda p: 2 * (p - 1) / p,
    "pmax": lambda p: 2 * (p - 1) / p,
    "pmin": lambda p: 2 * (p - 1) / p,
    "all_gather": lambda p: p - 1,
    "all_to_all": lambda p: (p - 1) / p,
}


def is_floating(variable: Any) -> bool:
    return jnp.issubdtype(variable.aval.dtype, jnp.inexact)


def is_dropped(variable: Any) -> bool:
    """Trip counts depend only on integer scalars and vectors."""
    return is_floating(variable) or variable.aval.ndim > 1


def stand_in(variable: Any) -> jax.Array:
    aval = variable.aval
    return jnp.zeros(()) if is_dropped(variable) else jnp.zeros(aval.shape, aval.dtype)


def price(equation: core.JaxprEqn) -> np.ndarray:
    """The flops, launches and bytes sent of one operation."""
    name, avals = equation.primitive.name, [variable.aval for variable in equation.invars]
    result = equation.outvars[0].aval
    if name in SENT:
        size = sum(aval.size * aval.dtype.itemsize for aval in avals)
        return np.array([0, 1, size * SENT[name](jax.device_count())])
    if not any(map(is_floating, equation.invars)):
        return np.zeros(3)
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return np.array(
            [2.0 * result.size * math.prod(avals[0].shape[i] for i in contracted), 1, 0]
        )
    if name == "triangular_solve":
        return np.array([1.0 * result.size * avals[0].shape[-1], 1, 0])
    if name in LINEAR_ALGEBRA:
        *batch, m, n = avals[-1].shape
        return np.array([math.prod(batch) * LINEAR_ALGEBRA[name](m, n), 1, 0])
    flops = result.size if name in ELEMENTWISE else avals[0].size if name == "reduce_sum" else 0
    return np.array([flops, name.startswith(FUSION_ROOTS), 0], float)


def walk(program: Any, arguments: Sequence[Any], cost: Any) -> tuple[list[Any], Any]:
    """A jaxpr's results, and ``cost`` with that of the jaxpr added."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(variable: Any) -> Any:
        if is_dropped(variable):
            return stand_in(variable)
        value = variable.val if isinstance(variable, core.Literal) else values[variable]
        return jnp.asarray(value, variable.aval.dtype)

    for equation in jaxpr.eqns:
        results, cost = step(equation, list(map(read, equation.invars)), cost)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars)), cost


def step(equation: core.JaxprEqn, inputs: list[Any], cost: Any) -> tuple[Sequence[Any], Any]:
    name, params = equation.primitive.name, equation.params
    if name == "while":
        split, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return lax.while_loop(
            lambda state: walk(params["cond_jaxpr"], inputs[:split] + state[0], 0)[0][0],
            lambda state: walk(params["body_jaxpr"], inputs[split:fixed] + state[0], state[1]),
            (inputs[fixed:], cost),
        )
    if name == "scan":
        return scan(equation, inputs, cost)
    if name == "cond":
        branches = [lambda b=branch: walk(b, inputs[1:], cost) for branch in params["branches"]]
        return lax.switch(inputs[0], branches)
    if called := [params[key] for key in ("jaxpr", "call", "call_jaxpr") if key in params]:
        return walk(called[0], inputs, cost)

    cost = cost + price(equation)
    if name in SENT or any(map(is_dropped, (*equation.invars, *equation.outvars))):
        results = map(stand_in, equation.outvars)
        return [jnp.ones_like(r) if name in PASSING_CHECKS else r for r in results], cost
    results = equation.primitive.bind(*inputs, **params)
    return results if equation.primitive.multiple_results else [results], cost


def scan(equation: core.JaxprEqn, inputs: list[Any], cost: Any) -> tuple[Sequence[Any], Any]:
    """What a scan slices or stacks never decides a trip count here, so it counts as zero."""
    params = equation.params
    body, fixed, carried = params["jaxpr"], params["num_consts"], params["num_carry"]
    slices = list(map(stand_in, body.jaxpr.invars[fixed + carried :]))

    def iterate(_: Any, state: tuple) -> tuple:
        results, cost = walk(body, inputs[:fixed] + state[0] + slices, state[1])
        return results[:carried], cost

    carry, cost = lax.fori_loop(
        0, params["length"], iterate, (inputs[fixed : fixed + carried], cost)
    )
    return carry + list(map(stand_in, equation.outvars[carried:])), cost


def per_device_programs(jaxpr: core.Jaxpr) -> Iterator[core.Jaxpr]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "shard_map":
            yield equation.params["jaxpr"]
        elif equation.primitive.name == "jit":
            yield from per_device_programs(equation.params["jaxpr"].jaxpr)


def count(name: str, size: int, tile: int) -> np.ndarray:
    """A row of flops, launches and bytes sent for each device."""
    a = jax.ShapeDtypeStruct((size, size), "float64", sharding=by_rows())
    with lax_forms(True):
        traced = jax.make_jaxpr(lambda a: PROBLEMS[name].ours(a, T_A=tile, backend="xla"))(a)
    [program] = per_device_programs(traced.jaxpr)

    def run() -> jax.Array:
        return walk(program, list(map(stand_in, program.invars)), jnp.zeros(3))[1][None]

    mapped = jax.shard_map(run, mesh=by_rows().mesh, in_specs=(), out_specs=P("x"), check_vma=False)
    return np.asarray(jax.jit(mapped)())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=32768)
    parser.add_argument("--tile", type=int, default=256)
    parser.add_argument("--devices", type=int, default=8)
    options = parser.parse_args()
    use_cpu_devices(options.devices)

    print(f"N = {options.size}, T_A = {options.tile}, {options.devices} devices, float64")
    print(f"{'':8}{'flops / needed':>16}{'launches':>12}{'GB sent':>10}")
    for name, problem in PROBLEMS.items():
        flops, launches, sent = count(name, options.size, options.tile).T
        ratio = flops.sum() / (problem.flops * options.size**3)
        print(f"{name:8}{ratio:16.2f}{launches.max():12.0f}{sent.max() / 1e9:10.1f}", flush=True)


if __name__ == "__main__":
    main()
