"""The product, over shapes, transposes, specs and grids."""

import itertools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import Status
from jaxmg._backends import xla
from jaxmg._matrix.matrix import DistMatrix
from support.devices import (
    AUTO,
    EXPLICIT,
    assert_sharded,
    grid,
    in_each_form,
    line,
    on_grid,
    place,
)
from support.matrices import TYPES, gaussian
from support.selection import full
from support.twins import assert_close, assert_same_derivatives

OPS = {"N": lambda x: x, "T": lambda x: x.mT, "C": lambda x: x.conj().mT}
slow = pytest.mark.slow


def operands(sides, trans="NN", dtype="complex128"):
    rows, terms, columns = sides
    factors = gaussian((rows, terms), dtype), gaussian((terms, columns), dtype, 1)
    return [OPS[op](factor) for op, factor in zip(trans, factors, strict=True)]


def assert_product(a, b, trans="NN", **how):
    """Each entry is within the bound for a sum of K terms."""
    c, status = jaxmg.matmul(a, b, trans_a=trans[0], trans_b=trans[1], return_status=True, **how)
    left, right = (
        OPS[op](np.asarray(x, "complex128")) for op, x in zip(trans, (a, b), strict=True)
    )
    assert status == 0
    assert (c.shape, c.dtype) == ((left @ right).shape, a.dtype)
    limit = (len(right) + 2) * np.finfo(a.dtype).eps * (abs(left) @ abs(right))
    assert (abs(np.asarray(c) - left @ right) <= limit).all()
    return c


@pytest.mark.quick
@in_each_form(
    ("shape", "trans", "dtype"),
    ((2, 3), "NC", "complex128"),
    ((1, 4), "CN", "complex64"),
    ((4, 1), "TN", "float32"),
    outside_ci=[((2, 2), "NN", "float64"), ((4, 2), "CT", "complex128")],
)
def test_grids(kernels, shape, trans, dtype):
    assert_product(*operands((45, 38, 29), trans, dtype), trans, **on_grid(shape, T_A=4))


@slow
@pytest.mark.parametrize("spec", [full(P("x")), full(P(None, "y")), P("y", "x")], ids=str)
def test_every_pair_of_transposes(spec):
    mesh = grid((2, 3), (EXPLICIT, AUTO))
    for trans in itertools.product("NTC", "NC"):
        a, b = operands((24, 19, 18), trans)
        c = assert_product(a, b, trans, T_A=3, mesh=mesh, in_specs=spec, backend="xla")
        assert_sharded(c, mesh, spec)


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("sides", "trans", "backend"),
    [
        ((3, 200, 2), "CN", "xla"),
        ((200, 2, 90), "NT", "xla"),
        ((90, 70, 3), "NN", "xla"),  # each of the large matrices stays, in each of its guises
        ((90, 70, 3), "TC", "xla"),
        ((3, 70, 90), "NC", "xla"),
        ((1, 1, 1), "NN", "xla"),
        ((5, 0, 4), "NN", "xla"),
        ((0, 3, 4), "TN", "xla"),
        ((30, 20, 10), "TC", "local"),
    ],
    ids=str,
)
def test_shapes(sides, trans, backend):
    mesh = grid((2, 2), (EXPLICIT,) * 2)
    assert_product(*operands(sides, trans), trans, mesh=mesh, in_specs=P("x", "y"), backend=backend)


def test_a_vector_and_mixed_types():
    a, b = gaussian((300, 40), "float32"), gaussian((300,), "complex128")
    assert_close(jaxmg.matmul(a, b, mesh=line(3), trans_a="T", backend="xla"), a.T @ b)


def test_a_matrix_is_rebuilt_from_its_eigenpairs():
    a = place(np.eye(300) + 1, line(3), P("x"))
    w, v = jaxmg.syevd(a, backend="local")
    for right, trans_b in ((v, "C"), (v.T, "N")):
        rebuilt = jaxmg.matmul(v * w[None], right, trans_b=trans_b, backend="xla")
        assert_sharded(rebuilt, line(3), P("x"))
        assert_close(rebuilt, np.asarray(a))


