"""Programs that one process saves and a new one runs."""

import pickle
import re

import jax
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, ROOT, line, place, run_python
from support.matrices import gaussian, positive_definite
from support.ratios import assert_eigenvalues, assert_solution

A, B = positive_definite(12), gaussian((12,))

NEW_PROCESS = """
import pickle, sys, jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
with open(sys.argv[1], "rb") as file:
    saved, a, b = pickle.load(file)
mesh = jax.sharding.Mesh(jax.devices(), ("x",))
a = jax.device_put(a, jax.NamedSharding(mesh, jax.P("x")))
b = jax.device_put(b, jax.NamedSharding(mesh, jax.P()))
{load}
np.save(sys.argv[2], np.stack(jax.device_get(program(a, b))))
"""


@pytest.fixture
def arguments():
    if jax.default_backend() != "cpu":
        pytest.skip("the new process has CPU devices")
    return place(A, line(2, AUTO), P("x")), place(B, line(2, AUTO), P())


def program(backend="xla"):
    """Our handlers, the chains' and jaxlib's."""

    def solve(a, b):
        w = jaxmg.syevd(a, return_eigenvectors=False, backend="local")
        return jaxmg.potrs(a, b, 3, backend=backend), w, jaxmg.linear_recurrence(b * 0 + 1, b)

    return jax.jit(solve)


def assert_runs_in_a_new_process(saved, load, folder):
    (folder / "saved").write_bytes(pickle.dumps((saved, A, B)))
    run_python("-c", NEW_PROCESS.format(load=load), folder / "saved", folder / "results.npy")
    x, w, sums = np.load(folder / "results.npy")
    assert_solution(A, x, B)
    assert_eigenvalues(A, w)
    np.testing.assert_allclose(sums, B.cumsum(), rtol=0, atol=1e-14)


@pytest.mark.quick
def test_an_executable_needs_only_the_import(arguments, tmp_path):
    load = """
import jaxmg
from jax.experimental.serialize_executable import deserialize_and_load
program = deserialize_and_load(*saved)
"""
    saved = serialize_executable.serialize(program().lower(*arguments).compile())
    assert_runs_in_a_new_process(saved, load, tmp_path)


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["xla", "cusolvermg"])
def test_an_executable_for_gpus_needs_a_traced_call(backend, imaginary_gpus, arguments, tmp_path):
    load = f"""
sys.path.insert(0, {str(ROOT / "tests")!r})
import cuda_double.double, cusolvermg.double, jaxmg
from jax.experimental.serialize_executable import deserialize_and_load
cuda_double.double.install(), cusolvermg.double.install()
with jaxmg._kernels.choice.as_on_gpus(True):
    jax.eval_shape(lambda: jaxmg.potrf(np.eye(64), mesh=mesh, backend={backend!r}))
program = deserialize_and_load(*saved)
"""
    lowered = program(backend).lower(*arguments)
    assert ("@jaxmg_cuda_" if backend == "xla" else "@jaxmg_cusolvermg_") in lowered.as_text()
    assert_runs_in_a_new_process(serialize_executable.serialize(lowered.compile()), load, tmp_path)


@pytest.mark.slow
def test_an_export_needs_no_jaxmg(arguments, tmp_path):
    pytest.importorskip("flatbuffers")
    saved = jax.export.export(program())(*arguments).serialize()
    load = "sys.modules['jaxmg'] = None; program = jax.export.deserialize(saved).call"
    assert_runs_in_a_new_process(saved, load, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("in_axes", [(0, None), (None, 0)], ids=str)
def test_an_export_can_leave_the_size_of_a_vmap_open(in_axes):
    def types(axis, x):
        return jax.ShapeDtypeStruct((() if axis is None else batch) + x.shape, x.dtype)

    batch, solve = jax.export.symbolic_shape("B"), jax.jit(jax.vmap(jaxmg.potrs, in_axes))
    exported = jax.export.export(solve)(*map(types, in_axes, (A, B)))
    given = (
        x if axis is None else np.stack([x] * 3) for axis, x in zip(in_axes, (A, B), strict=True)
    )
    assert_solution(A, np.asarray(exported.call(*given))[2], B)


@pytest.mark.full
def test_an_export_can_keep_the_native_kernels(arguments, tmp_path):
    pytest.importorskip("flatbuffers")
    with jaxmg.kernel_form("native"):
        text = program().lower(*arguments).as_text()
        targets = set(re.findall(r"custom_call @(jaxmg_\w+)", text))
        unchecked = [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]
        exported = jax.export.export(program(), disabled_checks=unchecked)(*arguments)
    assert "@jaxmg_cpu_cholesky_panel" in exported.mlir_module()
    load = "import jaxmg; program = jax.export.deserialize(saved).call"
    assert_runs_in_a_new_process(exported.serialize(), load, tmp_path)


@pytest.mark.full
def test_a_second_process_finds_the_program_in_the_persistent_cache(arguments, tmp_path):
    script = f"""
import jax, numpy as np, jaxmg
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
mesh = jax.sharding.Mesh(jax.devices(), ("x",))
w, _ = jaxmg.syevd(np.ones((8, 8), "float32"), mesh=mesh, backend="xla")
np.testing.assert_allclose(w, [0] * 7 + [8], atol=1e-5)
print(events.count("cache_misses"), events.count("cache_hits"))
"""
    (misses, hits), second = (run_python("-c", script).split() for _ in range(2))
    assert (int(misses) > 0, hits) == (True, "0")
    assert second == ["0", misses]
