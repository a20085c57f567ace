"""The examples, the notebooks and the snippets in the docs run."""

import re
import runpy

import numpy as np
import pytest

import jaxmg
from support.devices import FAST_COMPILER, ROOT, run_python
from support.selection import full

pytestmark = pytest.mark.slow
PAGES = [p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```python" in p.read_text()]


@pytest.fixture(autouse=True)
def _compile_fast(request, monkeypatch):
    """CI keeps the default compiler for the chains, which rely on rounding as it is written."""
    is_optimised = request.node.name == "test_snippets[chains.md]"
    if not (is_optimised or request.config.getoption("full")):
        monkeypatch.setenv("XLA_FLAGS", FAST_COMPILER)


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
@pytest.mark.parametrize(
    ("atoms", "basis", "cutoff"),
    [
        full("O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587", "cc-pvdz", None),
        ("; ".join(f"H 0 0 {0.74 * i}" for i in range(8)), "aug-cc-pvdz", 1e-7),
    ],
    ids=["water", "H8"],
)
def test_hartree_fock_agrees_with_pyscf(atoms, basis, cutoff):
    from pyscf import gto, scf

    molecule = gto.M(atom=atoms, basis=basis, verbose=0)
    reference = scf.RHF(molecule).set(conv_tol=1e-13, chkfile=None)
    core, overlap = reference.get_hcore(), reference.get_ovlp()
    if cutoff:
        s, u = np.linalg.eigh(overlap)
        x = (u / np.sqrt(abs(s)))[:, s >= cutoff * s[-1]]
        assert x.shape[1] < len(x)
        reference.check_linear_dependency = lambda *_, **__: x

    example = runpy.run_path(ROOT / "examples" / "hartree_fock.py")
    arrays = example["by_rows"](core, overlap, molecule.intor("int2e"))
    energy, steps = example["electronic_energy"](*arrays, molecule.nelectron // 2, cutoff, "xla")
    assert steps < example["MOST_STEPS"]
    assert abs(energy + molecule.energy_nuc() - reference.kernel()) < 1e-9


@pytest.mark.parametrize("optimiser", ["shampoo", "muon"])
def test_an_optimiser_beats_gradient_descent(optimiser):
    output = run_python(ROOT / "examples" / f"{optimiser}.py")
    ours, plain = map(float, re.findall(r"\d[\d.e+-]*", output))
    assert ours < plain / 10


@pytest.mark.usefixtures("implicit_promotion")
def test_the_principal_components_agree_with_numpy():
    assert "agrees with NumPy" in run_python(ROOT / "examples" / "pca.py")


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_snippets(page, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert run_python("-c", "\n".join([*snippets, "print('ran')"]), cwd=tmp_path).endswith("ran\n")


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks(path, pytestconfig):
    import nbformat
    from nbclient import NotebookClient

    stored = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in stored.cells if cell.cell_type == "code")
    if not pytestconfig.getoption("full"):  # CI sweeps the tile sizes on a smaller matrix
        for cell in stored.cells:
            cell.source = cell.source.replace("3**7", "3**6")
    executed = NotebookClient(stored, timeout=600).execute()
    assert any(cell.get("outputs") for cell in executed.cells)


def test_the_reference_is_current_and_has_every_public_name():
    reference = runpy.run_path(ROOT / "docs" / "reference.py")
    page = reference["PAGE"].read_text()
    assert page == reference["text"](), "run make reference"
    assert [name for name in jaxmg.__all__ if f"# jaxmg.{name}" not in page] == []
