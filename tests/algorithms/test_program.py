"""What the compiled routines look like, and what they leave alone."""

import re
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import threadpoolctl
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core.numerics import standard_promotion
from jaxmg._kernels.forms import Choice, chosen
from jaxmg._kernels.platforms import LAX
from jaxmg._kernels.tridiagonal import solve_leaves
from support.devices import EXPLICIT, grid, largest_buffer, line
from support.matrices import hermitian
from support.ratios import assert_eigenpairs
from support.selection import full


def abstract(size, devices, dtype="float64"):
    return jax.ShapeDtypeStruct(
        (size, size), dtype, sharding=jax.NamedSharding(line(devices), P("x"))
    )


@jax.jit
def every_routine(a):
    options = {"T_A": 64, "backend": "xla"}
    solves = [f(a, b, **options) for f in (jaxmg.potrs, jaxmg.gesv) for b in (a, a.sum(1))]
    return jaxmg.syevd(a, **options), jaxmg.potri(a, **options), solves


@pytest.mark.parametrize(
    "kernels",  # the H100 audit has the others
    ["native", full("lax"), full("cuda")],
    indirect=True,
)
def test_no_device_holds_much_more_than_a_shard_at_once(kernels):
    size = 8 * 46341  # a shard has more than 2**31 entries
    compiled = (
        jax.jit(lambda a: jaxmg.syevd(a, 128, backend="xla")).lower(abstract(size, 8)).compile()
    )
    assert size**2 / 8 <= largest_buffer(compiled) < 1.1 * size**2 / 8


@pytest.mark.slow
def test_the_program_does_not_grow_with_the_number_of_tiles():
    few, many = (every_routine.lower(abstract(64 * n, 2)).as_text().count("\n") for n in (8, 512))
    assert many < 1.1 * few


@pytest.mark.slow
def test_singular_values_alone_take_a_program_of_one_size_and_gather_no_matrix():
    values = jax.jit(lambda a: jaxmg.gesvd(a, 64, compute_uv=False, backend="xla"))
    few, many = (values.lower(abstract(size, 8)) for size in (2**14, 2**17))
    assert many.as_text().count("\n") < 1.1 * few.as_text().count("\n")
    assert largest_buffer(many.compile()) < 1.1 * 2**34 / 8


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["complex128", full("float32")])
def test_it_lowers_for_cuda_at_full_precision(dtype):
    text = jax.export.export(every_routine, platforms=["cuda"])(
        abstract(1024, 4, dtype)
    ).mlir_module()
    assert not re.search(r"custom_call @jaxmg", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="its batches cannot hang")
def test_lapack_gets_the_leaves_of_the_lax_form_one_at_a_time():
    """A batch would wait for XLA's threads, all of which may be devices that wait likewise."""
    leaves = jax.ShapeDtypeStruct((2, 150), "float64")
    with chosen(Choice(LAX, "lax")), standard_promotion():
        text = jax.jit(solve_leaves).lower(leaves, leaves).as_text()
    assert re.findall(r'lapack_dsyevd.*num_batch_dims = "(\d)"', text) == ["0"]


def test_two_threads_get_their_own_results_and_the_blas_setting_survives():
    matrices = [hermitian(100, seed=seed) for seed in range(4)]
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = threadpoolctl.threadpool_info()
        # PySCF brings a BLAS that cannot have more than one thread.
        assert {x["num_threads"] for x in before if "pyscf" not in x["filepath"]} == {2}
        results = pool.map(lambda a: jaxmg.syevd(a, 7, line(3), backend="xla"), matrices)
        results = jax.block_until_ready(list(results))
        assert threadpoolctl.threadpool_info() == before
    for a, (w, v) in zip(matrices, results, strict=True):
        assert_eigenpairs(a, w, v)


@pytest.mark.parametrize(
    ("routine", "shape", "spec", "most"),
    [
        ("gesv", (512, 512), P(("x", "y")), 1),
        ("gesv", (512, 512), P(None, ("x", "y")), 1),
        ("potrs", (512, 512), P("x", "y"), 1),
        ("gesvd", (2048, 512), P(("x", "y")), 6),
    ],
    ids=str,
)
def test_a_call_redistributes_once_each_way(routine, shape, spec, most):
    sharding = jax.NamedSharding(grid((2, 2), (EXPLICIT,) * 2), spec)
    a = jax.ShapeDtypeStruct(shape, "float64", sharding=sharding)
    b = [] if routine == "gesvd" else [np.ones(len(a))]
    call = jax.jit(lambda a: getattr(jaxmg, routine)(a, *b, 16, in_specs=spec, backend="xla"))
    assert 1 <= call.lower(a).as_text().count("stablehlo.all_to_all") <= most