@pytest.mark.every_value
@pytest.mark.parametrize("dtype", TYPES)
def test_no_false_alarm(dtype):
    info, (a, b) = np.finfo(dtype), operands((20, 3000, 20), dtype=dtype)
    how = {"mesh": line(2), "backend": "xla"}
    for left, right in [(0 * a + 0.7, 0 * b + 0.3), (0 * a, b), (0 * a, 0 * b)]:
        assert_product(left, right, **how)
    for first, second in [(0.45, 0.45), (-0.9, 0.9), (-0.45, -0.4)]:
        assert_product(a * info.max**first, b * info.max**second, **how)
    root = info.tiny**0.5  # about half of the terms are subnormal
    assert_product(abs(a) * root + 0 * a, abs(b) * root + 0 * b, **how)
    halves = np.repeat([1, -1], 1500).astype(dtype)[:, None]
    assert_product(0 * a + 0.7, (0 * b + 0.3) * halves, **how)
    c, status = jaxmg.matmul(a * info.tiny**0.8, b * info.tiny**0.8, return_status=True, **how)
    assert status == 0
    assert not np.asarray(c).any()


def test_failures_give_nan_and_a_status():
    def status_of(a, b, tile=4):
        c, status = jaxmg.matmul(a, b, **on_grid((2, 2), T_A=tile), return_status=True)
        assert np.isnan(c).all()
        return status

    a, b = operands((20, 30, 10), dtype="float64")
    assert status_of(a, np.where(b == b[-1, -1], np.inf, b)) == Status.NON_FINITE
    assert status_of(1e200 * a, 1e200 * b) == Status.VERIFICATION_FAILED

    def faulty(*arguments, gemm=xla.gemm):
        c = gemm(*arguments)
        return c.of(c.local.at[0, 0].add(1e-9))

    with mock.patch.object(xla, "gemm", faulty):
        assert status_of(a, b, tile=3) == Status.VERIFICATION_FAILED
    with mock.patch.object(xla, "gemm", lambda a, b, target, *_: DistMatrix.zeros(target, a.dtype)):
        long_sums = operands((8, 70000, 8), dtype="float32")
        assert status_of(*long_sums, tile=None) == Status.VERIFICATION_FAILED


def test_a_sharded_b_is_not_gathered_for_a_plain_a():
    a, b = gaussian((300, 300)), place(gaussian((300, 600)), line(3), P(None, "x"))
    assert_sharded(assert_product(a, b, backend="xla"), line(3), P(None, "x"))


@pytest.mark.parametrize(
    ("trans", "spec", "backend"),
    [
        ("CN", P("x", "y"), "xla"),
        pytest.param("NT", P(None, "y"), "xla", marks=slow),
        pytest.param("NC", (P("x"), P(None, "x")), "xla", marks=slow),
        pytest.param("TN", P("x"), "local", marks=slow),
    ],
    ids=str,
)
def test_derivatives(trans, spec, backend):
    how = {"mesh": grid((2, 3), (AUTO,) * 2), "in_specs": spec, "backend": backend}
    assert_same_derivatives(
        lambda a, b: jaxmg.matmul(a, b, 3, trans_a=trans[0], trans_b=trans[1], **how),
        lambda a, b: OPS[trans[0]](a) @ OPS[trans[1]](b),
        *operands((23, 17, 40), trans),
    )


@pytest.mark.parametrize("backend", ["xla", "local"])
def test_batches_broadcast(backend):
    a, b, how = gaussian((2, 1, 9, 7)), gaussian((3, 7, 5)), {"mesh": line(3), "backend": backend}
    assert_close(jaxmg.matmul(a, b, **how), a @ b)
    assert_close(jax.vmap(lambda b: jaxmg.matmul(a[0, 0], b, **how))(b), a[0, 0] @ b)


@pytest.mark.parametrize(
    ("backend", "shape"), [("xla", None), pytest.param("xla", (2, 2), marks=slow), ("local", None)]
)
def test_inside_shard_map(backend, shape):
    how = {"in_specs": P("x"), "backend": backend, "grid": shape}
    mapped = jax.shard_map(
        lambda a, b: jaxmg.matmul(a, b, 2, trans_b="C", **how),
        mesh=line(4, AUTO),
        in_specs=P("x"),
        out_specs=P("x"),
    )
    assert_same_derivatives(mapped, lambda a, b: a @ b.conj().T, *operands((12, 7, 8), "NC"))


