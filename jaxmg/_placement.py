"""Where a call runs: its mesh and partition specs, and moving arrays there."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmg import _address_space, _agreement
from jaxmg._arguments import Matrix
from jaxmg._collectives import Axes
from jaxmg._compiled import kept
from jaxmg._platform import platform_of
from jaxmg._turns import in_turn, is_tracing

AnyMesh = Mesh | AbstractMesh
Padding = tuple[tuple[int, int], ...]


@dataclasses.dataclass(frozen=True)
class Placement:
    """A mesh, and which of its axes split the rows and the columns of the user's matrix.

    An empty mesh stands for the one device that the arrays are on.
    """

    mesh: AnyMesh
    row_axes: Axes
    column_axes: Axes
    b_spec: P | None = None  # the second of a pair of in_specs
    batch_axes: tuple[Axes, ...] = ()  # those that split each leading axis
    manual: bool = False  # the user's shard_map has split the matrix already

    @property
    def axes(self) -> Axes:
        """The axes that the work is spread over. It is repeated along any other."""
        return self.row_axes + self.column_axes

    @property
    def free_axes(self) -> Axes:
        """The axes that no ``shard_map`` of the user's has taken."""
        return tuple(axis for axis in self.mesh.axis_names if axis not in self.mesh.manual_axes)

    @property
    def parts(self) -> int:
        return self.count(self.axes)

    @property
    def platform(self) -> str:
        """``"cpu"``, ``"gpu"`` or ``"tpu"``."""
        platform = platform_of(self.mesh)
        return "gpu" if platform in ("cuda", "rocm") else platform

    @property
    def single_process(self) -> bool:
        if isinstance(self.mesh, Mesh):
            return not self.mesh.is_multi_process
        return self.mesh.empty or jax.process_count() == 1

    @property
    def spec(self) -> P:
        return P(self.row_axes or None, self.column_axes or None)

    def even(self, spec: P, shape: Sequence[int]) -> P:
        """``spec``, less the entries that cannot split ``shape`` into equal shards."""
        pairs = zip(spec, shape, strict=False)
        return P(*(e if size % self.count(entry_axes(e)) == 0 else None for e, size in pairs))

    def batch_spec(self, batch: Sequence[int]) -> P:
        """An entry for each leading axis."""
        entries = ((),) * len(batch) + self.batch_axes
        return self.even(P(*(e or None for e in entries[len(entries) - len(batch) :])), batch)

    def boundary_spec(self, spec: P, shape: Sequence[int] | None, batch: Sequence[int]) -> P:
        """How a batch of results leaves ``jit``."""
        return P(*self.batch_spec(batch), *(self.even(spec, shape) if shape else spec))

    def count(self, axes: Axes) -> int:
        return math.prod(self.mesh.shape[axis] for axis in axes)

    def move_all(
        self, trees: Sequence[Any], specs: Sequence[P], batches: Sequence[Sequence[int]]
    ) -> list[Any]:
        """Without a mesh, the arrays join the first one on its device."""
        if self.mesh.empty:
            first, *others = trees
            beside_first = functools.partial(_beside, jax.tree.leaves(first)[0])
            return [first, *jax.tree.map(beside_first, others)]
        if isinstance(self.mesh, Mesh) and self.mesh.is_multi_process:
            is_settled = _agreement.require_equal(self, trees)
            if not is_settled:
                return list(trees)  # `bind` has yet to see them
        return [
            jax.tree.map(functools.partial(self._move, spec=spec, batch=batch), tree)
            for tree, spec, batch in zip(trees, specs, batches, strict=True)
        ]

    def _move(self, array: Matrix, spec: P, batch: Sequence[int]) -> Matrix:
        """Puts a concrete array on the mesh, padded with zeros if only then it can be split."""
        if isinstance(array, jax.core.Tracer) or not isinstance(self.mesh, Mesh):
            return array
        if mesh_of(array) == self.mesh:
            return array
        sharding = NamedSharding(self.mesh, P(*self.batch_spec(batch), *spec))
        shape = array.shape[len(batch) :]
        # The mesh that it comes from must divide the new shape too, or would replicate it.
        step = 1
        if self.even(spec, shape) != spec:
            step = math.lcm(self.mesh.size, (mesh_of(array) or self.mesh).size)
        padding = ((0, 0),) * len(batch) + tuple((0, -size % step) for size in shape)
        move = functools.partial(_padded_and_put, padding=padding, sharding=sharding)
        with _outside_context_mesh():
            if isinstance(array, np.ndarray) or next(iter(array.devices())).platform != "cpu":
                return move(array)
            # NumPy sees the same memory, and slices it without a program for each shape.
            if array.is_fully_addressable and len(array.devices()) == 1:
                return move(np.asarray(array))
            return in_turn(move, array)

    def bind(self, jitted: Callable[..., Any]) -> Callable[..., Any]:
        """Makes a jitted routine run on this mesh. Its arrays must have been through `move_all`.

        Those that are not inside a tuple count as the user's, which all processes must agree on.
        """
        launch = self.launcher(jitted)
        if self.single_process or self.mesh.manual_axes:
            return launch
        return lambda *arrays: (
            _agreement.guarded(self, jitted, *arrays) if is_tracing() else launch(*arrays)
        )

    def launcher(self, jitted: Callable[..., Any]) -> Callable[..., Any]:
        """Calls a jitted function safely, whatever the present context mesh is."""
        mesh, launch = self.mesh, jitted
        if mesh.size > 1 and self.platform == "cpu" and not mesh.manual_axes:
            launch = functools.partial(in_turn, functools.partial(_if_room, jitted, mesh))
        needs_context = isinstance(mesh, AbstractMesh) and not mesh.empty
        if concrete_context_mesh() and not needs_context:
            return _outside_context_mesh()(launch)
        return launch

    @contextlib.contextmanager
    def typed_here(self, array: Any) -> Iterator[Any]:
        """A context for operations on this mesh, and the arrays with a type that fits it."""
        array = jax.tree.map(lambda leaf: _off_other_meshes(leaf, self.mesh), array)
        with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
            yield array

    def on_auto_axes(
        self, function: Callable[..., Any], arrays: Sequence[jax.Array], out_specs: Sequence[P]
    ) -> Any:
        """Calls ``function(mesh, *arrays)`` with the Explicit axes of the mesh made Auto.

        Only Auto axes can hold shards of unequal size, and so pad and slice without a gather.
        The results get ``out_specs`` on the axes that were Explicit.
        """
        mesh, auto = self.mesh, _with_auto_axes(self.mesh)
        with self.typed_here(arrays) as arrays:
            if not mesh.explicit_axes:
                return function(auto, *arrays)
            typed_specs = tuple(_only(mesh.explicit_axes, spec) for spec in out_specs)
            return jax.sharding.auto_axes(
                lambda *args: function(auto, *args),
                axes=mesh.explicit_axes,
                out_sharding=typed_specs,
            )(*arrays)


