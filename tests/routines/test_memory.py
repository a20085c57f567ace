"""estimate_memory, against what XLA allots to the compiled program."""

import dataclasses

import jax
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._api.records import ROUTINES
from jaxmg._backends import cusolvermg
from jaxmg._kernels.choice import assumed_overlap
from support.devices import AUTO, EXPLICIT, grid, line
from support.selection import full, slow


def allotted(routine, size, devices, dtype, nrhs=1, **options):
    rows = jax.NamedSharding(line(devices, AUTO), P("x"))
    arguments = [jax.ShapeDtypeStruct((size, size), dtype, sharding=rows)]
    if routine in ("potrs", "gesv"):
        arguments.append(jax.ShapeDtypeStruct((size, nrhs), dtype, sharding=rows))
    arguments *= 2 if routine == "sygvd" else 1
    options |= {"f": jax.numpy.exp} if routine == "funm" else {}
    call = jax.jit(lambda *arrays: getattr(jaxmg, routine)(*arrays, **options))
    memory = call.lower(*arguments).compile().memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


CASES = [
    (("syevd", 16392, 8, "float64"), {"T_A": 128}),
    (("syevd", 9000, 2, "complex64"), {}),
    (("syevd", 16384, 8, "float32"), {"return_eigenvectors": False}),
    (("potrs", 30000, 3, "complex128"), {}),
    (("gesv", 16392, 8, "float64"), {"T_A": 500}),
    (("gesv", 8192, 4, "float64"), {"nrhs": 8192}),
    (("getrf", 40000, 2, "float32"), {}),
    (("potri", 16384, 8, "float64"), {}),
]


def assert_close_above(problem, options, backend, platform="cpu"):
    routine, size, devices, dtype = problem
    case = size, devices, routine, dtype
    how = {"platform": platform, "backend": backend}
    if platform != "cpu":  # the program is compiled here, where the default tile is a CPU's
        options = {"T_A": jaxmg.choose_tile_size(*case, **how), **options}
    estimate = jaxmg.estimate_memory(*case, **options, **how)
    ratio = estimate / allotted(*problem, **options, backend=backend)
    assert 1 <= ratio < 1.4


@pytest.mark.one_case
@pytest.mark.parametrize(
    "kernels",  # the H100 audit has the lax form of syevd and of the solves
    ["native", "cuda", full("lax")],
    indirect=True,
)
@pytest.mark.parametrize(("problem", "options"), CASES, ids=str)
def test_xla_less_the_scratch_that_xla_does_not_see(kernels, problem, options, monkeypatch):
    monkeypatch.setattr("jaxmg._planning.memory_model._BLAS_WORKSPACE_BYTES", 0)
    monkeypatch.setattr("jaxmg._drivers.eigen.syevd._CROSSED_ENTRIES", 0)
    monkeypatch.setattr("jaxmg._planning.memory_model._MOST_PARTIAL_SUMS", 0)
    # These programs go through XLA's CPU compiler, which reuses the results' memory.
    monkeypatch.setattr("jaxmg._planning.memory_model._REUSES_RESULTS_ON_GPUS", True)
    # With overlap, the CPU compiler plans more than the GPU one. The audit covers overlap.
    with assumed_overlap(False):
        assert_close_above(problem, options, "xla", "cpu" if kernels == "native" else "gpu")


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (("syevd", 16392, 8, "float64"), {"grid": (2, 4)}),
        (("potrs", 30000, 6, "complex128"), {"grid": (3, 2)}),
        full(("gesv", 16392, 8, "float64"), {"grid": (4, 2), "T_A": 500}),
        (("gesv", 8192, 4, "float64"), {"grid": (2, 2), "nrhs": 8192}),
        (("potri", 16384, 8, "float64"), {"grid": (8, 1)}),
    ],
    ids=str,
)
def test_on_a_grid(problem, options):
    assert_close_above(problem, options, "xla")


@pytest.mark.every_value
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
@pytest.mark.parametrize(
    ("routine", "options"),
    [("syevd", {"subset_by_index": (0, 1600)}), ("sygvd", {}), ("funm", {})],
    ids=str,
)
def test_the_other_eigenproblems(routine, options, backend, monkeypatch):
    monkeypatch.setattr(cusolvermg, "workspace_entries", lambda *_: 0)
    problem = (routine, 4000, 1) if backend == "local" else (routine, 16392, 8)
    estimate = jaxmg.estimate_memory(*problem[1:], routine, backend=backend, **options)
    seen = allotted(*problem, "float64", backend=backend, **options)
    assert 1 <= estimate / seen < (2.5 if backend == "local" else 1.4)  # LAPACK has a workspace


