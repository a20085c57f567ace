"""The jaxmg command."""

import dataclasses

import matplotlib.pyplot as plt
import pytest

import jaxmg
from jaxmg._backends import gpu
from jaxmg._tools import check
from jaxmg._tools.check import check_machine
from jaxmg._tools.command import main
from jaxmg._tools.trial import Trial
from support.devices import line

CHECK = ["check", "--size", "20", "--backend", "cusolvermg", "--dtype", "complex64"]


def test_check_lists_the_machine_and_passes(capsys):
    assert main(CHECK) == 0
    output = capsys.readouterr().out
    assert "8 devices in 1 processes" in output
    assert output.count(" ok\n") == 4
    assert "Nothing distributed" not in output


def test_check_says_what_auto_picks_and_why(monkeypatch, capsys):
    monkeypatch.setattr("jaxmg._tools.check._passes", lambda *_: True)
    assert main(["check", "--size", "200"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "potrf, potrs, potri N = 200 to 131072 xla, since the devices share the work" in output
    assert "polar, gesvd N = 200 local, since splitting does not pay up to N = 256 N =" in output


@pytest.mark.parametrize(("patch", "is_faulty"), [(0, False), (1, True), (2, True), (3, False)])
def test_check_warns_of_a_faulty_cusolver(patch, is_faulty, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "cusolver_version", lambda: (11, 7, patch))
    check._say_which_cusolver()
    output = capsys.readouterr().out
    assert f"cuSOLVER 11.7.{patch}" in output
    assert ("Upgrade to 11.7.3" in output) is is_faulty


def test_check_on_one_device_says_that_nothing_distributed_was_tested(capsys):
    assert check_machine(line(1), 4, "float32", "cusolvermg")
    assert "Nothing distributed was tested, since JAX sees one" in capsys.readouterr().out


def test_check_fails_for_a_wrong_result_and_says_why_a_backend_is_missing(monkeypatch, capsys):
    run = Trial.run
    monkeypatch.setattr(Trial, "run", lambda *a, **k: dataclasses.replace(run(*a, **k), error=1e-3))
    assert main(["check", "--size", "8", "--backend", "local"]) == 1
    output = capsys.readouterr().out
    assert "not available: it needs CUDA devices" in output
    assert "0 of 4 passed" in output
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

    def potrs(*arguments, **options):
        grids.append(options["grid"])
        return jaxmg.potrs(*arguments, **options)

    monkeypatch.setattr("jaxmg._tools.trial.potrs", potrs)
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
