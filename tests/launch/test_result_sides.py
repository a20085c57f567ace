"""A matrix result is split along a side that the devices divide, if it has one."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import linalg
from support.devices import AUTO, EXPLICIT, assert_sharded, grid, largest_buffer, line, place
from support.matrices import gaussian, positive_definite
from support.selection import full
from support.twins import assert_close

LONG, ROWS, COLUMNS = 2**22, P("x", None), P(None, "x")


def shaped(shape, mesh, spec):
    return jax.ShapeDtypeStruct(shape, "float32", sharding=jax.NamedSharding(mesh, spec))


@pytest.mark.parametrize(
    ("call", "shape", "spec", "expected"),
    [
        (linalg.pinv, (LONG, 100), ROWS, COLUMNS),
        full(linalg.pinv, (100, LONG), COLUMNS, ROWS),
        full(lambda a: linalg.qr(a).R, (100, LONG), COLUMNS, COLUMNS),
        full(lambda a: jaxmg.geqrf(a, in_specs=ROWS).r(), (100, LONG), COLUMNS, COLUMNS),
        full(lambda a: jaxmg.gesvd(a, in_specs=ROWS)[2], (100, LONG), COLUMNS, COLUMNS),
        (lambda a: jaxmg.matmul(a[:, :100], a, trans_a="T"), (64, LONG), ROWS, COLUMNS),
        full(lambda a: jaxmg.syevd(a, subset_by_index=(0, 9))[1], (800, 800), COLUMNS, ROWS),
    ],
)
def test_the_types_of_results(call, shape, spec, expected):
    found = jax.eval_shape(call, shaped(shape, line(8, EXPLICIT), spec))
    assert found.sharding.spec == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [(P("x", "y"), P(None, ("y", "x"))), full(P(("x", "y")), P(None, ("x", "y")))],
    ids=str,
)
def test_a_result_changes_sides_without_a_gather(spec, expected):
    mesh = grid((2, 4), (AUTO,) * 2)
    a, b = gaussian((101, 8)), place(gaussian((8, 800)), mesh, spec)
    compiled = jax.jit(lambda b: jaxmg.matmul(a, b, in_specs=spec)).lower(b).compile()
    assert_sharded(compiled(b), mesh, expected)
    assert_close(compiled(b), a @ np.asarray(b))
    assert largest_buffer(compiled) < 101 * 800 / 4


@pytest.mark.full
@pytest.mark.parametrize("backend", ["xla", "local"])
def test_many_solutions_of_a_ragged_system(backend):
    a, b = positive_definite(9), gaussian((9, 72))
    x = jaxmg.potrs(a, b, mesh=line(4), backend=backend)
    assert_sharded(x, line(4), COLUMNS)
    assert_close(x, np.linalg.solve(a, b))


@pytest.mark.full
@pytest.mark.parametrize(
    ("call", "shape", "spec"),
    [(linalg.pinv, (LONG, 100), ROWS), (lambda a: linalg.qr(a).R, (100, LONG), COLUMNS)],
)
def test_under_jit_on_auto_axes(call, shape, spec):
    compiled = jax.jit(call).lower(shaped(shape, line(8, AUTO), spec)).compile()
    assert compiled.output_shardings.spec == COLUMNS
    assert largest_buffer(compiled) < 100 * LONG / 4
