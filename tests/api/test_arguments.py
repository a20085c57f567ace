"""Types, results, misuse and side effects."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._core import extension
from support.devices import line, run_python
from support.matrices import hermitian
from support.ratios import assert_eigenpairs

A = hermitian(4)


def test_results_come_in_order_and_one_alone_is_no_tuple():
    def shapes(**options):
        return jax.tree.map(jnp.shape, jaxmg.syevd(A, **options))

    assert shapes() == ((4,), (4, 4))
    assert shapes(return_status=True) == ((4,), (4, 4), ())
    assert shapes(return_eigenvectors=False, return_status=True) == ((4,), ())
    assert isinstance(jaxmg.syevd(A, return_eigenvectors=False), jax.Array)
    assert jaxmg.syevd(A, return_status=True)[-1].dtype == np.int32


@pytest.mark.quick
@pytest.mark.every_value
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64"])
def test_integers_promote_as_in_jax(dtype):
    a = np.eye(4, dtype=dtype)
    expected = jnp.linalg.eigh(a)[1].dtype
    assert_eigenpairs(a.astype(expected), *jaxmg.syevd(a, 1, line(2), backend="cusolvermg"))


@pytest.mark.every_value
@pytest.mark.quick
@pytest.mark.parametrize("backend", ["xla", "cusolvermg", "local"])
def test_without_64_bit_types(backend):
    a = hermitian(20)
    with jax.enable_x64(False):
        results = jax.device_get(jaxmg.syevd(a, 3, line(2), backend=backend))
    assert_eigenpairs(a.astype("float32"), *results)


@pytest.mark.parametrize(
    ("dtype", "entry"), [("int64", 2**40), ("int64", -(2**31) - 1), (">u8", 2**32), ("int64", 3)]
)
def test_without_64_bit_types_large_integers_do_not_wrap_around(dtype, entry):
    a = np.diag([entry, entry]).astype(dtype)
    with jax.enable_x64(False):
        results = jax.device_get(jaxmg.syevd(a, backend="local"))
    assert_eigenpairs(a.astype("float32"), *results)


def test_the_tests_run_without_implicit_promotion():
    with pytest.raises(ValueError, match="strict"):
        jnp.ones(2, "float32") + jnp.ones(2, "float64")
    with pytest.raises(ValueError, match="rank_promotion"):
        jnp.ones(2) + jnp.ones((2, 2))


class OtherMaskedArray(np.ndarray):
    mask = False


@pytest.mark.parametrize("kind", [np.ma.MaskedArray, OtherMaskedArray])
@pytest.mark.parametrize(
    ("routine", "names"),
    [
        *((f, ["a"]) for f in (jaxmg.syevd, jaxmg.potrf, jaxmg.potri, jaxmg.getrf)),
        *((f, ["a", "b"]) for f in (jaxmg.potrs, jaxmg.gesv)),
        (functools.partial(jaxmg.eigsh, k=4), ["a", "b", "start"]),
        (functools.partial(jaxmg.svds, k=4), ["a", "start"]),
        (jaxmg.tridiagonal_solve, ["dl", "d", "du", "b"]),
        (jaxmg.linear_recurrence, ["a", "b", "x0"]),
        (lambda a: jaxmg.block_to_cyclic(a, 1), ["a"]),
        (lambda c: jaxmg.cyclic_to_block(c, 1), ["c"]),
        (lambda b: jaxmg.potrf(A, backend="local").solve(b), ["b"]),
        (lambda b: jaxmg.potrf(A, backend="local").solve_triangular(b), ["b"]),
        (lambda b: jaxmg.getrf(A, backend="local").solve(b), ["b"]),
    ],
)
def test_a_masked_array_is_refused(routine, names, kind):
    for name in names:
        with pytest.raises(TypeError, match=rf"^{name} is a masked array.*{name}\.filled"):
            routine(**dict.fromkeys(names, A) | {name: A.view(kind)})


def test_other_subclasses_count_as_plain_arrays(tmp_path):
    np.save(tmp_path / "a.npy", A)
    for a in (A.view(np.matrix), np.load(tmp_path / "a.npy", mmap_mode="r")):
        assert_eigenpairs(A, *jaxmg.syevd(a, backend="local"))


@pytest.mark.parametrize("factorise", [jaxmg.potrf, jaxmg.getrf])
def test_a_factor_in_place_of_its_matrix_is_told_its_methods(factorise):
    factor = factorise(A, backend="local")
    for solve in (jaxmg.potrs, jaxmg.gesv, jax.jit(jaxmg.potrs)):
        with pytest.raises(TypeError, match=r"use factor\.solve\(b\)"):
            solve(factor, A)
    with pytest.raises(TypeError, match=r"factor\.inverse\(\) to invert"):
        jaxmg.potri(factor)
    for check in (jaxmg.check, jax.jit(jaxmg.check)):
        with pytest.raises(TypeError, match=r"Use check\(factor\.status\)"):
            check(factor)


@pytest.mark.quick
def test_random_keys_are_refused():
    with pytest.raises(TypeError, match="a must be an array of numbers"):
        jaxmg.syevd(jax.random.split(jax.random.key(0), (2, 2)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": np.ones((3, 4))}, ValueError, r"a must be a square matrix.*\(3, 4\)"),
        ({"a": np.ones(3)}, ValueError, r"a must be a square matrix.*\(3,\)"),
        ({"a": [[1.0]]}, TypeError, "a must be a JAX or NumPy array, got list"),
        ({"a": A.astype("float16")}, TypeError, "a has dtype float16.*float32"),
        ({"a": A.astype(jnp.bfloat16)}, TypeError, "a has dtype bfloat16.*float32"),
        ({"a": A.astype(object)}, TypeError, "a has dtype object"),
        ({"T_A": 0}, ValueError, "T_A must be an integer of at least 1, got 0"),
        ({"T_A": -2}, ValueError, "T_A .* got -2"),
        ({"T_A": 2.0}, TypeError, "T_A .* got 2.0"),
        ({"T_A": True}, TypeError, "T_A .* got True"),
        ({"mesh": "x"}, TypeError, "mesh must be a Mesh.*got 'x'.*make_mesh"),
        ({"in_specs": "x"}, TypeError, "in_specs must be a PartitionSpec.*got 'x'"),
        ({"in_specs": ("x", None)}, TypeError, "in_specs must be a PartitionSpec"),
        ({"in_specs": ()}, ValueError, "in_specs must be .* one or two"),
        ({"in_specs": (P("x"),) * 3}, ValueError, "in_specs must be .* one or two"),
        ({"in_specs": P("y")}, ValueError, r"in_specs .*\('x',\).*got P.*'y'"),
        ({"in_specs": P("x", "x")}, ValueError, "in_specs .* at most once"),
        ({"in_specs": P("x", None, None)}, ValueError, "in_specs must have at most two"),
        ({"backend": "mpi"}, ValueError, "backend must be one of 'auto'.*got 'mpi'"),
    ],
)
def test_misuse(arguments, error, message):
    with pytest.raises(error, match=message):
        jaxmg.syevd(**{"a": A, "mesh": line(2), **arguments})


@pytest.mark.quick
def test_a_traced_tile_size_is_refused():
    with pytest.raises(TypeError, match=r"T_A .* must be static"):
        jax.jit(jaxmg.syevd)(A, 2)


def test_a_named_backend_does_not_fall_back():
    a = jax.ShapeDtypeStruct((4096, 4096), "float64")
    with pytest.raises(ValueError, match=r"backend='cusolvermg' cannot run.*1024"):
        jax.eval_shape(lambda a: jaxmg.syevd(a, 2048, line(2), backend="cusolvermg"), a)


@pytest.mark.parametrize(
    ("size", "backend", "limit"), [(32767, "local", "32766"), (2**30 + 2, "xla", str(2**30))]
)
def test_an_order_beyond_32_bit_counts_is_refused_while_tracing(size, backend, limit):
    a = jax.ShapeDtypeStruct((size, size), "float32")
    with pytest.raises(ValueError, match=limit):
        jax.eval_shape(lambda a: jaxmg.syevd(a, mesh=line(2), backend=backend), a)


@pytest.mark.parametrize("size", [32767, 46341])
def test_auto_finds_a_backend_for_an_order_beyond_lapack(size):
    w, _ = jax.eval_shape(jaxmg.syevd, jax.ShapeDtypeStruct((size, size), "float32"))
    assert w.shape == (size,)


def test_an_older_jaxlib_than_the_build_is_refused(monkeypatch):
    monkeypatch.setattr("jaxlib.version.__version__", "0.9.2")
    with pytest.raises(ImportError, match=r"built against jaxlib .* older jaxlib 0\.9\.2"):
        extension.extension.__wrapped__()


@pytest.mark.quick
def test_import_has_no_side_effects():
    script = """
import sys, jax, scipy.linalg, threadpoolctl
def settings():
    return dict(jax.config.values), threadpoolctl.threadpool_info()
before = settings()
import jaxmg
assert settings() == before
assert "matplotlib" not in sys.modules
jax.config.update("jax_num_cpu_devices", 5)  # an error once a backend has started
print(jax.device_count("cpu"))
"""
    assert run_python("-c", script) == "5\n"
