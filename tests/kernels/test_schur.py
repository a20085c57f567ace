"""The work in the small windows of the Schur form, in each form."""

import numpy as np
import pytest
import scipy.linalg

from jaxmg._kernels.products import transform_rows
from jaxmg._kernels.schur.chase import chase_chain
from jaxmg._kernels.schur.deflate import deflate_window
from jaxmg._kernels.schur.sylvester import solve_small_sylvester
from support.general_matrices import assert_schur, assert_similar, distance_of_spectra, jordan
from support.kernels import (
    adjoint,
    assert_close,
    call,
    contents,
    each_form,
    each_form_but_cuda,
    framings,
    types,
)
from support.matrices import gaussian, unitary

pytestmark = pytest.mark.usefixtures("bare_kernels", "implicit_promotion")
ROOM = 14
two_types = types("float64", "complex64")


def in_window(kernel, h, *arguments):
    """The new H, U, and any other results. Beyond H, both must be zero."""
    padded = np.zeros((ROOM, ROOM), h.dtype)
    padded[: len(h), : len(h)] = h
    found = call(kernel, padded.T, *arguments)
    matrices, others = found[:2], found[2:]
    for each in matrices:
        assert np.count_nonzero(each) == np.count_nonzero(each[: len(h), : len(h)])
    return *(each.T[: len(h), : len(h)] for each in matrices), *others


@each_form
@two_types
def test_transform_rows(dtype):
    u = gaussian((9, 9), dtype, 1)
    for frame, (rows, columns) in framings((9, 30), (4, 43), (1, 1), (0, 5), (5, 0)):
        x = gaussian((rows, columns), dtype)
        window = frame(x, (20, 43))
        found = contents(window, call(transform_rows, window, u.T))
        assert_close(found, adjoint(u[:rows, :rows]) @ x, dtype)


@each_form_but_cuda
@two_types
@pytest.mark.parametrize("size", [ROOM, 9])
def test_chase_chain(dtype, size):
    """A whole sweep is the QR step of the product of the shifted matrices, however it is cut up."""
    h = (np.triu(gaussian((size, size), dtype)) / 4 + np.eye(size, k=-1)).astype(dtype)
    shifts = np.array([[3 + 1j, 3 - 1j], [-2, 4]], np.result_type(dtype, "complex64"))
    whole = size + 2
    swept, u = in_window(chase_chain, h, shifts, size, 0, whole)
    assert_similar(h, swept, u)
    assert not np.tril(swept, -2).any()
    product = np.linalg.multi_dot([h - shift * np.eye(size) for shift in shifts.ravel()])
    triangle = adjoint(u) @ product
    assert_close(np.triu(triangle), triangle, dtype)

    halfway, first = in_window(chase_chain, h, shifts, size, 0, 5)
    assert np.count_nonzero(np.tril(halfway, -2)) == 2 * 3
    rest, second = in_window(chase_chain, halfway, shifts, size, 5, whole - 5)
    assert_close(rest, swept, dtype)
    assert_close(first @ second, u, dtype)


@each_form
@two_types
def test_deflate_window(dtype):
    rotation = unitary(ROOM, dtype)
    for a in (
        gaussian((ROOM, ROOM), dtype),
        gaussian((2, 2), dtype),
        gaussian((1, 1), dtype),
        np.roll(np.eye(ROOM), 1, 0),
        rotation @ jordan(ROOM) @ adjoint(rotation),
        np.array([[1, 0], [1, 1]]),
    ):
        h = scipy.linalg.hessenberg(a).astype(dtype)
        t, z, _, deflated = in_window(deflate_window, h, len(h), 0)
        assert deflated == len(h)
        assert_schur(h, t, z)


@each_form
@two_types
def test_eigenvalues_that_the_spike_does_not_reach_are_deflated(dtype):
    """No entry below the diagonal is negligible, but their product is."""
    weak = np.where(np.arange(1, ROOM) < 7, 1, np.finfo(dtype).eps ** 0.4)
    h = np.triu(gaussian((ROOM, ROOM), dtype)) / 9 + np.diag(np.arange(ROOM)) + np.diag(weak, -1)
    h = h.astype(dtype)
    t, z, values, deflated = in_window(deflate_window, h, ROOM, 1)
    end = ROOM - deflated
    assert 4 <= deflated < ROOM - 2
    assert_similar(h, t, z)
    assert not np.tril(t, -2).any()
    assert not t[end:, :end].any()
    assert z[0, 0] == 1
    staying = np.linalg.eigvals(t[1:end, 1:end])
    assert distance_of_spectra(values[1:end], staying) < 1000 * np.finfo(dtype).eps


@each_form
def test_a_device_that_is_spared_gets_zeros(kernels):
    window, u, _, deflated = call(deflate_window, gaussian((ROOM, ROOM)), 0, 0)
    assert not u.any()
    assert deflated == 0
    np.testing.assert_allclose(window, gaussian((ROOM, ROOM)), rtol=1e-15)


@each_form
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_solve_small_sylvester(dtype):
    a, b = (np.triu(gaussian((n, n), dtype, n)) + 4 * np.eye(n, dtype=dtype) for n in (6, 9))
    c, noise = gaussian((6, 9), dtype), np.finfo(dtype).dtype.type(0.5)
    for wanted in (np.ones((6, 9), "int32"), np.tri(6, 9, -1, "int32")):
        x = call(solve_small_sylvester, c.T, a.T, b.T, wanted.T, noise).T
        assert not x[wanted == 0].any()
        assert_close((a @ x + x @ b) * wanted, c * wanted, dtype)
    a, b = (np.eye(n, dtype=dtype) / 4 for n in (6, 9))
    x = call(solve_small_sylvester, c.T, a, b, np.ones((9, 6), "int32"), noise).T
    sizes = np.maximum(abs(c.real), abs(c.imag))
    assert_close(x, np.where((sizes > 0.5**2) & (sizes <= noise), 0, 2 * c), dtype)
