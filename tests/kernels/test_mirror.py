"""Making a window Hermitian. CPUs have no use for it, and so no form of their own."""

import numpy as np
import pytest

from jaxmg._kernels.products import mirror_lower
from support.kernels import call, contents, forms, framings, types
from support.matrices import gaussian


@pytest.mark.usefixtures("bare_kernels")
@forms("cuda", "lax")
@types("complex128")
def test_mirror_lower(dtype):
    for frame, order in framings(0, 1, 32, 70):
        a = gaussian((order, order), dtype)
        below = np.tril(a, -1)
        expected = below + below.conj().T + np.diag(a.diagonal().real)
        a[np.triu_indices(order, 1)] = np.nan
        window = frame(a, (75, 72))
        np.testing.assert_array_equal(contents(window, call(mirror_lower, window)), expected)
