"""The jaxmg command."""

import importlib.metadata
import re

import matplotlib.pyplot as plt
import pytest

import jaxmg
from jaxmg._backends import gpu
from jaxmg._tools import check
from jaxmg._tools.check import check_machine
from jaxmg._tools.command import main
from jaxmg._tools.residuals import RESIDUALS
from support.devices import line
from support.selection import full


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"jaxmg {importlib.metadata.version('jaxmg')}\n"


def test_check_lists_the_machine_and_tries_what_a_backend_has(capsys):
    arguments = ["--size", "20", "--backend", "cusolvermg", "--routines", "potrs", "matmul"]
    assert main(["check", *arguments]) == 0
    output = capsys.readouterr().out
    assert "8 devices in 1 processes" in output
    assert "1 of 1 passed" in output
    assert "Nothing distributed" not in output


@pytest.mark.parametrize(
    ("devices", "dtype", "backend"), [(1, "float32", "local"), full(3, "complex64", "xla")]
)
def test_check_passes_every_routine(devices, dtype, backend, capsys):
    assert check_machine(line(devices), 7, dtype, backend)
    output = capsys.readouterr().out
    assert output.count(" ok\n") == len(RESIDUALS)
    assert ("Nothing distributed was tested, since JAX sees one" in output) is (devices == 1)


@pytest.mark.full
@pytest.mark.parametrize(
    ("devices", "size", "dtype", "backend"),
    [(1, 32, "complex64", "local"), (3, 301, "float64", "xla")],
)
def test_check_runs_the_iterations(devices, size, dtype, backend, capsys):
    with jaxmg.progress():
        assert check_machine(line(devices), size, dtype, backend, routines=["eigsh", "svds"])
    assert set(re.findall(r"([\w ]+): 100%", capsys.readouterr().err)) == {"subspace iteration"}


def test_check_says_what_auto_picks_and_why(monkeypatch, capsys):
    monkeypatch.setattr("jaxmg._tools.check._try_all", lambda *_: [True])
    assert main(["check", "--size", "200"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "potri, funm_multiply N = 200 to 131072 xla, since the devices share the work" in output
    assert (
        "svds, trsm, matmul N = 200 local, since splitting does not pay up to N = 256 N" in output
    )


@pytest.mark.parametrize(("devices", "usual", "other"), [(1, "local", "xla"), (2, "xla", "local")])
def test_check_gives_every_routine_to_the_usual_backend(devices, usual, other, monkeypatch):
    tried = {}

    def try_all(trial, backend, routines, unit):
        tried[backend] = routines
        return [True]

    monkeypatch.setattr(check, "_try_all", try_all)
    assert check_machine(line(devices), 7, "float32", "auto")
    assert tried[usual] + tried[None] == list(RESIDUALS)
    assert tried[other] == ["syevd", "potrs", "gesv"]


@pytest.mark.parametrize(("patch", "is_faulty"), [(0, False), (1, True), (2, True), (3, False)])
def test_check_warns_of_a_faulty_cusolver(patch, is_faulty, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "cusolver_version", lambda: (11, 7, patch))
    check._say_which_cusolver()
    output = capsys.readouterr().out
    assert f"cuSOLVER 11.7.{patch}" in output
    assert ("Upgrade to 11.7.3" in output) is is_faulty


def test_check_reports_each_failure_and_says_why_a_backend_is_missing(monkeypatch, capsys):
    def cannot_be_traced(a, b, options):
        raise ImportError("no such library")

    monkeypatch.setitem(RESIDUALS, "syevd", cannot_be_traced)
    monkeypatch.setitem(RESIDUALS, "potrs", lambda a, b, options: (b * (1 + 1e-12), b, 0))
    monkeypatch.setitem(RESIDUALS, "gesv", lambda a, b, options: (b, b, 3))
    monkeypatch.setitem(RESIDUALS, "trsm", lambda a, b, options: (b, b, 0))
    routines = ["--routines", "syevd", "potrs", "gesv", "trsm"]
    assert main(["check", "--size", "8", "--backend", "local", *routines]) == 1
    output = capsys.readouterr().out
    assert "not available: it needs CUDA devices" in output
    assert "FAILED in process 0: no such library" in output
    assert "1 of 4 passed" in output
    assert "Nothing distributed was tested" in output


@pytest.mark.parametrize(("backend", "tile_matters"), [("auto", False), ("cusolvermg", True)])
def test_tune_names_a_best_tile_only_where_it_matters(backend, tile_matters, tmp_path, capsys):
    arguments = ["tune", "16", "--routine", "potrs", "--candidates", "1", "2", "--backend", backend]
    assert main([*arguments, "-o", str(tmp_path / "plot.png")]) == 0
    output = capsys.readouterr().out
    assert ("The best is T_A=" in output) is tile_matters
    assert ("The tile has no effect" in output) is not tile_matters
    plt.close("all")


@pytest.mark.parametrize(
    "arguments",
    [["layout", "100", "7", "4"], ["tune", "16", "--routine", "potrs", "--candidates", "2"]],
)
def test_plots_are_saved(arguments, tmp_path):
    assert main([*arguments, "-o", str(tmp_path / "plot.png")]) == 0
    assert plt.imread(tmp_path / "plot.png").std() > 0
    plt.close("all")


def test_a_grid_reaches_the_routine(monkeypatch, tmp_path, capsys):
    grids, output = [], ["-o", str(tmp_path / "plot.png")]

    def potrs(a, b, options):
        grids.append(options["grid"])
        return b, b, 0

    monkeypatch.setitem(RESIDUALS, "potrs", potrs)
    tune = ["tune", "32", "--routine", "potrs", "--candidates", "2"]
    assert main([*tune, "--grid", "2", "4", *output]) == 0
    assert grids == [(2, 4)]
    assert "grid 2 x 4" in capsys.readouterr().out
    assert main(["layout", "100", "7", "4", "--grid", "2", "2", *output]) == 0
    assert main(["check", "--grid", "3", "3"]) == 1
    assert "These work: (1, 8), (2, 4)" in capsys.readouterr().err
    plt.close("all")


def test_misuse(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["layout", "100", "0", "4"])
    assert main(["layout", "9", "2", "2", "-o", str(tmp_path / "missing" / "plot.png")]) == 1
    assert "jaxmg: [Errno 2]" in capsys.readouterr().err
    plt.close("all")
