"""The examples, the notebooks and the snippets in the docs run."""

import re
import runpy
from functools import partial

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from scipy.special import expit

import jaxmg
from support.devices import AUTO, ROOT, line, place, run_python
from support.general_matrices import distance_of_spectra
from support.matrices import hermitian
from support.selection import full

pytestmark = pytest.mark.slow
PAGES = [p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```python" in p.read_text()]
# The routines' own tests prove the backends, so in CI "auto" takes the one that compiles least.
FAST_START = """
import gc
gc.set_threshold(1_000_000)  # as in conftest.py
from jaxmg._backends.choice import _LARGEST_LOCAL_ORDER_ON_CPUS as orders
orders.update(dict.fromkeys(orders, 30_000))
"""


@pytest.fixture(autouse=True)
def _default_compiler(request, monkeypatch):
    """CI keeps it only for the chains, which rely on rounding as it is written."""
    if request.node.name == "test_snippets[chains.md]" or request.config.getoption("full"):
        monkeypatch.delenv("XLA_FLAGS", raising=False)


@pytest.fixture
def run(pytestconfig, tmp_path):
    """Gives what a program prints in a new process."""
    preamble = "" if pytestconfig.getoption("full") else FAST_START
    return lambda program, *arguments: run_python(
        "-c", preamble + program, *arguments, cwd=tmp_path
    )


def example(name):
    return (ROOT / "examples" / f"{name}.py").read_text()


@pytest.mark.full  # CI runs `make demo`
def test_the_demo_finds_the_ground_state_of_a_small_ring(run):
    output = run(example("heisenberg"), "--sites", "8")
    assert re.search(r"ground state +-3\.6510934089\n", output)


@pytest.mark.full
def test_the_gaussian_process_agrees_with_scipy(run):
    assert "agrees with SciPy" in run(example("gaussian_process"))


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("name", [full("fit_hyperparameters"), "distribute_tinygp"])
def test_fitting_finds_the_hyperparameters_that_made_the_data(name, run):
    is_distributed = name == "distribute_tinygp"  # the preamble of `run` would prevent that
    output = (partial(run_python, "-c") if is_distributed else run)(example(name), "--size", "300")
    assert output.count("distributed") == 2 * is_distributed
    rows = re.findall(r"true +([\d.]+) +fitted +([\d.]+)", output)
    assert len(rows) == 3
    assert all(0.6 < float(fitted) / float(true) < 1.6 for true, fitted in rows)


@pytest.mark.full
@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize(
    ("atoms", "basis", "cutoff"),
    [
        ("O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587", "cc-pvdz", None),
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

    program = runpy.run_path(ROOT / "examples" / "hartree_fock.py")
    arrays = program["by_rows"](core, overlap, molecule.intor("int2e"))
    energy, steps = program["electronic_energy"](*arrays, molecule.nelectron // 2, cutoff, "xla")
    assert steps < program["MOST_STEPS"]
    assert abs(energy + molecule.energy_nuc() - reference.kernel()) < 1e-9


@pytest.mark.usefixtures("implicit_promotion")
def test_hartree_fock_from_warm_starts_agrees_with_pyscf():
    from pyscf import gto, scf

    molecule = gto.M(atom=[("H", (0, 0, 0.9 * i)) for i in range(8)], basis="cc-pvdz", verbose=0)
    reference = scf.RHF(molecule).run(conv_tol=1e-13, chkfile=None)
    program = runpy.run_path(ROOT / "examples" / "hartree_fock.py")
    arrays = reference.get_hcore(), reference.get_ovlp(), molecule.intor("int2e")
    arrays = [place(x, line(2, AUTO), jax.P("x")) for x in arrays]
    energy, steps = program["electronic_energy"](*arrays, 4, backend="xla", warm_start=True)
    assert steps < program["MOST_STEPS"]
    assert abs(energy + molecule.energy_nuc() - reference.e_tot) < 1e-9


@pytest.mark.usefixtures("implicit_promotion")
def test_the_gradient_of_a_truncation_that_keeps_a_triplet(run):
    first, *slopes = run(example("tensor_network")).splitlines()
    _, _, *triplet = re.findall(r"\d\.\d*", first)
    assert triplet == triplet[:1] * 3
    assert len(slopes) == 2
    for line_of_output in slopes:
        gradient, difference = map(float, re.findall(r"-?\d\.\d+", line_of_output))
        assert abs(gradient - difference) < 1e-6 * abs(difference)


@pytest.fixture(scope="module")
def methane():
    """Its converged Hartree-Fock, whose highest occupied level is triply degenerate."""
    from pyscf import gto, scf

    corners = 0.629 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    atoms = [("C", (0, 0, 0)), *(("H", corner) for corner in corners)]
    molecule = gto.M(atom=atoms, basis="cc-pvdz", verbose=0)
    return scf.RHF(molecule).run(conv_tol=1e-13, chkfile=None)


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("backend", ["local", full("xla")])
def test_smeared_hartree_fock_agrees_with_pyscf(methane, backend):
    from pyscf import scf

    molecule, temperature = methane.mol, 0.1
    reference = scf.addons.smearing(scf.RHF(molecule), temperature)
    expected = reference.run(conv_tol=1e-13, conv_tol_grad=1e-10, chkfile=None).e_tot
    assert abs(expected - methane.e_tot) > 0.01

    program = runpy.run_path(ROOT / "examples" / "hartree_fock.py")
    arrays = methane.get_hcore(), methane.get_ovlp(), molecule.intor("int2e")
    arrays = [place(x, line(2, AUTO), jax.P("x")) for x in arrays]
    energy, steps = program["electronic_energy"](*arrays, 5, None, backend, temperature)
    assert steps < program["MOST_STEPS"]
    assert abs(energy + molecule.energy_nuc() - expected) < 1e-7


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("backend", ["local", full("xla")])
def test_the_gradient_of_a_smeared_density_at_degenerate_levels(methane, backend):
    fermi_dirac = runpy.run_path(ROOT / "examples" / "hartree_fock.py")["fermi_dirac"]
    point = methane.get_fock(), methane.get_ovlp(), 0.1
    size, how = len(point[0]), {"mesh": line(2, AUTO), "backend": backend}

    def loss(density):
        return (density * hermitian(size)).sum() + (density**2).sum()

    def ours(fock, overlap, temperature):
        smeared = partial(fermi_dirac, occupied=5, temperature=temperature)
        return loss(jaxmg.funm(fock, smeared, overlap=overlap, **how))

    def in_lapack(fock, overlap, temperature):
        def occupations(potential):
            return 2 * expit((potential - w) / temperature)

        w, v = scipy.linalg.eigh(fock, overlap)
        potential = scipy.optimize.brentq(lambda x: occupations(x).sum() - 10, -9, 9, xtol=1e-15)
        return loss(v * occupations(potential) @ v.T)

    assert np.ptp(scipy.linalg.eigvalsh(*point[:2])[2:5]) < 1e-12
    gradients, step = jax.jit(jax.grad(ours, (0, 1, 2)))(*point), 1e-5
    for moved, direction in enumerate([hermitian(size, seed=1), hermitian(size, seed=2) / 10, 1]):
        ends = [
            [x + k * step * direction if i == moved else x for i, x in enumerate(point)]
            for k in (-2, -1, 1, 2)
        ]
        if moved < 2:  # the step splits the level
            assert np.diff(scipy.linalg.eigvalsh(*ends[-1][:2])[2:5]).min() > step / 1000
        expected = np.dot([1, -8, 8, -1], [in_lapack(*end) for end in ends]) / (12 * step)
        assert abs(np.sum(gradients[moved] * direction) - expected) < 1e-6 * min(abs(expected), 1)


@pytest.mark.full
@pytest.mark.usefixtures("implicit_promotion")
def test_the_lindbladian_agrees_with_qutip():
    import qutip

    sites, program = 3, runpy.run_path(ROOT / "examples" / "lindbladian.py")
    x, z, jumps = (
        [qutip.expand_operator(op, [2] * sites, k) for k in range(sites)]
        for op in (qutip.sigmax(), qutip.sigmaz(), program["DECAY"] ** 0.5 * qutip.sigmam())
    )
    h = program["FIELD"] * sum(x) + program["COUPLING"] * (z[0] * z[1] + z[1] * z[2])
    start, times = program["all_up"](sites), program["TIME_STEP"] * np.arange(program["STEPS"] + 1)
    precise = {"atol": 1e-12, "rtol": 1e-12}
    evolution = qutip.mesolve(h, qutip.Qobj(start, h.dims), times, jumps, options=precise)

    generator = program["lindbladian"](sites, line(4, AUTO))
    w, steady, states, statuses = program["solve"](generator, start, "xla")
    assert not statuses.any()
    assert distance_of_spectra(w, qutip.liouvillian(h, jumps).eigenenergies()) < 1e-11
    np.testing.assert_allclose(steady, qutip.steadystate(h, jumps).full(), atol=1e-12)
    np.testing.assert_allclose(states, [rho.full() for rho in evolution.states[1:]], atol=1e-8)


@pytest.mark.full
def test_the_lindbladian_prints_its_gap(run):
    assert "the slowest mode decays" in run(example("lindbladian"), "--sites", "2")


@pytest.mark.parametrize("optimiser", [full("shampoo"), "muon"])
def test_an_optimiser_beats_gradient_descent(optimiser, run):
    output = run(example(optimiser))
    ours, plain = map(float, re.findall(r"\d[\d.e+-]*", output))
    assert ours < plain / 10


@pytest.mark.full
@pytest.mark.usefixtures("implicit_promotion")
def test_the_principal_components_agree_with_numpy(run):
    assert "agrees with NumPy" in run(example("pca"))


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_snippets(page, run):
    snippets = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert run("\n".join([*snippets, "print('ran')"])).endswith("ran\n")


@pytest.mark.one_case
@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks(path):
    import nbformat
    from nbclient import NotebookClient

    stored = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in stored.cells if cell.cell_type == "code")
    executed = NotebookClient(stored, timeout=600).execute()
    assert any(cell.get("outputs") for cell in executed.cells)


def test_the_reference_is_current_and_has_every_public_name():
    reference = runpy.run_path(ROOT / "docs" / "reference.py")
    page = reference["PAGE"].read_text()
    assert page == reference["text"](), "run make reference"
    assert [name for name in jaxmg.__all__ if f"# jaxmg.{name}" not in page] == []
