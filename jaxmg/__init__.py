"""Dense linear algebra for JAX on matrices too large for one GPU."""

from jaxmg import linalg, scipy
from jaxmg._api.cholesky import CholeskyFactor, potrf, potri, potrs
from jaxmg._api.cyclic import block_to_cyclic, cyclic_to_block
from jaxmg._api.eigh import syevd
from jaxmg._api.funm import funm, funm_multiply
from jaxmg._api.general import expm, geev, hessenberg, schur, solve_sylvester
from jaxmg._api.generalised import sygvd
from jaxmg._api.lu import LUFactor, gesv, getrf
from jaxmg._api.matmul import matmul
from jaxmg._api.memory import estimate_memory
from jaxmg._api.partial import eigsh, svds
from jaxmg._api.qr import QRFactor, gels, geqrf
from jaxmg._api.recurrence import linear_recurrence
from jaxmg._api.svd import gesvd, polar
from jaxmg._api.tiles import calculate_padding, choose_tile_size
from jaxmg._api.tridiagonal import tridiagonal_solve
from jaxmg._api.trsm import trsm
from jaxmg._core.progress import progress
from jaxmg._core.status import Status, check
from jaxmg._kernels import targets as _targets
from jaxmg._kernels.forms import kernel_form
from jaxmg._launch.gathers import GatherWarning
from jaxmg._launch.sharded_matrix import ShardedMatrix
from jaxmg._planning.tile_size import TileSizeWarning
from jaxmg._programs.distribute import distribute
from jaxmg._programs.other_jaxmg import potrs_jit_ctx, potrs_shardmap_ctx, qr, syevd_shardmap_ctx
from jaxmg._tools.plot import plot_block_to_cyclic
from jaxmg._tools.tune import Tuning, tune_tile_size

__all__ = [
    "CholeskyFactor",
    "GatherWarning",
    "LUFactor",
    "QRFactor",
    "ShardedMatrix",
    "Status",
    "TileSizeWarning",
    "Tuning",
    "block_to_cyclic",
    "calculate_padding",
    "check",
    "choose_tile_size",
    "cyclic_to_block",
    "distribute",
    "eigsh",
    "estimate_memory",
    "expm",
    "funm",
    "funm_multiply",
    "geev",
    "gels",
    "geqrf",
    "gesv",
    "gesvd",
    "getrf",
    "hessenberg",
    "kernel_form",
    "linalg",
    "linear_recurrence",
    "matmul",
    "plot_block_to_cyclic",
    "polar",
    "potrf",
    "potri",
    "potrs",
    "potrs_jit_ctx",
    "potrs_shardmap_ctx",
    "progress",
    "qr",
    "schur",
    "scipy",
    "solve_sylvester",
    "svds",
    "syevd",
    "syevd_shardmap_ctx",
    "sygvd",
    "tridiagonal_solve",
    "trsm",
    "tune_tile_size",
]

_targets.prepare_cpus()
