"""`ShardedMatrix` in the routines, the mirrors and JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg import ShardedMatrix, linalg
from jaxmg.scipy import linalg as scipy_linalg
from support.devices import AUTO, EXPLICIT, assert_sharded, grid, largest_buffer, line, place
from support.matrices import gaussian, positive_definite
from support.selection import full
from support.twins import assert_close

pytestmark = pytest.mark.usefixtures("implicit_promotion")
A, T = positive_definite(7), gaussian((7, 5))


def plain(tree):
    return jax.tree.map(np.asarray, tree, is_leaf=lambda x: isinstance(x, ShardedMatrix))


def methods(factor, b, *names):
    return [getattr(factor, x)() for x in names], factor.solve(b), factor.solve(np.ones(len(A)))


# Each takes a positive definite matrix and a tall one.
CALLS = {
    "potrf": lambda a, t: methods(jaxmg.potrf(a), t, "lower", "inverse", "logdet"),
    "getrf": lambda a, t: methods(jaxmg.getrf(a), t, "packed", "inverse"),
    "geqrf": lambda a, t: methods(jaxmg.geqrf(t), a, "q", "r"),
    "wide geqrf": lambda a, t: jaxmg.geqrf(linalg.matrix_transpose(t)).solve(T[:5]),
    "solves": lambda a, t: [f(a, t) for f in (jaxmg.potrs, jaxmg.gesv, jaxmg.trsm, jaxmg.gels)],
    "products": lambda a, t: [jaxmg.matmul(a, t), jaxmg.matmul(A, t), jaxmg.matmul(a, T[:, 0])],
    "syevd": lambda a, t: [jaxmg.syevd(a), jaxmg.syevd(a, subset_by_index=(0, 0)), jaxmg.potri(a)],
    "sygvd": lambda a, t: [jaxmg.sygvd(A**2, jaxmg.potrf(a), cutoff=x) for x in (None, 1e-9)],
    "funm": lambda a, t: [jaxmg.funm(a, jnp.exp), jaxmg.funm_multiply(a, jnp.exp, t)],
    "svd": lambda a, t: [jaxmg.gesvd(t), jaxmg.polar(t)],
    "plain factors": lambda a, t: [
        jaxmg.CholeskyFactor.from_lower(a).lower(),
        jaxmg.LUFactor.from_packed(a, np.arange(7)).inverse(),
    ],
    "chains": lambda a, t: [
        jaxmg.tridiagonal_solve(A[0], 9 + A[1], A[2], t),
        jaxmg.linear_recurrence(t, t),
    ],
    "linalg": lambda a, t: [
        [linalg.cholesky(a), linalg.eigh(a), linalg.inv(a), linalg.qr(t), linalg.pinv(t)],
        [linalg.matmul(a, t), linalg.matmul(A[0], t), linalg.det(a), linalg.matrix_rank(t)],
        [linalg.lstsq(t, a, numpy_resid=True), linalg.lstsq(t, A[0]), linalg.svd(t)],
    ],
    "scipy": lambda a, t: [
        scipy_linalg.cho_solve(scipy_linalg.cho_factor(a), t),
        scipy_linalg.lu_solve(scipy_linalg.lu_factor(a), t),
        scipy_linalg.eigh(a, a, eigvals_only=True),
        scipy_linalg.solve(a, t, assume_a="pos"),
    ],
    "JAX's own": lambda a, t: [
        [linalg.norm(a, 2), linalg.trace(a), linalg.multi_dot([a, a, t])],
        [scipy_linalg.lu(t), scipy_linalg.block_diag(a, t)],
    ],
}


def assert_matrices_are_sharded(results):
    for x in jax.tree.leaves(results, lambda x: isinstance(x, ShardedMatrix)):
        assert isinstance(x, ShardedMatrix) == (x.ndim == 2)


@pytest.mark.every_value
@pytest.mark.parametrize("axis_type", [EXPLICIT, AUTO], ids=str)
@pytest.mark.parametrize(
    "name", [full(x) if x in ("wide geqrf", "sygvd", "linalg") else x for x in CALLS]
)
def test_every_routine_and_mirror_takes_one(name, axis_type):
    found = CALLS[name](*(ShardedMatrix.from_source(x, line(3, axis_type)) for x in (A, T)))
    assert_matrices_are_sharded(found)
    for ours, expected in zip(
        *map(jax.tree.leaves, (plain(found), CALLS[name](A, T))), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-10, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gesv", "matmul", "gels", full("syevd"), full("gesvd")])
def test_on_the_distributed_backend(name):
    given = {"syevd": [A], "gesvd": [T], "gels": [T, A]}.get(name, [A, T])
    sharded = [ShardedMatrix.from_source(x, line(3)) for x in given]
    found = getattr(jaxmg, name)(*sharded, backend="xla")
    assert_matrices_are_sharded(found)
    expected = getattr(jaxmg, name)(*given, backend="local")
    signed = name not in ("syevd", "gesvd")  # the signs of vectors are free
    assert_close(*(x if signed else jax.tree.map(abs, x) for x in (plain(found), expected)))


@pytest.mark.quick
@pytest.mark.every_value
@pytest.mark.parametrize("axis_type", [EXPLICIT, AUTO], ids=str)
@pytest.mark.parametrize("spec", [P(("x", "y")), P("x", "y"), P(None, "y")], ids=str)
def test_a_ragged_matrix_is_never_whole(spec, axis_type):
    def invert(a):
        return jaxmg.potri(a, 4, None, spec, backend="xla")

    mesh, whole = grid((2, 3), (axis_type,) * 2), positive_definite(61)
    a = ShardedMatrix.from_source(whole, mesh, spec)
    compiled = jax.jit(invert).lower(a).compile()
    found = compiled(a)
    assert (found.shape, found.dtype, found.padded.shape) == (a.shape, a.dtype, a.padded.shape)
    assert_sharded(found.padded, mesh, spec)
    assert_close(plain(found), np.linalg.inv(whole))
    assert largest_buffer(compiled) < whole.size


def test_gradients_and_batches_ignore_the_padding():
    def logdet(a):
        return jaxmg.potrf(a, backend="xla").logdet()

    a = ShardedMatrix.from_source(A, line(3, AUTO))
    spoilt = jax.tree.map(lambda x: x.at[7:].set(np.nan), a)
    gradient = jax.grad(logdet)(spoilt)
    assert_close(plain(gradient), np.linalg.inv(A))
    assert not gradient.padded[7:].any()
    batch = jax.tree.map(lambda x: jnp.stack([x, 2 * x]), spoilt)
    inverses = np.linalg.inv(np.stack([A, 2 * A]))
    assert_close(plain([jax.vmap(jaxmg.potri)(batch), jaxmg.potri(batch)]), [inverses] * 2)


@pytest.mark.every_value
@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_a_result_can_take_the_place_of_its_input(axis_type):
    def step(carry, _):
        a, b = carry
        return (linalg.matrix_power(jaxmg.potri(a), 1), jaxmg.potrs(a, b)), None

    mesh = grid((2, 2), (axis_type,) * 2)
    carry = ShardedMatrix.from_source(A, mesh, P("x", "y")), ShardedMatrix.from_source(T, mesh)
    assert_close(plain(jax.lax.scan(step, carry, None, 2)[0]), (A, T))


def test_it_moves_to_another_mesh():
    a, other = ShardedMatrix.from_source(A, line(4)), line(3, AUTO)
    for moved in (ShardedMatrix.from_source(a, other), linalg.matrix_power(a, 1, mesh=other)):
        assert_sharded(moved.padded, other, P("x"))
        assert_close(plain(moved), A)


def test_donation():
    a = ShardedMatrix.from_source(A, line(3))
    assert_close(plain(jaxmg.potri(a, donate=True, backend="xla")), np.linalg.inv(A))
    assert a.padded.is_deleted()


@pytest.mark.quick
@pytest.mark.parametrize("axis_type", [EXPLICIT, AUTO], ids=str)
def test_from_function(axis_type):
    mesh = line(3, axis_type)
    x = place(np.arange(1.0, 8.0), mesh, P())

    def kernel(length):
        def entry(i, j):
            return jnp.log(x.at[i].get(mode="fill") + x[j]) / length

        return ShardedMatrix.from_function(entry, (7, 5), mesh)

    expected = np.log(np.add.outer(np.arange(1, 8), np.arange(1, 6)))
    assert_sharded(kernel(2.0).padded, mesh, P("x"))
    assert_close(plain(kernel(2.0)), expected / 2)
    with jax.set_mesh(mesh):
        assert_close(jax.jit(jax.grad(lambda s: kernel(s).array.sum()))(1.0), -expected.sum())
    assert ShardedMatrix.from_function(lambda i, j: i == j, (2, 2)).dtype == np.float32


@pytest.mark.parametrize(
    ("f", "shape", "error"),
    [
        (3, (2, 2), TypeError),
        (jnp.add, (2,), ValueError),
        (jnp.add, (2, -1), ValueError),
        (lambda i, j: i[0], (2, 2), ValueError),
    ],
)
def test_from_a_wrong_function(f, shape, error):
    with pytest.raises(error, match="must"):
        ShardedMatrix.from_function(f, shape)


@pytest.mark.quick
def test_the_plain_array():
    even = ShardedMatrix.from_source(A[:6], line(3))
    assert even.array is even.padded
    assert_close(ShardedMatrix.from_source(A, line(3)).array, A)

    def doubled(a):
        return ShardedMatrix.from_source(2 * a.array)

    large = ShardedMatrix.from_source(np.eye(301), line(3, AUTO))
    compiled = jax.jit(doubled).lower(large).compile()
    assert_close(plain(compiled(large)), 2 * np.eye(301))
    assert largest_buffer(compiled) < 301**2
    with pytest.warns(jaxmg.GatherWarning, match="inside jit"):
        assert large.array.is_fully_replicated


def test_a_large_result_that_is_replicated_warns():
    a, mesh = np.eye(301), line(2, AUTO)
    with pytest.warns(jaxmg.GatherWarning, match=r"\(301, 301\) is replicated.*ShardedMatrix"):
        jaxmg.matmul(a, a, mesh=mesh)
    jax.jit(lambda a: jaxmg.matmul(a, a, mesh=mesh).sum()).lower(a)


@pytest.mark.slow
def test_ragged_blocks_on_a_diagonal_are_never_whole():
    a = ShardedMatrix.from_source(np.eye(301), line(8, AUTO))
    assert largest_buffer(jax.jit(scipy_linalg.block_diag).lower(a, a).compile()) < 301**2


@pytest.mark.parametrize("routine", [jaxmg.syevd, linalg.eigh, linalg.norm])
def test_a_source_that_is_given_straight_names_the_class(routine):
    with pytest.raises(TypeError, match=r"ShardedMatrix\.from_source"):
        routine(scipy.sparse.eye_array(4))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Orbax's own
def test_orbax_restores_it_on_another_mesh(tmp_path):
    import orbax.checkpoint as ocp

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", {"a": ShardedMatrix.from_source(A, line(4))})
        for mesh, spec in (line(3), P("x")), (grid((2, 2), (AUTO, AUTO)), P("x", "y")):
            like = ShardedMatrix.from_function(lambda i, j: 0.0, A.shape, mesh, spec)
            found = checkpointer.restore(tmp_path / "saved", {"a": like}, strict=False)["a"]
            assert_sharded(found.padded, mesh, spec)
            assert_close(plain(found), A)
