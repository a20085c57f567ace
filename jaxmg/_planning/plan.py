"""Everything about a call that is decided before it is traced."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxmg._backends.choice import BACKENDS
from jaxmg._backends.protocol import Backend
from jaxmg._core.collectives import Axes
from jaxmg._core.no_derivative import no_derivative
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.varying import uniformly_varying
from jaxmg._drivers.batching import as_member
from jaxmg._kernels.choice import kernels_for
from jaxmg._matrix.distribution import Distribution
from jaxmg._matrix.layout import Layout
from jaxmg._matrix.matrix import DistMatrix
from jaxmg._matrix.placement import Placement
from jaxmg._planning.arg_spec import ArgSpec


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a call that is known while tracing."""

    placement: Placement
    layout: Layout
    backend: str
    dtype: np.dtype
    # Not compared, so that the type of a factor does not depend on how its spec was found.
    has_default_spec: bool = dataclasses.field(default=False, compare=False)
    grid_rows: int = 1
    symmetrises: bool = True  # the tangent of a Hermitian matrix; some of JAX's functions do not
    is_promoted: bool = False  # the matrix was given in 32 bits or fewer, and the work is in 64

    @property
    def module(self) -> Backend:
        return BACKENDS[self.backend]

    @property
    def axes(self) -> Axes:
        """The axes that the work is split over."""
        return self.placement.axes if self.module.IS_DISTRIBUTED else ()

    @functools.cached_property
    def distribution(self) -> Distribution:
        """Of an N x N matrix."""
        return Distribution.square(self.layout, self.axes, self.grid_rows)

    @property
    def summary(self) -> str:
        grid = self.distribution.grid
        shape = f", grid={grid.rows, grid.columns}" if grid.rows > 1 else ""
        return f"N={self.layout.size}, dtype={self.dtype}, backend={self.backend!r}{shape}"

    def unpack(self, packed: jax.Array) -> DistMatrix:
        return DistMatrix.unpack(packed, self.distribution)

    def free_axes(self) -> Axes:
        """Those of our mesh that no ``shard_map`` has taken at this point of a trace."""
        if self.placement.mesh.empty or not self.layout.size:
            return ()
        return jax.sharding.get_abstract_mesh().auto_axes

    @functools.cached_property
    def matrix(self) -> ArgSpec:
        """An N x N matrix. Each device sees its rows, or its columns if it holds those."""
        by_columns = bool(self.axes) and not self.placement.row_axes
        return ArgSpec((self.layout.size,) * 2, self.placement.spec, by_columns, split=True)

    @functools.cached_property
    def cyclic(self) -> ArgSpec:
        """A packed `DistMatrix`, which stays padded and sharded."""
        return ArgSpec(spec=P(self.axes or None, None), split=True)

    def opaque(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps the part of a routine that calls the backend, and is never differentiated.

        The members of a batch take turns, or every ``cond`` would run both branches. The function
        must close over no array.
        """
        wrapped = standard_promotion()(uniformly_varying(function))
        if self.module.IS_DISTRIBUTED:
            wrapped = jax.custom_batching.sequential_vmap(self._with_kernels(wrapped))

        def call(*arrays: Any) -> Any:
            axes = self.free_axes()
            may_share = axes or (self.placement.mesh.empty and self.layout.size)
            member = as_member(wrapped, axes, in_turns=False) if may_share else wrapped
            return member(*no_derivative(arrays))

        return call

    def _with_kernels(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The form is chosen at each trace: ``vmap`` makes one after the call has returned."""

        def call(*arrays: Any) -> Any:
            # Right-hand sides may have a wider type than their factor.
            types = (x.dtype for x in jax.tree.leaves(arrays) if x.dtype.kind in "fc")
            dtype = np.result_type(self.dtype, *types)
            with kernels_for(self.placement.mesh, dtype, may_use_cuda=self.module.USES_CUDA_FORMS):
                return function(*arrays)

        return call
