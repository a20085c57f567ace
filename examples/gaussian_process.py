"""Gaussian-process regression on the CO2 record of Mauna Loa, checked against SciPy.

One factorisation of the kernel matrix gives the likelihood, the mean and the variance. The data
are the weekly measurements of Keeling and Whorf, 1958 to 2001, as shipped in statsmodels.
"""

import argparse
import functools
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike
from statsmodels.datasets import co2

import jaxmg

NOISE_VARIANCE = 0.15  # ppm^2


def kernel(xp: ModuleType, s: ArrayLike, t: ArrayLike) -> ArrayLike:
    """A trend over decades, a yearly cycle that drifts, and swings of about a year; in ppm^2."""
    lag = xp.asarray(s)[:, None] - xp.asarray(t)[None]
    trend = 50**2 * xp.exp(-0.5 * (lag / 50) ** 2)
    cycle = 2.5**2 * xp.exp(-0.5 * (lag / 100) ** 2 - xp.sin(xp.pi * lag) ** 2)
    return trend + cycle + 0.5**2 * xp.exp(-0.5 * lag**2)


def log_likelihood(y: ArrayLike, weights: ArrayLike, logdet: ArrayLike) -> ArrayLike:
    return -0.5 * (y @ weights + logdet + len(y) * np.log(2 * np.pi))


@functools.partial(jax.jit, static_argnames=("mesh", "backend"))
def regress(t: jax.Array, y: jax.Array, t_new: jax.Array, mesh: Mesh, backend: str) -> tuple:
    # Built inside jit on Auto axes, the matrix is never whole, whatever its order.
    k = kernel(jnp, t, t) + NOISE_VARIANCE * jnp.eye(len(t))
    k = jax.lax.with_sharding_constraint(k, jax.NamedSharding(mesh, P("x")))
    factor = jaxmg.potrf(k, mesh=mesh, backend=backend)

    weights, cross = factor.solve(y), kernel(jnp, t, t_new)
    explained = (factor.solve_triangular(cross) ** 2).sum(0)
    variance = kernel(jnp, t_new[:1], t_new[:1])[0] + NOISE_VARIANCE - explained
    return log_likelihood(y, weights, factor.logdet()), weights @ cross, variance, factor.status


def regress_with_scipy(t: np.ndarray, y: np.ndarray, t_new: np.ndarray) -> tuple:
    lower = scipy.linalg.cholesky(kernel(np, t, t) + NOISE_VARIANCE * np.eye(len(t)), lower=True)
    weights, cross = scipy.linalg.cho_solve((lower, True), y), kernel(np, t, t_new)
    explained = (cross * scipy.linalg.cho_solve((lower, True), cross)).sum(0)
    variance = np.diag(kernel(np, t_new, t_new)) + NOISE_VARIANCE - explained
    return log_likelihood(y, weights, 2 * np.log(np.diag(lower)).sum()), weights @ cross, variance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="auto")
    backend = parser.parse_args().backend
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    mesh = Mesh(jax.devices(), ("x",))

    record = co2.load_pandas().data["co2"].dropna()
    years = np.asarray(record.index.year + record.index.day_of_year / 365.25)
    ppm = record.to_numpy() - record.mean()
    held_out = years >= 2000
    data = years[~held_out], ppm[~held_out], years[held_out]

    *results, status = regress(*data, mesh, backend)
    jaxmg.check(status)
    likelihood, mean, variance = jax.device_get(results)
    print(
        f"{len(data[0])} weeks before 2000, on {mesh.size} devices: log likelihood {likelihood:.2f}"
    )
    error = np.sqrt(np.mean((mean - ppm[held_out]) ** 2))
    expected = np.sqrt(variance.mean())
    print(f"forecast of {len(mean)} weeks: error {error:.2f} ppm, expected {expected:.2f}")

    for ours, theirs in zip(results, regress_with_scipy(*data), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7)
    print("The result agrees with SciPy to 7 digits.")


if __name__ == "__main__":
    main()
