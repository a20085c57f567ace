"""Cholesky and LU through the shipped handlers, against the double."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from cusolvermg import double
from jaxmg._algorithms.pivoting import Pivots
from jaxmg._backends import cusolvermg
from jaxmg._backends.cusolvermg import library
from jaxmg._core.integers import ceil_div
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix
from support.matrices import TYPES, gaussian

N = 23


def columns(local, storage, count=None):
    """The matrix of ``count`` columns, or the square one, of which a device has this block."""
    size = storage.rows.size
    return DistMatrix(local, storage.resized((size, count or size)).in_columns)


def syevd(local, storage, vectors=True):
    w, v, status = cusolvermg.syevd(
        columns(local, storage), storage, range(storage.rows.size * vectors)
    )
    return w, v.local, status


def _potrs(factor, b, count, storage):
    return cusolvermg.potrs(DistMatrix(factor, storage), columns(b, storage, count))


def _getrs(factor, swaps, b, count, storage):
    pivots = Pivots(swaps, None)  # the library needs only the swaps
    return cusolvermg.getrs(DistMatrix(factor, storage), pivots, columns(b, storage, count))


ON_ARRAYS = {
    "syevd": syevd,
    "potrf": lambda a, storage: cusolvermg.potrf(columns(a, storage), storage),
    "getrf": lambda a, storage: cusolvermg.getrf(columns(a, storage), storage),
    "potri": lambda factor, storage: cusolvermg.potri(DistMatrix(factor, storage)),
    "potrs": _potrs,
    "getrs": _getrs,
}


@dataclasses.dataclass(frozen=True)
class Rig:
    """Runs the routines on arrays whose first axis is the device's."""

    devices: tuple = (0, 1, 2)
    tile: int = 3
    size: int = N
    axes: tuple = ("x",)

    @property
    def layout(self):
        return Layout(self.size, self.tile, len(self.devices))

    def jit(self, routine, *static):
        """``routine`` is a name in `ON_ARRAYS`, or a function like those."""
        function = ON_ARRAYS[routine] if isinstance(routine, str) else routine
        distribution = Distribution.square(self.layout, self.axes)

        def is_matrix(x):
            return isinstance(x, DistMatrix)

        def each(*arrays):
            results = function(*(array[0] for array in arrays), *static, distribution)
            return jax.tree.map(lambda x: jax.tree.leaves(x)[0][None], results, is_leaf=is_matrix)

        if not self.axes:
            return jax.jit(each)
        mesh = Mesh([jax.devices()[i] for i in self.devices], self.axes)
        specs = {"in_specs": P(self.axes), "out_specs": P(self.axes)}
        return jax.jit(jax.shard_map(each, mesh=mesh, **specs, check_vma=False))

    def run(self, routine, *arrays):
        return jax.device_get(self.jit(routine)(*arrays))

    def solve(self, routine, factors, b):
        count, blocks = b.shape[1], self.blocks(b)
        x = np.concatenate(np.asarray(self.jit(routine, count)(*factors, blocks)))
        assert not x[count:].any()
        return x[:count].T

    def blocks(self, matrix):
        parts, count = len(self.devices), matrix.shape[1]
        padded = np.pad(matrix.T, ((0, -count % parts), (0, 0)))
        return padded.reshape(parts, ceil_div(count, parts), self.size)

    def columns(self, a):
        return np.pad(
            self.blocks(a), ((0, 0), (0, self.layout.capacity - self.layout.block), (0, 0))
        )

    @property
    def places(self):
        """Where the cyclic layout has each column."""
        index = np.arange(self.size)
        return self.layout.owner(index), self.layout.to_local(index)

    def cyclic(self, matrix):
        shards = np.zeros_like(self.columns(matrix))
        shards[self.places] = matrix.T
        return shards

    def whole(self, shards):
        return shards[self.places].T

    def replicated(self, array):
        return np.stack([array] * len(self.devices))


def definite(size=N, dtype="float64"):
    root = gaussian((size, size), dtype)
    return (root @ root.conj().T + np.eye(size)).astype(dtype)


def assert_product(left, right, expected):
    """left @ right is as near ``expected`` as a backward stable method gets."""
    scale = np.linalg.norm(left, 1) * np.linalg.norm(right, 1)
    error = np.linalg.norm(left.astype("complex128") @ right - expected, 1)
    assert error < 10 * len(left) * np.finfo(right.dtype).eps * scale


def assert_zero_padding(rig, factor):
    np.testing.assert_array_equal(factor, rig.cyclic(rig.whole(factor)))


def assert_cholesky_works(rig, dtype, count):
    a, b = definite(rig.size, dtype), gaussian((rig.size, count), dtype, seed=1)
    factor, info = rig.run("potrf", rig.columns(a))
    assert not info.any()
    assert_zero_padding(rig, factor)
    lower = np.tril(rig.whole(factor))
    assert_product(lower, lower.conj().T, a)
    assert_product(a, rig.solve("potrs", [factor], b), b)
    inverse = np.tril(rig.whole(rig.run("potri", factor)))
    assert_product(a, inverse + np.tril(inverse, -1).conj().T, np.eye(rig.size))


def assert_lu_works(rig, dtype, count):
    a, b = gaussian((rig.size, rig.size), dtype), gaussian((rig.size, count), dtype, seed=1)
    factor, pivots, info = rig.run("getrf", rig.columns(a))
    assert not info.any()
    assert_zero_padding(rig, factor)
    np.testing.assert_array_equal(pivots, rig.replicated(pivots[0].astype(np.int32)), strict=True)
    packed, swapped = rig.whole(factor), a.copy()
    for row, other in enumerate(pivots[0]):
        swapped[[row, other]] = swapped[[other, row]]
    assert_product(np.tril(packed, -1) + np.eye(rig.size), np.triu(packed), swapped)
    assert_product(a, rig.solve("getrs", [factor, pivots], b), b)


