"""Second derivatives through loops, where JAX before 0.12 drops custom rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxmg
from jaxmg._core.workarounds.lasting_rules import with_lasting_rules
from support.devices import AUTO, line
from support.every_routine import ROUTINES
from support.matrices import gaussian, hermitian, positive_definite
from support.selection import full
from support.twins import assert_close

WEIGHTS = np.array([1.0, 0.5])


def in_scan(function):
    def loop(t):
        return lax.scan(lambda x, w: (jnp.cos(function(x * w)) + t, None), t, WEIGHTS)[0]

    return loop


LOOPS = {
    "scan": in_scan,
    "map": lambda f: lambda t: lax.map(f, WEIGHTS * t).sum(),
    "nested": lambda f: in_scan(in_scan(f)),
    "cond": lambda f: in_scan(lambda t: lax.cond(t > -9, f, jnp.sin, t)),
    "remat": lambda f: in_scan(jax.checkpoint(f)),
    "jit": lambda f: in_scan(jax.jit(f)),
    "vmap": lambda f: in_scan(lambda t: jax.vmap(f)(WEIGHTS * t).sum()),
}


@jax.custom_jvp
def hidden_exp(x):
    """Only its rule has the derivative, and that calls it again. Without the rule, it is 0."""
    return jnp.exp(lax.stop_gradient(x))


hidden_exp.defjvp(lambda x, dx: (hidden_exp(*x), hidden_exp(*x) * dx[0]))


@pytest.mark.parametrize(
    "loop", [pytest.param(x, marks=pytest.mark.quick) if x == "nested" else full(x) for x in LOOPS]
)
def test_a_rule_lasts_to_the_third_order(loop):
    def third(function):
        return jax.jit(jax.jacfwd(jax.grad(jax.grad(LOOPS[loop](function)))))(-0.3)

    assert_close(third(with_lasting_rules(jax.jit(hidden_exp))), third(jnp.exp))


@pytest.mark.full
def test_the_hessian_of_a_kalman_likelihood():
    observations = gaussian((4, 3))

    def likelihood(linalg, noises):
        def step(state, observed):
            mean, covariance = 0.9 * state[0], 0.81 * state[1] + noises[0] * positive_definite(3)
            total, innovation = covariance + noises[1] * np.eye(3), observed - mean
            solved = linalg.solve(total, jnp.column_stack([covariance, innovation]))
            gain, weighted = solved[:, :3].T, solved[:, 3]
            state = mean + gain @ innovation, covariance - gain @ covariance
            return state, innovation @ weighted + linalg.slogdet(total)[1]

        return lax.scan(step, (np.zeros(3), np.eye(3)), observations)[1].sum()

    hessian = jax.jit(jax.hessian(likelihood, 1), static_argnums=0)
    assert_close(*(hessian(linalg, WEIGHTS) for linalg in (jaxmg.linalg, jnp.linalg)))


@pytest.mark.full
@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize(
    ("name", "loop", "backend"),
    [(name, "scan", "local") for name in ROUTINES]
    + [("potrs", loop, "xla") for loop in LOOPS]
    + [("tridiagonal_solve", "scan", "xla")],
)
def test_second_derivatives_of_every_routine(name, loop, backend):
    a, change, b = positive_definite(6), hermitian(6) / 50, gaussian((6, 2))
    options = {"backend": backend, "mesh": line(2, AUTO) if backend == "xla" else None}

    def loss(t):
        results = ROUTINES[name](a + t * change, t * b, **options)
        return sum(jnp.sin(x).mean() for x in jax.tree.leaves(results))

    slope_and_bend = jax.jit(jax.value_and_grad(jax.grad(LOOPS[loop](loss))))
    (left, _), (_, bend), (right, _) = (slope_and_bend(0.3 + h) for h in (-1e-6, 0, 1e-6))
    np.testing.assert_allclose(bend, (right - left) / 2e-6, rtol=1e-6, atol=1e-8, equal_nan=False)