def test_without_in_specs_each_device_has_a_product_of_its_own():
    a, b = gaussian((6, 4)), gaussian((4, 5))
    mapped = jax.shard_map(jaxmg.matmul, mesh=line(3), in_specs=(P("x"), P()), out_specs=P("x"))
    assert_close(jax.jit(mapped)(place(a, line(3), P("x")), b), a @ b)


@pytest.mark.parametrize(
    ("spec", "trans"), [(P("x", "y"), "NC"), (P(("x", "y")), "TT"), (P(None, ("x", "y")), "NN")]
)
def test_it_holds_little_more_than_the_result(spec, trans):
    sharding = jax.NamedSharding(grid((2, 4), (EXPLICIT,) * 2), spec)
    a = jax.ShapeDtypeStruct((8192, 8192), "complex64", sharding=sharding)
    product = jax.jit(
        lambda a, b: jaxmg.matmul(a, b, trans_a=trans[0], trans_b=trans[1], backend="xla")
    )
    memory = product.lower(a, a).compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.output_size_in_bytes == 8192**2


@pytest.mark.every_value
@pytest.mark.parametrize(
    ("shapes", "spec", "trans_a"),
    [
        ([(8192, 8192), (8192, 1)], P("x", "y"), "N"),
        ([(8192, 8192), (8192, 1)], P(None, ("x", "y")), "N"),
        ([(2**20, 64), (2**20, 64)], P(("x", "y")), "T"),
        ([(64, 64), (64, 2**20)], P(("x", "y")), "N"),
    ],
    ids=str,
)
def test_unequal_sides_gather_no_matrix(shapes, spec, trans_a):
    mesh = grid((2, 4), (AUTO,) * 2)
    a, b = (
        jax.ShapeDtypeStruct(
            x, "float32", sharding=jax.NamedSharding(mesh, spec if x[1] > 1 else P())
        )
        for x in shapes
    )
    product = jax.jit(
        lambda a, b: jaxmg.matmul(a, b, in_specs=spec, trans_a=trans_a, backend="xla")
    )
    temporaries = product.lower(a, b).compile().memory_analysis().temp_size_in_bytes
    assert temporaries < 2.1 * 4 * max(a.size, b.size) / 8


@pytest.mark.parametrize(
    ("b_spec", "message"),
    [(P("x"), r"\(6, 6\).* 4 equal blocks"), (P(), "If it is whole, use jax.numpy")],
)
def test_misuse_inside_shard_map(b_spec, message):
    mapped = jax.shard_map(
        lambda a, b: jaxmg.matmul(a, b, in_specs=P("x"), trans_a="T"),
        mesh=line(4, AUTO),
        in_specs=(P("x"), b_spec),
        out_specs=P("x"),
    )
    with pytest.raises(ValueError, match=message):
        mapped(np.ones((16, 6)), np.ones((16, 6)))


def test_donation():
    a, b = (place(jnp.asarray(x), line(2), P("x")) for x in operands((8, 8, 8)))
    expected = np.array(a) @ np.array(b)
    assert_close(jaxmg.matmul(a, b, donate=True, backend="xla"), expected)
    assert a.is_deleted()
    assert not b.is_deleted()


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(4, 3), (4, 2)], {}, r"op\(b\) must have 3 rows, but it has shape \(4, 2\)"),
        ([(4, 3), (3, 2)], {"trans_a": "T"}, "must have 4 rows.* trans_a is 'T'"),
        ([(2, 4, 3), (3, 3, 2)], {}, "do not broadcast"),
        ([(3,), (3, 2)], {}, "a must have shape"),
        ([(4, 3), (3, 2)], {"trans_b": "H"}, "trans_b must be 'N', 'T' or 'C'"),
        ([(4, 3), (3, 2)], {"grid": (3, 1)}, r"These work: \(1, 2\), \(2, 1\)"),
        ([(4, 3), (3, 2)], {"backend": "cusolvermg"}, "no such routine. Use backend='xla'"),
    ],
)
def test_misuse(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        jaxmg.matmul(*map(np.ones, shapes), mesh=line(2), **options)
