"""Each reduction, held against its back-transformation of the identity."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from jaxmg._algorithms.eigh.back_transform import apply_band_reflectors, apply_sweeps
from jaxmg._algorithms.eigh.divide_conquer import SplitVectors
from jaxmg._algorithms.eigh.to_band import distribute_padded, padded_length, reduce_to_band
from jaxmg._algorithms.eigh.to_tridiagonal import reduce_to_tridiagonal
from jaxmg._core.collectives import position
from jaxmg._kernels import bulge
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from support.devices import each_kernel_form, per_device
from support.distributed import block_of_columns
from support.matrices import hermitian, tridiagonal
from support.ratios import EIGEN_LIMIT, orthogonality

pytestmark = [
    each_kernel_form,
    pytest.mark.usefixtures("bare_kernels"),
    pytest.mark.parametrize(("dtype", "b"), [("float64", 8), ("complex128", 4)], indirect=["b"]),
]
PARTS, AXES = 3, ("x",)


@pytest.fixture
def b(request, kernels):
    return 32 if kernels == "cuda" else request.param


@pytest.fixture
def layout(b):
    """Several panels, and a ragged last one that has an update pending."""
    return Layout(231 if b == 32 else 45, 2, PARTS)


def my_rows_of_the_identity(size, dtype):
    return jnp.eye(size, dtype=dtype).reshape(PARTS, -1, size)[position(AXES)]


def assert_similar(a, q, reduced):
    assert orthogonality(q) < EIGEN_LIMIT
    np.testing.assert_allclose(q.conj().T @ a @ q, reduced, rtol=0, atol=1e-13)


@pytest.mark.parametrize("tile", ["narrow", "whole panels"])
def test_dense_to_band(dtype, b, layout, tile):
    """A panel within one tile is factored by its owner. Only the lower triangle may be read."""
    size = layout.size
    layout = layout if tile == "narrow" else Layout(size, b, PARTS)

    def to_band(columns):
        a = distribute_padded(
            block_of_columns(columns, (size, size)), b, Distribution.square(layout, AXES)
        )
        band, panels = reduce_to_band(a, b)
        return band, apply_band_reflectors(my_rows_of_the_identity(size, dtype), panels)

    a = hermitian(size, dtype)
    given = np.tril(a) + np.triu(np.ones_like(a), 1)
    band, q = map(np.asarray, per_device(to_band, PARTS, P("x"), (P(), P("x")))(given.T))
    lower = sum(np.diag(band[: size - k, k], -k) for k in range(b + 1))
    assert_similar(a, q.T, lower + np.tril(lower, -1).conj().T)


def test_band_to_tridiagonal(dtype, b, layout, monkeypatch):
    size = layout.size
    monkeypatch.setattr(bulge, "_SHORTEST_FRONT", 2)  # several phases, as at a large order

    def to_tridiagonal(band):
        diagonal, subdiagonal, sweeps = reduce_to_tridiagonal(band, layout, AXES, True)
        assert sweeps.size < size**2 / 3  # half of a shard, and the edges
        identity = SplitVectors(
            my_rows_of_the_identity(size, "float64").T[:, None], jnp.arange(size)
        )
        return diagonal, subdiagonal, apply_sweeps(identity, sweeps, layout, AXES)

    a = np.triu(np.tril(hermitian(size, dtype), b), -b)
    band = np.zeros((padded_length(size, b), b + 1), dtype)
    for k in range(b + 1):
        band[: size - k, k] = np.diag(a, -k)
    d, e, q = map(np.asarray, per_device(to_tridiagonal, PARTS, P(), (P(), P(), P("x")))(band))
    assert_similar(a, q.T, tridiagonal(d, e))
