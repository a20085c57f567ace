"""The derivatives of det at any rank, against the minors."""

import functools
import itertools

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from jaxmg import linalg
from jaxmg._backends import choice
from support.devices import AUTO, EXPLICIT, grid, largest_buffer, line, place
from support.matrices import gaussian, with_singular_values
from support.selection import full

pytestmark = pytest.mark.usefixtures("implicit_promotion")


def from_minors(a, of_minor):
    def entry(i, j):
        return (-1) ** (i + j) * of_minor(*(np.delete(np.delete(x, i, 0), j, 1) for x in a))

    pairs = itertools.product(range(len(a[0])), repeat=2)
    return np.reshape([entry(*pair) for pair in pairs], a[0].shape)


def cofactors(a):
    return from_minors([a.astype(complex)], np.linalg.det)


def change_of_cofactors(a, da):
    return from_minors([a, da], lambda minor, moved: (cofactors(minor) * moved).sum())


def matrices(size, dtype):
    """Singular ones have zero pivots early, late or in a row, or are singular only to rounding."""
    a, index = gaussian((size, size), dtype), np.arange(size)
    integers, eps = np.round(3 * a), np.finfo(dtype).eps
    yield a
    for zeros in ([0], [size - 1], [0, size - 1], index[:3], index):
        is_kept = ~np.isin(index, zeros)
        yield from (a * is_kept, a * is_kept[:, None])
    yield integers[np.maximum(index, 1) % size] / 3
    yield integers[index // 2] / 3
    yield from (np.triu(a, 1), np.tril(a, -1), np.eye(size, k=1), np.ones_like(a))
    yield np.diag(index) / size
    for least in ([0], [0, 0], [0, 0, 0], [eps**0.2], [eps**0.3], [eps**0.7, eps**0.4]):
        values = np.r_[least, np.linspace(1, 2, size)][:size]
        yield with_singular_values((size, size), values, dtype)


def assert_near(found, expected, tolerance):
    assert abs(np.asarray(found) - expected).max() <= tolerance * max(abs(expected).max(), 1)


@pytest.fixture
def all_distributed(monkeypatch):
    monkeypatch.setitem(choice._LARGEST_LOCAL_ORDER_ON_CPUS, "getrf", 0)


@pytest.mark.parametrize(
    ("size", "dtype", "spec"),
    [
        (3, "float32", None),
        full(6, "complex128", P(None, "x")),
        full(2, "complex64", None),
        full(4, "float32", None),
        full(7, "float64", P()),
        full(8, "complex64", P("x", "y")),
    ],
    ids=str,
)
def test_first_and_second_derivatives(size, dtype, spec, request):
    mesh = None if spec is None else grid((2, 2), (EXPLICIT,) * 2)
    if mesh:
        request.getfixturevalue("all_distributed")
    da, eps = gaussian((size, size), dtype, 1), np.finfo(dtype).eps
    placed = functools.partial(place, mesh=mesh, spec=spec) if mesh else np.asarray
    gradient = jax.grad(linalg.det, holomorphic="complex" in dtype)
    first, second = jax.jit(gradient), jax.jit(lambda a, da: jax.jvp(gradient, [a], [da])[1])
    for a in (each.astype(dtype) for each in matrices(size, dtype)):
        with jax.set_mesh(mesh):
            found = first(placed(a)), second(placed(a), placed(da))
        assert_near(found[0], cofactors(a), 300 * eps)
        assert_near(found[1], change_of_cofactors(a, da), 20 * eps**0.75)  # terms may cancel


@pytest.mark.full
def test_a_batch_in_forward_mode_near_both_ends_of_the_range():
    diagonals = [[1e10] * 4, [1e-12] * 4, [1e20, 1e10, 1e-20, 0], [2, 3, 0, 0], [1, 1, 2e-38, 1]]
    a = np.stack([np.diag(np.float32(diagonal))[::-1] for diagonal in diagonals])
    a = np.concatenate([a, [1e-37 * (np.ones((4, 4)) + np.eye(4) / 1000)]], dtype="float32")
    found = jax.jit(jax.vmap(jax.jacfwd(linalg.det)))(a)
    expected = np.stack([cofactors(each).real for each in a])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-37)


@pytest.mark.full
@pytest.mark.parametrize("size", [2, 4])
def test_the_gradient_after_a_failure_is_nan(size):
    assert np.isnan(jax.grad(linalg.det)(np.diag(np.r_[np.nan, np.zeros(size - 1)]))).all()


@pytest.mark.full
def test_a_large_singular_matrix_is_not_gathered():
    size = 320
    q = np.linalg.qr(gaussian((size, size)))[0]
    a = place(q * (np.arange(size) != 7), line(4, AUTO), P("x"))
    compiled = jax.jit(jax.grad(linalg.det), out_shardings=a.sharding).lower(a).compile()
    assert_near(compiled(a), np.linalg.det(q) * (q - np.asarray(a)), 1e-12)
    assert largest_buffer(compiled) < size**2
