"""The operators of a `DistMatrix`, with their derivatives and batches, against plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmg._backends import xla
from jaxmg._backends.operators import CallOperators
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.matrix import DistMatrix
from support.devices import line
from support.distributed import on_devices, spread_out
from support.matrices import gaussian
from support.selection import slow
from support.twins import assert_close

pytestmark = [
    pytest.mark.usefixtures("inside_a_routine"),
    pytest.mark.parametrize("grid_shape", [slow((3, 1)), (2, 2)], ids=str),
]
A, B, SCALES = gaussian((7, 5), "complex128"), gaussian((7, 3), "complex128", 1), np.arange(1.0, 4)


def spread(grid_shape):
    """A by columns, and B on the grid of the products."""
    grid = CallOperators(line(np.prod(grid_shape)), xla, ("x",), grid_shape).grid
    of_a, of_b = Distribution.blocks(A.shape, grid.as_row), Distribution.blocks(B.shape, grid)
    return spread_out(A, of_a), spread_out(B, of_b)


def adjoint(x):
    return x.H if isinstance(x, DistMatrix) else x.conj().T


def expression(a, b):
    product = adjoint(a) @ b.conj() * SCALES
    return a @ product - b


@pytest.mark.quick
def test_the_value_and_both_derivatives(grid_shape):
    def everything(a, b):
        found, pull_back = jax.vjp(expression, a, b)
        tangent = jax.jvp(expression, (a, b), (a * 1j, b * 2))[1]
        return [found, tangent, *pull_back(found)]

    expected = everything(jnp.asarray(A), jnp.asarray(B))
    assert_close(on_devices(everything, *spread(grid_shape)), expected)


def test_the_gradient_of_an_operand_that_a_batch_shares(grid_shape):
    def gradient(a, b):
        def products(a):
            return jax.vmap(lambda scale: adjoint(a) @ (b * scale))(SCALES)

        found, pull_back = jax.vjp(products, a)
        return [*pull_back(found)]

    expected = gradient(jnp.asarray(A), jnp.asarray(B))
    assert_close(on_devices(gradient, *spread(grid_shape)), expected)
