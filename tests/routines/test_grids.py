"""The dense routines on grids of several shapes, with ragged tiles."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support import ratios
from support.adverse import growing, nearly_constant
from support.devices import AUTO, EXPLICIT, assert_sharded, grid, in_each_form, line, on_grid, place
from support.matrices import (
    TYPES,
    eigenproblems,
    gaussian,
    general,
    general_systems,
    positive_definite,
    positive_definite_systems,
)
from support.selection import full
from support.twins import TWINS, assert_close, assert_same_derivatives

SIZE, TILE, NARROW, WIDE = 100, 7, 3, 70
GRIDS = [(2, 3), (1, 4), (4, 1), (2, 2), (4, 2)]


def on_each_grid(first_type, gpu_forms=()):
    """The types take turns. tests/algorithms has the factorisations on grids in every form."""
    rows = [(shape, TYPES[(first_type + i) % 4]) for i, shape in enumerate(GRIDS)]
    return in_each_form(("shape", "dtype"), *rows[:2], outside_ci=rows[2:], gpu_forms=gpu_forms)


def in_range(a, count):
    return a @ gaussian((len(a), count), a.dtype, seed=3)


@pytest.mark.slow
@on_each_grid(2)
def test_cholesky_families(shape, kernels, dtype, subtests):
    how = on_grid(shape, T_A=TILE)

    @jax.jit
    def everything(a, *right_hand_sides):
        factor = jaxmg.potrf(a, **how)
        return factor.lower(), factor.inverse(), *map(factor.solve, right_hand_sides)

    for name, a in positive_definite_systems(SIZE, dtype).items():
        with subtests.test(name):
            b, c = in_range(a, NARROW), in_range(a, WIDE)
            lower, inverse, x, y = jax.device_get(everything(a, b, c))
            assert ratios.cholesky(a, lower) < ratios.SOLVE_LIMIT
            assert ratios.inverse(a, inverse) < ratios.SOLVE_LIMIT
            ratios.assert_solution(a, x, b)
            ratios.assert_solution(a, y, c)


@pytest.mark.slow
@on_each_grid(3)
def test_lu_families(shape, kernels, dtype, subtests):
    how = on_grid(shape, T_A=TILE)

    @jax.jit
    def solve(a, b, c):
        factor = jaxmg.getrf(a, **how)
        return factor.solve(b, "C"), factor.solve(c)

    for name, a in (general_systems(SIZE, dtype) | growing(SIZE, dtype)).items():
        with subtests.test(name):
            b, c = in_range(a.conj().T, NARROW), in_range(a, WIDE)
            x, y = jax.device_get(solve(a, b, c))
            ratios.assert_solution(a.conj().T, x, b)
            ratios.assert_solution(a, y, c)


@on_each_grid(2, gpu_forms=["cuda"])
def test_eigenproblem_families(shape, kernels, dtype, subtests):
    how = on_grid(shape, T_A=TILE)
    families = eigenproblems(SIZE, dtype) | nearly_constant(SIZE, dtype)
    # The emulator takes seconds for each matrix, so there the grids share out the families.
    names = list(families)[GRIDS.index(shape) :: len(GRIDS)] if kernels == "cuda" else families
    for name in names:
        with subtests.test(name):
            ratios.assert_eigenpairs(
                families[name], *jax.device_get(jaxmg.syevd(families[name], **how))
            )


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "tile", "shape"),
    [full(1, 1, (2, 2)), (3, 2, (4, 2)), full(64, 1000, (2, 2)), (610, 48, (3, 2))],
)
@pytest.mark.filterwarnings("ignore::jaxmg.GatherWarning")
def test_shapes(size, tile, shape):
    a, b = positive_definite(size), gaussian((size, WIDE))
    how = on_grid(shape, T_A=tile)
    ratios.assert_eigenpairs(a, *jaxmg.syevd(a, **how))
    ratios.assert_solution(a, jaxmg.potrs(a, b, **how), b)
    ratios.assert_solution(general(size), jaxmg.gesv(general(size), b[:, 0], **how), b[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        # The rules see blocks of rows on any grid, so one that solves with a factor stands for all.
        pytest.param(name, shape, marks=() if name == "gesv" else pytest.mark.full)
        for name, shape in zip(TWINS, 2 * GRIDS[::-1], strict=False)
    ],
    ids=str,
)
def test_derivatives(name, shape):
    (ours, theirs), how = TWINS[name], on_grid(shape, T_A=2)
    a, b = positive_definite(19, "complex128"), gaussian((19, 2), "complex128")
    assert_same_derivatives(lambda a, b: ours(a, b, **how), theirs, a, b)


@pytest.mark.slow
def test_a_bad_pivot_is_reported_by_its_position():
    how, b = on_grid((2, 2), T_A=TILE, return_status=True), np.ones(SIZE)
    for k in (0, TILE, SIZE // 2, SIZE - 1):
        for routine, make in ((jaxmg.potrs, positive_definite), (jaxmg.gesv, general)):
            a = make(SIZE)
            a[k] = a[:, k] = 0
            x, status = routine(a, b, **how)
            assert status == k + 1
            assert np.isnan(x).all()


@pytest.mark.full
def test_inside_shard_map():
    how, rows = {"T_A": 2, "in_specs": P("x"), "grid": (2, 2), "backend": "xla"}, P("x")
    a, b = positive_definite(12, "complex128"), gaussian((12, 2), "complex128")

    def solve(a, b):
        values = jaxmg.syevd(a, return_eigenvectors=False, **how)
        return values, jaxmg.potrs(a, b, **how), jaxmg.gesv(a, b, **how)

    mapped = jax.shard_map(solve, mesh=line(4, AUTO), in_specs=(rows, P()), out_specs=P())
    assert_close(jax.jit(mapped)(a, b), (np.linalg.eigvalsh(a), *[np.linalg.solve(a, b)] * 2))


def test_a_matrix_that_is_split_both_ways_runs_on_its_own_grid():
    mesh, a = grid((2, 3), (EXPLICIT,) * 2), positive_definite(30)
    factor = jaxmg.potrf(place(a, mesh, P("y", "x")), 2, backend="xla")
    assert "grid=(3, 2)" in repr(factor)
    assert_sharded(lower := factor.lower(), mesh, P("y", "x"))
    assert_close(lower, np.linalg.cholesky(a))


@pytest.mark.parametrize("routine", [jaxmg.potrf, jaxmg.getrf])
def test_panels_go_along_rows_and_columns_only(routine):
    size, tile = 4096, 128
    a = jax.ShapeDtypeStruct((size, size), "float64", sharding=jax.NamedSharding(line(8), P("x")))
    text = jax.jit(lambda a: routine(a, **on_grid((2, 4), T_A=tile))).lower(a).as_text()
    sums = re.findall(
        r"all_reduce.*?tensor<(\d+)x\d+xi64>.*?-> tensor<([\dx]*)\w+>", text, re.DOTALL
    )
    of_panels = {
        int(teams) for teams, shape in sums if shape.count("x") == 2 and str(tile) in shape
    }
    assert of_panels == {2, 4}


def test_a_donated_matrix_is_factored_in_place():
    size = 8192
    a = jax.ShapeDtypeStruct((size, size), "float64", sharding=jax.NamedSharding(line(8), P("x")))
    factor = jax.jit(lambda a: jaxmg.potrf(a, **on_grid((4, 2), T_A=64)), donate_argnums=0)
    memory = factor.lower(a).compile().memory_analysis()
    assert memory.alias_size_in_bytes == memory.argument_size_in_bytes
    assert memory.temp_size_in_bytes < 0.3 * memory.argument_size_in_bytes


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"grid": (2, 2)}, ValueError, r"6 devices.* \(1, 6\), \(2, 3\), \(3, 2\), \(6, 1\), or"),
        ({"grid": (2, 3), "backend": "cusolvermg"}, ValueError, r"work: \(1, 6\), or None.*xla"),
        ({"grid": (1, 6), "backend": "local"}, ValueError, r"work: \(1, 1\), or None"),
        ({"grid": (-2, -3)}, ValueError, "each side of grid .* got -2"),
        ({"grid": (2.0, 3)}, TypeError, "each side of grid .* got 2.0"),
        ({"grid": 6}, TypeError, r"grid must be a pair \(rows, columns\)"),
    ],
)
def test_a_grid_that_cannot_be_formed(arguments, error, message):
    with pytest.raises(error, match=message):
        jaxmg.potrf(np.eye(12), mesh=line(6), **arguments)
