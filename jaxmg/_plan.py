"""Everything about a call that is decided before it is traced."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmg import _backends, _compiled
from jaxmg._arguments import Matrix, working_type
from jaxmg._collectives import Axes
from jaxmg._forms import Form
from jaxmg._kernels.choice import kernels_for
from jaxmg._layout import Layout, require_integer
from jaxmg._members import as_member, split_batch
from jaxmg._memo import by_signature
from jaxmg._no_derivative import no_derivative
from jaxmg._numerics import standard_promotion
from jaxmg._placement import AnyMesh, Placement, entry_axes, mesh_of, named_sharding
from jaxmg._program import PerDevice, Program
from jaxmg._resolve import Specs, order_of, resolve
from jaxmg._tiles.choose import choose_tile_size, warn_if_slow
from jaxmg._varying import uniformly_varying


def bare_if_single(results: Sequence[jax.Array]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a call that is known while tracing."""

    placement: Placement
    layout: Layout
    backend: str
    dtype: np.dtype
    # Not compared, so that the type of a factor does not depend on how its spec was found.
    has_default_spec: bool = dataclasses.field(default=False, compare=False)

    @classmethod
    @by_signature
    def make(
        cls,
        routine: str,
        a: Matrix,
        b: Matrix | None,
        T_A: int | None,
        mesh: AnyMesh | None,
        in_specs: Specs | None,
        backend: str,
    ) -> "Plan":
        _refuse_array_as_tile(routine, T_A, "second" if b is None else "third")
        dtype = working_type(a=a) if b is None else working_type(a=a, b=b)
        placement = resolve(a, mesh, in_specs)
        size = order_of(a, placement)
        if T_A is None:
            T_A = choose_tile_size(
                size, placement.parts, routine, dtype, platform=placement.platform, backend=backend
            )
        layout = Layout.fitted(size, require_integer("T_A", T_A, 1), placement.parts)
        backend = _backends.select(backend, routine, placement, layout, dtype)
        if backend == "local" or size == 0:
            return cls(placement, Layout(size, max(size, 1), 1), "local", dtype, in_specs is None)
        warn_if_slow(layout, routine, dtype, placement.platform, backend)
        return cls(placement, layout, backend, dtype)

    @property
    def module(self) -> ModuleType:
        return _backends.MODULES[self.backend]

    @property
    def axes(self) -> Axes:
        """The axes that the work is split over."""
        return () if self.backend == "local" else self.placement.axes

    def free_axes(self) -> Axes:
        """Those of our mesh that no ``shard_map`` has taken at this point of a trace."""
        if self.placement.mesh.empty or not self.layout.size:
            return ()
        return jax.sharding.get_abstract_mesh().auto_axes

    @functools.cached_property
    def matrix(self) -> Form:
        """An N x N matrix. Each device sees its rows, or its columns if it holds those."""
        by_columns = bool(self.axes) and not self.placement.row_axes
        return Form((self.layout.size,) * 2, self.placement.spec, by_columns, split=True)

    @functools.cached_property
    def cyclic(self) -> Form:
        """A matrix in the cyclic layout, which stays padded and sharded."""
        return Form(spec=P(self.axes or None, None), split=True)

    def run(
        self,
        per_device: PerDevice,
        inputs: Sequence[tuple[Any, Form]],
        *more: Any,
        **options: Any,
    ) -> Sequence[Any]:
        """`prepare`, and call."""
        return self.prepare(per_device, inputs, *more, **options)(*(array for array, _ in inputs))

    def prepare(
        self,
        per_device: PerDevice,
        inputs: Sequence[tuple[Any, Form]],
        outputs: Sequence[Form | None],
        donate_for: Form | None = None,
        **options: Any,
    ) -> Callable[..., Sequence[Any]]:
        """``per_device(plan, *arrays, **options)`` on all devices, for arrays like the inputs.

        Results whose form is None are left out. With ``donate_for``, the last result may take the
        memory of the first input. XLA reuses that only for a result, so even if the last one is
        otherwise not wanted, it is made in this form.
        """
        examples, forms = zip(*inputs, strict=True)
        placement, specs = self.placement, [form.spec for form in forms]
        donate = donate_for is not None and self._fits(examples[0], donate_for)
        made = (*outputs[:-1], donate_for) if donate else tuple(outputs)
        batches = tuple(map(_leading_axes, examples, forms))
        shares = self._shares_batch(examples, batches)
        program = Program(self, per_device, forms, batches, made, tuple(options.items()), shares)
        jitted = placement.bind(_compiled.jitted(program, donate))
        in_place = not placement.mesh.empty and all(
            mesh_of(x) == placement.mesh for x in jax.tree.leaves(examples)
        )
        count = sum(form is not None for form in outputs)

        def call(*arrays: Matrix) -> Sequence[Any]:
            placed = arrays if in_place else placement.move_all(arrays, specs, batches)
            return jitted(*placed)[:count]

        return call

    def opaque(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps the part of a routine that calls the backend, and is never differentiated.

        The members of a batch take turns, or every ``cond`` would run both branches. The function
        must close over no array.
        """
        wrapped = standard_promotion()(uniformly_varying(function))
        if self.backend != "local":
            wrapped = jax.custom_batching.sequential_vmap(self._with_kernels(wrapped))

        def call(*arrays: Any) -> Any:
            axes = self.free_axes()
            may_share = axes or (self.placement.mesh.empty and self.layout.size)
            member = as_member(wrapped, axes, in_turns=False) if may_share else wrapped
            return member(*no_derivative(arrays))

        return call

    def _shares_batch(self, examples: Sequence[Any], batches: Sequence[tuple[int, ...]]) -> bool:
        """Whether to split a batch of whole matrices among the devices, though no spec says so.

        A tracer hides its Auto axes. If they split the batch already, nothing has to move.
        """
        placement, mesh = self.placement, self.placement.mesh
        if not (self.has_default_spec and mesh.auto_axes) or placement.manual:
            return False
        if placement.batch_axes or not any(map(_may_hide_a_split, examples, batches)):
            return False
        batch = np.broadcast_shapes(*batches)
        used = sum(map(entry_axes, split_batch(batch, placement.free_axes, mesh)), ())
        if not placement.single_process:  # hosts that repeat a member might differ in its bits
            return placement.count(used) == mesh.size > 1
        return bool(used) or not batch  # a vmap may bring one

    def _with_kernels(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The form is chosen at each trace, since ``vmap`` makes one after the call has returned.

        ``cusolvermg`` uses too few of the CUDA forms to be worth building them.
        """

        def call(*arrays: Any) -> Any:
            # Right-hand sides may have a wider type than their factor.
            types = (x.dtype for x in jax.tree.leaves(arrays) if x.dtype.kind in "fc")
            dtype = np.result_type(self.dtype, *types)
            with kernels_for(self.placement.mesh, dtype, may_use_cuda=self.backend == "xla"):
                return function(*arrays)

        return call

    def _fits(self, array: Matrix, result: Form) -> bool:
        """XLA reuses a donated buffer only for a result of the same type and size."""
        if isinstance(array, jax.core.Tracer | np.ndarray) or array.dtype != self.dtype:
            return False
        layout, mesh = self.layout, self.placement.mesh
        shape = result.shape or (layout.capacity * layout.parts, layout.size)
        if array.shape != shape or mesh.empty:
            return array.shape == shape
        if mesh_of(array) != mesh:  # it will be moved, into the shards of the result
            return self.placement.even(self.matrix.spec, shape) == self.matrix.spec
        shard = NamedSharding(mesh, self.placement.even(result.spec, shape)).shard_shape(shape)
        return math.prod(shard) == math.prod(array.sharding.shard_shape(shape))


def _refuse_array_as_tile(routine: str, T_A: Any, place: str) -> None:
    shape = getattr(T_A, "shape", ())
    if not shape:
        return
    advice = {
        ("syevd", "second"): " syevd does not solve the generalised problem A v = w B v.",
        ("potrf", "second"): " To solve A x = b, use potrs(a, b).",
        ("getrf", "second"): " To solve A x = b, use gesv(a, b).",
    }
    raise TypeError(
        f"The {place} argument is the tile size T_A, which must be an integer or None, but got an "
        f"array of shape {shape}.{advice.get((routine, place), '')}"
    )


def _may_hide_a_split(value: Any, batch: tuple[int, ...]) -> bool:
    """Of a concrete array too: the plan of a factor that jit made knows no split of its batch."""
    array = jax.tree.leaves(value)[0]
    if isinstance(array, jax.core.Tracer):
        return True
    sharding = named_sharding(array)
    return sharding is not None and any(sharding.spec[: len(batch)])


def _leading_axes(value: Any, form: Form) -> tuple[int, ...]:
    """The batch shape of an input. Of a replicated pytree, the first leaf is a scalar."""
    shape = jax.tree.leaves(value)[0].shape
    return shape[: len(shape) - (2 * form.split if form.shape is None else len(form.shape))]