@pytest.mark.slow
@pytest.mark.parametrize(
    ("routine", "options", "inputs", "shards"),
    [("funm", {}, 1, 3.7), full("sygvd", {"cutoff": 1e-8}, 2, 4.7)],
    ids=str,
)
def test_the_eigenvectors_use_the_memory_of_the_result(routine, options, inputs, shards):
    size, devices = 16384, 8
    seen = allotted(routine, size, devices, "float64", T_A=128, backend="xla", **options)
    assert seen / (8 * size**2 / devices) < inputs + shards


@pytest.mark.slow
@pytest.mark.parametrize(
    ("routine", "rows", "columns"),
    [
        ("gels", 10**7, 100),
        ("geqrf", 2048, 16384),
        full("polar", 8192, 8192),
        full("gesvd", 65536, 8192),  # the H100 audit has a square one
        full("gesvd", 8704, 8192),  # which holds Q beside all that a square one does
    ],
)
def test_any_shape(routine, rows, columns):
    by_rows = jax.NamedSharding(line(8, AUTO), P("x"))
    shapes = [(rows, columns), (rows,)][: 1 + (routine == "gels")]
    arguments = [jax.ShapeDtypeStruct(shape, "float64", sharding=by_rows) for shape in shapes]
    memory = jax.jit(getattr(jaxmg, routine)).lower(*arguments).compile().memory_analysis()
    seen = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    assert 1 <= jaxmg.estimate_memory(columns, 8, routine, M=rows) / seen < 1.4


@pytest.mark.slow
@pytest.mark.parametrize("routine", ["getrf", *map(full, ("syevd", "sygvd", "potri", "polar"))])
def test_a_sharded_matrix_that_the_devices_do_not_divide(routine):
    size, rows = 12001, jax.NamedSharding(line(8), P("x", None))
    padded = jax.ShapeDtypeStruct((12008, size), "float64", sharding=rows)
    a = jaxmg.ShardedMatrix(padded, (size, size), rows.spec)
    arguments = [a, a] if routine == "sygvd" else [a]
    memory = jax.jit(getattr(jaxmg, routine)).lower(*arguments).compile().memory_analysis()
    seen = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    assert 1 <= jaxmg.estimate_memory(size, 8, routine) / seen < 1.4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("routine", "shards"), [("schur", 4), full("geev", 7), full("expm", 8), full("hessenberg", 4)]
)
def test_general_matrices(routine, shards):
    size, devices = 16384, 8
    seen = allotted(routine, size, devices, "float64", backend="xla")
    assert seen / (8 * size**2 / devices) < 1 + shards
    assert 1 <= jaxmg.estimate_memory(size, devices, routine) / seen < 1.4


def allotted_to_a_few(routine, shape, k, fallback, gradient=False, **shapes):
    def call(arrays):
        return getattr(jaxmg, routine)(k=k, fallback=fallback, **arrays)

    def loss(arrays):
        return sum((x**3).sum() for x in call(arrays))

    rows, shapes = jax.NamedSharding(line(8, AUTO), P("x")), {"a": shape, **shapes}
    arrays = {name: jax.ShapeDtypeStruct(x, "float64", sharding=rows) for name, x in shapes.items()}
    memory = jax.jit(jax.grad(loss) if gradient else call).lower(arrays).compile().memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


@pytest.mark.parametrize(
    ("routine", "shape", "k", "fallback", "gradient"),
    [
        slow("eigsh", (16384, 16384), 160, False, False),
        slow("svds", (10**7, 100), 4, False, False),
        full("eigsh", (16384, 16384), 4, False, False),
        full("eigsh", (16384, 16384), 160, False, True),
        full("eigsh", (16384, 16384), 900, True, False),
        full("eigsh", (16384, 16384), 160, True, True),
        full("eigsh", (8192, 8192), 4000, True, True),
        full("svds", (16384, 16384), 160, False, True),
        full("svds", (16384, 16384), 160, True, False),
        full("svds", (1024, 262144), 8, False, False),
        full("svds", (8192, 8192), 8192, True, True),
    ],
    ids=str,
)
def test_a_few_pairs_or_triplets(routine, shape, k, fallback, gradient):
    how = {"k": k, "fallback": fallback, "gradient": gradient}
    estimate = jaxmg.estimate_memory(shape[1], 8, routine, M=shape[0], **how)
    assert 1 <= estimate / allotted_to_a_few(routine, shape, **how) < 1.4


@pytest.mark.full
@pytest.mark.parametrize("fallback", [False, True])
def test_a_b_adds_to_eigsh_what_its_factor_needs(fallback):
    size, k = 16384, 160
    estimate = jaxmg.estimate_memory(size, 8, "eigsh", k=k, fallback=fallback)
    estimate += jaxmg.estimate_memory(size, 8, "potrf")
    others = {"b": (size, size), "start": (size, k)}
    assert 1 <= estimate / allotted_to_a_few("eigsh", (size, size), k, fallback, **others) < 1.4


