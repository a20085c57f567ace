"""An array in the place of T_A, as the signatures of SciPy and LAPACK invite."""

import jax
import numpy as np
import pytest

import jaxmg

A = np.eye(4)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("routine", "count", "message"),
    [
        (jaxmg.syevd, 2, r"second argument is the tile size.*\(4, 4\).*use sygvd"),
        (jaxmg.potrf, 2, r"second argument is the tile size.*potrs\(a, b\)"),
        (jaxmg.potri, 2, "second argument is the tile size"),
        (jaxmg.getrf, 2, r"second argument is the tile size.*gesv\(a, b\)"),
        (jaxmg.potrs, 3, "third argument is the tile size"),
        (jaxmg.gesv, 3, "third argument is the tile size"),
        (lambda a, b: jaxmg.eigsh(a, 1, b), 2, "third argument is the tile size.*as b="),
        (lambda a, b: jaxmg.svds(a, 1, b), 2, "third argument is the tile size"),
    ],
)
def test_the_error_names_the_tile_size(wrap, routine, count, message):
    with pytest.raises(TypeError, match=message):
        wrap(routine)(*[A] * count)


def test_an_integer_without_axes_is_a_tile_size():
    np.testing.assert_allclose(jaxmg.potri(2 * A, np.array(2)), A / 2)
