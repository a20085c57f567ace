"""The choice of CI's cases, and the limit on what a file compiles."""

import itertools
import subprocess
import sys

import pytest

from support.devices import ROOT
from support.selection import covering


@pytest.mark.parametrize(("strength", "most"), [(0, 1), (1, 4), (2, 14), (4, 72)])
def test_a_few_rows_show_every_combination_of_so_many_values(strength, most):
    rows = list(itertools.product("abcd", "xyz", range(3), (False, True)))
    taken = [rows[i] for i in covering(rows, strength)]
    assert len(taken) <= most
    for columns in itertools.combinations(range(4), strength):
        found, expected = ({tuple(row[i] for i in columns) for row in x} for x in (taken, rows))
        assert found == expected


def test_a_file_that_compiles_too_much_fails_and_is_told_what_to_do(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (tmp_path / "test_many.py").write_text("""
import jax, pytest

@pytest.mark.every_value
@pytest.mark.parametrize("offset", [1, 2, 3])
@pytest.mark.parametrize(("size", "power"), [(1, 2), (2, 2), (3, 2), (4, 2), (5, 2)])
def test_many(size, power, offset):
    assert jax.jit(lambda x: x**power + offset)(jax.numpy.ones(size))[0] == 1 + offset
""")
    how = "-c", ROOT / "pyproject.toml", "--rootdir", tmp_path, "-p", "conftest", "--quiet"
    command = [sys.executable, "-P", "-m", "pytest", *how, f"-opythonpath={ROOT / 'tests'}"]
    done = subprocess.run([*command, tmp_path], capture_output=True, text=True)
    assert "5 passed, 10 deselected, 1 error" in done.stdout, done.stdout + done.stderr
    assert "test_many.py compiled 4 programs for `make test-slow`" in done.stdout
    assert "make record-compilations FILES=test_many.py" in done.stdout
