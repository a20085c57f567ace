"""A wrong result becomes NaN and a status, and a right one never does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import false_alarms
import jaxmg
from cusolvermg import double
from jaxmg._checks import residuals
from jaxmg._checks.fingerprint import ColumnFingerprints, fingerprint
from support import ratios
from support.adverse import nearly_constant
from support.devices import AUTO, each_backend, line, per_device
from support.distributed import block_of_columns, block_of_rows
from support.matrices import gaussian, general, positive_definite

FAILED = jaxmg.Status.VERIFICATION_FAILED


def assert_failed(*results):
    assert results[-1] == FAILED
    assert all(np.isnan(result).all() for result in results[:-1])


def with_logdet(factor):
    logarithm = factor.logdet() if hasattr(factor, "logdet") else factor.slogdet()[1]
    return logarithm, factor.status


CALLS = {
    "syevd": lambda a, b, **how: jaxmg.syevd(a, return_status=True, **how),
    "values": lambda a, b, **how: jaxmg.syevd(
        a, return_eigenvectors=False, return_status=True, **how
    ),
    "potrs": lambda a, b, **how: jaxmg.potrs(a, b, return_status=True, **how),
    "gesv": lambda a, b, **how: jaxmg.gesv(a, b, return_status=True, **how),
    "potri": lambda a, b, **how: jaxmg.potri(a, return_status=True, **how),
    "potrf": lambda a, b, **how: with_logdet(jaxmg.potrf(a, **how)),
    "getrf": lambda a, b, **how: with_logdet(jaxmg.getrf(a, **how)),
}


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("call", "corrupted"),
    [
        ("syevd", "vectors"),
        ("syevd", "values"),
        ("values", "values"),
        ("potrs", "potrf"),
        ("potrs", "potrs"),
        ("gesv", "getrf"),
        ("gesv", "getrs"),
        ("potri", "potri"),
        ("potrf", "potrf"),
        ("getrf", "getrf"),
    ],
)
def test_a_library_that_reports_success_for_a_wrong_result(call, corrupted, dtype):
    def run():
        a, b = positive_definite(39, dtype), gaussian((39, 2), dtype)
        return jax.device_get(CALLS[call](a, b, T_A=4, mesh=line(3), backend="cusolvermg"))

    with double.corrupting(corrupted):
        assert_failed(*run())
    assert run()[-1] == 0


@pytest.mark.every_value
@each_backend
@pytest.mark.filterwarnings("ignore::jaxmg.GatherWarning")
def test_no_false_alarm_where_rounding_adds_up(backend, kernels, subtests):
    how = {"T_A": 32, "mesh": line(2), "backend": backend}
    ones = np.ones(257, "float32")
    for name, a in nearly_constant(257, "float32").items():
        with subtests.test(name):
            ratios.assert_eigenpairs(a, *jax.device_get(jaxmg.syevd(a, **how)))
            ratios.assert_solution(a, np.asarray(jaxmg.potrs(a, ones, **how)), ones)


@pytest.mark.every_value
@pytest.mark.parametrize("name", false_alarms.CHECKS)
@pytest.mark.usefixtures("inside_a_routine")
def test_right_results_clear_the_limits_and_wrong_ones_do_not(name):
    check, found = false_alarms.CHECKS[name], false_alarms.Findings()
    for family, a in (check.families(100, "float32") | nearly_constant(100, "float32")).items():
        found.add(check, a, family, plant=True, T_A=7, mesh=line(3), backend="xla")
    assert found.false_alarms == 0
    assert found.worst[0] < 1 / false_alarms.MARGIN
    assert found.worst_admitted[0] < check.ratio_limit
    assert min(found.smallest_caught) < 1000  # in eps


@pytest.mark.slow
@pytest.mark.parametrize("name", ["syevd", "values"])
@pytest.mark.usefixtures("inside_a_routine")
def test_lapacks_worst_rounding_clears_the_limits(name):
    found, a = false_alarms.Findings(), nearly_constant(2048, "float32")["0.7 + 1 I"]
    found.add(false_alarms.CHECKS[name], a, "", plant=False, backend="local")
    assert found.false_alarms == 0
    assert found.worst[0] < 1 / false_alarms.MARGIN


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.0, 0.5], ids=["identity", "dense"])
@pytest.mark.usefixtures("inside_a_routine")
def test_the_threshold_is_tight_in_float32_at_a_large_order(noise):
    size, axes = 16384, ("x",)

    def as_column(vector):
        return block_of_columns(vector[None], (size, 1), ())

    def excesses(row_index, x, random):
        index = jnp.arange(size)
        scattered = ((row_index[:, None] + 1) * (index + 1) % 8191 / 8191 - 0.5).astype("float32")
        rows = (row_index[:, None] == index) + scattered * (noise / size**0.5)
        b = ColumnFingerprints.of(as_column(jax.lax.all_gather(rows @ x, axes, tiled=True)))
        of_a = fingerprint(block_of_rows(rows, (size, size)))
        return jnp.stack(
            [
                residuals.solutions(of_a, as_column(guess), b, hermitian, False)
                for guess in (x, 1.01 * x, x + 0.01 * random, random)
                for hermitian in (False, True)
            ]
        )

    found = per_device(excesses, 8, (P("x"), P(), P()), P())(
        np.arange(size, dtype="int32"), *gaussian((2, size), "float32")
    )
    assert (found > 1).tolist() == [False] * 2 + [True] * 6


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_no_false_alarm_for_bad_scaling(dtype):
    size, info = 100, np.finfo(dtype)
    grades = np.geomspace(info.tiny**0.2, info.max**0.2, size)
    a, spd = general(size, dtype), positive_definite(size, dtype)
    sizes = np.array([0, info.tiny, info.tiny**0.5, 1, info.max**0.5])
    b = (gaussian((size, 5), dtype) * sizes).astype(dtype)
    how = {"T_A": 16, "mesh": line(2, AUTO), "backend": "xla"}
    for scaled in (a * grades, grades[:, None] * a, a * info.max**0.9, np.triu(a) + np.eye(size)):
        for call in ("gesv", "getrf"):
            assert CALLS[call](scaled.astype(dtype), b, **how)[-1] == 0
    for scaled in (grades[:, None] * spd * grades, np.ones((size, size)) + np.eye(size)):
        for call in ("potrs", "potrf"):
            assert CALLS[call](scaled.astype(dtype), b, **how)[-1] == 0
        assert CALLS["potri"](scaled.astype(dtype), b, **how)[-1] == 0


@pytest.mark.slow
def test_verification_allows_for_a_slight_asymmetry():
    a = positive_definite(100, "complex128")
    a += 2e-7 * gaussian(a.shape, a.dtype)
    for call in ("values", "potrs", "potri", "potrf"):
        assert CALLS[call](a, a[0], T_A=7, mesh=line(3), backend="cusolvermg")[-1] == 0