each_factorisation = pytest.mark.parametrize(
    "assert_works", [assert_cholesky_works, assert_lu_works]
)


@pytest.mark.every_pair
@pytest.mark.quick
@each_factorisation
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(handlers, assert_works, dtype):
    assert_works(Rig(), dtype, count=7)


SHAPES = {
    "no shard_map": (Rig((0,), 4, 9, axes=()), 5),
    "one device": (Rig((5,), 4, 9), 1),
    "a tile above N": (Rig((6, 1), 512, 9), 3),
    "no padding": (Rig((0, 1, 2, 3), 2, 16), 8),
    "order 1": (Rig((0, 1, 2, 3, 4), 1, 1), 2),
    "devices without columns": (Rig((0, 1, 2, 3, 4, 5), 1, 3), 1),
    "B within one tile": (Rig((0, 1, 2, 3, 4, 5, 6), 5, 40), 4),
    "B wider than A": (Rig((7, 6, 5, 4, 3, 2, 1, 0), 2, 39), 61),
}


@each_factorisation
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(handlers, assert_works, shape):
    rig, count = SHAPES[shape]
    assert_works(rig, "float64", count)


@each_factorisation
@pytest.mark.parametrize(("count", "batches"), [(1024, 1), (2050, 3)])
def test_wide_right_hand_sides_go_in_batches(assert_works, count, batches):
    def solves():
        return double.count("cusolverMgPotrs") + double.count("cusolverMgGetrs")

    before = solves()
    assert_works(Rig(tile=7), "float64", count)
    assert solves() - before == batches


def test_an_overflow_in_one_batch_does_not_enter_a_shorter_one():
    rig, b = Rig(size=1), np.ones((1, 1025))
    b[:, :513] = 1e300
    x = rig.solve("potrs", [rig.cyclic(np.array([[2.0**-100]]))], b)
    assert np.isinf(x[:, :513]).all()
    assert (x[:, 513:] == 2.0**200).all()


@each_factorisation
def test_logical_devices_on_one_gpu(assert_works):
    with double.settings(devices=1):
        assert_works(Rig(), "float64", count=7)


@pytest.mark.parametrize("routine", ["potrf", "getrf"])
@pytest.mark.parametrize("library_status", [0, 7])
def test_a_bad_pivot_is_reported_to_every_device(handlers, routine, library_status):
    rig, a = Rig(), np.diag(np.arange(N) != 13).astype("float64")
    with double.settings(status_with_info=library_status):
        *_, info = rig.run(routine, rig.columns(a))
    np.testing.assert_array_equal(info, np.full(3, 14, np.int32), strict=True)


def test_a_singular_factor_has_an_inverse_of_nan():
    rig = Rig()
    assert np.isnan(rig.run("potri", rig.cyclic(np.diag(np.arange(float(N)))))).all()


def test_a_foreign_factor_serves_many_calls_and_stays_intact(handlers):
    rig, a, b = Rig(), definite(), gaussian((N, 3), seed=1)
    factor = rig.cyclic(np.linalg.cholesky(a) + np.triu(np.full((N, N), np.nan), 1))

    def program(local, x, distribution):
        factor = DistMatrix(local, distribution)

        def solve(x, _):
            return (_potrs(local, x, 3, distribution).local,) * 2

        return cusolvermg.potri(factor), lax.scan(solve, x, length=2)[1], factor

    inverse, solutions, afterwards = rig.run(program, factor, rig.blocks(b))
    once, twice = solutions[:, :, 0].transpose(1, 2, 0)
    assert_product(a, once, b)
    assert_product(a, twice, once)
    assert_product(a, rig.whole(inverse)[:, :1], np.eye(N, 1))
    np.testing.assert_array_equal(afterwards, factor)


def test_a_solve_has_no_numerical_failure():
    rig = Rig()
    with double.settings(info=2), pytest.raises(jax.errors.JaxRuntimeError, match="info 2"):
        rig.solve("potrs", [rig.cyclic(np.eye(N))], np.ones((N, 1)))


def test_right_hand_sides_of_another_type_are_refused():
    rig = Rig()
    with pytest.raises(jax.errors.JaxRuntimeError, match="the type and the order of the factor"):
        rig.solve("potrs", [rig.cyclic(np.eye(N))], np.ones((N, 1), "float32"))


@pytest.mark.parametrize("routine", ["potrs", "getrs"])
def test_a_solve_does_not_copy_the_factor(routine):
    rig = Rig(tile=8, size=240)
    factor, b = rig.cyclic(np.eye(rig.size)), rig.blocks(np.ones((rig.size, 1)))
    pivots = [rig.replicated(np.arange(rig.size, dtype=np.int32))] * (routine == "getrs")
    memory = rig.jit(routine, 1).lower(factor, *pivots, b).compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < factor[0].nbytes / 10


@pytest.mark.parametrize(
    ("routine", "updated"), [("potrf", 0), ("potri", 0), ("getrf", 0), ("potrs", 1), ("getrs", 1)]
)
def test_lowers_for_cuda_in_place(routine, updated):
    rig = Rig()
    factor, b = rig.cyclic(np.eye(N)), rig.blocks(np.ones((N, 1)))
    pivots = [jnp.zeros((3, N), np.int32)] * (routine == "getrs")
    jitted, operands = (rig.jit(routine, 1), [*pivots, b]) if updated else (rig.jit(routine), [])
    module = jitted.trace(factor, *operands).lower(lowering_platforms=("cuda",)).as_text()
    [call] = re.findall(f"custom_call @{library.target(routine)}.*", module)
    assert re.findall(r"operand_index = (\d)", call) == [str(updated)]
