"""sygvd, funm and subsets under JAX's transformations."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, largest_buffer, line, place
from support.matrices import gaussian, positive_definite
from support.selection import full
from support.twins import SPECTRAL_TWINS, assert_close, assert_same_derivatives

pytestmark = pytest.mark.parametrize("name", SPECTRAL_TWINS)
slow = pytest.mark.slow


def system(size, dtype="complex128", seed=0):
    return positive_definite(size, dtype, seed=seed), gaussian((size, 2), dtype)


@pytest.mark.every_pair
@pytest.mark.parametrize(
    ("backend", "spec", "grid"),
    [
        ("cusolvermg", P(None, "x"), None),
        full("xla", P("x"), (2, 2)),
        full("local", None, None),
    ],
    ids=str,
)
def test_derivatives(name, backend, spec, grid):
    ours, theirs = SPECTRAL_TWINS[name]
    how = {"T_A": 2, "mesh": line(4, AUTO), "in_specs": spec, "backend": backend, "grid": grid}
    assert_same_derivatives(lambda a, b: ours(a, b, **how), theirs, *system(11))


@pytest.mark.every_value
@pytest.mark.parametrize("backend", ["local", pytest.param("cusolvermg", marks=slow)])
@pytest.mark.usefixtures("implicit_promotion")
def test_vmap(name, backend):
    (ours, theirs), mesh = SPECTRAL_TWINS[name], line(2, AUTO)
    a, b = np.stack([system(6, seed=seed)[0] for seed in range(4)]), system(6)[1]
    batched = jax.jit(jax.vmap(lambda a: ours(a, b, mesh=mesh, backend=backend)))
    assert_close(batched(a), jax.vmap(lambda a: theirs(a, b))(a))


@pytest.mark.full
@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_gradients_inside_shard_map(name, backend, axis_type):
    how, mesh = {"T_A": 2, "in_specs": P("x"), "backend": backend}, line(3, axis_type)
    calls = {
        "subset": lambda a, b, **how: jaxmg.syevd(a, subset_by_index=(0, 2), **how)[1],
        "sygvd": lambda a, b, **how: jaxmg.sygvd(a, b, **how)[1],
        "funm": lambda a, b, **how: jaxmg.funm_multiply(a, jax.numpy.cos, b, **how),
    }
    inside = jax.shard_map(
        lambda a, b: calls[name](a, b, **how), mesh=mesh, in_specs=P("x"), out_specs=P("x")
    )

    def gradients(call):
        return jax.jit(jax.grad(lambda a, b: (call(a, b) ** 4).sum(), (0, 1)))

    pair = [system(9, "float64", seed)[0] for seed in (0, 1)]
    expected = gradients(calls[name])(*pair)
    with jax.set_mesh(mesh):
        assert_close(gradients(inside)(*(place(x, mesh, P("x")) for x in pair)), expected)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["cusolvermg", "xla"])
def test_a_backward_pass_gathers_nothing(name, backend):
    def loss(a, b):
        results = SPECTRAL_TWINS[name][0](a, b, T_A=32, backend=backend)
        return sum((abs(part) ** 3).sum() for part in results)

    size, rows = 4096, jax.NamedSharding(line(8, AUTO), P("x"))
    arguments = [jax.ShapeDtypeStruct((size, n), "float64", sharding=rows) for n in (size, 1)]
    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(*arguments).compile()
    assert largest_buffer(compiled) < 1.2 * size**2 / 8
