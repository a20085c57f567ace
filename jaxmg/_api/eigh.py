"""The Hermitian eigenproblem."""

from jaxmg._api.eigenpairs import Bounds, Subset, bounds_of, prepare_eigenproblem, require_wanted
from jaxmg._core.arguments import require_array
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.eigen import syevd as standard
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import Specs, make_plan


def syevd(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_eigenvectors: bool = True,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
    subset_by_index: Subset | None = None,
    subset_by_value: Bounds | None = None,
    max_count: int | None = None,
) -> Results:
    """Diagonalises a real symmetric or complex Hermitian matrix: A = V diag(w) V^H.

    The eigenvectors of a repeated eigenvalue have no derivative. A gradient is NaN if the loss
    tells them apart, as V f(w) V^H does: use `funm` for that. Under differentiation, they are
    another basis of the same space.

    Args:
        a: The matrix, of shape (..., N, N), with both triangles filled in. It may be a NumPy
            array, or a JAX array with any sharding. Inside ``shard_map`` it is this device's
            block, and ``in_specs`` names the axis that splits it.
        T_A: The tile size of the block-cyclic layout: any positive integer, static under
            ``jit``. The default comes from `choose_tile_size`.
        mesh: The devices to use. The default is the mesh of ``a``, else the context mesh,
            else the one device of ``a``.
        in_specs: How ``a`` is to be sharded: a ``PartitionSpec``, bare or in a tuple. The work
            is spread over the axes that it names. The default is the sharding of ``a`` if that
            names an axis, else rows over every mesh axis.
        return_eigenvectors: Whether to compute ``V``.
        return_status: Whether to return ``status``.
        donate: Whether an eager call may reuse the memory of ``a``, which deletes it.
        backend: ``"cusolvermg"``, ``"xla"``, ``"local"``, or ``"auto"`` to have one picked.
        grid: The rows and columns of the grid that the devices form, such as ``(2, 4)``. It need
            not be the shape of the mesh. The default is that of ``in_specs`` if it splits ``a``
            both ways; else one row within a host, and the choice of a model across hosts.
        subset_by_index: ``(first, stop)``, for the pairs ``first`` to ``stop - 1`` only, counted
            from the lowest. It is static. Time and memory fall with their number. If it cuts a
            cluster of equal eigenvalues, the vectors are some of the cluster's, and any derivative
            is NaN, with the status `Status.NO_DERIVATIVE`.
        subset_by_value: ``(low, high)``, for the pairs with ``low < w <= high`` only. The bounds
            are real scalars, and may be infinite or traced. One that cuts a cluster has the same
            effect as above.
        max_count: With ``subset_by_value``, the static length of ``w``, with which time and memory
            fall. The slots that are not used come last, with ``w`` = +inf, zero vectors and zero
            derivatives. If there are more pairs, the status is `Status.TOO_MANY_PAIRS`.

    Returns:
        ``w``, ``V`` and ``status``, as far as they were asked for; ``w`` alone is not in a tuple.
        ``w`` is real, ascending and replicated. Column i of ``V`` belongs to ``w[i]``, and ``V``
        is sharded as ``in_specs`` says. ``status`` is a replicated int32. On a numerical failure
        it is a `Status` other than 0, which `check` explains, and ``w`` and ``V`` are all NaN.

    Raises:
        TypeError, ValueError: for a wrong argument, a named backend that cannot run, or a grid
            that cannot be formed.
    """
    a = require_array("a", a)
    plan = make_plan(standard.SYEVD, a, None, T_A, mesh, in_specs, backend, grid)
    wanted = require_wanted(
        plan, subset_by_index, return_eigenvectors, donate, subset_by_value, max_count
    )
    inputs = [(a, plan.input_spec), *bounds_of(plan, subset_by_value)]
    return prepare_eigenproblem(plan, standard.syevd, inputs, wanted, return_status)()
