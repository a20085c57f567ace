"""Derivatives equal those of jax.numpy.linalg, and stay distributed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, grid, largest_buffer, line, place
from support.matrices import gaussian, general, positive_definite
from support.selection import full
from support.twins import TWINS, assert_close, assert_same_derivatives, hermitian_part

quick = pytest.mark.quick
on_both = pytest.mark.parametrize("backend", ["cusolvermg", "xla"])


def options(backend, mesh=None, spec=None):
    return {"T_A": 2, "mesh": mesh or line(3, AUTO), "in_specs": spec, "backend": backend}


def system(name, dtype, size=11, columns=(2,)):
    make = general if name in ("gesv", "getrf") else positive_definite
    return make(size, dtype), gaussian((size, *columns), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize(
    ("backend", "dtype", "spec"),
    [  # One set of rules serves every backend, and cusolvermg compiles fastest.
        ("cusolvermg", "complex128", P(None, "x")),
        full("cusolvermg", "complex128", P("x")),  # CI has rows in test_shard_map.py
        full("cusolvermg", "float64", P("x")),
        full("xla", "complex128", P("x")),
    ],
    ids=str,
)
def test_forward_and_reverse(name, backend, dtype, spec):
    ours, theirs = TWINS[name]
    how = options(backend, spec=spec)
    assert_same_derivatives(lambda a, b: ours(a, b, **how), theirs, *system(name, dtype))


@pytest.mark.one_case
@pytest.mark.parametrize("name", TWINS)
def test_forward_and_reverse_on_the_local_backend(name):
    ours, theirs = TWINS[name]
    how = options("local")
    assert_same_derivatives(lambda a, b: ours(a, b, **how), theirs, *system(name, "complex128"))


@pytest.mark.one_case
@pytest.mark.slow
@pytest.mark.parametrize("name", ["potrs", "gesv"])
@pytest.mark.parametrize(
    ("columns", "spec"), [((), P("x")), ((70,), P("x")), ((70,), P(None, "x"))]
)
def test_every_form_of_right_hand_side(name, columns, spec):
    ours, theirs = TWINS[name]
    how = options("cusolvermg", spec=(P("x"), spec))
    arguments = system(name, "complex128", columns=columns)
    assert_same_derivatives(lambda a, b: ours(a, b, **how), theirs, *arguments)


@pytest.mark.quick
@pytest.mark.every_value
@on_both
@pytest.mark.parametrize("name", ["potrs", "gesv"])
def test_second_order(name, backend):
    a, b = system(name, "float64", 6, ())

    def curvatures(function):
        def loss(a, b):
            return sum(jnp.sin(part).sum() for part in jax.tree.leaves(function(a, b)))

        gradient = jax.grad(loss, (0, 1))
        forward = jax.jvp(gradient, (a, b), (gaussian(a.shape), b[::-1]))[1]
        return forward, jax.grad(lambda a, b: (gradient(a, b)[0] ** 2).sum(), (0, 1))(a, b)

    ours, theirs = TWINS[name]
    found = jax.jit(lambda: curvatures(lambda a, b: ours(a, b, **options(backend))))()
    assert_close(found, jax.jit(lambda: curvatures(theirs))())


@pytest.mark.every_value
@quick
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
@pytest.mark.parametrize("spec", [P("x", "y"), P("y")], ids=str)
def test_an_eager_gradient_on_a_grid(axis_type, spec):
    mesh, (a, b) = grid((2, 2), (axis_type,) * 2), system("potrs", "float64", 8)

    def loss(a, b):
        x, logdet = jaxmg.potrs(a, b, 2, mesh, spec, return_logdet=True, backend="cusolvermg")
        return (x**2).sum() + logdet

    def reference(a, b):
        x, logdet = TWINS["potrs"][1](a, b)
        return (x**2).sum() + logdet

    with jax.set_mesh(mesh):
        found = jax.grad(loss, (0, 1))(place(a, mesh, spec), place(b, mesh, P()))
    assert_close(found, jax.grad(reference, (0, 1))(a, b))


@quick
@pytest.mark.parametrize("name", ["potrf", "getrf"])
def test_mixed_types_need_no_implicit_promotion_in_a_batch_of_gradients(name):
    def loss(a, b):
        results = TWINS[name][0](a, b, **options("xla"))
        return sum(abs(part).sum().astype(float) for part in jax.tree.leaves(results))

    a, b = np.ones((2, 6, 6), "float32"), np.ones((2, 6, 1), "complex128")
    gradients = jax.eval_shape(jax.vmap(jax.grad(loss, (0, 1))), a, b)
    assert [(x.shape, x.dtype) for x in gradients] == [(x.shape, x.dtype) for x in (a, b)]


def test_the_jacobian_of_a_complex_determinant_needs_no_implicit_promotion():
    a = general(3, "complex128")
    found = jax.jacfwd(lambda a: jaxmg.getrf(a).slogdet()[0], holomorphic=True)(a)
    assert_close(found, jax.jacfwd(lambda a: jnp.linalg.slogdet(a)[0], holomorphic=True)(a))


@pytest.mark.usefixtures("implicit_promotion")
def test_a_real_factor_with_a_complex_right_hand_side_through_scan_and_cond():
    a, b = positive_definite(6), gaussian((6,), "complex128")

    def loss(factorise, solve, a, b):
        factor = jax.lax.cond(b[0].real > -9, lambda: factorise(a), lambda: factorise(2 * a))
        x = jax.lax.scan(lambda x, _: (solve(factor, x), None), b, length=2)[0]
        return jnp.abs(x).sum()

    def ours(a, b):
        return loss(lambda a: jaxmg.potrf(a, **options("xla")), lambda f, x: f.solve(x), a, b)

    expected = jax.grad(loss, (2, 3))(hermitian_part, jnp.linalg.solve, a, b)
    assert_close(jax.jit(jax.grad(ours, (0, 1)))(a, b), expected)


@pytest.mark.every_value
@on_both
def test_repeated_eigenvalues_at_any_scale(backend):
    def gradients(eigh, a, scale):
        def of_its_overlap(a):
            v = eigh(a * scale)[1][:, -1]
            return v[0] * (v[1] + 2 * v[2])

        squares = jax.grad(lambda a: ((eigh(a * scale)[0] / scale) ** 2).sum())
        return squares(a), jax.grad(of_its_overlap)(a)

    ours = jax.jit(lambda a, s: gradients(lambda a: jaxmg.syevd(a, **options(backend)), a, s))
    a, h = np.diag([4.0, 1, 1]), 1e-6

    def overlap(a):
        v = np.linalg.eigh(hermitian_part(a))[1][:, -1]
        return v[0] * (v[1] + 2 * v[2])

    steps = h * np.eye(9).reshape(9, 3, 3)
    differences = np.reshape([overlap(a + e) - overlap(a - e) for e in steps], (3, 3)) / (2 * h)
    for scale in (1.0, 1e-200, 1e200):
        of_values, of_vector = ours(a, scale)
        np.testing.assert_allclose(of_values, 2 * a, atol=1e-13)
        np.testing.assert_allclose(of_vector, differences, atol=1e-8)


def test_a_failure_has_no_finite_gradient():
    def loss(a):
        return jaxmg.potrs(a, np.ones(4), **options("cusolvermg")).sum()

    assert np.isnan(jax.grad(loss)(-np.eye(4))).all()


def gradient_of(name, size, dtype="float64", columns=1, backend="xla"):
    def loss(a, b):
        results = TWINS[name][0](a, b, T_A=32, backend=backend)
        return sum((abs(part) ** 3).sum() for part in jax.tree.leaves(results))

    rows = jax.NamedSharding(line(8, AUTO), P("x"))
    shapes = (size, size), (size, columns)
    arguments = [jax.ShapeDtypeStruct(shape, dtype, sharding=rows) for shape in shapes]
    return jax.jit(jax.grad(loss, (0, 1))), arguments


@pytest.mark.slow
@pytest.mark.every_value
@pytest.mark.parametrize(
    ("name", "columns"),
    [("eigenvectors", 1), full("potrs", 1), ("gesv", 4096), ("potri", 1), full("potrf", 1)],
)
@pytest.mark.parametrize("backend", ["cusolvermg", full("xla")])  # they share the rules
def test_a_backward_pass_gathers_nothing(backend, name, columns):
    size = 4096
    gradient, arguments = gradient_of(name, size, columns=columns, backend=backend)
    compiled = gradient.lower(*arguments).compile()
    assert largest_buffer(compiled) < 1.2 * size**2 / 8


@pytest.mark.slow
@pytest.mark.one_case
@pytest.mark.parametrize(("name", "kernel"), [("potrs", "cholesky_panel"), ("gesv", "lu_panel")])
def test_the_gradient_of_a_solve_reuses_the_factor(name, kernel):
    gradient, arguments = gradient_of(name, 512)
    assert gradient.lower(*arguments).compile().as_text().count(f'"jaxmg_cpu_{kernel}"') == 1


@pytest.mark.full
@pytest.mark.parametrize("name", ["potrf", "eigenvectors", "potrs", "getrf"])
def test_derivatives_lower_for_cuda_at_full_precision(name):
    gradient, arguments = gradient_of(name, 1024, "complex64")
    text = jax.export.export(gradient, platforms=["cuda"])(*arguments).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
