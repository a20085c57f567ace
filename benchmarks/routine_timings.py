"""Times whole routines for `make gpu-bench`. Matrices are made and checked on the devices.

A GPU idles while XLA compiles, so the programs of several calls are compiled side by side, before
any of them is timed.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxmg
from gpu import forms
from partial_problems import few_dense_pairs, few_pairs, few_triplets, free_electrons
from problems import EVERY_PROBLEM, NOT_HERMITIAN, timed

LONG_SECONDS = 10  # beside this, what a first call spends on loading kernels is small
LIMIT = 30  # in sqrt(N) eps
# The fallback would hide an iteration that stalls.
PARTIAL = {
    "eigsh": functools.partial(few_pairs, fallback=False),
    "subset": few_dense_pairs,
    "svds": functools.partial(few_triplets, fallback=False),
}


class Call(NamedTuple):
    routine: str
    size: int
    dtype: str
    contender: str  # a backend, "default" or "jnp.linalg"
    devices: int

    @property
    def input(self) -> jax.ShapeDtypeStruct:
        mesh = jax.sharding.Mesh(jax.devices()[: self.devices], ("x",))
        by_rows = jax.NamedSharding(mesh, jax.P("x"))
        return jax.ShapeDtypeStruct((self.size, self.size), self.dtype, sharding=by_rows)


class Programs(NamedTuple):
    make: Callable
    run: Callable
    error: Callable
    remark: str


def _spectrum(routine: str, size: int) -> np.ndarray:
    """It decides how long an iteration takes. The wanted values come first."""
    return 1 / np.arange(1, size + 1) if routine == "svds" else free_electrons(size)


def _with_spectrum(w: jax.Array) -> jax.Array:
    """A diagonal matrix, turned by one reflector."""
    v = jax.random.normal(jax.random.key(0), w.shape, w.dtype)
    v /= jnp.linalg.norm(v)
    u = 2 * ((w * v * v).sum() - w) * v
    return jnp.diag(w) + jnp.outer(v, u) + jnp.outer(u, v)


def maker(call: Call) -> Callable:
    """Of a matrix like those of problems.py, which take the host longer than a GPU's solve."""

    def make() -> jax.Array:
        if call.routine in PARTIAL:
            return _with_spectrum(jnp.asarray(_spectrum(call.routine, call.size), call.dtype))
        a = jax.random.uniform(jax.random.key(0), call.input.shape, call.dtype, -0.5, 0.5)
        if call.routine in ("gesv", "gesvd", *NOT_HERMITIAN):
            return a
        shift = call.size if call.routine == "potrs" else 0
        return a + a.T + shift * jnp.eye(call.size, dtype=call.dtype)

    return jax.jit(make, out_shardings=call.input.sharding).lower().compile()


def _sylvester_of_one(a: jax.Array, **how: Any) -> jax.Array:
    """(A + sqrt(N)) X + X A = A"""
    return jaxmg.solve_sylvester(a + len(a) ** 0.5 * jnp.eye(len(a), dtype=a.dtype), a, a, **how)


def _general_sides(routine: str, a: jax.Array, results: Any, x: jax.Array) -> tuple[Any, Any]:
    """The two sides of an identity that the results satisfy."""
    match routine:
        case "expm":
            return a @ (results @ x), results @ (a @ x)
        case "eigvals":  # the traces of A^2, beside a term as large as theirs
            size = jnp.linalg.norm(a) ** 2
            return (results**2).sum().real + size, (a * a.T).sum() + size
        case "geev":
            w, v = results
            return (x @ a).astype(v.dtype) @ v, (x.astype(v.dtype) @ v) * w
        case "solve_sylvester":
            return a @ (results @ x) + len(a) ** 0.5 * (results @ x) + results @ (a @ x), a @ x
    t, z = results
    return z @ (t @ (x @ z)), a @ x


