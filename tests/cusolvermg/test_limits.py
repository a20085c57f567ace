"""When the backend refuses, when "auto" picks it, and what it lowers to for CUDA."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
from cusolvermg import double
from jaxmg._backends import cusolvermg
from jaxmg._backends.cusolvermg import library, limits
from jaxmg._layout import Layout

GIB = 2**30
each_routine = pytest.mark.parametrize("routine", ["syevd", "potrf", "getrf"])


def problem(platform="gpu", parts=4, single_process=True, size=20_000, tile=256):
    mesh = AbstractMesh((parts,), ("x",))
    placement = SimpleNamespace(
        mesh=mesh, axes=("x",), parts=parts, platform=platform, single_process=single_process
    )
    return placement, Layout(size, tile, parts)


@pytest.fixture
def memory(monkeypatch):
    """Sets the memory statistics of the devices."""

    def give(*statistics):
        devices = [SimpleNamespace(memory_stats=lambda s=s: s) for s in statistics]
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


def test_cholesky_takes_any_tile():
    assert cusolvermg.suits(*problem(tile=5000), np.float64, "potrf")


def test_a_cpu_mesh_needs_a_gpu_to_stage_on():
    mesh = Mesh(jax.devices()[:2], ("x",))
    with double.settings(devices=0), pytest.raises(ValueError, match=r"finds no GPU.*nvidia-smi"):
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


@pytest.mark.parametrize("routine", ["potrf", "getrf"])
def test_auto_rule_for_factorisations_ignores_type_and_memory(memory, routine):
    memory(None)
    assert cusolvermg.suits(*problem(), np.float32, routine)
    assert not cusolvermg.suits(*problem(parts=1), np.float32, routine)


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
