"""The rule of backend="auto", and what it assumes of cuSOLVER. Nothing is compiled."""

import ctypes
import tomllib
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh
from packaging.requirements import Requirement

import jaxmg
from jaxmg._api.records import ROUTINES
from jaxmg._backends import choice, cusolvermg, gpu, local
from jaxmg._drivers.singular import decompose
from jaxmg._kernels import dense
from jaxmg._kernels.choice import as_on_gpus
from jaxmg._kernels.cuda import readiness
from jaxmg._matrix.placement import Placement
from jaxmg._planning.planner import make_plan
from jaxmg._planning.resolve import resolve
from jaxmg._tools.picks import pick_on
from support.devices import ROOT, line
from support.first_use import first_use

SYEVD, SVD = choice._SMALLEST_SYEVD_ON_ONE_GPU, choice._SMALLEST_SVD_ON_ONE_GPU
H100 = gpu.Gpu(has_fast_float64=True, pool=64.1e9, cusolver=(12, 0, 4))
SLOW = H100._replace(has_fast_float64=False)
TWO_STAGES = H100._replace(cusolver=(12, 3, 4))
CUDA_12 = gpu.Gpu(has_fast_float64=False, pool=1e12, cusolver=(11, 7, 5))


@pytest.fixture
def machine(monkeypatch):
    """Imaginary GPUs, with a ``card``, a ``self_test`` that gives its obstacle, and cuSolverMg."""
    if jax.default_backend() != "cpu":
        pytest.skip("these GPUs are imaginary")
    machine = SimpleNamespace(card=H100, self_test=mock.Mock(return_value=None), suits=True)
    monkeypatch.setattr(gpu, "describe", lambda _: machine.card)
    monkeypatch.setattr(readiness, "obstacle", machine.self_test)
    monkeypatch.setattr(cusolvermg, "suits", lambda at, *_: machine.suits and at.parts > 1)
    with as_on_gpus(True), first_use():
        yield machine


def picked(routine, size, devices=1, dtype="float64", backend="auto", grid=None):
    return pick_on(line(devices), ROUTINES[routine], size, np.dtype(dtype), backend, grid).backend


def matrix(*shape):
    return jax.ShapeDtypeStruct(shape, np.dtype("float64"))


def plan_of(routine, a, b=None, devices=1, backend="auto"):
    return make_plan(ROUTINES[routine], a, b, None, line(devices), None, backend, None)


@pytest.mark.parametrize(
    ("size", "devices", "expected"),
    [(32766, 1, "local"), (32767, 1, "xla"), (128, 4, "local"), (129, 4, "xla")],
)
def test_on_cpus(size, devices, expected):
    if jax.default_backend() != "cpu":
        pytest.skip("this is the rule for CPUs")
    assert picked("syevd", size, devices) == expected


@pytest.mark.parametrize(
    ("card", "routine", "size", "dtype", "expected"),
    [
        (H100, "syevd", SYEVD - 1, "float64", "local"),
        *((H100, name, SYEVD, "complex128", "xla") for name in ("syevd", "sygvd", "funm")),
        (H100, "gesvd", SVD - 1, "float64", "local"),
        *((H100, name, SVD, "float64", "xla") for name in ("gesvd", "polar")),
        *((H100, name, 32768, "float64", "local") for name in ("potrs", "gesv", "gels")),
        *((H100, name, 60000, "float64", "xla") for name in ("potrs", "gesv", "gels")),
        (SLOW, "syevd", SYEVD, "float64", "local"),
        (SLOW, "gesvd", SVD, "complex128", "local"),
        (SLOW, "syevd", SYEVD, "complex64", "xla"),
        (SLOW, "syevd", 32768, "float64", "xla"),  # for its memory
        (TWO_STAGES, "syevd", 24576, "float64", "local"),
        (TWO_STAGES, "syevd", 32768, "float64", "xla"),
        (TWO_STAGES, "gesvd", SVD, "float64", "xla"),
        (CUDA_12, "syevd", 32768, "float64", "local"),
        (CUDA_12, "syevd", 32769, "float64", "xla"),
        (CUDA_12._replace(cusolver=None), "syevd", 32769, "float64", "xla"),
        (CUDA_12._replace(cusolver=(12, 0, 4)), "syevd", 32769, "float64", "local"),
    ],
)
def test_on_one_gpu(machine, card, routine, size, dtype, expected):
    machine.card = card
    assert picked(routine, size, dtype=dtype) == expected
    assert machine.self_test.called is (expected == "xla")

    machine.self_test.reset_mock()
    estimates = [
        jaxmg.estimate_memory(size, 1, routine, dtype, platform="gpu", backend=backend)
        for backend in ("auto", expected)
    ]
    assert estimates[0] == estimates[1]
    assert not machine.self_test.called


def test_the_shorter_side_and_the_right_hand_sides_count(machine):
    assert plan_of("gesvd", matrix(4 * SVD, SVD - 1)).backend_name == "local"
    assert plan_of("gesvd", matrix(SVD, 4 * SVD)).backend_name == "xla"
    a = matrix(32768, 32768)
    assert plan_of("potrs", a, matrix(32768, 8)).backend_name == "local"
    assert plan_of("potrs", a, a).backend_name == "xla"


@pytest.mark.parametrize("routine", ["syevd", "potrs", "gesv"])
def test_several_gpus_get_xla_with_the_tile_that_the_helpers_foresee(machine, routine):
    assert picked(routine, 2048, 4) == "local"
    assert not machine.self_test.called
    assert picked(routine, 2049, 4) == picked(routine, 8, 4, grid=(1, 4)) == "xla"
    for helper in (jaxmg.choose_tile_size, jaxmg.estimate_memory):
        case = 2**17, 4, routine
        assert helper(*case, platform="gpu") == helper(*case, platform="gpu", backend="xla")


