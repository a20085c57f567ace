"""The product of two matrices."""

from jaxmg._api.factor import x_and_status
from jaxmg._core.arguments import require_array, require_trans
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers import matmul as products
from jaxmg._launch.call import as_vector, run
from jaxmg._launch.sharded_matrix import plain
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import Specs
from jaxmg._planning.operands import plan_product


def matmul(
    a: Matrix,
    b: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    trans_a: str = "N",
    trans_b: str = "N",
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """C = op(A) op(B). Unlike ``a @ b``, it gathers neither, and holds little more than C.

    Args:
        a: A matrix of any shape, or a batch of them. Integers become floating, as in `syevd`.
        b: Likewise, or a vector. Leading axes broadcast. It is not copied if it is split as ``a``
            is; to multiply by a transpose, prefer ``trans_b`` to ``b.T``.
        T_A: The most columns of a panel that travels. The default is a sixth of a shard, from 32
            to 1024.
        in_specs: As in `syevd`, for ``a`` and ``c``. The second of a pair says how ``b`` is split.
            If ``a`` shows no mesh or no spec, the default is that of ``b``. Inside ``shard_map``
            the arguments are blocks only if this names a Manual axis.
        trans_a, trans_b: ``"N"`` for the matrix, ``"T"`` to transpose it, ``"C"`` for its adjoint.
        grid: Over the rows and the columns of ``c``. The default within a host is the grid of
            ``in_specs``. Any other takes a copy of ``a`` and of ``b``.
        backend: As in `syevd`, but cuSolverMg has no product.
        mesh, return_status, donate: As in `syevd`.

    Returns:
        ``c``, and ``status`` if it was asked for. If an input is not finite, or the product
        overflows or fails verification, all of ``c`` is NaN and ``status`` is a negative `Status`.
    """
    a, b = require_array("a", a), require_array("b", b)
    trans = require_trans("trans_a", trans_a), require_trans("trans_b", trans_b)
    is_vector = b.ndim == 1
    if a.ndim < 2 or b.ndim < 1 or (is_vector and trans_b != "N"):
        raise ValueError(
            "a must have shape (..., M, K), and b (..., K, N) or, unless it is transposed, (K,); "
            f"got {a.shape} and {b.shape}."
        )
    b = plain(b)[:, None] if is_vector else b
    how = T_A, mesh, in_specs, backend, grid
    plan, of_a, of_b, of_c = plan_product(products.MATMUL, a, b, trans, *how)
    inputs, outputs = [(a, of_a), (b, of_b)], x_and_status(of_c, return_status)
    found = run(plan, products.matmul, inputs, outputs, donate and b is not a, trans=trans)
    return as_vector(found) if is_vector else found
