"""The principal components of fertility around the world, by the SVD of a sharded table.

The data are the World Bank's births per woman, by country from 1960 to 2011, as shipped in
statsmodels.
"""

import jax
import numpy as np
from jax.sharding import PartitionSpec as P
from statsmodels.datasets import fertility

import jaxmg


@jax.jit
def components(table: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each row's scores, each component's share of the variance, and the status."""
    # The table is small enough for "auto" to gather it.
    u, s, _, status = jaxmg.gesvd(table - table.mean(0), backend="xla", return_status=True)
    return u * s, s**2 / (s**2).sum(), status


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2)  # used if there is no GPU
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), P("x"))
    frame = fertility.load_pandas().data.set_index("Country Name").loc[:, "1960":"2011"].dropna()
    frame = frame[: len(frame) - len(frame) % jax.device_count()]

    scores, shares, status = components(jax.device_put(frame.to_numpy(), rows))
    jaxmg.check(status)
    for k in range(3):
        ends = " and ".join(frame.index[np.argsort(scores[:, k])[np.array([0, -1])]])
        print(f"component {k + 1}: {shares[k]:6.2%} of the variance, between {ends}")

    variances = np.linalg.eigvalsh(frame.cov())[::-1]
    np.testing.assert_allclose(shares, variances / variances.sum(), atol=1e-13)
    print("agrees with NumPy")


if __name__ == "__main__":
    main()
