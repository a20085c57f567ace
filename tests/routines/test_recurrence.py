"""linear_recurrence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_sharded,
    each_portable_form,
    largest_buffer,
    line,
    place,
)
from support.matrices import gaussian
from support.selection import slow
from support.twins import assert_close, assert_same_derivatives


def by_scan(a, b, x0, reverse=False):
    start = jnp.broadcast_to(x0, np.broadcast_shapes(a.shape[1:], b.shape[1:], np.shape(x0)))

    def step(x, terms):
        a, b = (jnp.broadcast_to(v, x.shape) for v in terms)
        return (a * x + b,) * 2

    return jax.lax.scan(step, start.astype(b.dtype), (a, b), reverse=reverse)[1]


@each_portable_form
@pytest.mark.parametrize(
    ("dtype", "devices", "reverse"), [("float32", 4, False), ("complex128", 1, True)]
)
def test_a_chain_that_grows_and_cancels(kernels, dtype, devices, reverse):
    """x = a x + 1 - a stays at 1, though the composed maps round or overflow."""
    for factor in (2, -3, 1.5, 2.0**20):
        a = np.full((128, 2), [factor, 0.5], dtype)
        x = jaxmg.linear_recurrence(a, 1 - a, 1, line(devices), reverse=reverse)
        np.testing.assert_array_equal(x, np.ones_like(a))


@pytest.mark.parametrize("kernels", ["native", "lax"], indirect=True)
def test_a_chain_that_grows_only_on_later_devices(kernels):
    for seed in range(30):  # only in some does rounding leave an error for the growth to magnify
        a = np.random.default_rng(seed).uniform(0.5, 1, (128, 2)).astype("float32")
        a[64:, 0] = 2
        x = jaxmg.linear_recurrence(a, 1 - a, 1, line(4))
        np.testing.assert_array_equal(np.asarray(x)[:, 0], np.ones(128))


@pytest.mark.parametrize("kernels", ["native", "lax"], indirect=True)
def test_a_chain_that_grows_from_a_subnormal_error(kernels):
    for value in np.float32([1.2345e-33, 1.2345e-35]):
        x = jaxmg.linear_recurrence(np.full(32, 2, "float32"), np.full(32, -value), value, line(4))
        np.testing.assert_array_equal(x, np.full(32, value))


def test_the_gradient_of_a_chain_that_grows_and_cancels():
    a, weights = np.full(128, 2, "float32"), np.append(np.full(127, -1), 1).astype("float32")
    _, pull = jax.vjp(lambda b: jaxmg.linear_recurrence(a, b, None, line(4, AUTO)), a)
    np.testing.assert_array_equal(pull(weights)[0], np.ones(128))


@pytest.mark.one_case
@pytest.mark.parametrize(
    "kernels", ["native", pytest.param("lax", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.parametrize(("split", "reverse"), [(True, False), slow(True, True), (False, False)])
def test_inside_shard_map(kernels, split, reverse):
    spec = P("x") if split else P(None, "x")

    @jax.shard_map(mesh=line(3, AUTO), in_specs=(spec, spec, P()), out_specs=spec)
    def ours(a, b, x0):
        return jaxmg.linear_recurrence(a, b, x0, in_specs=spec if split else None, reverse=reverse)

    arrays = *gaussian((2, 12, 3)), np.array(0.5)
    assert_same_derivatives(ours, lambda *x: by_scan(*x, reverse), *arrays)


@pytest.mark.parametrize("shape", [(0,), (4, 0)])
def test_the_derivative_of_an_empty_chain(shape):
    a = jnp.ones(shape)
    x, tangent = jax.jvp(lambda a: jaxmg.linear_recurrence(a, a, 1.0, line(2, AUTO)), (a,), (a,))
    assert x.shape == tangent.shape == shape


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("shape", [(8, 0), (0, 2)])
def test_an_empty_result_on_explicit_axes(shape, jit):
    def ours(*arrays):
        return jaxmg.linear_recurrence(*arrays, line(2, EXPLICIT))

    x = (jax.jit(ours) if jit else ours)(np.ones(shape[0]), np.ones(shape), np.ones(shape[1]))
    assert np.asarray(x).shape == shape


@pytest.mark.every_value
@each_portable_form
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "size", "devices"),
    [("float32", 1, 1), ("float64", 39, 4), slow("complex64", 5, 8), slow("complex128", 1000, 3)],
)
def test_any_length_and_broadcasting(kernels, reverse, dtype, size, devices):
    a, b, x0 = (
        gaussian((size, 3), dtype) / 2,
        gaussian((size, 3, 1), dtype, 1),
        gaussian((3,), dtype),
    )
    a[size // 2, 0] = 0
    x = jaxmg.linear_recurrence(a, b, x0, line(devices), reverse=reverse)
    expected = by_scan(a, b, x0, reverse)
    np.testing.assert_allclose(
        x, expected, rtol=0, atol=10 * np.finfo(dtype).eps * abs(expected).max(), strict=True
    )


@each_portable_form
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_zero_or_tiny_value_survives_a_shard_whose_product_overflows(kernels, dtype):
    limits = np.finfo(dtype)
    step = 2.0 ** (limits.maxexp // 8)
    a = np.repeat([1, -step, 1 / step, 1], 12).astype(dtype)
    for start in (0, limits.tiny * 4):
        b = np.pad([start], (0, 47)).astype(dtype)
        np.testing.assert_array_equal(
            jaxmg.linear_recurrence(a, b, None, line(4)), by_scan(a, b, 0)
        )
    huge = np.full(48, limits.max, dtype)
    assert not np.asarray(jaxmg.linear_recurrence(huge, np.zeros_like(huge), None, line(4))).any()


@pytest.mark.every_value
@each_portable_form
@pytest.mark.parametrize("reverse", [slow(False), True])
def test_derivatives_and_vmap(kernels, reverse):
    def ours(a, b, x0):
        return jaxmg.linear_recurrence(a, b, x0, line(3, AUTO), reverse=reverse)

    arrays = [gaussian(shape, "complex128", len(shape)) for shape in [(2, 14), (2, 14, 2), (2,)]]
    assert_same_derivatives(jax.vmap(ours), jax.vmap(lambda *x: by_scan(*x, reverse)), *arrays)


@pytest.mark.every_pair
@pytest.mark.quick
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
@pytest.mark.parametrize("spec", [P("x"), P(None, "x")], ids=str)
def test_the_result_is_split_like_the_input(axis_type, spec):
    mesh, (a, b) = line(4, axis_type), gaussian((2, 16, 4))
    x = jaxmg.linear_recurrence(a[:, 0], place(b, mesh, spec), 2.0)
    assert_close(x, by_scan(a[:, 0], b, 2.0))
    assert_sharded(x, mesh, spec)


@each_portable_form
def test_a_gradient_gathers_nothing_and_its_program_does_not_grow(kernels):
    def compiled(size):
        a = jax.ShapeDtypeStruct(
            (size,), "float64", sharding=jax.NamedSharding(line(4, AUTO), P("x"))
        )
        return (
            jax.jit(jax.grad(lambda a: jaxmg.linear_recurrence(a, a, 1.0).sum())).lower(a).compile()
        )

    short, long = compiled(2**10), compiled(2**24)
    assert largest_buffer(long) < 1.1 * 2**22
    assert long.as_text().count("\n") < 1.2 * short.as_text().count("\n")


def test_no_mesh_no_steps_and_misuse():
    assert jaxmg.linear_recurrence(np.array([2, 2]), np.array([1, 1]), 1).tolist() == [3, 7]
    assert jaxmg.linear_recurrence(np.ones(0), np.ones((0, 2))).shape == (0, 2)
    for shape in [(4,), (3, 2), ()]:
        with pytest.raises(ValueError, match="a and b must have shapes"):
            jaxmg.linear_recurrence(np.ones(shape), np.ones((3, 3)))
