"""Which form of a kernel a program gets."""

import types

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core.platform import platform_of
from jaxmg._kernels import platforms
from jaxmg._kernels.choice import kernels_for
from jaxmg._kernels.dispatch import kernel
from jaxmg._kernels.forms import Choice, chosen
from jaxmg._kernels.window import Window
from support.devices import line, place
from support.first_use import handlers_in

CPU, CUDA = Choice(platforms.CPU, "cpu"), Choice(platforms.CUDA, "cuda", "cuda")
LAX = Choice(platforms.LAX, "lax")


@pytest.mark.parametrize(
    ("choice", "switch", "platform", "form"),
    [
        (CPU, "auto", "cpu", "cpu"),
        (CPU, "lax", "cpu", "lax"),
        (CPU, "auto", "cuda", "lax"),
        (CUDA, "auto", "cuda", "cuda"),
        (CUDA, "lax", "cuda", "lax"),
        (CUDA, "auto", "cpu", "lax"),
        (CUDA, "auto", "rocm", "lax"),
        (CUDA, "auto", "tpu", "lax"),
        (LAX, "auto", "cuda", "lax"),
    ],
)
def test_only_the_form_in_use_is_traced(choice, switch, platform, form):
    traces = []

    @kernel(updates=1)
    def swap_rows(a, swaps):
        traces.append(a)
        return -a.array

    with chosen(choice), jaxmg.kernel_form(switch):
        traced = jax.jit(lambda a: swap_rows(Window(a), np.zeros(2, "int32"))).trace(np.eye(4))
    assert not traces
    lowered = traced.lower(lowering_platforms=(platform,))
    assert bool(traces) == (form == "lax")
    for native in ("cpu", "cuda"):
        assert handlers_in(lowered, native) == ({"swap_rows"} if form == native else set())


def factor(a):
    return jaxmg.potrf(a, 2, backend="xla")


def test_a_routine_that_is_traced_for_cpus_and_lowered_for_cuda_gets_the_lax_forms():
    mesh = jax.make_mesh((1,), ("x",), devices=jax.devices("cpu"))
    traced = jax.jit(factor).trace(place(np.eye(8), mesh, P("x")))
    assert "cholesky_panel" in handlers_in(traced.lower(), "cpu")
    assert "custom_call @jaxmg" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.usefixtures("imaginary_gpus")
@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["leading axis", "vmap"])
def test_a_batch_keeps_the_form(transform):
    """vmap traces a routine again, after its call has returned."""
    batch = place(np.ones((3, 8, 8), "float32"), line(2), P(None, "x"))
    lowered = jax.jit(transform(factor)).lower(batch)
    assert "cholesky_panel" in handlers_in(lowered, "cuda") - handlers_in(lowered, "cpu")


def mesh_of_kind(kind, **platform):
    device = types.SimpleNamespace(device_kind=kind, **platform)
    return types.SimpleNamespace(abstract_mesh=types.SimpleNamespace(abstract_device=device))


@pytest.mark.parametrize(
    ("kind", "reported", "platform"),
    [
        ("cpu", "cpu", "cpu"),
        ("NVIDIA H100 80GB HBM3", "gpu", "cuda"),
        ("AMD Instinct MI300X", "gpu", "rocm"),
        ("TPU v5 lite", "tpu", "tpu"),
    ],
)
def test_the_platform_of_a_mesh(kind, reported, platform):
    assert platform_of(mesh_of_kind(kind, platform=reported)) == platform
    assert platform_of(mesh_of_kind(kind)) == platform  # as JAX 0.10.0 describes it


def test_a_gpu_that_does_not_name_its_maker_is_nvidias():
    assert platform_of(mesh_of_kind("Tesla T4", platform="gpu")) == "cuda"


def test_a_mesh_that_knows_no_device_is_on_the_default_platform():
    expected = jax.default_backend().replace("gpu", "cuda")
    assert platform_of(AbstractMesh((), ())) == platform_of(line(2)) == expected


def test_other_accelerators_get_the_lax_forms_without_a_warning():
    mesh, dtype = mesh_of_kind("TPU v5 lite", platform="tpu"), np.dtype("float32")
    with kernels_for(mesh, dtype):
        assert chosen.value == LAX
    with (
        jaxmg.kernel_form("native"),
        pytest.raises(RuntimeError, match="no native kernels for tpu"),
    ):
        kernels_for(mesh, dtype)