def assert_picks_without_the_kernels(machine):
    assert picked("potrs", 4096, 4) == "cusolvermg"
    assert picked("potrs", 4096, 4, grid=(2, 2)) == "xla"
    assert picked("syevd", SYEVD) == "local"
    assert picked("syevd", 32768) == "xla"
    machine.suits = False
    assert picked("potrs", 4096, 4) == "xla"


def test_after_a_failed_self_test(machine):
    machine.self_test.return_value = "it failed"
    with pytest.warns(RuntimeWarning, match="cannot run: it failed") as caught:
        assert_picks_without_the_kernels(machine)
    assert len(caught) == 1
    with jaxmg.kernel_form("native"), pytest.raises(RuntimeError, match="it failed"):
        picked("potrs", 4096, 4)


def test_lax_is_like_a_failed_self_test_but_runs_none(machine):
    with jaxmg.kernel_form("lax"):
        assert_picks_without_the_kernels(machine)
        estimates = [
            jaxmg.estimate_memory(SYEVD, 1, platform="gpu", backend=x) for x in ("auto", "local")
        ]
    assert estimates[0] == estimates[1]
    assert not machine.self_test.called


def test_a_kept_plan_follows_the_form_of_the_kernels(machine):
    a = np.broadcast_to(0.0, (4100, 4100))
    for form, expected in [("auto", "xla"), ("lax", "cusolvermg"), ("auto", "xla")]:
        with jaxmg.kernel_form(form):
            assert plan_of("potrf", a, devices=4).backend_name == expected


def test_on_one_gpu_only_a_small_r_is_left_to_cusolver(machine):
    def is_left(*shape):
        return decompose._backend_for(plan_of("gesvd", matrix(*shape), backend="xla")) is local

    assert is_left(10**5, 2048)
    assert not is_left(10**5, 2049)
    assert not is_left(2, 2)
    assert is_left(1, 1)


@pytest.mark.parametrize(
    ("kind", "is_fast"),
    [
        *((kind, True) for kind in ("H100 80GB HBM3", "A100-SXM4-40GB", "GH200 480GB", "B200")),
        *((kind, False) for kind in ("H20", "L40S", "RTX A1000", "RTX A3000", "B300 SXM6")),
    ],
)
def test_a_gpu_is_described(kind, is_fast, monkeypatch):
    def device(statistics):
        how = {"platform": "gpu", "device_kind": f"NVIDIA {kind}"}
        return SimpleNamespace(**how, memory_stats=lambda: statistics)

    devices = [device({"bytes_limit": 30e9}), device({"bytes_limit": 20e9}), device(None)]
    monkeypatch.setattr(jax, "local_devices", lambda: devices)
    monkeypatch.setattr(gpu, "cusolver_version", lambda: (12, 3, 4))
    hidden = Placement(AbstractMesh((3,), ("x",)), (), ())
    assert gpu.describe() == gpu.describe(hidden) == (is_fast, 20e9, (12, 3, 4))

    monkeypatch.setattr(jax, "process_count", lambda: 2)  # whose pools and libraries may differ
    assert gpu.describe(hidden) == gpu.Gpu(is_fast)


def test_the_version_of_cusolver_is_read(monkeypatch):
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int))
    def get_property(which, value):
        value[0] = (12, 3, 4)[which]
        return 0

    monkeypatch.setattr(gpu, "library_path", lambda name: name)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(cusolverGetProperty=get_property))
    assert gpu.cusolver_version.__wrapped__() == (12, 3, 4)
    monkeypatch.setattr(gpu, "library_path", mock.Mock(side_effect=gpu.LibraryError))
    assert gpu.cusolver_version.__wrapped__() is None


@pytest.mark.parametrize(("vectors", "planned_by_xla"), [(True, 4), (False, 3)])
def test_the_estimate_for_local_has_cusolvers_workspace(vectors, planned_by_xla):
    how = {"platform": "gpu", "backend": "local", "return_eigenvectors": vectors}
    matrices = jaxmg.estimate_memory(32768, 1, **how) / (8 * 32768**2)
    assert 1 <= matrices / (planned_by_xla + 4) < 1.2


def test_local_refuses_what_cuda_12_would(machine):
    machine.card = CUDA_12
    assert picked("syevd", 32768, backend="local") == "local"
    with pytest.raises(ValueError, match="CUDA 12's syevd takes N up to 32768, got 32769"):
        picked("syevd", 32769, backend="local")


@pytest.mark.quick
@pytest.mark.parametrize(("platform", "target"), [("cuda", "cusolver_gesvd_"), ("cpu", "sgesdd_")])
def test_a_small_svd_is_not_jacobis(platform, target):
    a = jax.ShapeDtypeStruct((3, 512, 512), "float32")
    traced = jax.jit(jax.vmap(lambda a: dense.svd(a, True))).trace(a)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert target in text
    assert "gesvdj" not in text


def test_a_batch_of_tiny_svds_is_jacobis_since_that_takes_one_call():
    a = jax.ShapeDtypeStruct((1000, 32, 8), "float32")
    traced = jax.jit(jax.vmap(lambda a: dense.svd(a, True))).trace(a)
    assert "cusolver_gesvdj" in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_input_without_a_device_is_on_the_default_one():
    with jax.default_device("cpu"):
        assert resolve(np.eye(2), None, None).mesh.abstract_device.device_kind == "cpu"


def test_the_extra_for_cuda_12_keeps_out_a_faulty_cusolver():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    [allowed] = (x.specifier for x in map(Requirement, extras["cuda12"]) if "cusolver" in x.name)
    assert list(allowed.filter(["11.7.1.2", "11.7.2.55", "11.7.3.90"])) == ["11.7.3.90"]
