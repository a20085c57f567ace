"""Calls one kernel at a time, on windows whose surroundings show any access beyond them.

Tests think in NumPy's matrices. The functions here turn them into arrays of a column to a row.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
import pytest

from cuda_double import double
from jaxmg._kernels import targets
from jaxmg._kernels.forms import chosen, switch
from jaxmg._kernels.window import Window
from support.matrices import TYPES, gaussian
from support.selection import slow

FORMS = ("native", "cuda", "lax")


def forms(*names):
    return pytest.mark.parametrize("kernels", names, indirect=True)


def types(*quick):
    """All four types, of which the others are slow."""
    return pytest.mark.parametrize("dtype", [x if x in quick else slow(x) for x in TYPES])


each_form = forms(*FORMS)
each_form_but_cuda = forms("native", "lax")
each_type = types("float64", "complex64", "complex128")
each_real_type = pytest.mark.parametrize("dtype", ["float32", "float64"])


def imaginary_gpu(**settings):
    """A context with these settings of the double. Real hardware skips the test."""
    if jax.default_backend() != "cpu":
        pytest.skip("only the double has these settings")
    return double.settings(**settings)


def call(kernel, *arguments, **options):
    """The results, in NumPy. Bounds are traced, so one program serves all windows of an array."""
    leaves, tree = jax.tree.flatten(arguments)
    leaves = [np.int32(x) if isinstance(x, int) else np.asarray(x) for x in leaves]
    specs = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
    program = _compiled(kernel, tree, specs, tuple(options.items()), chosen.value, switch.value)
    operands = jax.device_put([x.copy() for x in leaves])
    results = jax.device_get(program(*operands))
    for operand, original in zip(operands, leaves, strict=True):
        assert_same_bits(operand, original)
    return results


def call_in_lax(kernel, *arguments, **options):
    with switch("lax"):
        return call(kernel, *arguments, **options)


@functools.lru_cache(maxsize=64)
def _compiled(kernel, tree, specs, options, choice, switched):
    lowered = jax.jit(lambda *x: kernel(*tree.unflatten(x), **dict(options))).lower(*specs)
    if choice.form != "lax" and switched != "lax":  # or falling back to lax would pass all tests
        target = targets.find(choice.form, kernel.__name__)
        assert f"@{target}(" in lowered.as_text(), f"the {choice.form} form is not used"
    return lowered.compile()


class Frame(NamedTuple):
    """How windows lie in their arrays.

    NaN around a window shows a read. Numbers show an addition, after which a NaN would be the same.
    """

    place: str  # "inside", or in the "first" or the "last" corner, with bounds beyond the array
    poisoned: bool

    def __call__(self, values, shape):
        """A window that holds ``values``, in a matrix of this shape."""
        matrix = gaussian(shape, values.dtype, 9)
        if self.poisoned:
            matrix[...] = np.nan
        rng = np.random.default_rng([*shape, *values.shape])  # so operands differ in their offsets
        rows, cols = (self._bounds(*sizes, rng) for sizes in zip(values.shape, shape, strict=True))
        window = Window(matrix.T, *rows, *cols)
        matrix[slices(window)] = values
        return window

    def _bounds(self, count, size, rng):
        if self.place == "first":
            return -3, count or -1
        if self.place == "last":
            return size - count + 2 * (count == 0), size + 5
        start = int(rng.integers(min(1, size - count), size - count + 1))
        inverted = count == 0 and self.poisoned
        return start, start + count - 3 * inverted


FRAMES = [Frame(*x) for x in itertools.product(("inside", "first", "last"), (True, False))]
INSIDE = FRAMES[0]


def framings(*sizes):
    """Pairs of a frame and a size. A failing test's output ends with the pair that it failed on."""
    for size, frame in itertools.product(sizes, FRAMES):
        print(frame, size)
        yield frame, size


def slices(window):
    """The rows and the columns of a window's matrix that belong to it."""
    cols, rows = window.array.shape
    top, left = min(max(window.top, 0), rows), min(max(window.left, 0), cols)
    bottom, right = min(max(window.bottom, top), rows), min(max(window.right, left), cols)
    return slice(top, bottom), slice(left, right)


def contents(window, array):
    """What the window holds in an update of its array, which must have left the rest alone."""
    expected = window.array.T.copy()
    expected[slices(window)] = array.T[slices(window)]
    assert_same_bits(array.T, expected)
    return array.T[slices(window)]


def assert_same_bits(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if found.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(found, expected)  # for its message
        pytest.fail("the arrays differ in the bits of a zero or of a NaN")


def assert_close(found, expected, dtype, scale=None):
    """Within 100 roundings of the largest entry, or of ``scale``. NaN is close to nothing."""
    assert found.shape == expected.shape, (found.shape, expected.shape)
    scale = np.abs(expected).max(initial=0) if scale is None else scale
    error, allowed = np.abs(found - expected).max(initial=0), 100 * np.finfo(dtype).eps * scale
    assert error <= allowed, f"the error is {error:.3g}, and {allowed:.3g} is allowed"


def precise(a):
    return a.astype(np.result_type(a, "float64"))


def adjoint(a):
    return precise(a).conj().T


def random_reflectors(length, count, dtype, seed=0):
    """Columns v with v[0] = 1, and for each a tau that makes I - tau v v^H unitary."""
    v = gaussian((length, count), dtype, seed)
    v[:1] = 1
    turn = np.exp(1j * np.arange(count)) if v.dtype.kind == "c" else 1
    return v, ((1 + turn) / np.maximum(1, (abs(precise(v)) ** 2).sum(0))).astype(dtype)


def reflect(x, v, tau):
    """X <- (I - tau v v^H) X"""
    x -= np.outer(tau * precise(v), adjoint(v) @ x)
