"""Calls from inside the user's own shard_map."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, GPU_FORMS, each_backend, grid, line, place
from support.first_use import handlers_in
from support.matrices import gaussian, positive_definite
from support.twins import TWINS, assert_close, assert_same_derivatives

quick = pytest.mark.quick
each_checking = pytest.mark.parametrize("check_vma", [True, False])
A, B = positive_definite(12, "complex128"), gaussian((12, 2), "complex128")
ROWS = P("x", None)
OUT_SPECS = {
    "eigenvalues": P(),
    "potrs": P(),
    "gesv": P(),
    "potri": ROWS,
    "potrf": (P(), P(), ROWS, P()),
    "getrf": P(),
}


def inside(function, in_specs, out_specs, mesh=None, **options):
    mesh = mesh or line(3, AUTO)
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


def every_kernel(backend):
    how = {"T_A": 2, "in_specs": ROWS, "backend": backend}

    def everything(a, b):
        solves = jaxmg.potrs(a, b, **how), jaxmg.gesv(a, b, **how)
        return *jaxmg.syevd(a, **how), jaxmg.potri(a, **how), solves

    return jax.jit(inside(everything, (ROWS, P()), (P(), ROWS, ROWS, P())))


@pytest.mark.every_value
@each_backend
def test_every_kernel_passes_the_checks_of_shard_map(backend, kernels):
    w, v, inverse, solves = jax.device_get(every_kernel(backend)(A, B))
    assert_close(((v * w) @ v.conj().T, inverse), (A, np.linalg.inv(A)))
    assert_close(solves, [np.linalg.solve(A, B)] * 2)


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("kernels", GPU_FORMS, indirect=True)
def test_the_forms_for_gpus_pass_them_too(kernels):
    """JAX makes those checks as it traces and lowers, so nothing is compiled."""
    handlers = handlers_in(every_kernel("xla").lower(A, B), "cuda")
    assert bool(handlers) == (kernels == "cuda")


@pytest.mark.one_case
@pytest.mark.slow
@each_checking
@pytest.mark.parametrize("name", OUT_SPECS)
def test_derivatives_with_a_replicated_right_hand_side(name, check_vma):
    ours, theirs = TWINS[name]
    mapped = inside(
        lambda a, b: ours(a, b, T_A=2, in_specs=ROWS, backend="cusolvermg"),
        (ROWS, P()),
        OUT_SPECS[name],
        check_vma=check_vma,
    )
    assert_same_derivatives(mapped, theirs, A, B)


@pytest.mark.every_value
@quick
@each_checking
@pytest.mark.parametrize("backend", ["cusolvermg", "xla", "local"])
def test_a_gradient_taken_inside_where_each_device_uses_the_solution_differently(
    backend, check_vma
):
    def loss(a, b):
        x = jaxmg.gesv(a, b, 2, in_specs=ROWS, backend=backend)
        return lax.psum(abs(x[lax.axis_index("x")]).sum(), "x")

    expected = jax.grad(lambda a, b: abs(jnp.linalg.solve(a, b)[:3]).sum(), (0, 1))(A, B)
    outside = jax.grad(inside(loss, (ROWS, P()), P(), check_vma=check_vma), (0, 1))
    assert_close(jax.jit(outside)(A, B), expected)
    if check_vma:  # without it, JAX's own psum gives a gradient inside that is 3 times too large
        assert_close(
            jax.jit(inside(jax.grad(loss, (0, 1)), (ROWS, P()), (ROWS, P())))(A, B), expected
        )


def test_the_derivative_of_eigenvectors():
    ours, theirs = TWINS["eigenvectors"]
    columns = P(None, "x")
    mapped = inside(
        lambda a, b: ours(a, b, T_A=2, in_specs=columns, backend="cusolvermg"),
        (columns, P()),
        (P(), columns),
    )
    assert_same_derivatives(mapped, theirs, A, B)


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("spec", [P(), P("x"), P(None, "x")], ids=str)
@pytest.mark.parametrize("columns", [3, 66])
def test_sharded_right_hand_sides(spec, columns):
    def solve(a, b):
        return jaxmg.gesv(a, b, 2, in_specs=(ROWS, spec), backend="cusolvermg")

    mapped = inside(solve, (ROWS, spec), spec)
    assert_same_derivatives(mapped, jnp.linalg.solve, A, gaussian((12, columns), "complex128"))


@quick
def test_defaults_and_an_eager_shard_map():
    mesh = line(3, EXPLICIT)
    mapped = inside(jaxmg.potrs, P("x"), P("x"), mesh)
    x = mapped(place(A, mesh, P("x")), place(B[:, 0], mesh, P("x")))
    assert_close(x, np.linalg.solve(A, B[:, 0]))


@pytest.mark.one_case
@quick
@pytest.mark.parametrize("check_vma", [False, True])
@pytest.mark.parametrize("axis_type", [EXPLICIT, AUTO], ids=str)
@pytest.mark.parametrize("manual", ["xy", "x", "y"])
def test_a_second_axis_carries_other_problems(manual, axis_type, check_vma):
    """The matrix is split over x, the batch over y, and the user's shard_map takes some of them."""
    mesh, stack = grid((2, 2), (axis_type,) * 2), np.stack([A, 2 * A])
    spec = P(*(axis if axis in manual else None for axis in "yx"))

    def inverse(a):
        return jaxmg.potri(
            a, 2, in_specs=P(None if "y" in manual else "y", "x", None), backend="xla"
        )

    mapped = inside(inverse, spec, spec, mesh, axis_names=set(manual), check_vma=check_vma)
    assert_close(jax.jit(mapped)(place(stack, mesh, P("y", "x"))), np.linalg.inv(stack))


