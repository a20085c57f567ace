"""The double of CUDA catches each kind of misuse, and accepts the right use next to it."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

from cuda_double import double
from cuda_double.client import (
    WORKSPACE_BYTES,
    Visit,
    call,
    compile_image,
    output_of,
    program_arguments,
    succeed,
    texts,
)

SQUARE = np.random.default_rng(0).normal(size=(4, 4))
DEFINITE = SQUARE @ SQUARE.T + np.eye(4)
HOST = np.zeros(1024)


@pytest.fixture
def visit():
    with Visit() as visit:
        yield visit


def assert_refused(status, message):
    violations = double.take_violations()
    assert status != 0
    assert len(violations) == 1
    assert message in violations[0]


def gemm_arguments(visit):
    return {
        **{"handle": visit.blas(), "op_a": 0, "op_b": 0, "m": 4, "n": 4, "k": 4},
        **{"alpha": np.array([2.0]), "a": visit.upload(SQUARE, read_only=True), "lda": 4},
        **{"b": visit.upload(DEFINITE), "ldb": 4},
        **{"beta": np.array([0.0]), "c": visit.upload(np.zeros((4, 4))), "ldc": 4},
    }


def trsm_arguments(visit):
    return {
        **{"handle": visit.blas(), "side": 0, "fill": 0, "op": 0, "diagonal": 0, "m": 4, "n": 2},
        **{"alpha": np.array([1.0]), "a": visit.upload(DEFINITE), "lda": 4},
        **{"b": visit.upload(SQUARE[:, :2]), "ldb": 4},
    }


def potrf_arguments(visit, matrix=DEFINITE):
    head = {"handle": visit.solver(), "fill": 0, "n": 4, "a": visit.upload(matrix), "lda": 4}
    succeed("cusolverDnDpotrf_bufferSize", *head.values(), lwork := np.zeros(1, np.int32))
    work = visit.upload(np.zeros(lwork.item()))
    return head | {"work": work, "lwork": lwork.item(), "info": visit.scratch(4)}


def getrf_arguments(visit):
    head = {"handle": visit.solver(), "m": 4, "n": 4, "a": visit.upload(SQUARE), "lda": 4}
    succeed("cusolverDnDgetrf_bufferSize", *head.values(), lwork := np.zeros(1, np.int32))
    work = visit.scratch(8 * lwork.item())
    return head | {"work": work, "pivots": visit.scratch(16), "info": visit.scratch(4)}


ROUTINES = {
    "gemm": ("cublasDgemm_v2", gemm_arguments),
    "trsm": ("cublasDtrsm_v2", trsm_arguments),
    "potrf": ("cusolverDnDpotrf", potrf_arguments),
    "getrf": ("cusolverDnDgetrf", getrf_arguments),
}


def test_gemm_reads_its_scalars_at_the_call(visit):
    arguments = gemm_arguments(visit)
    succeed("cublasDgemm_v2", *arguments.values())
    arguments["alpha"][0] = 5
    np.testing.assert_allclose(visit.download(arguments["c"], (4, 4)), 2 * SQUARE @ DEFINITE)


def test_trsm_solves(visit):
    arguments = trsm_arguments(visit)
    succeed("cublasDtrsm_v2", *arguments.values())
    solution = visit.download(arguments["b"], (4, 2))
    np.testing.assert_allclose(np.tril(DEFINITE) @ solution, SQUARE[:, :2])


def test_potrf_keeps_the_other_triangle_and_spoils_its_workspace(visit):
    arguments = potrf_arguments(visit)
    succeed("cusolverDnDpotrf", *arguments.values())
    expected = np.linalg.cholesky(DEFINITE) + np.triu(DEFINITE, 1)
    np.testing.assert_allclose(visit.download(arguments["a"], (4, 4)), expected)
    assert np.isnan(visit.download(arguments["work"], arguments["lwork"])).all()


@pytest.mark.parametrize(("pivot", "info"), [(1.0, 0), (-1.0, 3), (np.nan, 0)])
def test_potrf_reports_a_negative_pivot_but_not_nan(visit, pivot, info):
    arguments = potrf_arguments(visit, np.diag([1, 1, pivot, 1]))
    succeed("cusolverDnDpotrf", *arguments.values())
    assert visit.download(arguments["info"], 1, np.int32) == info


def test_pivots_count_from_one(visit):
    arguments = getrf_arguments(visit)
    succeed("cusolverDnDgetrf", *arguments.values())
    factors, pivots = scipy.linalg.lu_factor(SQUARE)
    np.testing.assert_allclose(visit.download(arguments["a"], (4, 4)), factors)
    assert (visit.download(arguments["pivots"], 4, np.int32) == pivots + 1).all()


@pytest.mark.parametrize(
    ("routine", "change", "message"),
    [
        ("gemm", lambda _: {"m": -1}, "negative size"),
        ("gemm", lambda _: {"lda": 3}, "leading dimension of A"),
        ("gemm", lambda _: {"k": 0, "ldb": 0}, "leading dimension of B"),
        ("gemm", lambda _: {"op_b": 3}, "3 is no operation"),
        ("gemm", lambda _: {"ldc": 5}, "C ends beyond"),
        ("gemm", lambda _: {"b": HOST}, "B is not device memory"),
        ("gemm", lambda old: {"b": old["b"] + 4}, "B is misaligned"),
        ("gemm", lambda old: {"c": old["b"]}, "C overlaps B"),
        ("gemm", lambda old: {"c": old["a"], "a": old["c"]}, "C is read-only"),
        ("gemm", lambda old: {"alpha": old["a"]}, "alpha is not host memory"),
        ("gemm", lambda _: {"handle": HOST}, "no such cuBLAS handle"),
        ("trsm", lambda _: {"side": 2}, "2 is no side"),
        ("trsm", lambda _: {"fill": 2}, "2 is no fill mode"),
        ("trsm", lambda _: {"diagonal": 2}, "2 is no diagonal type"),
        ("trsm", lambda _: {"n": 3}, "B ends beyond"),
        ("trsm", lambda old: {"b": old["a"]}, "B overlaps A"),
        ("potrf", lambda old: {"lwork": old["lwork"] - 1}, "lwork is less"),
        ("potrf", lambda old: {"lwork": old["lwork"] + 1}, "workspace ends beyond"),
        ("potrf", lambda _: {"info": HOST}, "info is not device memory"),
        ("potrf", lambda old: {"info": old["work"]}, "overlaps info"),
        ("getrf", lambda old: {"work": old["work"] + 8}, "workspace ends beyond"),
        ("getrf", lambda _: {"pivots": HOST}, "pivots is not device memory"),
        ("getrf", lambda old: {"pivots": old["pivots"] + 4}, "pivots ends beyond"),
    ],
)
def test_wrong_argument(visit, routine, change, message):
    function, make_arguments = ROUTINES[routine]
    arguments = make_arguments(visit)
    assert_refused(call(function, *(arguments | change(arguments)).values()), message)


def test_windows_overlap_only_where_they_share_an_entry(visit):
    whole = visit.upload(np.zeros((8, 4)))
    arguments = gemm_arguments(visit) | {"a": whole, "lda": 8, "ldc": 8}
    succeed("cublasDgemm_v2", *(arguments | {"c": whole + 4 * 8}).values())
    status = call("cublasDgemm_v2", *(arguments | {"c": whole + 3 * 8}).values())
    assert_refused(status, "C overlaps A")


def test_workspace_must_be_aligned(visit):
    status = call("cublasSetWorkspace_v2", visit.blas(), visit.workspace() + 16, 1 << 15)
    assert_refused(status, "not aligned to 256")


@pytest.mark.parametrize("routine", ["gemm", "trsm"])
def test_setting_the_stream_forgets_the_workspace(visit, routine):
    function, make_arguments = ROUTINES[routine]
    arguments = make_arguments(visit)
    succeed("cublasSetStream_v2", arguments["handle"], visit.stream)
    assert_refused(call(function, *arguments.values()), "no workspace")


def test_workspace_is_no_place_for_an_operand(visit):
    arguments, workspace = gemm_arguments(visit), visit.workspace()
    succeed("cublasSetWorkspace_v2", arguments["handle"], workspace, WORKSPACE_BYTES)
    status = call("cublasDgemm_v2", *(arguments | {"b": workspace}).values())
    assert_refused(status, "the workspace overlaps B")


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize(("device", "message"), [(0, "the stream is not"), (1, "another context")])
def test_handle_of_an_earlier_call(routine, device, message):
    function, make_arguments = ROUTINES[routine]
    with Visit(0) as earlier:
        handle = make_arguments(earlier)["handle"]
    with Visit(device) as later:
        assert_refused(
            call(function, *(make_arguments(later) | {"handle": handle}).values()), message
        )


def test_memory_and_streams_of_another_thread_are_refused(visit):
    address = visit.scratch(8)

    def fill(device, stream=None):
        with Visit(device) as other:
            return call("cuMemsetD8Async", address, 0, 8, stream or other.stream)

    with ThreadPoolExecutor(1) as thread:
        assert_refused(thread.submit(fill, 1).result(), "on the wrong device")
        assert_refused(thread.submit(fill, 0, visit.stream).result(), "the stream is not")


@pytest.mark.parametrize("function", ["cublasCreate_v2", "cusolverDnCreate", "cuCtxGetDevice"])
def test_call_without_a_context(function):
    assert output_of("cuCtxGetCurrent") == 0
    assert_refused(call(function, np.zeros(1)), "no context")


def test_copy_arrives_only_with_a_wait(visit):
    waits = double.count("waits")
    pinned = visit.start_download(visit.upload(SQUARE), (4, 4))
    assert call("cuEventQuery", output_of("cuEventCreate", 0)) == 0  # it was never recorded
    event = visit.recorded_event()
    assert call("cuEventQuery", event) == 600
    assert np.isnan(pinned).all()
    assert call("cuEventQuery", event) == 0
    assert (pinned == SQUARE).all()
    assert double.count("waits") == waits + 1


def test_stream_that_is_never_ready(visit):
    event = visit.recorded_event()
    with double.settings(never_ready=1):
        assert {call("cuEventQuery", event) for _ in range(10)} == {600}


def test_wrong_copies(visit):
    address, stream = visit.upload(SQUARE), visit.stream
    pinned = output_of("cuMemAllocHost_v2", 8)
    assert_refused(call("cuMemcpyDtoHAsync_v2", HOST, address, 8, stream), "not pinned")
    assert_refused(call("cuMemcpyDtoHAsync_v2", pinned, address, 9, stream), "not pinned")
    assert_refused(call("cuMemcpyDtoHAsync_v2", pinned, address, 8, None), "the stream is not")
    assert_refused(call("cuMemcpyHtoDAsync_v2", address, HOST, 8, stream), "not pinned")
    assert_refused(call("cuMemcpyDtoDAsync_v2", address + 8, address, 16, stream), "overlaps")
    assert_refused(call("cuMemsetD8Async", address, 0, 129, stream), "ends beyond")


def test_scratch_is_poisoned_and_no_better_aligned_than_promised(visit):
    address = visit.scratch(512)
    assert address % 16 == 0
    assert address % 256 != 0
    assert np.isnan(visit.download(address, 64)).all()


def test_freed_scratch_serves_only_the_work_before(visit):
    address = visit.scratch(8)
    succeed("cuMemsetD8Async", address, 0, 8, visit.stream)
    pinned = visit.start_download(address, 1)
    call("double_free_scratch", address)
    assert_refused(call("cuMemsetD8Async", address, 0, 8, visit.stream), "has been freed")
    visit.wait()
    assert pinned == 0


def scale_fields(visit):
    return [*visit.matrix(SQUARE), visit.upload(np.arange(4.0))]


def test_kernel_reads_its_parameter_at_the_launch(visit):
    fields = scale_fields(visit)
    assert visit.launch("ScaleColumns", fields, blocks=5) == 0
    assert (visit.download(fields[0], (4, 4)) == SQUARE * np.arange(4)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"blocks": 0}, "the grid must be"),
        ({"blocks": 2**31}, "the grid must be"),
        ({"grid_y": 2}, "the grid must be"),
        ({"block_x": 128}, "256 threads"),
        ({"block_y": 2}, "256 threads"),
        ({"shared_bytes": 8}, "takes 0 bytes of dynamic"),
        ({"stream": None}, "the stream is not"),
        ({"blocks": 4, "cooperative": True}, "cannot all be resident"),
    ],
)
def test_wrong_launch(visit, changes, message):
    assert_refused(visit.launch("ScaleColumns", scale_fields(visit), **changes), message)


def test_settings_make_room_for_more_resident_blocks(visit):
    with double.settings(multiprocessors=5, blocks_per_multiprocessor=2):
        assert visit.launch("ScaleColumns", scale_fields(visit), 10, cooperative=True) == 0


def test_kernel_arguments_must_be_device_memory(visit):
    status = visit.launch("ScaleColumns", [*visit.matrix(SQUARE), HOST.ctypes.data])
    assert_refused(status, "factors is not device memory")


@pytest.mark.parametrize("kernel", ["FactorPanel", "ChaseBulges"])
def test_kernel_that_waits_needs_a_cooperative_launch(visit, kernel):
    assert_refused(visit.launch(kernel, [0] * 16), "needs a cooperative launch")


def test_function_of_another_context():
    with Visit(0) as first:
        function = first.function("ScaleColumns")
    with Visit(1) as second:
        status = second.launch("ScaleColumns", scale_fields(second), function=function)
    assert_refused(status, "another context")


@pytest.mark.usefixtures("visit")
def test_image_decides_architecture_and_functions():
    assert_refused(call("cuModuleLoadData", np.zeros(1), compile_image(80)), "for sm_80")
    module = output_of("cuModuleLoadData", compile_image(is_complex=True))
    status = call("cuModuleGetFunction", np.zeros(1), module, b"jaxmg_SecularRoots")
    assert_refused(status, "no function jaxmg_SecularRoots")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cuda/device/module.cu", b"// older", "module.cu differs"),
        ("core/matrix.h", b"// older", "matrix.h differs"),
        ("core/matrix.h", None, "matrix.h is missing"),
    ],
)
def test_compiler_wants_the_sources_that_the_double_runs(name, text, message):
    status = call("nvrtcCreateProgram", np.zeros(1), *program_arguments({name: text}))
    assert_refused(status, message)


def test_compiler_wants_a_type():
    program = output_of("nvrtcCreateProgram", *program_arguments())
    status = call("nvrtcCompileProgram", program, 1, texts([b"--gpu-architecture=sm_90"]))
    assert_refused(status, "-DJAXMG_REAL=")
    succeed("nvrtcDestroyProgram", np.array([program]))


def test_fault_strikes_one_call_on_one_device():
    def statuses(device):
        with Visit(device):
            return [call("cublasCreate_v2", np.zeros(1)) for _ in range(3)]

    with double.fault("cublasCreate_v2", 3, after=1, device=2):
        assert statuses(1) == [0, 0, 0]
        assert statuses(2) == [0, 3, 0]


def test_calls_are_recorded_in_order():
    with Visit(3) as visit:
        assert double.calls_made_by(visit.solver) == [
            ("cusolverDnCreate", 3),
            ("cusolverDnSetStream", 3),
        ]


def test_dry_run_counts_but_does_not_compute():
    names = ("gemm flops", "ScaleColumns")
    before = np.array([double.count(name) for name in names])
    with double.settings(dry=1), Visit() as visit:
        a, b, c = (visit.scratch(8 * 512**2) for _ in range(3))
        large = {"m": 512, "n": 512, "a": a, "b": b, "c": c, "lda": 512, "ldb": 512, "ldc": 512}
        succeed("cublasDgemm_v2", *(gemm_arguments(visit) | large | {"k": 511}).values())
        arguments = getrf_arguments(visit)
        succeed("cusolverDnDgetrf", *arguments.values())
        assert visit.launch("ScaleColumns", [arguments["a"], 4, 4, 4, a]) == 0
        assert (visit.download(arguments["a"], (4, 4)) == SQUARE).all()
        assert visit.download(arguments["pivots"], 4, np.int32).tolist() == [1, 2, 3, 4]
    counted = [double.count(name) for name in names] - before
    assert counted.tolist() == [2 * 512**2 * 511, 1]


def test_misspelt_names_are_refused():
    with pytest.raises(ValueError, match="nothing called"):
        double.count("cublasDgemm")
    with pytest.raises(ValueError, match="no settings"), double.corrupting("Factor"):
        pass


HOST_READ = """
import ctypes, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
double = ctypes.CDLL(sys.argv[1])
double.double_begin_visit.restype = double.double_allocate_scratch.restype = ctypes.c_void_p
stream = ctypes.c_void_p(double.double_begin_visit(0))
address = double.double_allocate_scratch(ctypes.c_size_t(8))
event = ctypes.c_void_p()
double.cuEventCreate(ctypes.byref(event), 0)
double.cuEventRecord(event, stream)
for _ in range(int(sys.argv[2])):
    double.cuEventQuery(event)
print("reading", flush=True)
ctypes.string_at(address, 8)
"""


@pytest.mark.parametrize("queries", [0, 2], ids=["at first", "after a wait"])
def test_host_cannot_read_device_memory(queries):
    command = [sys.executable, "-c", HOST_READ, double.build(), str(queries)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.stdout, result.returncode) == ("reading\n", -signal.SIGSEGV)
