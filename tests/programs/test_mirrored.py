"""The mirrors that are JAX's own functions under `distribute`."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, assert_sharded, largest_buffer, line, place
from support.matrices import gaussian, positive_definite
from support.selection import full
from support.twins import JAXS, OURS, assert_close

pytestmark = pytest.mark.usefixtures("implicit_promotion")


FROM_JAX = {
    "products": lambda m, a: [m.np.multi_dot([a, a, a]), m.np.matrix_power(a, -2)],
    "norm": lambda m, a: [m.np.norm(a, x) for x in (None, 1, -np.inf, "nuc", 2)],
    "lu": lambda m, a: [m.sp.lu(a), m.sp.lu_factor(a[:, :280])],
    "qr": lambda m, a: [m.sp.qr_multiply(a, a), m.np.qr(a, "raw")],
    "tensorsolve": lambda m, a: m.np.tensorsolve(a.reshape(20, 16, 320), np.ones((20, 16))),
}


@pytest.mark.one_case
@pytest.mark.parametrize("name", FROM_JAX)
def test_jaxs_other_functions_gather_nothing(name):
    a = positive_definite(320) + gaussian((320, 320)) / 900
    placed = place(a, line(4, EXPLICIT), P("x"))
    compiled = jax.jit(functools.partial(FROM_JAX[name], OURS)).lower(placed).compile()
    assert_close(compiled(placed), FROM_JAX[name](JAXS, a))
    assert largest_buffer(compiled) < a.size


@pytest.mark.every_value
@pytest.mark.parametrize(
    "call",
    [
        lambda m, a: m.sp.qr(a, pivoting=True),
        lambda m, a: m.np.matmul(a.astype(int), a.astype(int)),
    ],
    ids=["pivoted QR", "integers"],
)
def test_what_cannot_be_distributed_goes_to_jax_and_warns_if_it_is_large(call):
    a, mesh = np.diag(np.arange(1.0, 261)), line(2, EXPLICIT)
    with pytest.warns(jaxmg.GatherWarning, match="is not distributed"):
        assert_close(call(OURS, place(a, mesh, P("x"))), call(JAXS, a))
    jax.eval_shape(lambda small: [call(OURS, small), call(OURS, a)], place(a[:4, :4], mesh, P("x")))


def test_options_of_jaxs_functions_are_taken_anew_at_each_call():
    a = place(
        positive_definite(8, "complex128") + gaussian((8, 8), "complex128") / 200,
        line(2, AUTO),
        P("x"),
    )
    assert_close(OURS.np.norm(a, np.float64(1)), JAXS.np.norm(a, 1))
    scales = [1.0]

    def scaled(x):
        return scales[-1] * x

    for scale in (2.0, 3.0):
        scales.append(scale)
        assert_close(OURS.sp.funm(a, scaled), scale * a)


@pytest.mark.parametrize("axis_type", [EXPLICIT, full(AUTO)], ids=str)
def test_a_large_matrix_is_made_on_the_mesh(axis_type):
    found = OURS.sp.hilbert(300, mesh=line(4, axis_type))
    assert_close(found, scipy.linalg.hilbert(300))
    assert_sharded(found, line(4, axis_type), P("x"))
    tall = gaussian((8, 4), "complex128")
    assert_close(OURS.np.matrix_transpose(tall, mesh=line(4, axis_type)), tall.T)
