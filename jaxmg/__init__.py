"""Dense linear algebra for JAX on matrices too large for one GPU."""

from jaxmg._chains.recurrence import linear_recurrence
from jaxmg._chains.tridiagonal import tridiagonal_solve
from jaxmg._cholesky import CholeskyFactor, potrf, potri, potrs
from jaxmg._cyclic import block_to_cyclic, cyclic_to_block
from jaxmg._eigh import syevd
from jaxmg._kernels import targets as _targets
from jaxmg._kernels.forms import kernel_form
from jaxmg._layout import calculate_padding
from jaxmg._lu import LUFactor, gesv, getrf
from jaxmg._memory import estimate_memory
from jaxmg._status import Status, check
from jaxmg._tiles.choose import TileSizeWarning, choose_tile_size
from jaxmg._tiles.plot import plot_block_to_cyclic
from jaxmg._tiles.tune import Tuning, tune_tile_size

__all__ = [
    "CholeskyFactor",
    "LUFactor",
    "Status",
    "TileSizeWarning",
    "Tuning",
    "block_to_cyclic",
    "calculate_padding",
    "check",
    "choose_tile_size",
    "cyclic_to_block",
    "estimate_memory",
    "gesv",
    "getrf",
    "kernel_form",
    "linear_recurrence",
    "plot_block_to_cyclic",
    "potrf",
    "potri",
    "potrs",
    "syevd",
    "tridiagonal_solve",
    "tune_tile_size",
]

_targets.prepare_cpus()
