"""The tridiagonal eigensolver, its merges and its secular equation."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from jaxmg._algorithms.eigh import divide_conquer
from jaxmg._algorithms.eigh.divide_conquer import solve_tridiagonal
from jaxmg._algorithms.eigh.merge import merge_pairs
from jaxmg._kernels.merge import merge_columns
from jaxmg._kernels.platforms import CPU
from jaxmg._kernels.secular import secular_roots
from jaxmg._matrix.layout import Layout
from support.devices import each_kernel_form, per_device
from support.matrices import glued_wilkinson, tridiagonal, wilkinson
from support.ratios import assert_eigenpairs, assert_eigenvalues

pytestmark = [
    each_kernel_form,
    pytest.mark.usefixtures("bare_kernels"),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
]


@pytest.mark.every_value
def test_hard_tridiagonal_matrices(dtype, kernels):
    size, parts, axes = 204, 4, ("x",)
    layout = Layout(size, 1, parts)

    def solve(diagonal, subdiagonal):
        values, vectors = solve_tridiagonal(diagonal, subdiagonal, layout, axes, range(size))
        shard = 224**2 / parts  # 8 leaves, each padded to 4 x 7 rows
        assert vectors.z.size == (shard if kernels == "native" else shard / 2)
        _, some = solve_tridiagonal(diagonal, subdiagonal, layout, axes, range(5, 17))
        return values, *(x.fetch(0, x.block(layout), layout, axes) for x in (vectors, some))

    solve = per_device(solve, parts, P(), (P(), P("x"), P("x")))
    rng, k = np.random.default_rng(0), np.arange(1, size)
    matrices = [
        wilkinson(size),
        *(glued_wilkinson(size, 10.0**-power) for power in range(0, 17, 2)),
        tridiagonal(np.zeros(size), np.sqrt(k * (size - k))),  # Clement's
        tridiagonal(np.ones(size), 1e-7 * rng.normal(size=size - 1)),
        tridiagonal(np.ones(size), 1e-15 * rng.normal(size=size - 1)),
        tridiagonal(rng.integers(2, size=size), rng.integers(-1, 2, size=size - 1)),
        tridiagonal(10 ** rng.uniform(-20, 0, size), -(10 ** rng.uniform(-20, 0, size - 1))),
    ]
    for t in matrices:
        t = t.astype(dtype)
        w, z, some = jax.device_get(solve(np.diag(t), np.diag(t, -1)))
        assert_eigenpairs(t, w, z.T)
        np.testing.assert_allclose(some, z[5:17], atol=size * np.finfo(dtype).eps)


@pytest.mark.every_value
def test_values_alone_of_large_leaves(dtype, monkeypatch):
    monkeypatch.setattr(divide_conquer, "_LARGE_LEAF", 32)
    layout, t = Layout(205, 1, 2), glued_wilkinson(205, 1e-5).astype(dtype)
    assert divide_conquer.leaves_and_order(layout, CPU) == (4, 208)
    assert divide_conquer.leaves_and_order(layout, CPU, vectors=False) == (8, 208)
    solve = per_device(lambda *t: solve_tridiagonal(*t, layout, ("x",), range(0))[0], 2, P(), P())
    assert_eigenvalues(t, solve(np.diag(t), np.diag(t, -1)))


def test_a_merge_deflates_small_weights_and_equal_poles(dtype):
    d = np.array([[0.1, 0.5, 0.5, 0.7, 1.0], [0.5, 0.7, 0.2, 0.9, 1.0]], dtype)
    z = np.array([[0.5, -0.5, 0.5, 0.5, 1e-25], [0.6, 0.0, -0.48, 0.64, 0.0]], dtype)

    @jax.jit
    def merge(coupling):
        spectra, merge = merge_pairs(np.stack([d, z, z]).T, coupling, 1, ())
        u = merge_columns(merge, spectra, np.arange(10, dtype=np.int32), np.int32(0), count=10)
        return spectra[:, 0, 0], u[0], merge.roots[:, 0, 0]

    w, u, is_root = jax.device_get(merge(np.array([0.3], dtype)))
    assert is_root.sum() == 5  # above 0.1, 0.2, 0.5, 0.7 and 0.9
    order = np.argsort(w)
    assert_eigenpairs(np.diag(d.ravel()) + 0.3 * np.outer(z, z), w[order], u[order].T)


def test_secular_roots_keep_their_distance_to_the_nearest_pole(dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    steps = np.ceil(eps ** -rng.uniform(0, 0.7, (200, 30)))
    poles = rng.permuted(steps.cumsum(1) * eps, axis=1).astype(dtype)
    weights = (eps ** rng.uniform(0.1, 2, poles.shape)).astype(dtype)
    origin, offset = jax.device_get(jax.jit(secular_roots)(poles, weights, poles, poles > 0))

    wide = poles.astype(np.longdouble)
    distances = wide[:, None] - origin[..., None] - offset[..., None]
    terms = weights[:, None] / distances
    assert np.all(abs(1 + terms.sum(-1)) < 10 * eps * (1 + abs(terms).sum(-1)))
    np.testing.assert_array_equal(distances < 0, poles[:, None] <= poles[..., None])
