"""The routines that the tile helpers and `jaxmg check` know by name."""

from collections.abc import Callable
from typing import TypeVar

from jaxmg._drivers.cholesky import POTRF, POTRI, POTRS
from jaxmg._drivers.eigen.syevd import SYEVD
from jaxmg._drivers.eigen.sygvd import SYGVD
from jaxmg._drivers.functions.funm import FUNM
from jaxmg._drivers.general.expm import EXPM
from jaxmg._drivers.general.forms import HESSENBERG, SCHUR
from jaxmg._drivers.general.geev import GEEV
from jaxmg._drivers.general.sylvester import SOLVE_SYLVESTER
from jaxmg._drivers.lu import GESV, GETRF
from jaxmg._drivers.partial.records import EIGSH, SVDS
from jaxmg._drivers.qr import GELS, GEQRF
from jaxmg._drivers.singular.gesvd import GESVD, POLAR
from jaxmg._planning import Routine

Function = TypeVar("Function", bound=Callable)

_OF_SQUARE = SYEVD, SYGVD, EIGSH, FUNM, POTRF, POTRS, POTRI, GETRF, GESV
_OF_GENERAL = SCHUR, HESSENBERG, GEEV, EXPM, SOLVE_SYLVESTER
_OF_ANY_SHAPE = GEQRF, GELS, POLAR, GESVD, SVDS
ROUTINES = {record.name: record for record in (*_OF_SQUARE, *_OF_GENERAL, *_OF_ANY_SHAPE)}
# For a routine that iterates, the dense one that may answer in its place.
FALLBACKS = {EIGSH.name: SYEVD.name, SVDS.name: GESVD.name}
SOLVERS: dict[str, Callable] = {}


def solver(record: Routine) -> Callable[[Function], Function]:
    """Registers a public function that is called as `gesv` is, and that solves A x = b.

    The tile helpers, `jaxmg check` and the API reference then include it.
    """

    def register(function: Function) -> Function:
        ROUTINES[record.name], SOLVERS[record.name] = record, function
        return function

    return register
