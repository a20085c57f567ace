"""The double's Cholesky and LU routines: they use NVIDIA's layouts, and each rule bites."""

from ctypes import c_int64

import numpy as np
import pytest
import scipy.linalg

from cusolvermg import double
from cusolvermg.client import (
    B_COLUMNS,
    COLUMNS,
    DEVICES,
    FLOAT32,
    INVALID_VALUE,
    LWORK,
    NRHS,
    N,
    assert_violation,
    table,
)
from support.matrices import gaussian

CHOLESKY, LU, SOLVES = ("Potrf", "Potrs", "Potri"), ("Getrf", "Getrs"), ("Potrs", "Getrs")
GENERAL, B = gaussian((N, N)), gaussian((N, NRHS), seed=1)
DEFINITE = GENERAL @ GENERAL.T + np.eye(N)
NO_SWAPS = np.arange(1, N + 1, dtype=np.int32)
ABOVE = np.triu(np.full((N, N), np.nan), 1)


@pytest.fixture
def client(client):
    """Its operands suit every routine."""
    client.upload(DEFINITE)
    client.upload(B.T, client.b, B_COLUMNS)
    client.upload(NO_SWAPS, client.ipiv)
    return client


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


def test_cholesky_reads_only_the_lower_triangle(client):
    client.upload((DEFINITE + ABOVE).T)
    assert client.call("Potrf") == client.call("Potrs") == 0
    assert_close(client.download(), np.linalg.cholesky(DEFINITE) + ABOVE)
    assert_close(client.download(client.b, B_COLUMNS), np.linalg.solve(DEFINITE, B))
    assert np.isnan(client.shard(1)[len(COLUMNS[1]) :]).all()


def test_potrf_keeps_the_upper_triangle_and_potri_poisons_it(client):
    assert client.call("Potrf") == 0
    np.testing.assert_array_equal(np.triu(client.download(), 1), np.triu(DEFINITE, 1))
    assert client.call("Potri") == 0
    assert_close(client.download(), np.linalg.inv(DEFINITE) + ABOVE)


def test_lu_deals_out_pivots_that_count_from_one(client):
    factor, swaps = scipy.linalg.lu_factor(GENERAL)
    client.upload(GENERAL.T)
    assert client.call("Getrf") == client.call("Getrs") == 0
    assert_close(client.download(), factor)
    np.testing.assert_array_equal(client.download(client.ipiv, rows=1, dtype=np.int32), [swaps + 1])
    assert_close(client.download(client.b, B_COLUMNS), np.linalg.solve(GENERAL, B))


@pytest.mark.parametrize(("routine", "status"), [("Potrf", 7), ("Potri", 7), ("Getrf", 0)])
def test_a_zero_on_the_diagonal_is_reported_and_poisons_the_matrix(client, routine, status):
    client.upload(np.diag([1.0, 1, 1, 0, 1]))
    assert (client.call(routine), client.info.value) == (status, 4)
    assert np.isnan(client.download()).all()


def test_size_queries_take_null_data_and_only_getrf_needs_no_workspace(client):
    double.functions().double_unset(b"lwork")
    assert client.query("Getrf", a=None, ipiv=None) == (0, 0)
    for routine in (*CHOLESKY, "Getrs"):
        status, lwork = client.query(routine, a=None)
        assert status == 0
        assert_violation(client.call(routine, lwork=c_int64(lwork - 1)), "lwork is too small")


def test_what_the_library_refuses_gets_status_3(client):
    single = client.descriptor(columns=NRHS, dtype=FLOAT32)
    statuses = [
        *(client.call(routine, uplo=1) for routine in CHOLESKY),
        *(client.query(routine, uplo=1)[0] for routine in ("Potrf", "Potri")),
        *(client.call("Getrs", trans=trans) for trans in (1, 2)),
        *(client.call(routine, compute_type=FLOAT32) for routine in CHOLESKY + LU),
        *(client.call(routine, b_descriptor=single) for routine in SOLVES),
        *(client.call(routine, descriptor=client.descriptor(tile=513)) for routine in LU),
        client.call("Getrs", b_descriptor=client.descriptor(tile=513, columns=NRHS)),
    ]
    assert statuses == [INVALID_VALUE] * len(statuses)


def short(client):
    return table([client.allocate(device, 12) for device in DEVICES])


MISUSES = {
    "offset is not 1": (CHOLESKY + LU, lambda c: {"ia": 2}),
    "A is too short": (CHOLESKY + LU, lambda c: {"a": short(c)}),
    "lwork is too small": (CHOLESKY + LU, lambda c: {"lwork": c_int64(LWORK - 1)}),
    "info is not on the host": (CHOLESKY + LU, lambda c: {"info": c.work[0]}),
    "N differs": (CHOLESKY + LU, lambda c: {"descriptor": c.descriptor(columns=N - 1)}),
    "B is too short": (SOLVES, lambda c: {"b": short(c)}),
    "B is on the wrong device": (SOLVES, lambda c: {"b": table(c.b[::-1])}),
    "NRHS differs": (SOLVES, lambda c: {"nrhs": NRHS - 1}),
    "size differs from A's": (SOLVES, lambda c: {"b_descriptor": c.descriptor(1, columns=NRHS)}),
    "B is so wide": (["Getrs"], lambda c: {"nrhs": 2048}),
    "IPIV is null": (LU, lambda c: {"ipiv": None}),
    "IPIV is too short": (LU, lambda c: {"ipiv": short(c)}),
    "IPIV is on the wrong device": (LU, lambda c: {"ipiv": table(c.ipiv[::-1])}),
    "table of IPIV is not on the host": (LU, lambda c: {"ipiv": c.ipiv[0]}),
}


@pytest.mark.parametrize("violation", MISUSES)
def test_misuse_is_a_violation(client, violation):
    routines, changes = MISUSES[violation]
    for routine in routines:
        assert_violation(client.call(routine, **changes(client)), violation)


@pytest.mark.parametrize("swaps", [NO_SWAPS - 1, NO_SWAPS + 1, NO_SWAPS[::-1]])
def test_pivots_must_be_row_swaps_counted_from_one(client, swaps):
    client.upload(swaps, client.ipiv)
    assert_violation(client.call("Getrs"), "IPIV is not row swaps")


@pytest.mark.parametrize("routine", CHOLESKY + LU)
def test_the_entries_of_a_that_are_read_must_be_finite(client, routine):
    client.upload(DEFINITE + (ABOVE if routine in CHOLESKY else ABOVE.T))
    assert_violation(client.call(routine), "A is not finite")


@pytest.mark.parametrize("routine", SOLVES)
def test_b_must_be_synchronised_and_finite(client, routine):
    client.upload(np.full((NRHS, N), np.inf), client.b, B_COLUMNS, wait_for=DEVICES[:1])
    assert_violation(client.call(routine), "unsynchronised work on B")
    client.synchronize()
    assert_violation(client.call(routine), "B is not finite")
