"""A routine that does next to nothing, to test the launcher without compiling a solver."""

from typing import NamedTuple

import numpy as np

from jaxmg._core.arguments import require_array
from jaxmg._drivers.driver import driver
from jaxmg._drivers.eigen.syevd import SYEVD
from jaxmg._launch.call import run
from jaxmg._planning.arg_spec import REPLICATED
from jaxmg._planning.planner import make_plan


class Weighed(NamedTuple):
    diagonal: object
    weighted: object


@driver(donates_to="weighted")
def _weigh(plan, a):
    """The weights show which rows and columns the device takes its block for."""
    return Weighed(
        a.where(a.past_diagonal == 0).sum(0), a.of(a.local * (a.row_index + a.column_index))
    )


def weigh(a, mesh=None, in_specs=None, backend="xla", donate=False):
    """The diagonal of A, and A with each entry (i, j) times i + j.

    It is planned and launched as `syevd` is, so the results are placed as its w and V are.
    """
    a = require_array("a", a)
    plan = make_plan(SYEVD, a, None, 2, mesh, in_specs, backend, None)
    outputs = {"diagonal": REPLICATED, "weighted": plan.input_spec}
    return run(plan, _weigh, [(a, plan.input_spec)], outputs, donate)


def assert_weighed(a, diagonal, weighted):
    index = np.arange(a.shape[-1])
    np.testing.assert_array_equal(diagonal, np.diagonal(a, 0, -2, -1))
    np.testing.assert_array_equal(weighted, a * np.add.outer(index, index))
