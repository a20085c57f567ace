"""When the backend refuses, when "auto" picks it, and what it lowers to for CUDA."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
from cusolvermg import double
from jaxmg._backends import cusolvermg
from jaxmg._backends.cusolvermg import library, limits
from jaxmg._matrix.layout import Layout

GIB = 2**30
INSUFFICIENT_DRIVER = 35
each_routine = pytest.mark.parametrize("routine", ["syevd", "potrf", "getrf"])


def problem(platform="cuda", parts=4, single_process=True, size=20_000, tile=256):
    kind = SimpleNamespace(platform=platform)
    placement = SimpleNamespace(
        mesh=SimpleNamespace(abstract_mesh=SimpleNamespace(abstract_device=kind)),
        axes=("x",),
        parts=parts,
        platform="gpu" if platform in ("cuda", "rocm") else platform,
        single_process=single_process,
    )
    return placement, Layout(size, tile, parts)


def gpu(ordinal, statistics=None):
    return SimpleNamespace(
        platform="gpu", local_hardware_id=ordinal, memory_stats=lambda: statistics
    )


@pytest.fixture
def memory(monkeypatch):
    """Makes the devices GPUs, with these memory statistics."""

    def give(*statistics):
        devices = [gpu(*pair) for pair in enumerate(statistics)]
        monkeypatch.setattr(jax, "local_devices", lambda: devices)

    give({"bytes_limit": 60 * GIB})
    return give


@each_routine
@pytest.mark.parametrize("change", [{}, {"platform": "cpu"}, {"parts": 1}, {"parts": 32}])
def test_no_obstacle(change, routine):
    assert cusolvermg.obstacle(*problem(**change), routine) is None


@each_routine
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"platform": "tpu"}, "needs CUDA devices, got a mesh on tpu"),
        ({"platform": "rocm"}, "needs CUDA devices, got a mesh on rocm"),
        ({"single_process": False}, "within one process"),
        ({"parts": 33}, "at most 32 devices, got 33"),
        ({"size": 2**31}, "N up to 2147483647, got 2147483648"),
    ],
)
def test_obstacles(memory, change, reason, routine):
    assert reason in cusolvermg.obstacle(*problem(**change), routine)
    assert not cusolvermg.suits(*problem(**change), np.float64, routine)


@pytest.mark.parametrize(("routine", "most"), [("syevd", 1024), ("getrf", 512)])
def test_tile_limits(memory, routine, most):
    assert cusolvermg.suits(*problem(tile=most), np.float64, routine)
    assert not cusolvermg.suits(*problem(tile=most + 1), np.float64, routine)
    reason = cusolvermg.obstacle(*problem(tile=most + 1), routine)
    assert f"{routine} takes T_A up to {most}, got {most + 1}" in reason


@pytest.mark.parametrize(
    ("routine", "size", "tile", "limit"),
    [
        ("syevd", 46_342, 1025, "T_A up to 1024, got 1025"),
        *((name, 46_342, 513, "T_A up to 512, got 513") for name in ("getrf", "gesv")),
        *(
            (name, 2**31, 256, "N up to 2147483647, got 2147483648")
            for name in ("syevd", "potrf", "potrs", "potri", "getrf", "gesv")
        ),
    ],
)
def test_a_limit_is_named_while_tracing(routine, size, tile, limit):
    mesh, a = Mesh(jax.devices()[:2], ("x",)), jax.ShapeDtypeStruct((size, size), np.float32)
    b = [jax.ShapeDtypeStruct((size, 1), np.float32)] * (routine in ("potrs", "gesv"))

    def call(*arrays):
        return getattr(jaxmg, routine)(*arrays, tile, mesh, backend="cusolvermg")

    with pytest.raises(ValueError, match=limit):
        jax.eval_shape(call, a, *b)


def test_cholesky_takes_any_tile(memory):
    assert cusolvermg.obstacle(*problem(tile=5000), "potrf") is None
    assert cusolvermg.suits(*problem(tile=4992), np.float64, "potrf")


@each_routine
@pytest.mark.parametrize("tile", [16, 32, 96, 125, 209, 240])
def test_auto_wants_a_multiple_of_32_and_a_named_backend_does_not(memory, routine, tile):
    assert cusolvermg.suits(*problem(tile=tile), np.float64, routine) is (tile in (32, 96))
    assert cusolvermg.obstacle(*problem(tile=tile), routine) is None


def test_a_cpu_mesh_needs_a_gpu_to_stage_on():
    mesh = Mesh(jax.devices()[:2], ("x",))
    message = r"cannot run: the mesh has no GPU.*finds no GPU.*nvidia-smi"
    with double.settings(devices=0), pytest.raises(ValueError, match=message):
        jaxmg.syevd(np.eye(4), 1, mesh, backend="cusolvermg")


@pytest.mark.parametrize(
    ("change", "dtype", "expected"),
    [
        ({}, np.float64, True),
        ({}, np.complex128, True),
        ({}, np.float32, False),
        ({}, np.complex64, False),
        ({"parts": 1}, np.float64, False),
        ({"size": 46_341}, np.float64, True),
        ({"size": 46_341}, np.complex128, False),
        ({"size": 65_000, "parts": 32}, np.float64, False),  # the workspace does not shrink
    ],
)
def test_auto_rule_for_syevd(memory, change, dtype, expected):
    assert cusolvermg.suits(*problem(**change), dtype, "syevd") is expected


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
def test_auto_rule_for_factorisations_ignores_memory(memory, dtype):
    memory(None)
    assert cusolvermg.suits(*problem(), dtype, "potrf")
    assert cusolvermg.suits(*problem(), dtype, "getrf") is (dtype in ("float64", "complex128"))
    assert not cusolvermg.suits(*problem(parts=1), dtype, "potrf")


@each_routine
@pytest.mark.parametrize(("unreachable", "expected"), [(0, True), (1, False), (6, False)])
def test_auto_needs_peer_access_between_all_the_gpus(monkeypatch, routine, unreachable, expected):
    devices = [gpu(ordinal, {"bytes_limit": 60 * GIB}) for ordinal in (1, 3, 4, 6)]
    monkeypatch.setattr(jax, "local_devices", lambda: devices)
    with double.settings(unreachable=unreachable):
        assert cusolvermg.suits(*problem(), np.float64, routine) is expected
        assert cusolvermg.obstacle(*problem(), routine) is None


@pytest.mark.parametrize(("unreachable", "expected"), [(0, True), (2, False)])
def test_auto_asks_only_about_the_gpus_of_a_concrete_mesh(monkeypatch, unreachable, expected):
    monkeypatch.setattr(limits, "_cuda_ordinal", lambda device: device.id)
    placement, layout = problem()
    placement.mesh = Mesh(jax.devices()[1:5], ("x",))
    with double.settings(unreachable=unreachable):
        assert cusolvermg.suits(placement, layout, np.float64, "potrf") is expected


@each_routine
@pytest.mark.parametrize("function", ["cudaGetDeviceCount", "cudaDeviceCanAccessPeer"])
def test_only_auto_minds_a_runtime_that_fails(memory, routine, function):
    memory(*[{"bytes_limit": 60 * GIB}] * 4)
    with double.fault(function, INSUFFICIENT_DRIVER):
        assert cusolvermg.obstacle(*problem(), routine) is None
        assert not cusolvermg.suits(*problem(), np.float64, routine)


@each_routine
@pytest.mark.parametrize(
    "device",
    [gpu(None), gpu(8), SimpleNamespace(platform="cpu", local_hardware_id=0)],
    ids=["compile-only", "unknown to CUDA", "CPU"],
)
def test_auto_avoids_devices_that_are_not_this_machines_gpus(monkeypatch, routine, device):
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert not cusolvermg.suits(*problem(), np.float64, routine)


@pytest.mark.parametrize("other", [{"bytes_limit": GIB}, None])
def test_auto_goes_by_the_device_with_least_known_memory(memory, other):
    memory({"bytes_limit": 60 * GIB}, other)
    assert not cusolvermg.suits(*problem(), np.float64, "syevd")


@each_routine
def test_auto_loads_nothing_on_a_cpu_mesh(memory, monkeypatch, routine):
    monkeypatch.setattr(library, "load", lambda: pytest.fail("the library was loaded"))
    assert not cusolvermg.suits(*problem("cpu"), np.float64, routine)


@each_routine
def test_a_library_that_does_not_load_is_an_obstacle(memory, monkeypatch, routine):
    def refuse():
        raise library.LibraryError("it is missing")

    monkeypatch.setattr(library, "load", refuse)
    assert cusolvermg.obstacle(*problem(), routine) == "it is missing"
    on_cpus = cusolvermg.obstacle(*problem("cpu"), routine)
    assert re.fullmatch("the mesh has no GPU.*: it is missing", on_cpus)
    assert not cusolvermg.suits(*problem(), np.float64, routine)


@pytest.mark.quick
def test_lowers_for_cuda_in_place_and_without_gathering():
    mesh, size = Mesh(jax.devices()[:4], ("x",)), 46_400
    a = jax.ShapeDtypeStruct((size, size), np.complex128, sharding=jax.NamedSharding(mesh, P("x")))
    targets = [library.target("ticket"), library.target("syevd")]
    exported = jax.export.export(
        jax.jit(lambda a: jaxmg.syevd(a, limits.MAX_TILE["syevd"], mesh, backend="cusolvermg")),
        platforms=["cuda"],
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call(name) for name in targets],
    )(a)
    [call] = re.findall(f"custom_call @{library.target('syevd')}.*", exported.mlir_module())
    assert "output_operand_alias<output_tuple_indices = [0], operand_index = 0" in call
    assert f"(tensor<12288x{size}xcomplex<f64>>, tensor<2xi32>) ->" in call
