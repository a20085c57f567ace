"""The calls that NetKet, tachys, jVMC and NEST make of the other package named jaxmg."""

from jax import Array
from jax.sharding import PartitionSpec as P

from jaxmg._api.eigh import syevd
from jaxmg._api.factor import prepare_solve
from jaxmg._api.qr import geqrf
from jaxmg._core.arguments import is_traced, require_array
from jaxmg._core.types import Matrix
from jaxmg._drivers import mirrors
from jaxmg._drivers.cholesky import POTRS
from jaxmg._matrix import AnyMesh
from jaxmg._planning import Specs
from jaxmg._planning.resolve import own_spec, resolve_mesh


def potrs_shardmap_ctx(
    a: Matrix, b: Matrix, T_A: int | None = None, matrix_specs: Specs | None = None
) -> tuple[Matrix, Array, Array]:
    """`potrs` from the lower triangle. It gives ``a``, ``x`` and the status, of shape (1,).

    It takes whole arrays or, inside ``shard_map``, the blocks of rows that ``matrix_specs`` cuts.
    """
    how = T_A, None, _specs(a, matrix_specs), "auto", None
    x, status = prepare_solve(
        POTRS, mirrors.potrs, a, b, how, {"status": True}, False, triangle="L"
    )()
    return a, x, status[None]


def potrs_jit_ctx(
    a: Matrix, b: Matrix, T_A: int | None = None, matrix_specs: Specs | None = None
) -> tuple[Matrix, Array, Array]:
    """The same as `potrs_shardmap_ctx`. tachys looks for this name before it calls that."""
    return potrs_shardmap_ctx(a, b, T_A, matrix_specs)


def syevd_shardmap_ctx(
    a: Matrix, T_A: int | None = None, matrix_specs: Specs | None = None
) -> tuple[Matrix, Array, Array, Array]:
    """`syevd`, called as `potrs_shardmap_ctx` is. It gives ``a``, ``w``, ``V`` and the status."""
    w, v, status = syevd(a, T_A, None, _specs(a, matrix_specs), return_status=True)
    return a, w, v, status[None]


def qr(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    matrix_specs: Specs | None = None,
    *,
    donate: bool = False,
) -> tuple[Array, Array]:
    """The thin Q and R of `geqrf`, whose ``in_specs`` is named ``matrix_specs`` here."""
    factor = geqrf(a, T_A, mesh, matrix_specs, donate=donate)
    return factor.q(), factor.r()


def _specs(a: Matrix, given: Specs | None) -> Specs | None:
    """Under ``jit``, Auto axes hide that the callers split a matrix both ways on two axes."""
    a = require_array("a", a)
    mesh = resolve_mesh(a, None)
    is_hidden = is_traced(a) and not mesh.manual_axes and not own_spec(a, mesh)
    return P(*mesh.axis_names) if given is None and is_hidden and len(mesh.shape) == 2 else given
