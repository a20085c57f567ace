"""Several real processes under jax.distributed."""

import signal

import numpy as np
import pytest

from processes.launch import WORKER, assert_all_agree, launch
from support.devices import ROOT
from support.matrices import positive_definite
from support.selection import full

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("count", "devices"),
    # The order of a sum can differ only among three or more processes.
    [(3, 2), full(2, 1), full(2, 2), full(3, 1)],
)
def test_results_are_right_and_the_same_everywhere(count, devices):
    assert_all_agree(count, "cpu", devices)


@pytest.mark.full
def test_a_grid_whose_rows_and_columns_both_span_processes():
    for code, output in launch(2, WORKER, "on_grids", "cpu", 3):
        assert code == 0, output
        assert "grid=(2, 3)" in output


@pytest.mark.full
def test_the_other_routines():
    for code, output in launch(2, WORKER, "others", "cpu", 1):
        assert code == 0, output


@pytest.mark.full
@pytest.mark.parametrize(("count", "devices"), [(2, 1), (3, 2)])
def test_a_few_pairs_and_triplets(count, devices):
    assert_all_agree(count, "cpu", devices, task="few")


@pytest.mark.full
def test_when_one_is_killed_the_other_ends_with_an_error():
    (code, output), (code_of_killed, _) = launch(2, WORKER, "die", "cpu", 1)
    assert code_of_killed == -signal.SIGKILL
    assert "solving" in output
    assert code not in (0, -signal.SIGKILL)


def test_when_the_self_test_fails_in_one_all_use_the_lax_forms():
    (code, first), (other_code, last) = launch(2, WORKER, "fall_back", "cpu", 1)
    assert code == other_code == 0, first + last
    assert "failed in another process" in first
    assert "the self-test of the staircase products failed in float32" in last


@pytest.mark.full
def test_the_example():
    outcomes = launch(2, ROOT / "examples" / "multi_process.py", "--size", 600)
    assert [code for code, _ in outcomes] == [0, 0], outcomes
    assert "on 2 devices of 2 processes" in outcomes[0][1]


@pytest.mark.full
def test_the_commands(tmp_path):
    routines = "potrs", "matmul"
    tune = "tune", 300, "--routine", "potrs", "--candidates", 16, 64
    for arguments, last in [
        (("check", "--size", 51, "--backend", "local", "--routines", *routines), "2 of 2 passed."),
        ((*tune, "-o", tmp_path / "plot.png"), "The best is T_A="),
    ]:
        (code, first), (other_code, other) = launch(2, "-m", "jaxmg", *arguments)
        assert code == other_code == 0, first + other
        assert last in first
        assert last not in other


@pytest.mark.parametrize(
    ("task", "axes"), [("eager", "explicit"), ("traced", "auto"), full("scalars", "auto")]
)
def test_different_arrays_fail_in_every_process(task, axes):
    for code, output in launch(2, WORKER.with_name("different.py"), task, axes):
        assert code == 0, output
        assert "passed" in output


def test_reading_and_writing_files(tmp_path):
    import h5py
    import zarr

    a = positive_definite(21)
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "lower.npy", np.ones_like(a))
    zarr.create_array(tmp_path / "lower.zarr", shape=a.shape, dtype=a.dtype, chunks=a.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = a
    for code, output in launch(2, WORKER.with_name("files.py"), tmp_path):
        assert code == 0, output
        assert "passed" in output
