"""The double's control that spoils a result, seen through the shipped handlers."""

import numpy as np
import pytest

from cusolvermg import double
from cusolvermg.test_factorisations import Rig, definite


def results(dtype):
    """For each corruptible result, a function that computes it with one column to a row."""
    rig, a = Rig((0,), tile=5, size=5, axes=()), definite(5, dtype)
    columns, pivots = rig.columns(a), rig.replicated(np.arange(5, dtype=np.int32))

    def syevd(index):
        return np.asarray(rig.jit("syevd")(columns)[index])

    return {
        "values": lambda: syevd(0)[None],
        "vectors": lambda: syevd(1),
        "potrf": lambda: rig.run("potrf", columns)[0],
        "getrf": lambda: rig.run("getrf", columns)[0],
        "potri": lambda: np.triu(rig.run("potri", columns)),
        "potrs": lambda: rig.solve("potrs", [columns], a).T[None],
        "getrs": lambda: rig.solve("getrs", [columns, pivots], a).T[None],
    }


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("what", double.CORRUPTIBLE)
def test_one_column_grows_by_a_hundredth(what, dtype):
    compute = results(dtype)[what]
    with double.corrupting(what):
        [wrong] = compute()
    [right] = compute()
    np.testing.assert_allclose(wrong[0], 1.01 * right[0], rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(wrong[1:], right[1:])
