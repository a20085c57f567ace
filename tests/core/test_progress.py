"""Progress bars, and the names of stages."""

import itertools
import re

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core.progress import _draw
from support import ratios
from support.devices import AUTO, grid, line, place
from support.matrices import positive_definite, rotated

STAGES = [
    "dense to band",
    "band to tridiagonal",
    "divide and conquer",
    "back through the sweeps",
    "back through the panels",
]


def finished_bars(capsys):
    """Their names. No bar may have been left unfinished."""
    bars = re.findall(r"([\w ]+): +(\d+)%[^\r\n]*\n", capsys.readouterr().err)
    assert [name for name, percent in bars if percent != "100"] == []
    return [name for name, _ in bars]


def test_reports_may_arrive_in_any_order(capsys):
    for order in itertools.permutations(range(3)):
        with jaxmg.progress():
            for done in order * 2:
                _draw("a stage that runs twice", 0, done, 2)
        assert finished_bars(capsys) == ["a stage that runs twice"] * 2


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


@pytest.mark.full
@pytest.mark.parametrize("routine", [jaxmg.eigsh, jaxmg.svds])
def test_an_iteration_is_followed_by_the_dense_stages_only_if_it_stalls(routine, capsys):
    size, how = 128, {"mesh": line(2, AUTO), "backend": "xla"}
    options = {"which": "LA"} if routine is jaxmg.eigsh else {}
    gradient = jax.jit(jax.grad(lambda a: sum(x.sum() for x in routine(a, 2, **how, **options))))

    def bars(spectrum):
        with jaxmg.progress():
            assert np.isfinite(gradient(rotated(spectrum, "float64"))).all()
        return set(finished_bars(capsys))

    assert bars(0.1 ** np.arange(size)) == {"subspace iteration", "product"}
    assert bars(2 - np.linspace(0, 1, size) ** 2) >= {"subspace iteration", *STAGES}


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
