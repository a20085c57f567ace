"""The first use of the CUDA forms: loading, building, the self-test, and falling back to lax."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from cuda_double import double
from jaxmg._core import nvidia
from jaxmg._core.extension import extension
from jaxmg._kernels.choice import as_on_gpus, kernels_for
from jaxmg._kernels.cuda import build, library
from jaxmg._kernels.forms import chosen
from support import ratios
from support.devices import line, place, run_python
from support.first_use import first_use, handlers_in
from support.matrices import gaussian, positive_definite

SIZE = 12
FLOAT32 = np.dtype("float32")
HOW = {"T_A": 3, "backend": "xla"}


@pytest.fixture(autouse=True)
def _first_use(imaginary_gpus, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXMG_CACHE_DIR", str(tmp_path / "cache"))
    with first_use():
        yield


def system(dtype="float32"):
    a, b = positive_definite(SIZE, dtype), gaussian((SIZE,), dtype)
    return place(a, line(2), P("x")), b


def solve(a, b):
    return jaxmg.potrs(a, b, **HOW)


def form_for(mesh, dtype=FLOAT32):
    with kernels_for(mesh, np.dtype(dtype)):
        return chosen.value.form


def self_tests():
    """How many each of the first three devices has finished."""
    return np.array([double.count("SecularRoots", device) for device in range(3)])


@contextlib.contextmanager
def without_libraries():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "_loaded", None)
        patch.setattr(nvidia, "_plugin_release", lambda: None)
        patch.setattr(nvidia, "load_nvidia_dynamic_lib", mock.Mock(side_effect=OSError("none")))
        yield


def failing_compiler(types):
    return double.fault("nvrtcCompileProgram", 6, times=types)


# Each takes the number of types that will be tried.
each_obstacle = pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        pytest.param(lambda _: without_libraries(), "libcublas.so.*pip install", id="libraries"),
        pytest.param(failing_compiler, "nvrtcCompileProgram failed with status 6", id="NVRTC"),
        pytest.param(lambda _: double.corrupting("gemm"), "self-test of the stair", id="wrong"),
        pytest.param(
            lambda types: double.fault("cuEventQuery", 700, device=1, times=types),
            "cuEventQuery failed with status 700",
            id="error on one device",
        ),
    ],
)


@pytest.mark.one_case
@each_obstacle
def test_an_obstacle_gives_one_warning_and_the_lax_forms(obstacle, cause):
    a, b = system()
    with obstacle(2), pytest.warns(RuntimeWarning, match=cause) as caught:  # noqa: PT031
        lowered = jax.jit(solve).lower(a, b)
        forms = [form_for(line(2).abstract_mesh, dtype) for dtype in ("float32", "float64")]
    assert len(caught) == 1
    assert forms == ["lax", "lax"]
    assert not handlers_in(lowered, "cuda") | handlers_in(lowered, "cpu")
    ratios.assert_solution(np.asarray(a), lowered.compile()(a, b), b)


@each_obstacle
def test_native_raises_instead(obstacle, cause):
    with obstacle(1), jaxmg.kernel_form("native"), pytest.raises(RuntimeError, match=cause):
        solve(*system())


def test_native_raises_also_after_auto_has_fallen_back():
    a, b = system()
    with without_libraries():
        with pytest.warns(RuntimeWarning):
            jax.eval_shape(solve, a, b)
        with jaxmg.kernel_form("native"), pytest.raises(RuntimeError, match="cannot run"):
            jax.eval_shape(solve, a, b)


FOR_TENSOR_CORES = ("CoupleBundles", "ApplyBundles")


@pytest.mark.every_value
@pytest.mark.parametrize("name", FOR_TENSOR_CORES)
def test_a_wrong_kernel_for_tensor_cores_leaves_its_job_to_the_plain_one(name, request):
    allow = extension().cuda.allow_tensor_cores
    request.addfinalizer(lambda: allow(build.type_index(np.dtype("float64")), True))
    launches = double.count("ApplyGroups")
    with double.corrupting(name), pytest.warns(RuntimeWarning, match="tensor cores .* failed"):
        assert form_for(line(1), "float64") == "cuda"
    assert double.count("ApplyGroups") > launches


def test_so_does_one_that_cannot_be_launched(request):
    allow = extension().cuda.allow_tensor_cores
    request.addfinalizer(lambda: allow(build.type_index(np.dtype("float64")), True))
    with double.fault("ApplyBundles", 1), pytest.warns(RuntimeWarning, match="tensor cores"):
        assert form_for(line(1), "float64") == "cuda"


def test_only_some_gpus_get_kernels_for_tensor_cores():
    def with_them(dtype):
        kinds = (75, 80, 86, 89, 90, 100, 103, 120)
        return [x for x in kinds if "-DJAXMG_TENSOR_CORES=1" in build.options(np.dtype(dtype), x)]

    assert with_them("float64") == with_them("complex128") == [80, 90, 100]
    assert with_them("float32") == with_them("complex64") == []


@pytest.mark.parametrize("name", [x for x in double.CORRUPTIBLE if x not in FOR_TENSOR_CORES])
def test_the_self_test_finds_a_wrong_kernel(name):
    with double.corrupting(name), pytest.warns(RuntimeWarning, match="self-test of .* failed"):
        assert form_for(line(1)) == "lax"


def test_the_self_test_finds_a_stalled_block():
    with double.settings(stalled_block=1), pytest.warns(RuntimeWarning, match="panel QR failed"):
        assert form_for(line(1)) == "lax"


def test_a_mesh_that_is_larger_than_the_machine_is_not_for_it():
    kind = line(1).abstract_mesh.abstract_device
    mesh = jax.sharding.AbstractMesh((2 * jax.device_count(),), ("x",), abstract_device=kind)
    with without_libraries():
        assert form_for(mesh) == "cuda"


def test_lax_loads_nothing():
    a, b = system()
    with without_libraries(), jaxmg.kernel_form("lax"):
        assert double.calls_made_by(lambda: jax.jit(solve).lower(a, b)) == []


@pytest.mark.parametrize("form", ["cuda", "LAX", "", None, True, ["lax"], np.array(["lax"])])
def test_the_switch_refuses_other_values(form):
    with pytest.raises(ValueError, match="form must be 'auto', 'native' or 'lax'"):
        jaxmg.kernel_form(form)


def test_the_switch_is_part_of_the_key_of_jits_cache():
    jitted, arguments = jax.jit(solve), system()
    for form in ("auto", "lax", "native", "lax"):
        with as_on_gpus(False), jaxmg.kernel_form(form):
            assert bool(handlers_in(jitted.lower(*arguments), "cpu")) == (form != "lax")


def image(dtype=FLOAT32, architecture=90):
    """The image, and whether it had to be compiled."""
    before = double.count("nvrtcCompileProgram")
    built = build.image(library.load().compiler, dtype, architecture)
    return built, double.count("nvrtcCompileProgram") > before


def test_each_image_is_built_once():
    cases = [(FLOAT32, 90), (FLOAT32, 80), (np.dtype("complex64"), 90)]
    first, second = ([image(*case) for case in cases] for _ in range(2))
    assert len({built for built, compiled in first if compiled}) == len(cases)
    assert second == [(built, False) for built, _ in first]
    assert len(list(build.cache_folder().iterdir())) == len(cases)
    assert double.count("live programs") == 0


@pytest.mark.parametrize("damage", [lambda _: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"])
def test_a_damaged_image_is_replaced(damage):
    built, _ = image()
    [file] = build.cache_folder().iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [image(), image()] == [(built, True), (built, False)]


def test_a_cache_that_cannot_be_written_only_costs_time():
    build.cache_folder().touch()  # permissions would not stop root
    built, _ = image()
    assert image() == (built, True)


def test_a_user_without_a_home_gets_no_cache(monkeypatch, tmp_path):
    for name in ("JAXMG_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.path.expanduser", lambda path: path)
    monkeypatch.chdir(tmp_path)
    assert image()[1]
    assert not list(tmp_path.iterdir())


def in_shard_map(a, b):
    def per_device(block, b):
        return jaxmg.potrs(block, b, in_specs=P("x", None), **HOW)

    mapped = jax.shard_map(per_device, mesh=line(2), in_specs=(P("x"), P()), out_specs=P())
    return jax.jit(mapped)(a, b)


def within(context):
    def call(a, b):
        with context():
            return solve(a, b)

    return call


@pytest.mark.one_case
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(jax.jit(solve), id="jit"),
        pytest.param(in_shard_map, id="shard_map"),
        pytest.param(within(lambda: jax.set_mesh(line(2))), id="set_mesh"),
        pytest.param(within(lambda: jax.enable_x64(False)), id="without x64"),
    ],
)
def test_the_first_call_may_come_from_anywhere(call):
    (a, b), before = system(), self_tests()
    calls = double.calls_made_by(lambda: ratios.assert_solution(np.asarray(a), call(a, b), b))
    assert list(self_tests() - before)[:2] == [1, 1]
    last_of_self_test = max(i for i, (name, _) in enumerate(calls) if name == "SecularRoots")
    assert {("cusolverDnSpotrf", 0), ("cusolverDnSpotrf", 1)} <= set(calls[last_of_self_test:])


@pytest.mark.slow
def test_the_self_test_is_deaf_to_global_settings():
    settings = {
        "jax_enable_x64": False,
        "jax_disable_jit": True,
        "jax_debug_nans": True,
        "jax_numpy_dtype_promotion": "strict",
        "jax_numpy_rank_promotion": "raise",
        "jax_transfer_guard_host_to_device": "disallow",
    }
    with contextlib.ExitStack() as undo:
        for name, value in settings.items():
            undo.callback(jax.config.update, name, jax.config.values[name])
            jax.config.update(name, value)
        assert form_for(line(1), "complex64") == "cuda"


def test_threads_share_one_self_test_of_the_devices_of_their_mesh():
    def first_call(_):
        with as_on_gpus(True):
            return form_for(line(2))

    before = self_tests()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(first_call, range(2))) == ["cuda", "cuda"]
    assert list(self_tests() - before) == [1, 1, 0]


def test_a_wider_b_has_its_type_tested_too():
    a, _ = system()
    b = gaussian((SIZE,), "complex64")
    factor = jaxmg.potrf(a, **HOW)
    with double.corrupting("gemm"), pytest.warns(RuntimeWarning, match="failed in complex64"):
        jax.jit(factor.solve).lower(b)


@pytest.mark.slow
def test_nothing_is_made_while_a_routine_runs():
    """It also solves with a complex b and a real factor. Only a new process lacks the handles."""
    assert run_python(Path(__file__).with_name("new_process.py"), "making") == "passed\n"
