"""A v = w B v as the standard problem of C = L^-1 A L^-H, for B = L L^H. C is never formed."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmg._algorithms.subspace.blocks import Space, by_strips
from jaxmg._algorithms.subspace.operators import Hermitian
from jaxmg._algorithms.subspace.products import Multiplier
from jaxmg._algorithms.triangular import LOWER, LOWER_ADJOINT
from jaxmg._blas.gemv import lower_times
from jaxmg._core.scaling import Scaling, ldexp
from jaxmg._kernels.dense import Triangle
from jaxmg._matrix import DistMatrix


@dataclasses.dataclass(frozen=True, eq=False)
class Root:
    """L, scaled to entries of O(1). It acts on strips of whole vectors."""

    packed: DistMatrix
    scaling: Scaling  # of B
    substitute: Callable[[DistMatrix, DistMatrix, list[Triangle]], DistMatrix]

    @property
    def exponent(self) -> Array:
        """The user's B is 4^exponent L L^H."""
        return self.scaling.of_root.largest_entry - self.scaling.of_root.power

    def solve(self, x: Array, triangle: Triangle) -> Array:
        vectors = DistMatrix.replicated(x, self.packed.grid).T
        found = self.substitute(self.packed, vectors, [triangle]).local
        return ldexp(found, self.scaling.of_root.largest_entry)

    def adjoint_times(self, x: Array) -> Array:
        return ldexp(lower_times(self.packed, x, adjoint=True), -self.scaling.of_root.largest_entry)


@dataclasses.dataclass(frozen=True, eq=False)
class Reduction:
    """Its operator is ``sign`` C. Without a root, B is the identity."""

    a: Multiplier
    root: Root | None
    sign: int
    strip: int

    @functools.cached_property
    def space(self) -> Space:
        return Space(self.a.matrix.rows.size, self.a.matrix.grid)

    @functools.cached_property
    def operator(self) -> Hermitian:
        return Hermitian(self.space, self.a.matrix.dtype, lambda x: self.sign * self._times_c(x))

    @property
    def exponent_of_root(self) -> Array:
        return self.root.exponent if self.root else jnp.int32(0)

    @property
    def power_of_values(self) -> Array:
        """The user's eigenvalues are 2^power times those of C."""
        return -self.a.power - 2 * self.exponent_of_root

    def ascending(self, x: Array) -> Array:
        """From the order of the operator's eigenvalues to that of C's."""
        return x if self.sign > 0 else x[::-1]

    def to_standard(self, v: Array) -> Array:
        """L^H V, for a block."""
        return self._by_strips(Root.adjoint_times, v)

    def from_standard(self, y: Array) -> Array:
        """L^-H Y"""
        return self._by_strips(lambda root, x: root.solve(x, LOWER_ADJOINT), y)

    def residuals_to_standard(self, r: Array) -> Array:
        """L^-1 R"""
        return self._by_strips(lambda root, x: root.solve(x, LOWER), r)

    def _times_c(self, x: Array) -> Array:
        entries, root = self.space.entries, self.root
        if root is None:
            return self.a.times(x, entries, entries)
        whole = Space(self.space.size, self.space.grid.alone).entries
        images = self.a.times(root.solve(entries.whole(x), LOWER_ADJOINT), whole, whole)
        return entries.part_of(root.solve(images, LOWER))

    def _by_strips(self, function: Callable[[Root, Array], Array], block: Array) -> Array:
        entries, root = self.space.entries, self.root
        if root is None:
            return block

        def on_strip(x: Array) -> Array:
            return entries.part_of(function(root, entries.whole(x)))

        return by_strips(on_strip, block, self.strip, block.shape[1])
