import jax
import numpy as np
import pytest

import jaxmg
from jaxmg import Status


def test_success_passes():
    assert jaxmg.check(jax.numpy.int32(0)) is None


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (Status.NON_FINITE, "NaN or Inf.*isfinite"),
        (Status.NOT_HERMITIAN, "not Hermitian.*both triangles"),
        (Status.NO_CONVERGENCE, "did not converge.*Try"),
        (Status.VERIFICATION_FAILED, "failed verification.*Try"),
        (Status.TOO_MANY_PAIRS, "more than max_count.*Raise max_count"),
        (np.array([0, -2, -1]), "Status -2"),
        ([0, np.array([0, -1]), -2], "Status -1"),
        (7, "order 7 is not positive definite.*identity.*singular"),
        (-99, "Status -99"),
    ],
)
def test_a_failure_names_its_cause_and_a_remedy(status, words):
    with pytest.raises(np.linalg.LinAlgError, match=words):
        jaxmg.check(status)


def test_misuse():
    with pytest.raises(TypeError, match="check it outside"):
        jax.jit(jaxmg.check)(0)
    with pytest.raises(TypeError, match="return_status=True"):
        jaxmg.check(np.zeros(3))
    with pytest.raises(TypeError, match="last result"):
        jaxmg.check((np.zeros(3), 0))
    masked = np.ma.array([0, -1], mask=[False, True])
    for status in (masked, [masked]):
        with pytest.raises(TypeError, match="status is a masked array"):
            jaxmg.check(status)
