"""Square matrices that need not be Hermitian."""

from jax import Array

from jaxmg._api.factor import x_and_status
from jaxmg._api.inputs import threshold
from jaxmg._core.arguments import require_array
from jaxmg._core.types import Matrix, Results
from jaxmg._drivers.general import expm as exponential
from jaxmg._drivers.general import forms, sylvester
from jaxmg._drivers.general.geev import GEEV, Wanted, eigensystem
from jaxmg._launch.call import run
from jaxmg._matrix import AnyMesh, GridShape
from jaxmg._planning import REPLICATED, Specs, make_plan, only_if
from jaxmg._planning.operands import plan_sylvester


def schur(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    output: str = "real",
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> tuple[Array, ...]:
    """The Schur form, A = Z T Z^H with a unitary Z. It is backward stable for every matrix.

    The eigenvalues come in no particular order, and the phases of the columns of Z are arbitrary.
    So only a loss that depends on neither has a meaningful derivative. Derivatives are NaN unless
    all eigenvalues are well apart, which in 32-bit types is rare above N = 200. For a real form, no
    2 x 2 block may be a normal matrix either.

    Args:
        a: The matrix, of shape (..., N, N).
        T_A: The most columns in a panel. Above 48 it makes no difference.
        output: With ``"real"``, a real matrix has a real T, with a 2 x 2 block on its diagonal for
            each pair of complex eigenvalues, as LAPACK leaves it. With ``"complex"``, and for any
            complex matrix, T is triangular.
        backend: As in `syevd`, but cuSolverMg has no such routine. ``"local"`` runs the same
            algorithm on one device.
        grid: As in `syevd`, for the products. The other stages see the devices as one row.
        mesh, in_specs, return_status, donate: As in `syevd`.

    Returns:
        ``t``, ``z`` and, if it was asked for, ``status``. Both matrices are sharded as ``in_specs``
        says. On a failure both are NaN.
    """
    if not isinstance(output, str) or output not in ("real", "complex"):
        raise ValueError(f"output must be 'real' or 'complex', got {output!r}.")
    a = require_array("a", a)
    plan = make_plan(forms.SCHUR, a, None, T_A, mesh, in_specs, backend, grid)
    becomes_complex = output == "complex" and plan.dtype.kind != "c"
    outputs = {"t": plan.input_spec, "z": plan.input_spec, "status": only_if(return_status)}
    inputs, donate = [(a, plan.input_spec)], donate and not becomes_complex
    return run(plan, forms.schur, inputs, outputs, donate, is_complex=becomes_complex)


def hessenberg(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> tuple[Array, ...]:
    """A = Q H Q^H, with a unitary Q and an H that is zero below its first subdiagonal.

    As in LAPACK, that subdiagonal is real, and the first column of Q is that of the identity.
    Derivatives are NaN if the subdiagonal has a zero, which leaves the later columns of Q open.

    Args:
        a, T_A, mesh, in_specs, return_status, donate, backend, grid: As in `schur`.

    Returns:
        ``h``, ``q`` and, if it was asked for, ``status``, as in `schur`.
    """
    a = require_array("a", a)
    plan = make_plan(forms.HESSENBERG, a, None, T_A, mesh, in_specs, backend, grid)
    outputs = {"h": plan.input_spec, "q": plan.input_spec, "status": only_if(return_status)}
    return run(plan, forms.hessenberg, [(a, plan.input_spec)], outputs, donate)


def geev(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_eigenvectors: bool = True,
    left: bool = False,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """The eigenvalues and eigenvectors of any square matrix: A V = V diag(w).

    It balances the matrix, as LAPACK does. A defective matrix gets an answer too, in which some
    vectors are nearly parallel.

    The derivatives of a simple eigenvalue and of its vectors are right, whatever the other
    eigenvalues are. Those of a repeated one are NaN, and so is a gradient that uses them.

    Args:
        return_eigenvectors: Whether to compute ``V``.
        left: Whether to compute the left eigenvectors ``U`` too, for which U^H A = diag(w) U^H.
        donate: As in `syevd`. Only a complex matrix has a result that can take its place.
        a, T_A, mesh, in_specs, return_status, backend, grid: As in `schur`.

    Returns:
        ``w``, ``U``, ``V`` and ``status``, as far as they were asked for; ``w`` alone is not in a
        tuple. All but ``status`` are complex. ``w`` is replicated and in no particular order, but
        a real matrix has its conjugate pairs side by side, the one above the real axis first.
        Column i of ``U`` and of ``V`` belongs to ``w[i]``. It has length 1, and its largest entry
        is real and positive. Both are sharded as ``in_specs`` says. On a failure all are NaN.
    """
    a, wanted = require_array("a", a), Wanted(bool(return_eigenvectors), bool(left))
    plan = make_plan(GEEV, a, None, T_A, mesh, in_specs, backend, grid)
    outputs = {
        "w": REPLICATED,
        "left": only_if(wanted.left, plan.input_spec),
        "right": only_if(wanted.right, plan.input_spec),
        "status": only_if(return_status),
    }
    donate = donate and wanted.right and plan.dtype.kind == "c"
    return run(plan, eigensystem, [(a, plan.input_spec)], outputs, donate, wanted=wanted)


def expm(
    a: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """The exponential of any square matrix, from products and one LU solve.

    Its derivatives are right for every matrix, and to any order.

    Args:
        a: The matrix, of shape (..., N, N).
        T_A, mesh, in_specs, return_status, donate, backend, grid: As in `syevd`.

    Returns:
        exp(A), sharded as ``in_specs`` says, and ``status`` if it was asked for. On a failure the
        result is NaN. If it overflows, ``status`` is `Status.VERIFICATION_FAILED`.
    """
    a = require_array("a", a)
    plan = make_plan(exponential.EXPM, a, None, T_A, mesh, in_specs, backend, grid)
    outputs = x_and_status(plan.input_spec, return_status)
    return run(plan, exponential.expm, [(a, plan.input_spec)], outputs, donate)


def solve_sylvester(
    a: Matrix,
    b: Matrix,
    c: Matrix,
    T_A: int | None = None,
    mesh: AnyMesh | None = None,
    in_specs: Specs | None = None,
    *,
    return_status: bool = False,
    donate: bool = False,
    backend: str = "auto",
    grid: GridShape | None = None,
) -> Results:
    """Solves A X + X B = C. With B = A^H, that is Lyapunov's equation.

    Args:
        a: A matrix of shape (..., M, M).
        b: One of shape (..., N, N).
        c: One of shape (..., M, N). The leading axes of all three broadcast.
        in_specs: As in `syevd`, for all three matrices and for ``x``. The default is the sharding
            of the largest one that shows a sharding.
        donate: Whether an eager call may reuse the memory of ``a``, which deletes it. That needs
            M = N.
        T_A, mesh, return_status, backend, grid: As in `schur`.

    Returns:
        ``x`` with the shape of ``c``, and ``status`` if it was asked for. On a failure ``x`` is
        NaN. If A and -B share an eigenvalue, to within rounding, ``status`` is `Status.SINGULAR`.
    """
    a, b, c = require_array("a", a), require_array("b", b), require_array("c", c)
    how = T_A, mesh, in_specs, backend, grid
    plan, *specs = plan_sylvester(sylvester.SOLVE_SYLVESTER, a, b, c, *how)
    inputs = [*zip((a, b, c), specs, strict=True), threshold(plan, 0)]
    donate = donate and a is not b and a is not c
    return run(
        plan, sylvester.solve_sylvester, inputs, x_and_status(specs[2], return_status), donate
    )