def test_a_small_batch_shares_a_right_hand_side_under_a_partly_manual_mesh():
    mesh, stack = grid((2, 2), (AUTO,) * 2), np.stack([A, 2 * A, 3 * A, 4 * A])
    mapped = inside(lambda a: jaxmg.potrs(a, B), P("y"), P("y"), mesh, axis_names={"y"})
    assert_close(jax.jit(mapped)(place(stack, mesh, P("y"))), np.linalg.solve(stack, B))


@pytest.mark.parametrize("backend", ["cusolvermg", "local"])
def test_columns_of_b_that_pass_for_the_whole(backend):
    def solve(a, b):
        return jaxmg.potrs(a, b, 2, in_specs=ROWS, backend=backend, return_status=True)

    x, status = jax.jit(inside(solve, (ROWS, P(None, "x")), P()))(A, A[:, :3])
    assert status == jaxmg.Status.VERIFICATION_FAILED
    assert np.isnan(x).all()


def test_a_square_block_is_a_problem_of_its_own():
    stack = np.concatenate([A, 2 * A, 3 * A])
    inverses = jax.jit(inside(jaxmg.potri, ROWS, ROWS))(stack)
    assert_close(inverses.reshape(3, 12, 12), np.linalg.inv(stack.reshape(3, 12, 12)))


def test_misuse():
    with pytest.raises(ValueError, match=r"got shape \(4, 12\).*name the axis"):
        jax.jit(inside(lambda a: jaxmg.potri(a, in_specs=P()), ROWS, ROWS))(A)
    both = P("x", "y")
    with pytest.raises(ValueError, match="either the rows or the columns"):
        jax.jit(
            inside(lambda a: jaxmg.potri(a, in_specs=both), both, both, grid((2, 2), (AUTO,) * 2))
        )(A)
    factor = jaxmg.potrf(A, 2, line(3, AUTO), backend="cusolvermg")
    with pytest.raises(ValueError, match="cannot enter or leave a shard_map"):
        jax.jit(inside(factor.solve, P(), P()))(B)
