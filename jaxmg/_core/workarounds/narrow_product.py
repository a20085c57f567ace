"""Keeps XLA on CPUs from transposing a large matrix for its product with a few vectors.

It does that to a second factor whose rows are summed over. Before JAX 0.12 the copy is whole, in
memory that XLA's plan does not show, and takes several times as long as the product.
"""

from jax import Array, lax

from jaxmg._core.numerics import matmul


def matmul_transposed(vectors: Array, large: Array) -> Array:
    """``vectors @ large.T``. The barriers keep XLA from folding the transposes into the product."""
    return lax.optimization_barrier(matmul(large, lax.optimization_barrier(vectors.T))).T
