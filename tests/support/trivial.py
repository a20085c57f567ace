"""A routine that does next to nothing, to test the launcher without compiling a solver."""

import jax.numpy as jnp
import numpy as np

from jaxmg._core.arguments import require_array
from jaxmg._core.collectives import position, psum
from jaxmg._drivers.eigen.syevd import SYEVD
from jaxmg._launch.call import run
from jaxmg._planning.arg_spec import REPLICATED, only_if
from jaxmg._planning.planner import make_plan


def _on_device(plan, block):
    """The weights show which rows or columns the device takes its block for."""
    rows = position(plan.axes) * len(block) + jnp.arange(len(block))[:, None]
    columns = jnp.arange(block.shape[1])
    diagonal = psum(jnp.where(rows == columns, block, 0).sum(0), plan.axes)
    return diagonal, block * (rows + columns)


def weigh(a, mesh=None, in_specs=None, backend="xla", donate=False):
    """The diagonal of A, and A with each entry (i, j) times i + j.

    It is planned and launched as `syevd` is, so the results are placed as its w and V are.
    """
    a = require_array("a", a)
    plan = make_plan(SYEVD, a, None, 2, mesh, in_specs, backend, None)
    outputs = REPLICATED, plan.matrix
    return run(plan, _on_device, [(a, plan.matrix)], outputs, only_if(donate, plan.matrix))


def assert_weighed(a, diagonal, weighted):
    index = np.arange(a.shape[-1])
    np.testing.assert_array_equal(diagonal, np.diagonal(a, 0, -2, -1))
    np.testing.assert_array_equal(weighted, a * np.add.outer(index, index))
