"""On CPUs, data orders the collectives of a program. A loaded program keeps no other order."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from jaxmg._launch.workarounds.ordering import XLA_LOSES_THE_ORDER, ordered
from jaxmg._matrix.placement import Placement
from support.devices import AUTO, EXPLICIT, grid, line, per_device, run_python
from support.every_routine import ROUTINES
from support.matrices import gaussian
from support.order import races
from support.selection import full, slow
from support.twins import assert_close

needs_an_order = pytest.mark.skipif(not XLA_LOSES_THE_ORDER, reason="this XLA keeps the order")


@pytest.fixture(autouse=True)
def on_cpus():
    if jax.default_backend() != "cpu":
        pytest.skip("GPUs run their collectives in the order of the schedule")


def backwards(function):
    return jax.grad(lambda *x: sum(jnp.sin(y).sum() for y in jax.tree.leaves(function(*x))))


MODES = {
    "value": lambda function: function,
    "forwards": lambda function: lambda *x: jax.jvp(function, x, x),
    "backwards": backwards,
    "remat": lambda function: jax.grad(lambda x: jax.checkpoint(function)(x).sum()),
    "vmap": lambda function: lambda *x: jax.vmap(function)(*(jnp.stack([y, 2 * y]) for y in x)),
}


def independent_steps(x):
    """A sum, a loop and a branch. The loop's body has such steps too."""

    def repeated(step, x):
        return lax.fori_loop(0, 3, lambda _, x: step(x), x)

    def mixed(x):
        return jnp.sin(lax.psum(x, "x") * x)

    looped = repeated(lambda x: mixed(x) + repeated(mixed, x / 2), x)
    return mixed(2 * x) + looped + lax.cond(x.sum() < 1e9, mixed, jnp.cos, 3 * x)


@needs_an_order
@pytest.mark.parametrize(
    "mode",
    [pytest.param("value", marks=pytest.mark.quick), "backwards"]
    + [full(mode) for mode in ("forwards", "remat", "vmap")],
)
def test_independent_steps_get_an_order(mode):
    x, placement = gaussian((4, 3)), Placement(line(2, AUTO), ("x",), ())
    plain, in_order = (
        jax.jit(MODES[mode](per_device(function, 2, P("x"), P("x")))).lower(x).compile()
        for function in (independent_steps, ordered(placement, independent_steps))
    )
    assert races(plain)
    assert not races(in_order)
    assert_close(in_order(x), plain(x))


@needs_an_order
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        (slow if (name, mode) == ("potrs", "backwards") else full)(name, mode)
        for name in ROUTINES
        for mode in ("value", "forwards", "backwards")
        if name not in ("potrf", "getrf", "funm", "geqrf")  # those are several calls
    ],
)
def test_no_routine_has_a_race(name, mode):
    """``b`` is split, so XLA adds a gather of its own. The size takes several strips and panels."""
    mesh = line(4, AUTO)
    rows = jax.NamedSharding(mesh, P("x"))
    a, b = (jax.ShapeDtypeStruct((264, count), "float64", sharding=rows) for count in (264, 2))
    program = MODES[mode](lambda a, b: ROUTINES[name](a, b, mesh=mesh, backend="xla"))
    assert not races(jax.jit(program).lower(a, b).compile())


@needs_an_order
@pytest.mark.parametrize("name", [slow("potri"), full("gesv")])
def test_no_race_in_a_vmap_over_an_explicit_axis(name):
    """That axis stays out of our shard_map, so XLA has yet to partition the program."""
    sharding = jax.NamedSharding(grid((2, 2), (EXPLICIT,) * 2), P("y", "x"))
    a, b = (jax.ShapeDtypeStruct((2, 264, n), "float64", sharding=sharding) for n in (264, 2))
    program = jax.vmap(lambda a, b: ROUTINES[name](a, b, backend="xla"))
    assert not races(jax.jit(program).lower(a, b).compile())


@pytest.mark.slow
def test_a_loaded_program_runs():
    """Unordered, this one crashes within a few calls."""
    script = """
import jax, numpy as np, jaxmg
from jax.experimental.serialize_executable import deserialize_and_load, serialize
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
mesh = jax.sharding.Mesh(jax.devices(), ("x",))
a = jax.device_put(np.eye(264) + 1, jax.NamedSharding(mesh, jax.P("x")))
compiled = jax.jit(lambda a: jaxmg.potri(a, backend="xla")).lower(a).compile()
loaded = deserialize_and_load(*serialize(compiled))
for _ in range(100):
    np.testing.assert_allclose(loaded(a), np.eye(264) - 1 / 265, rtol=0, atol=1e-12)
"""
    run_python("-c", script)
