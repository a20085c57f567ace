"""Public libraries, with only `distribute` added."""

import re

import jax
import numpy as np
import pytest

import jaxmg
from library_programs import PROGRAMS
from support.devices import AUTO, largest_buffer, line
from support.matrices import gaussian
from support.selection import full
from support.twins import assert_close

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("implicit_promotion"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),  # the libraries' own
]
ORDERS = {
    "grad outside": lambda f, **how: jax.value_and_grad(jaxmg.distribute(f, **how)),
    "grad inside": lambda f, **how: jaxmg.distribute(jax.value_and_grad(f), **how),
}


@pytest.mark.parametrize("order", ["grad outside", full("grad inside")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name, order):
    function, arguments = PROGRAMS[name].function, PROGRAMS[name].arguments(301)
    ours = ORDERS[order](function, mesh=line(4, AUTO))
    assert_close(*(jax.jit(f)(*arguments) for f in (ours, jax.value_and_grad(function))))


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("tinygp", "grad inside"),
        ("optax", "grad inside"),
        full("optimistix", "grad inside"),
        full("Kalman", "grad inside"),
        *(full(name, "grad outside") for name in PROGRAMS),
    ],
)
def test_no_device_holds_a_whole_matrix(name, order):
    size, program = 16384, PROGRAMS[name]
    types = [jax.ShapeDtypeStruct(shape, float) for shape in program.shapes(size)]
    compiled = jax.jit(ORDERS[order](program.function)).lower(*types).compile()
    assert largest_buffer(compiled) < size**2


def test_lineax_in_a_batch():
    import lineax

    def solve(a, b):
        return lineax.linear_solve(lineax.MatrixLinearOperator(a), b, lineax.LU()).value

    a, b = gaussian((12, 12)), gaussian((3, 12))
    batched = jax.vmap(solve, (None, 0))
    inside = jaxmg.distribute(batched, line(4, AUTO), min_size=8)
    outside = jax.vmap(jaxmg.distribute(solve, line(4, AUTO), min_size=8), (None, 0))
    assert re.search("triangular_solve.*distributed", inside.report(a, b))
    for function in (inside, outside):
        assert_close(function(a, b), np.linalg.solve(a, b.T).T)


def test_equinox_still_raises_its_errors():
    import equinox

    def checked_square(a):
        return equinox.error_if(a @ a, a[0, 0] < 0, "negative corner")

    square, a = jaxmg.distribute(checked_square, line(2, AUTO), min_size=4), np.eye(8)
    assert_close(square(a), a)
    with pytest.raises(Exception, match="negative corner"):
        jaxmg.distribute(checked_square, line(1, AUTO))(-a).block_until_ready()
