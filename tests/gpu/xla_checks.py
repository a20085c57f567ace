"""The xla backend on all the devices: each stage of the eigensolver."""

import functools

import jax
import numpy as np
import scipy.linalg

import jaxmg
from gpu import syevd_checks
from gpu.forms import as_gpus_run
from gpu.kernel_checks import error, wide
from gpu.rig import brief_verdict
from gpu.routine_checks import ORDER
from jaxmg._matrix.layout import Layout
from problems import by_rows
from stages import AXES, STAGES, on_each_device, run_stages
from support.matrices import hermitian


def stage(rig, title, dtype):
    """A process takes the stages in order, and each goes on from the one before."""
    for done, errors in _stages(rig.divisible_size(ORDER), dtype):
        if done == title:
            return brief_verdict(errors)
    raise ValueError(f"{title!r} has already run")


@functools.cache
def _stages(size, dtype):
    return zip(STAGES, _errors_of_stages(size, dtype), strict=True)


def _errors_of_stages(size, dtype):
    """Every form of the matrix has the same values, and every set of vectors fits its form."""
    a, parts = hermitian(size, dtype) / size**0.5, jax.device_count()
    layout = Layout.fitted(size, jaxmg.choose_tile_size(size, parts, platform="gpu"), parts)
    stages, values = run_stages(jax.device_put(a.T, by_rows()), layout), np.linalg.eigvalsh(wide(a))

    def advance():
        with as_gpus_run():
            return next(stages)[1]

    def of_values(found):
        return [error(found[:, None], values[:, None], size, dtype)]

    def of_vectors(matrix, rows):
        return [syevd_checks.error(matrix.astype(dtype), (w, np.asarray(rows).T, 0))]

    band = wide(advance())[:size]
    lower, (j, k) = np.zeros((size + band.shape[1], size), band.dtype), np.indices(band.shape)
    lower[j + k, j] = band
    band = lower[:size] + np.tril(lower[:size], -1).conj().T
    yield of_values(np.linalg.eigvalsh(band))
    d, e = (np.split(wide(copies), parts) for copies in advance())
    assert all(np.array_equal(x, each[0]) for each in (d, e) for x in each), "the devices disagree"
    d, e = d[0], e[0]
    yield of_values(scipy.linalg.eigvalsh_tridiagonal(d, e))
    w, z = advance()
    rows = on_each_device(lambda z: z.fetch(0, layout.block, layout, AXES))(z)
    yield of_values(w) + of_vectors(np.diag(d) + np.diag(e, 1) + np.diag(e, -1), rows)
    yield of_vectors(band, advance())
    yield of_vectors(a, advance()[1])
