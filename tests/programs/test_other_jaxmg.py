"""The calls that public code makes of the other package named jaxmg."""

from pathlib import Path

import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, assert_sharded, line, per_device, run_python
from support.matrices import gaussian, positive_definite
from support.twins import assert_close

SIZE = 260  # these calls take no backend, and "auto" distributes from 257 on
A, B = positive_definite(SIZE), gaussian((SIZE,))


def test_on_blocks_of_rows_as_tachys_calls_them():
    def on_rows(a, b):
        _, x, status = jaxmg.potrs_shardmap_ctx(a, b, 16, P("x", None))
        return x, status[0]

    solve = per_device(on_rows, 4, P("x"), (P("x"), P()))
    x, status = solve(np.tril(A), B)
    assert_close(x, np.linalg.solve(A, B))
    assert (status, solve(-A, B)[1]) == (0, 1)


@pytest.mark.slow
def test_eigenpairs_on_blocks_of_rows():
    def on_rows(a):
        return jaxmg.syevd_shardmap_ctx(a, 16, P("x", None))

    a, w, v, status = per_device(on_rows, 4, P("x"), (P("x"), P(), P("x"), P()))(A)
    assert_close([a, (v * w[None]) @ v.T], [A, A])
    assert status.tolist() == [0]


def test_qr_is_thin():
    mesh, tall = line(4, AUTO), gaussian((SIZE, 5))
    q, r = jaxmg.qr(tall, 2, mesh, matrix_specs=P("x", None), donate=False)
    assert_close((q, r), np.linalg.qr(tall))
    assert_sharded(q, mesh, P("x"))


def test_no_version_is_claimed():
    assert not hasattr(jaxmg, "__version__")


@pytest.mark.full
@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("axes", ["Auto", "Explicit"])
def test_netket(axes):
    assert "passed" in run_python(Path(__file__).with_name("with_netket.py"), axes)
