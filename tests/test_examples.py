"""The examples, the notebooks and the snippets in the docs run as they stand."""

import re

import pytest

from support.devices import ROOT, run_python

pytestmark = pytest.mark.slow
PAGES = [p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```python" in p.read_text()]


def test_the_demo_finds_the_ground_state_of_a_small_ring():
    output = run_python(ROOT / "examples" / "heisenberg.py", "--sites", "8")
    assert re.search(r"ground state +-3\.6510934089\n", output)


def test_the_gaussian_process_agrees_with_scipy():
    assert "agrees with SciPy" in run_python(ROOT / "examples" / "gaussian_process.py")


def test_fitting_finds_the_hyperparameters_that_made_the_data():
    output = run_python(ROOT / "examples" / "fit_hyperparameters.py", "--size", "300")
    rows = re.findall(r"true +([\d.]+) +fitted +([\d.]+)", output)
    assert len(rows) == 3
    assert all(0.6 < float(fitted) / float(true) < 1.6 for true, fitted in rows)


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_snippets(page, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert run_python("-c", "\n".join([*snippets, "print('ran')"]), cwd=tmp_path).endswith("ran\n")


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks(path):
    import nbformat
    from nbclient import NotebookClient

    stored = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in stored.cells if cell.cell_type == "code")
    executed = NotebookClient(stored, timeout=600).execute()
    assert any(cell.get("outputs") for cell in executed.cells)