@pytest.mark.parametrize(("routine", "dense"), [("eigsh", "syevd"), ("svds", "gesvd")])
def test_only_the_fallback_makes_an_iteration_large(routine, dense):
    def shards(routine, **options):
        size, devices = 10**5, 8
        needed = jaxmg.estimate_memory(size, devices, routine, platform="gpu", **options)
        return needed / (8 * size**2 / devices)

    of_dense = shards(dense, subset_by_index=(0, 1000))
    assert (
        1 < shards(routine, k=1000, fallback=False) < 1.5 < 3 < of_dense <= shards(routine, k=1000)
    )
    with pytest.raises(ValueError, match="Pass k"):
        shards(routine)
    with pytest.raises(ValueError, match="k can be at most"):
        shards(routine, k=10**6)


@pytest.mark.slow
def test_an_svd_whose_short_side_is_split():
    wide = (16, N * N // 16), P("x")
    assert temporary_shards(lambda a: jaxmg.gesvd(a, backend="xla"), line(8), wide) < 3.5


@pytest.mark.slow
@pytest.mark.parametrize("routine", ["potri", "syevd", full("polar")])
def test_a_gradient(routine, monkeypatch):
    # The estimate is for any JAX, and a program whose collectives we order needs less.
    monkeypatch.setattr("jaxmg._launch.workarounds.ordering.XLA_LOSES_THE_ORDER", False)

    def loss(a):
        return sum((x**3).sum() for x in jax.tree.leaves(getattr(jaxmg, routine)(a)))

    a = jax.ShapeDtypeStruct((N, N), "float64", sharding=jax.NamedSharding(line(8, AUTO), P("x")))
    memory = jax.jit(jax.grad(loss)).lower(a).compile().memory_analysis()
    seen = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    assert 1 <= jaxmg.estimate_memory(N, 8, routine, gradient=True) / seen < 1.4


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize(("problem", "options"), CASES, ids=str)
def test_cusolvermg_less_the_workspace_that_xla_does_not_see(problem, options, monkeypatch):
    monkeypatch.setattr(cusolvermg, "workspace_entries", lambda *_: 0)
    assert_close_above(problem, options, "cusolvermg")


@pytest.mark.every_value
@pytest.mark.parametrize("routine", ["syevd", "potrs", "gesv", "potri"])
def test_one_device(routine, monkeypatch):
    record = ROUTINES[routine]  # XLA does not see LAPACK's workspace
    seen = dataclasses.replace(record, footprint=record.footprint._replace(local_workspace=0))
    monkeypatch.setitem(ROUTINES, routine, seen)
    assert_close_above((routine, 4000, 1, "float64"), {}, "auto")


def temporary_shards(function, mesh, *shapes_and_specs):
    """In units of one device's part of one matrix."""
    arguments = [
        jax.ShapeDtypeStruct(shape, "float64", sharding=jax.NamedSharding(mesh, spec))
        for shape, spec in shapes_and_specs
    ]
    memory = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return memory.temp_size_in_bytes / (8 * N * N / mesh.size)


N = 8192
ROWS, VECTORS = ((16, N, N), P(None, "x")), ((16, N, 1), P())


@pytest.mark.parametrize(
    ("solve", "a", "b"),
    [
        pytest.param(jaxmg.potrs, ROWS, VECTORS, id="potrs"),
        pytest.param(jaxmg.gesv, ROWS, VECTORS, id="gesv"),
        slow(jax.vmap(jaxmg.potrs), ROWS, VECTORS, id="vmap"),
        full(jaxmg.potrs, ((4, 4, N, N), P(None, None, "x")), ((4, N, 1), P()), id="two axes"),
        slow(jaxmg.potrs, ROWS, ((3, 1, N, 1), P()), id="broadcast"),
        slow(jaxmg.potrs, ((16, N, N), P(None, None, "x")), VECTORS, id="columns"),
        full(jaxmg.potrs, ((16, N, N), P(None, "x", "y")), VECTORS, id="grid"),
    ],
)
def test_a_batch_holds_one_factor_at_a_time(solve, a, b):
    mesh = grid((4, 2), (EXPLICIT,) * 2) if "y" in a[1] else line(8)
    assert temporary_shards(solve, mesh, a, b) <= 2.5


def test_the_workspace_of_cusolvermg_covers_the_reported_totals():
    for devices, reported in [(1, 8.0e9), (2, 4.9e9), (4, 4.0e9)]:
        estimate = jaxmg.estimate_memory(15444, devices, T_A=256, backend="cusolvermg")
        ours = 4 * 8 * 15444**2 / devices
        assert reported < estimate < 1.3 * reported + ours
