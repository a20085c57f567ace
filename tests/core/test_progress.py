"""Progress bars, and the names of stages."""

import re

import jax
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support import ratios
from support.devices import AUTO, grid, line, place
from support.matrices import positive_definite

STAGES = [
    "dense to band",
    "band to tridiagonal",
    "divide and conquer",
    "back through the sweeps",
    "back through the panels",
]


def finished_bars(capsys):
    return re.findall(r"([\w ]+): 100%[^\r\n]*\n", capsys.readouterr().err)


def test_each_stage_has_one_bar_and_a_name(capsys):
    a = place(positive_definite(40), grid((2, 2), (AUTO, AUTO)), P("x"))
    solve = jax.jit(lambda a: jaxmg.syevd(a, 4, in_specs=P("x"), backend="xla"))
    with jaxmg.progress():
        ratios.assert_eigenpairs(positive_definite(40), *solve(a))
    assert sorted(finished_bars(capsys)) == sorted(STAGES)

    text = solve.lower(a).as_text(debug_info=True)
    assert "callback" not in text
    for name in (*STAGES, "screen", "distribute", "verify"):
        assert re.search(rf'[/"]{name.replace(" ", "_")}/', text)


@pytest.mark.every_value
@pytest.mark.quick
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
def test_a_gradient_and_a_failure(backend, capsys):
    def loss(a):
        return jaxmg.potrs(a, a[0], 2, line(2, AUTO), backend=backend).sum()

    with jaxmg.progress():
        jax.grad(loss)(positive_definite(8))
    assert finished_bars(capsys) == ["Cholesky"]
    with jaxmg.progress():
        loss(-positive_definite(8))
    assert capsys.readouterr().err.endswith("\n")
    loss(positive_definite(8))
    assert not capsys.readouterr().err