def _if_room(jitted: Callable[..., Any], mesh: AnyMesh, *arrays: Any) -> Any:
    if _address_space.is_limited() and not is_tracing():
        devices = len(mesh.local_devices) if isinstance(mesh, Mesh) else mesh.size
        _address_space.require_room(jitted, arrays, devices)
    return jitted(*arrays)


def _padded_and_put(array: Matrix, padding: Padding, sharding: NamedSharding) -> jax.Array:
    if any(after for _, after in padding):
        array = np.pad(array, padding) if isinstance(array, np.ndarray) else _pad(padding)(array)
    # Between processes, device_put would gather all their copies in order to compare them.
    if not sharding.is_fully_addressable and _agreement.is_own(array):
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
    return jax.device_put(array, sharding)


@kept
def _pad(padding: Padding) -> Callable[..., jax.Array]:
    return jax.jit(functools.partial(jnp.pad, pad_width=padding))


def _with_auto_axes(mesh: AnyMesh) -> AnyMesh:
    types = (AxisType.Auto if kind == AxisType.Explicit else kind for kind in mesh.axis_types)
    return mesh.update(axis_types=tuple(types))


def _off_other_meshes(array: jax.Array, mesh: AnyMesh) -> jax.Array:
    """Drops the Explicit axes of any other mesh from a traced array's type. No data moves."""
    own = mesh_of(array)
    if own is None or own == mesh.abstract_mesh or not own.explicit_axes:
        return array
    with jax.sharding.use_abstract_mesh(_with_auto_axes(own).abstract_mesh):
        return jax.sharding.reshard(array, P())


def _beside(first: Matrix, array: Matrix) -> Matrix:
    if isinstance(array, jax.core.Tracer):
        return _off_other_meshes(array, AbstractMesh((), ()))
    if isinstance(first, jax.core.Tracer) or isinstance(array, np.ndarray):
        return array
    if isinstance(first, np.ndarray):
        default = jax.device_put(0, jax.local_devices()[0]).sharding  # a device keeps the old type
        return jax.device_put(array, default) if mesh_of(array) else array
    return array if array.sharding == first.sharding else jax.device_put(array, first.sharding)


def named_sharding(array: Matrix) -> NamedSharding | None:
    if isinstance(array, np.ndarray):
        return None
    sharding = jax.typeof(array).sharding if isinstance(array, jax.core.Tracer) else array.sharding
    return sharding if isinstance(sharding, NamedSharding) and not sharding.mesh.empty else None


def mesh_of(array: Matrix) -> AnyMesh | None:
    sharding = named_sharding(array)
    return sharding.mesh if sharding else None


def concrete_context_mesh() -> Mesh | None:
    try:
        mesh = jax.sharding.get_mesh()
    except ValueError:  # JAX hides the devices while it traces
        return None
    return None if mesh.empty else mesh


@contextlib.contextmanager
def _outside_context_mesh() -> Iterator[None]:
    """Suspends ``jax.set_mesh``, under which an eager call may use no other devices."""
    with jax.set_mesh(None) if concrete_context_mesh() else contextlib.nullcontext():
        yield


def entry_axes(entry: Any) -> Axes:
    """The axes in one entry of a PartitionSpec."""
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def _only(axes: Axes, spec: P) -> P:
    return P(*(tuple(a for a in entry_axes(entry) if a in axes) or None for entry in spec))
