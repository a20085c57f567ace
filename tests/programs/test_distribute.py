"""Where `distribute` looks, what it leaves alone, and how it takes its arguments."""

import functools
import inspect
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import jaxmg
from support.devices import AUTO, EXPLICIT, assert_sharded, largest_buffer, line, place
from support.matrices import gaussian, positive_definite
from support.twins import assert_close

pytestmark = pytest.mark.usefixtures("implicit_promotion")
SIZE = 96
A = gaussian((SIZE, SIZE)) / SIZE**0.5


def distributed(function, mesh=None):
    return jaxmg.distribute(function, mesh or line(4, AUTO), min_size=8)


def square(a):
    return a @ a


@jax.custom_jvp
def with_jvp(a):
    return square(a)


@jax.custom_vjp
def with_vjp(a):
    return square(a)


# These rules are wrong, which shows that they were kept.
with_jvp.defjvp(lambda x, dx: (with_jvp(*x), 3 * x[0] @ dx[0]))
with_vjp.defvjp(lambda a: (square(a), a.T @ a), lambda saved, change: (saved @ change,))

NESTS = {
    "jit": jax.jit(square),
    "scan": lambda a: lax.scan(lambda x, _: (x @ a, x.sum()), a, None, 2)[0],
    "cond": lambda a: lax.cond(a[0, 0] > 0, square, lambda a: a.T @ a, a),
    "remat": jax.checkpoint(lambda a: jnp.sin(square(a))),
    "custom_jvp": with_jvp,
    "custom_vjp": with_vjp,
    "custom_linear_solve": lambda a: lax.custom_linear_solve(
        lambda x: a @ x, a.T, lambda _, b: a.T @ b, lambda _, b: a @ b
    ),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", NESTS)
def test_it_looks_inside(name):
    def loss(a):
        return jnp.sin(NESTS[name](a)).sum()

    compiled = jax.jit(jax.value_and_grad(distributed(loss))).lower(A).compile()
    assert_close(compiled(A), jax.jit(jax.value_and_grad(loss))(A))
    assert largest_buffer(compiled) < A.size


@pytest.mark.quick
def test_it_looks_inside_a_while_loop():
    def power(a):
        return lax.while_loop(lambda x: (x[1] @ a).sum() * 0 + x[0] < 2, step, (0, a))[1]

    def step(state):
        return state[0] + 1, square(state[1])

    compiled = jax.jit(distributed(power)).lower(A).compile()
    assert_close(compiled(A), np.linalg.matrix_power(A, 4))
    assert largest_buffer(compiled) < A.size


def loss(a):
    return jnp.sin(a @ a.T).sum()


TRANSFORMATIONS = {
    "grad": jax.grad,
    "vmap": lambda f: lambda a: jax.vmap(f, 2)(jnp.stack([a, 2 * a], 2)),
    "second derivative": lambda f: lambda a: jax.jvp(jax.grad(f), (a,), (a,)),
    "transpose": lambda f: lambda a: jax.linear_transpose(jax.linearize(f, a)[1], a)(1.0),
}


@pytest.mark.quick
@pytest.mark.every_value
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_it_composes_in_either_order(name):
    transformed, a = TRANSFORMATIONS[name], jnp.asarray(A[1:, 1:])  # in unequal shards
    for ours in (transformed(distributed(loss)), distributed(transformed(loss))):
        assert_close(ours(a), transformed(loss)(a))


@pytest.mark.quick
def test_a_program_without_large_linear_algebra_is_unchanged():
    def program(a, key):
        x = jax.nn.relu(a[jnp.arange(500)[::-1]] + jax.random.normal(key, a.shape)).cumsum(0)
        x = lax.scan(lambda x, _: (jnp.tanh(x), None), x, None, 3)[0]
        return jnp.linalg.solve(x[:5, :5], x[:5, :9] @ x[:9, :9]).sum()

    def instructions(function):
        text = jax.jit(jax.grad(function)).lower(np.eye(500), jax.random.key(0)).compile().as_text()
        return re.findall(r" = (\S+ [\w-]+)\(", text)

    assert instructions(jaxmg.distribute(program)) == instructions(program) != []


@pytest.mark.quick
def test_the_report():
    def program(a):
        lower = jnp.linalg.cholesky(a)
        values = jnp.linalg.eigvals(a[:7, :7]), jax.lax.linalg.tridiagonal(a)
        return lower, values, a.astype("bfloat16") @ a.astype("bfloat16"), jax.vmap(square)(a[None])

    jnp.linalg.cholesky(A)  # JAX's cached jaxpr now has this line
    lines = distributed(program).report(jax.ShapeDtypeStruct(A.shape, A.dtype)).splitlines()
    rows = [re.split(r"  +", line) for line in lines[1:]]
    assert [row[1:] for row in rows] == [
        ["cholesky", "float64[96,96]", "1", "distributed"],
        ["eig", "float64[7,7]", "1", "left to JAX: its size is below 8"],
        ["tridiagonal", "float64[96,96]", "1", "whole: jaxmg has no such routine"],
        ["dot_general", "bfloat16[96,96], bfloat16[96,96]", "1", "whole: it is in bfloat16"],
        ["dot_general", "float64[1,96,96], float64[1,96,96]", "1", "distributed"],
    ]
    assert rows[0][0].startswith(f"{__file__}:{inspect.getsourcelines(program)[1] + 1}:")


def test_the_default_size_is_that_of_auto():
    reports = [jaxmg.distribute(jnp.linalg.cholesky).report(np.eye(n)) for n in (128, 129)]
    assert ["distributed" in report for report in reports] == [False, True]


def test_a_large_operation_that_stays_whole_warns_once():
    pivoted = distributed(lambda a: jax.scipy.linalg.qr(a, pivoting=True))
    with pytest.warns(jaxmg.GatherWarning, match=r"qr of float64\[96,96\] at .*py.* it pivots"):
        found = pivoted(A)
    assert_close(found, jax.scipy.linalg.qr(A, pivoting=True))
    pivoted(place(A, line(4, AUTO), P("x")))


def test_what_it_does_not_know_stays_jaxs():
    def program(a):
        own = jax.shard_map(
            lambda x: x @ x.T, mesh=line(4, AUTO), in_specs=P("x"), out_specs=P("x")
        )
        return own(a), jax.custom_batching.sequential_vmap(square)(a), jaxmg.matmul(a, a)

    ours = distributed(program)
    outcomes = re.findall(r"  (\w[^\n]*inside[^\n]*)", ours.report(A))
    assert [x.split("  ")[-1] for x in outcomes] == [
        "left to JAX: it is inside shard_map",
        "whole: it is inside custom_vmap_call",
    ]
    with pytest.warns(jaxmg.GatherWarning, match="custom_vmap_call"):
        assert_close(ours(A), program(jnp.asarray(A)))


def test_inside_shard_map_it_changes_nothing():
    gram = distributed(lambda x: x @ x.T)
    found = jax.shard_map(gram, mesh=line(4, AUTO), in_specs=P("x"), out_specs=P("x"))(A)
    assert_close(found, np.concatenate([x @ x.T for x in np.split(A, 4)]))


@pytest.mark.quick
def test_arguments_other_than_arrays_are_static_and_it_traces_once():
    traces = []

    @jaxmg.distribute(min_size=8)
    def power(a, count, *, options):
        """Its docstring."""
        traces.append(count)
        return {"name": options["name"], "value": functools.reduce(jnp.matmul, [a] * count)}

    for count in (2, 2, 3):
        found = power(A, count, options={"name": "power", "other": None})
        assert found["name"] == "power"
        assert_close(found["value"], np.linalg.matrix_power(A, count))
    assert traces == [2, 3]
    assert power.__doc__ == "Its docstring."
    assert len(found["value"].sharding.device_set) == jax.device_count()


@pytest.mark.quick
def test_a_matrix_that_is_closed_over_stays_split(caplog):
    mesh = line(2, AUTO)
    a = place(A, mesh, P("x"))
    times = jaxmg.distribute(lambda b: a @ b, min_size=8)
    assert_sharded(times(A), mesh, P("x"))
    with jax.log_compiles():
        assert_close(times(2 * A), 2 * A @ A)
    assert "Compiling" not in caplog.text


@pytest.mark.every_value
@pytest.mark.parametrize(
    "placed",
    [
        lax.with_sharding_constraint,
        jax.device_put,
        lambda a, rows: jax.jit(jnp.copy, out_shardings=rows)(a),
    ],
    ids=["constraint", "device_put", "jit"],
)
def test_the_function_may_name_the_mesh(placed):
    rows = jax.NamedSharding(line(3, AUTO), P("x"))
    ours = jaxmg.distribute(lambda a: square(placed(a, rows)), min_size=8)
    assert_sharded(jax.jit(ours)(A), rows.mesh, P("x"))


def test_an_object_that_has_changed_is_traced_again():
    class Model:
        @jaxmg.distribute(min_size=8)
        def __call__(self, x):
            return self.weights @ x

    model = Model()
    for weights in (A, 2 * A):
        model.weights = weights
        assert_close(model(A), model.weights @ A)


@pytest.mark.quick
def test_a_ref_is_updated():
    def add_square(total, a):
        total[...] += square(a)

    total = jax.new_ref(place(A, line(4, AUTO), P("x")))
    distributed(add_square)(total, A)
    assert_close(total[...], A + square(A))


@pytest.mark.quick
def test_a_policy_of_remat_sees_the_products():
    def count_of_products(policy):
        function = jax.checkpoint(lambda a: jnp.sin(square(a)).sum(), policy=policy)
        return str(jax.make_jaxpr(jax.grad(distributed(function)))(A)).count("jaxmg_stand_in")

    assert count_of_products(jax.checkpoint_policies.dots_saveable) < count_of_products(None)


def test_an_array_on_another_device_moves_to_the_mesh():
    a = jax.device_put(A, jax.devices()[-1])
    assert_close(jax.grad(distributed(loss))(a), jax.grad(loss)(A))


@pytest.mark.quick
@pytest.mark.every_value
@pytest.mark.parametrize("how", ["eager", "jit", "context"])
def test_explicit_axes(how):
    def program(a):
        lower = jnp.linalg.cholesky(a)
        return lower, jnp.log(jnp.diag(lower)).sum()

    mesh, a = line(4, EXPLICIT), positive_definite(SIZE)
    ours = jaxmg.distribute(program, min_size=8)
    if how == "context":
        with jax.set_mesh(mesh):
            found = jax.jit(jax.grad(lambda a: ours(a)[1]))(jnp.asarray(a))
        assert_close(found, np.linalg.inv(a) / 2)
    else:
        found = (jax.jit(ours) if how == "jit" else ours)(place(a, mesh, P(None, "x")))
        assert_close(found, program(a))
        assert_sharded(found[0], mesh, P(None, "x"))


@pytest.mark.quick
def test_a_program_that_names_its_explicit_axes():
    def program(a):
        return jnp.matmul(a.T, a, out_sharding=P(None, "x"))

    with jax.set_mesh(mesh := line(4, EXPLICIT)):
        ours, a = jaxmg.distribute(program, min_size=8), jax.device_put(A, P("x"))
        assert "distributed" in ours.report(a)
        assert_sharded(ours(a), mesh, P(None, "x"))
        assert_close(
            jax.grad(lambda a: ours(a).sum())(a),
            jax.grad(lambda a: (a.T @ a).sum())(jnp.asarray(A)),
        )


@pytest.mark.quick
def test_explicit_types_stay_as_jax_gives_them():
    mesh = line(4, EXPLICIT)
    rows, whole = place(A, mesh, P("x")), place(A, mesh, P())
    found = jaxmg.distribute(lambda a, b: (a @ b, b @ b), min_size=8)(rows, whole)
    assert [jax.typeof(x) for x in found] == [jax.typeof(rows), jax.typeof(whole)]
    batch = place(np.stack([A] * 4), mesh, P("x"))
    found = jax.vmap(jaxmg.distribute(square, min_size=8))(batch)
    assert_close(found, square(np.asarray(batch)))
    assert_sharded(found, mesh, P("x"))


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_a_sharded_matrix(axis_type):
    a = jaxmg.ShardedMatrix.from_source(A[1:, 1:], line(4, axis_type))
    found, trace = jaxmg.distribute(lambda a: (square(a), jnp.trace(a)), min_size=8)(a)
    assert isinstance(found, jaxmg.ShardedMatrix)
    assert_sharded(found.padded, line(4, axis_type), P("x"))
    assert_close((np.asarray(found), trace), (square(A[1:, 1:]), np.trace(A[1:, 1:])))
    # A function that knows the class gets the matrix itself.
    assert_close(jaxmg.distribute(lambda a: loss(a.array), min_size=8)(a), loss(A[1:, 1:]))


def test_a_large_result_that_is_replicated_warns():
    with pytest.warns(jaxmg.GatherWarning, match="ShardedMatrix"):
        distributed(square)(np.eye(301))
    with warnings.catch_warnings(action="error"):
        distributed(loss)(np.eye(301))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [({"f": 3}, TypeError), ({"mesh": 4}, TypeError), ({"min_size": 0}, ValueError)],
)
def test_wrong_arguments(arguments, error):
    with pytest.raises(error, match=f"{next(iter(arguments))} must be"):
        jaxmg.distribute(**{"f": square} | arguments)
