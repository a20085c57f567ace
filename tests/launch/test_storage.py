"""Reading a `ShardedMatrix` from a source, and writing it to a target."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import ShardedMatrix
from jaxmg._launch.storage import pieces
from support.devices import AUTO, assert_sharded, grid, line
from support.matrices import gaussian
from support.recorder import Recorder
from support.selection import slow

A = gaussian((13, 11))


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_FEWEST_ENTRIES", 24)


def in_hdf5(path):
    import h5py

    with h5py.File(path / "a.h5", "w") as file:
        yield file.create_dataset("a", A.shape, ">f8", chunks=(3, 4))


def in_zarr(path):
    import zarr

    yield zarr.create_array(path / "a.zarr", shape=A.shape, dtype="f8", chunks=(3, 4))


def in_a_memmap(path):
    yield np.lib.format.open_memmap(path / "a.npy", "w+", "f8", A.shape, fortran_order=True)


@pytest.mark.parametrize("kind", [in_a_memmap, slow(in_hdf5), slow(in_zarr)])
def test_a_file_is_written_and_read_again(kind, tmp_path):
    for stored in kind(tmp_path):
        ShardedMatrix.from_source(A, line(3)).write(stored)
        np.testing.assert_array_equal(stored[:], A)
        np.testing.assert_array_equal(ShardedMatrix.from_source(stored, line(2)), A, strict=True)


@pytest.mark.quick
@pytest.mark.every_value
@pytest.mark.parametrize("spec", [P("x", "y"), P(("y", "x")), P(None, "y"), P()], ids=str)
def test_each_entry_is_read_and_written_once_in_small_pieces(spec):
    mesh, source, target = grid((2, 4), (AUTO, AUTO)), Recorder(A), Recorder(np.zeros_like(A))
    a = ShardedMatrix.from_source(source, mesh, spec)
    assert_sharded(a.padded, mesh, spec)
    a.write(target)
    np.testing.assert_array_equal(target.array, A)
    for recorder in (source, target):
        assert (recorder.visits == 1).all()
        assert recorder.largest <= 24


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "dia"])
def test_a_sparse_matrix(kind):
    sparse = scipy.sparse.coo_matrix(np.triu(A, 2)).asformat(kind)
    np.testing.assert_array_equal(ShardedMatrix.from_source(sparse, line(3)), np.triu(A, 2))


@pytest.mark.parametrize(
    ("given", "dtype", "held"),
    [("int32", None, "float32"), ("float16", "float32", "float32"), ("f8", "c8", "complex64")],
)
def test_types(given, dtype, held):
    source = A[:2, :2].astype(given)
    for each in (source, jax.numpy.asarray(source)):
        found = ShardedMatrix.from_source(each, line(1), dtype=dtype)
        np.testing.assert_array_equal(found, source.astype(held), strict=True)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)])
def test_fewer_rows_than_devices(shape):
    target = np.zeros(shape)
    ShardedMatrix.from_source(np.ones(shape)).write(target)
    assert target.all()


class Unsliceable:
    shape = (3, 3)


class Short(Recorder):
    def __getitem__(self, index):
        return super().__getitem__(index)[:1]


@pytest.mark.parametrize(
    ("source", "dtype", "error", "message"),
    [
        ("a.npy", None, TypeError, "Open a file first"),
        (Unsliceable(), None, TypeError, "must allow slices"),
        (np.ones(3), None, ValueError, "must be a matrix"),
        (np.ones((2, 3, 3)), None, ValueError, "must be a matrix"),
        (np.full((3, 3), "x"), None, TypeError, "must hold numbers"),
        (A.astype("float16"), None, TypeError, "dtype="),
        (A + 1j, "float64", TypeError, "imaginary"),
        (np.ma.masked_less(A, 0), None, TypeError, "masked"),
        (Short(A), None, ValueError, r"slice \[0:2, 0:11\] of the source has shape"),
        (Recorder(A, fails_at=(9, 0)), None, OSError, "could not read the slice"),
    ],
)
def test_a_wrong_source(source, dtype, error, message):
    with pytest.raises(error, match=message):
        ShardedMatrix.from_source(source, line(3), dtype=dtype)


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (np.zeros((13, 12)), ValueError, r"must have the shape \(13, 11\)"),
        (np.zeros(A.shape, int), TypeError, "cannot hold"),
        (np.zeros(A.shape, "float32"), TypeError, "To round"),
        (np.broadcast_to(0.0, A.shape), ValueError, "read-only"),
        ("", TypeError, "Make a file first"),
    ],
)
def test_a_wrong_target(target, error, message):
    with pytest.raises(error, match=message):
        ShardedMatrix.from_source(A, line(3)).write(target)
    assert not np.count_nonzero(target)


def test_a_failed_result_is_not_written_but_a_nan_among_numbers_is():
    a, target = ShardedMatrix.from_source(-np.eye(5), line(3)), np.ones((5, 5))
    for failed in (jaxmg.potri(a), jaxmg.linalg.cholesky(a)):
        with pytest.raises(ValueError, match="failed call"):
            failed.write(target)
    assert (target == 1).all()
    ShardedMatrix.from_source(np.diag([1, 2, 3, 4, np.nan]), line(3)).write(target)
    assert np.isnan(target[4, 4])


def test_neither_happens_under_jit():
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda: ShardedMatrix.from_source(A, line(3)))()
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda a: a.write(A.copy()))(ShardedMatrix.from_source(A, line(3)))
