"""NetKet's own distributed solvers, on 4 devices. Usage: with_netket.py Auto|Explicit

Importing NetKet changes JAX's settings, so this runs in a process of its own.
"""

import os
import sys
import warnings

import jax
import numpy as np

import jaxmg

os.environ["NETKET_EXPERIMENTAL_SHARDING"] = "1"
jax.config.update("jax_num_cpu_devices", 4)
warnings.simplefilter("ignore")  # NetKet's own
warnings.simplefilter("error", jaxmg.GatherWarning)

import netket as nk  # noqa: E402

SIZE = 320  # which "auto" distributes
solvers = nk.optimizer.solver


def solves_as_numpy_does():
    x = np.random.default_rng(0).standard_normal((SIZE, SIZE + 1))
    a, b = x @ x.T / SIZE + np.eye(SIZE), x[:, 0]
    for grid in (None, (2, 2), (1, 4)):
        for solver in (solvers.cholesky_distributed, solvers.pinv_smooth_distributed):
            given = jax.device_put(a, jax.P("S")), jax.device_put(b, jax.P())
            compiled = jax.jit(solver(process_grid=grid)).lower(*given).compile()
            np.testing.assert_allclose(compiled(*given)[0], np.linalg.solve(a, b), atol=1e-11)
            if solver is solvers.cholesky_distributed:  # the eigensolver's workspace has any shape
                assert f"f64[{SIZE},{SIZE}]" not in compiled.as_text(), grid


def energy_after_some_steps(solver):
    ring = nk.graph.Chain(6)
    spins = nk.hilbert.Spin(1 / 2, ring.n_nodes)
    sampler, model = nk.sampler.MetropolisLocal(spins), nk.models.RBM(alpha=1)
    state = nk.vqs.MCState(sampler, model, n_samples=SIZE, seed=0, sampler_seed=0)
    ising, descent = nk.operator.Ising(spins, ring, h=1.0), nk.optimizer.Sgd(0.02)
    how = {"diag_shift": 1e-2, "linear_solver": solver, "use_ntk": True}
    driver = nk.driver.VMC_SR(ising, descent, variational_state=state, **how)
    driver.run(3, show_progress=False)
    return state.expect(ising).mean


if sys.argv[1] == "Explicit":
    with jax.set_mesh(jax.make_mesh((4,), ("S",))):
        solves_as_numpy_does()
else:
    solves_as_numpy_does()
    ours, plain = solvers.cholesky_distributed(process_grid=(2, 2)), solvers.cholesky
    np.testing.assert_allclose(*map(energy_after_some_steps, (ours, plain)), rtol=1e-9)
print("passed")
