"""No public routine is left out of the property tests, or of `jaxmg check`."""

import inspect
import re

import pytest

import jaxmg
from jaxmg._tools.residuals import RESIDUALS
from properties import losses, mirrors
from properties.calls import ROUTINES
from properties.solvers import SOLVERS

# The functions that compute nothing from the entries of a matrix.
NO_ROUTINES = {
    "block_to_cyclic",
    "calculate_padding",
    "check",
    "choose_tile_size",
    "cyclic_to_block",
    "distribute",
    "estimate_memory",
    "kernel_form",
    "plot_block_to_cyclic",
    "progress",
    "tune_tile_size",
}
FUNCTIONS = {name for name in jaxmg.__all__ if name.islower() and callable(getattr(jaxmg, name))}
SECOND_NAMES = {"potrs_jit_ctx", "potrs_shardmap_ctx", "qr", "syevd_shardmap_ctx"}
PUBLIC_ROUTINES = FUNCTIONS - NO_ROUTINES - SECOND_NAMES


def attributes_in(*objects):
    """The names that follow a dot in their source."""
    return set(re.findall(r"\.(\w+)", "".join(map(inspect.getsource, objects))))


def test_the_command_checks_every_routine():
    assert set(RESIDUALS) == PUBLIC_ROUTINES


def test_every_routine_is_held_against_lapack():
    called = {name for name, call in ROUTINES.items() if name in attributes_in(call.function)}
    assert called | set(SOLVERS) == PUBLIC_ROUTINES


def test_every_routine_is_held_against_finite_differences():
    assert PUBLIC_ROUTINES - attributes_in(losses) - set(SOLVERS) == set()


@pytest.mark.parametrize(
    ("factor", "routine"),
    [(jaxmg.CholeskyFactor, "potrf"), (jaxmg.LUFactor, "getrf"), (jaxmg.QRFactor, "geqrf")],
)
def test_every_method_of_a_factor_is_held_against_lapack(factor, routine):
    methods = {name for name, _ in inspect.getmembers(factor, callable) if name[0] != "_"}
    calls = [call.function for name, call in ROUTINES.items() if name.startswith(routine)]
    assert methods - attributes_in(*calls) == set()


def test_every_mirror_is_held_against_lapack():
    """Each has an entry of its own, or is called by that of another. The rest are JAX's code."""
    import jaxmg.lineax  # an extra, which not every environment that collects this file has

    modules = {"linalg": jaxmg.linalg, "scipy": jaxmg.scipy.linalg, "lineax": jaxmg.lineax}
    public = {
        f"{prefix}.{name}"
        for prefix, module in modules.items()
        for name in module.__all__
        if name in vars(module)
    }
    assert public - set(re.findall(r"\w+\.\w+", inspect.getsource(mirrors))) == set()