def _partial_errors(routine: str, a: jax.Array, results: Any) -> list[jax.Array]:
    """The matrix has norm 1."""
    u, s, vh = results if routine == "svds" else (results[1], results[0], results[1].T)
    x, norm = jnp.cos(jnp.arange(len(s), dtype=a.dtype)), jnp.linalg.norm
    misses = a @ (x @ vh) - u @ (s * x), (u @ x) @ a - (s * x) @ vh, vh @ (x @ vh) - x
    of_values = abs(s - _spectrum(routine, len(a))[: len(s)].astype(s.dtype)).max()
    return [of_values, *(norm(miss) / norm(x) for miss in misses)]


def error(routine: str, a: jax.Array, results: Any) -> jax.Array:
    """By products with one vector, in sqrt(N) eps."""
    x, norm = jnp.sin(jnp.arange(len(a), dtype=a.dtype)), jnp.linalg.norm
    with jax.default_matmul_precision("highest"):
        if routine in ("potrs", "gesv"):
            errors = [norm(a @ results - 1) / (norm(a) * norm(results))]
        elif routine in PARTIAL:
            errors = _partial_errors(routine, a, results)
        elif routine in NOT_HERMITIAN:
            found, expected = _general_sides(routine, a, results, x)
            errors = [norm(found - expected) / norm(expected)]
        else:
            u, s, vh = (results[1], results[0], results[1].T) if routine == "syevd" else results
            pairs = [(u @ (s * (vh @ x)), a @ x), ((u @ (vh @ x)) @ u @ vh, x)]
            errors = [norm(found - expected) / norm(expected) for found, expected in pairs]
    return jnp.stack(errors).max() / (len(a) ** 0.5 * np.finfo(a.dtype).eps)


def require_small(error: Any) -> None:
    assert error < LIMIT, f"the error is {float(error):.2g} sqrt(N) eps"


def _function(call: Call) -> Callable:
    if call.contender == "jnp.linalg":
        return EVERY_PROBLEM[call.routine].in_jax
    how = {} if call.contender == "default" else {"backend": call.contender}
    special = PARTIAL | {"solve_sylvester": _sylvester_of_one}
    routine = special.get(call.routine) or EVERY_PROBLEM[call.routine].ours
    return functools.partial(routine, mesh=call.input.sharding.mesh, **how)


def _lower(call: Call) -> Callable[[], Programs]:
    """What remains of the compilation, which another thread may do."""
    start = time.monotonic()
    with forms.as_gpus_run("native" if call.contender == "xla" else "auto"):
        lowered = jax.jit(_function(call)).lower(call.input)
    tracing = time.monotonic() - start

    def finish() -> Programs:
        start = time.monotonic()
        program = lowered.compile()
        remark = f"{tracing:.0f} s to trace and {time.monotonic() - start:.0f} s to compile"
        if call.contender == "default":
            remark += ", on " + ("our" if "jaxmg_cuda_" in lowered.as_text() else "JAX's")
            remark += " kernels"
        results = jax.tree.map(
            lambda x, where: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where),
            lowered.out_info,
            program.output_shardings,
        )
        check = jax.jit(functools.partial(error, call.routine)).lower(call.input, results)
        return Programs(maker(call), program, check.compile(), remark)

    return finish


_compiled: dict[Call, Future[Programs]] = {}


def _programs(call: Call, later: Sequence[Call]) -> Programs:
    if later and call not in _compiled:
        with ThreadPoolExecutor() as pool:
            for each in (call, *later):
                with contextlib.suppress(Exception):  # it recurs below, in the row that it is of
                    _compiled[each] = pool.submit(_lower(each))
    # XLA tunes on the GPU while it compiles, so one that lacked room beside others may do alone.
    ahead = _compiled.pop(call, None)
    return ahead.result() if ahead and not ahead.exception() else _lower(call)()


def warm_timed(program: Callable, *arguments: Any) -> tuple[float, Any]:
    seconds, results = timed(program, *arguments)
    if seconds > LONG_SECONDS:
        return seconds, results
    del results
    again, results = timed(program, *arguments)
    return min(seconds, again), results


def measure(call: Call, later: Sequence[Call]) -> str:
    """The ``later`` calls are compiled beside this one, unless it has been beside another."""
    programs = _programs(call, later)
    a = programs.make().block_until_ready()
    seconds, results = warm_timed(programs.run, a)
    require_small(programs.error(a, results))
    return f"{seconds:.4g} {programs.remark}"
