"""The product and the redistribution of a `DistMatrix`, in forms that JAX can differentiate."""

import dataclasses
import math
from contextlib import AbstractContextManager
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmg._backends.protocol import Backend
from jaxmg._core.collectives import Axes, kept_apart
from jaxmg._core.multilinear import multilinear
from jaxmg._core.progress import shows_progress
from jaxmg._core.settings import Settings, restored, saved
from jaxmg._core.varying import vary, varying_axes
from jaxmg._kernels.choice import kernels_for
from jaxmg._kernels.forms import chosen, switch
from jaxmg._matrix import AnyMesh, DistMatrix, Distribution, Grid, GridShape, Shape
from jaxmg._matrix.redistribute import needs_exchange, redistribute

# Whether this is within the part of a driver that is never differentiated. It is part of jit's
# cache key.
is_opaque = jax.make_user_context(default_value=False)

# A matrix with this many times the entries of the other two stays where it is, whatever the grid.
_DOMINANT = 4


@dataclasses.dataclass(frozen=True)
class CallOperators:
    """The `Operators` of one call, which use its backend, its kernels and its grid."""

    mesh: AnyMesh
    backend: Backend
    axes: Axes
    grid_shape: GridShape  # for products
    needs_kernels: bool = False  # the routine runs our own algorithm on every backend

    @property
    def grid(self) -> Grid:
        return Grid(self.axes, *self.grid_shape, self)

    def kernels(self, dtype: np.dtype) -> AbstractContextManager[None]:
        may_use_cuda = self.backend.USES_CUDA_FORMS or self.needs_kernels
        return kernels_for(self.mesh, dtype, may_use_cuda)

    def redistribute(self, a: DistMatrix, target: Distribution) -> DistMatrix:
        if is_opaque.value or not needs_exchange(a.distribution, target):
            return redistribute(a, target)
        function = _Redistribution(_Form.of(a), target, self._settings(a.dtype))
        return DistMatrix(multilinear(function, a.local), target)

    def multiply(self, a: DistMatrix, b: DistMatrix) -> DistMatrix:
        shape, dtype = (a.rows.size, b.columns.size), jnp.result_type(a.dtype, b.dtype)
        *others, largest = sorted(map(math.prod, (a.shape, b.shape, shape)))
        grid = grid_of_larger(a, b) if largest > _DOMINANT * max(others) else self.grid
        grid = grid.as_column if grid.is_line else grid
        a, b = (on_grid(x.astype(dtype), grid) for x in (a, b))
        target = Distribution.blocks(shape, grid)
        if 0 in (*shape, a.columns.size):
            zeros = DistMatrix.zeros(target, dtype)
            return vary(zeros, varying_axes((a, b)))
        if is_opaque.value or not self.backend.IS_DISTRIBUTED:
            return self.backend.gemm(a, b, target)
        function = _Product(_Form.of(a), _Form.of(b), target, self.backend, self._settings(dtype))
        return DistMatrix(multilinear(function, a.local, b.local), target)

    def _settings(self, dtype: np.dtype) -> Settings:
        with self.kernels(dtype), shows_progress(False):
            return saved(jax.enable_x64, chosen, kept_apart, switch, shows_progress)


def grid_of_larger(a: DistMatrix, b: DistMatrix) -> Grid:
    """Or, if that is replicated, the grid of the call."""
    grid = max(a, b, key=lambda x: math.prod(x.shape)).grid
    assert isinstance(grid.operators, CallOperators)
    return grid if grid.axes else grid.operators.grid


def on_grid(a: DistMatrix, grid: Grid) -> DistMatrix:
    """A in blocks, on that grid or on its transpose. It is not moved if it is there already."""
    is_there = a.grid in (grid, grid.T)
    return a if is_there and a.distribution.in_blocks else a.to(Distribution.blocks(a.shape, grid))


class _Form(NamedTuple):
    """All of a `DistMatrix` but its array."""

    distribution: Distribution
    is_conjugated: bool

    @classmethod
    def of(cls, a: DistMatrix) -> "_Form":
        count, length = a.local.shape
        return cls(a.distribution.padded_to((count, length)), a.is_conjugated)


@dataclasses.dataclass(frozen=True, repr=False)
class _Redistribution:
    source: _Form
    target: Distribution
    settings: Settings

    @property
    def result_shape(self) -> Shape:
        return self.target.local_shape

    def apply(self, *arrays: Array) -> Array:
        with restored(self.settings):
            return redistribute(DistMatrix(arrays[0], *self.source), self.target).local

    def transposed(self, index: int) -> "_Redistribution":
        back = _Form(self.target, self.source.is_conjugated)
        return _Redistribution(back, self.source.distribution, self.settings)


@dataclasses.dataclass(frozen=True, repr=False)
class _Product:
    a: _Form
    b: _Form
    target: Distribution
    backend: Backend
    settings: Settings

    @property
    def result_shape(self) -> Shape:
        return self.target.local_shape

    def apply(self, *arrays: Array) -> Array:
        a, b = DistMatrix(arrays[0], *self.a), DistMatrix(arrays[1], *self.b)
        with restored(self.settings):
            return self.backend.gemm(a, b, self.target).local

    def transposed(self, index: int) -> "_Product":
        """For C = A B, the cotangents are C' B^T and A^T C', conjugated if their operand was."""
        own, other = (self.a, self.b) if index == 0 else (self.b, self.a)
        cotangent = _Form(self.target, own.is_conjugated)
        other = _Form(other.distribution.T, other.is_conjugated != own.is_conjugated)
        a, b = (cotangent, other) if index == 0 else (other, cotangent)
        return dataclasses.replace(self, a=a, b=b, target=own.distribution)
