"""Every call that the shipped binary makes fails in turn, on every device, in every routine."""

import contextlib
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from cusolvermg import double
from cusolvermg.test_factorisations import Rig, definite
from jaxmg._backends.cusolvermg import routines
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout

ROUTINES = ("syevd", "potrf", "potrs", "potri", "getrf", "getrs")
# No device's number is its position, and the layout needs padding and copies between devices.
RIG = Rig(devices=(3, 1, 6), tile=2, size=7)
INVALID_VALUE, OUT_OF_MEMORY, EXECUTION_FAILED, NO_PEER_ACCESS = 1, 2, 6, 217


def program(routine, rig=RIG):
    """A function that runs ``routine`` and returns the entries of its results."""
    a = definite(rig.size)
    factor, b = rig.cyclic(np.linalg.cholesky(a)), rig.blocks(a)
    pivots = rig.replicated(np.arange(rig.size, dtype=np.int32))
    jitted, *operands = {
        "syevd": (rig.jit("syevd"), rig.columns(a)),
        "potrf": (rig.jit("potrf"), rig.columns(a)),
        "potrs": (rig.jit("potrs", rig.size), factor, b),
        "potri": (rig.jit("potri"), factor),
        "getrf": (rig.jit("getrf"), rig.columns(a)),
        "getrs": (rig.jit("getrs", rig.size), factor, pivots, b),
    }[routine]

    def run():
        results = jax.tree.leaves(jax.block_until_ready(jitted(*operands)))
        return np.concatenate([np.ravel(result) for result in jax.device_get(results)])

    return run


@contextlib.contextmanager
def fails_cleanly(routine, cause, remedy):
    message = f'failed in {routine}: .*{cause}.*{remedy}.*backend="xla"'
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        yield
    double.assert_clean()


def expected_error(function, device):
    """The status to inject, and the cause and the remedy that the error must then give."""
    if function == "scratch":
        return OUT_OF_MEMORY, f"XLA has no room .* on CUDA device {device}", "raise XLA_CLIENT_MEM"
    if function.startswith("cusolverMg"):
        cause = rf"CUDA devices \[3, 1, 6\], {function} failed with status 6"
        return EXECUTION_FAILED, cause, "nvidia-smi"
    if device == double.ANY_DEVICE:
        return INVALID_VALUE, f"mesh position [012], {function} failed", "nvidia-smi"
    cause = f"{function} failed on CUDA device {device}"
    if function == "cudaMalloc":
        return OUT_OF_MEMORY, f"{cause} .*out of memory", "lowering XLA_CLIENT_MEM"
    return INVALID_VALUE, cause, "nvidia-smi"


@pytest.mark.parametrize("routine", ROUTINES)
def test_each_call_fails_in_turn(handlers, routine):
    run = program(routine)
    expected, calls = run(), double.calls_made_by(run)
    assert {device for _, device in calls} == {*RIG.devices, double.ANY_DEVICE}
    for (function, device), count in calls.items():
        status, cause, remedy = expected_error(function, device)
        for after in range(count):
            with (
                double.fault(function, status, after, device),
                fails_cleanly(routine, cause, remedy),
            ):
                run()
            np.testing.assert_array_equal(run(), expected)


@pytest.mark.parametrize("function", ["cusolverMgCreate", "cusolverMgDeviceSelect"])
def test_a_handle_that_failed_to_start_is_started_again(handlers, function):
    # A handle lasts for the process, so each case needs a list of devices of its own.
    devices = (7, 2, {"staged": 4, "cuda": 5}[handlers], int(function == "cusolverMgCreate"))
    run = program("potrf", Rig(devices, 2, 7))
    cause = re.escape(f"{list(devices)}, {function} failed with status 2")
    with (
        double.fault(function, OUT_OF_MEMORY),
        fails_cleanly("potrf", cause, "lowering XLA_CLIENT_MEM"),
    ):
        run()
    np.testing.assert_array_equal(run(), program("potrf", Rig((0, 1, 2, 3), 2, 7))())


def test_these_tests_reach_every_declared_function(monkeypatch):
    abi = Path(__file__).parents[2] / "csrc" / "mg" / "abi.h"
    # The test above fails the first two. The third runs only after another has failed.
    reached = {"cusolverMgCreate", "cusolverMgDeviceSelect", "cudaGetLastError"}
    reached.add("cudaDeviceCanAccessPeer")  # no routine calls it; test_limits.py fails it
    for routine in ROUTINES:
        reached |= {function for function, _ in double.calls_made_by(program(routine))}
    monkeypatch.setattr(routines.library, "target", double.cuda_handler_targets().get)
    reached |= {function for function, _ in double.calls_made_by(program("potri"))}
    assert reached == {"scratch", *re.findall(r"X\((cu\w+),", abi.read_text())}


def test_without_peer_access_only_peer_copies_cross_devices(handlers):
    """The double fails any other use of another device's memory."""
    run, copies = program("potrs"), double.count("peer copies between devices")
    x = run().reshape(-1, RIG.size)[: RIG.size]
    np.testing.assert_allclose(x, np.eye(RIG.size), atol=1e-13)
    assert double.count("peer copies between devices") > copies


def test_a_refused_peer_copy_names_both_devices(handlers):
    cause = "cudaMemcpyPeer failed on CUDA device 1, copying to device 3, with error 217"
    with (
        double.fault("cudaMemcpyPeer", NO_PEER_ACCESS, device=1),
        fails_cleanly("potrf", cause, "nvidia-smi topo"),
    ):
        program("potrf")()


def expecting_one_more(call):
    def altered(routine, operands, results, distribution, **options):
        flat = distribution.flat
        larger = Distribution.square(Layout(flat.size, flat.tile, flat.parts + 1), RIG.axes)
        return call(routine, operands, results, larger, **options)

    return altered


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_device_that_never_arrives(handlers, routine, monkeypatch):
    expected = program(routine)()
    with monkeypatch.context() as patch:
        patch.setattr(routines, "ARRIVAL_TIMEOUT_SECONDS", 0.05)
        patch.setattr(routines, "_call", expecting_one_more(routines._call))
        with fails_cleanly(
            routine, "mesh position . did not arrive within 0.05 s", "earlier error"
        ):
            program(routine)()
    np.testing.assert_array_equal(program(routine)(), expected)


@pytest.mark.parametrize("handlers", ["cuda"], indirect=True)
def test_a_device_that_cannot_read_its_seat_leaves_the_others_to_time_out(handlers, monkeypatch):
    expected = program("potrf")()
    with monkeypatch.context() as patch:
        patch.setattr(routines, "ARRIVAL_TIMEOUT_SECONDS", 0.05)
        cause = "(cudaMemcpyAsync failed on CUDA device 1|did not arrive)"
        with (
            double.fault("cudaMemcpyAsync", INVALID_VALUE, after=1, device=1, times=2),
            fails_cleanly("potrf", cause, "(nvidia-smi|earlier error)"),
        ):
            program("potrf")()
    np.testing.assert_array_equal(program("potrf")(), expected)


def test_a_slow_solve_does_not_time_out(handlers, monkeypatch):
    expected = program("potrs")()
    monkeypatch.setattr(routines, "ARRIVAL_TIMEOUT_SECONDS", 1.0)
    with double.settings(delay_ms=1300):
        np.testing.assert_array_equal(program("potrs")(), expected)
