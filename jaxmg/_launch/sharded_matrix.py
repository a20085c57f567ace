"""A matrix of any size, in equal shards."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmg._core.arguments import require_integer, stored
from jaxmg._core.compiled import kept
from jaxmg._core.slicing import pad_to, resized
from jaxmg._core.types import PaddedMatrix
from jaxmg._launch import formulas, gathers
from jaxmg._launch.boundary import constrained
from jaxmg._launch.moving import move_all
from jaxmg._launch.storage import reading, writing
from jaxmg._launch.storage.pieces import Sides
from jaxmg._launch.workarounds.launcher import launcher
from jaxmg._matrix import AnyMesh, Placement
from jaxmg._planning import Specs
from jaxmg._planning.meshes import context_mesh, line_of, mesh_of, on_auto_axes
from jaxmg._planning.resolve import resolve


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedMatrix(PaddedMatrix):
    """A matrix that stays split whether or not the devices divide its sides.

    JAX refuses unequal shards at a ``jit`` boundary. So this is a pytree of a padded array and the
    true shape. Every routine and mirror takes one, and then gives its matrix results, and those of
    its factors, as one.

    Attributes:
        padded: The one leaf. Its values beyond the true shape are never read.
        spec: How the rows and the columns are split.
        shape, ndim, dtype: As for the matrix without its padding.
    """

    @classmethod
    def from_source(
        cls,
        source: Any,
        mesh: AnyMesh | None = None,
        in_specs: Specs | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> "ShardedMatrix":
        """Reads a matrix in small pieces. Each process reads only the blocks of its own devices.

        All processes of the mesh must call it. If it fails in one, it raises in all.

        Args:
            source: Anything with a 2-D ``shape`` that can be sliced: a NumPy array or memmap, an
                h5py or Zarr array, or a SciPy sparse matrix. A JAX array, or a `ShardedMatrix` for
                another mesh or type, stays on the devices, and may be traced.
            mesh: The default is the mesh of ``source``, else the context mesh, else all devices.
            in_specs: How to split it, as in `syevd`. The default is by rows.
            dtype: The default is that of ``source``. Integers become floating, as in `syevd`.
        """
        if not isinstance(source, Array | ShardedMatrix):
            placement = _placement(_NO_ARRAY, mesh, in_specs)
            return cls(*reading.read(placement, source, dtype), placement.spec)
        sides, placement = reading.require_sides(source), _placement(source, mesh, in_specs)
        convert = _converter(placement, sides, reading.type_for(source.dtype, dtype))
        moved = move_all(placement, [stored(source)], [placement.spec], [()])
        return cls(launcher(placement, convert)(*moved)[0], sides, placement.spec)

    @classmethod
    def from_function(
        cls,
        f: Callable[[Array, Array], ArrayLike],
        shape: Sequence[int],
        mesh: AnyMesh | None = None,
        in_specs: Specs | None = None,
    ) -> "ShardedMatrix":
        """The matrix with the entries f(i, j). Each device computes its own block.

        Args:
            f: A JAX function, applied entry by entry to arrays of row and column indices. It may
                close over traced values, and can be differentiated in them.
            shape: The numbers of rows and of columns.
            mesh, in_specs: As in `ShardedMatrix.from_source`.
        """
        if not callable(f):
            raise TypeError(f"f must be a function of (i, j), got {type(f).__name__}.")
        if np.shape(shape) != (2,):
            raise ValueError(f"shape must be a pair (rows, columns), got {shape!r}.")
        sides = tuple(require_integer("each side of shape", side, 0) for side in shape)
        placement = _placement(_NO_ARRAY, mesh, in_specs)
        build = jax.jit(functools.partial(formulas.evaluate, f, placement, sides))
        return cls(launcher(placement, build)(), sides, placement.spec)

    @property
    def array(self) -> Array:
        """The plain array. It is free if the devices divide the sides.

        Otherwise it stays split only inside ``jit`` on Auto axes.
        """
        if self.padded.shape == self.shape:
            return self.padded
        placement = self._placement
        if gathers.is_replicated(placement, placement.spec, self._sides):
            remedy = "use the ShardedMatrix itself, or take its array inside jit on Auto axes"
            gathers.warn_of_result(placement, self._sides, remedy)
        return launcher(placement, _trimmer(placement, self.shape))(self.padded)[0]

    def write(self, target: Any) -> None:
        """Each process assigns its devices' blocks to slices of ``target``, in small pieces.

        All processes of the mesh must call it. If it fails in one, it raises in all.

        Args:
            target: Of the same shape, such as a NumPy array or memmap, or an h5py or Zarr array.
                Its type must hold the matrix's. Several processes need parallel HDF5 for h5py.

        Raises:
            TypeError, ValueError: if the target does not fit, or if the matrix is the NaN of a
                failed call. Nothing is written then.
        """
        writing.write(self._placement, self, target)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        rows, columns = self._sides
        return np.array(np.asarray(self.padded)[..., :rows, :columns], dtype, copy=copy)

    def __repr__(self) -> str:
        if not hasattr(self.padded, "shape"):  # as in a tree of shardings
            return f"ShardedMatrix({self.padded!r})"
        return f"ShardedMatrix(shape={self.shape}, dtype={self.dtype})"

    @property
    def _placement(self) -> Placement:
        return resolve(self, None, None, is_square=False)


_NO_ARRAY = np.empty((0, 0))


def plain(matrix: Any) -> Any:
    """The array of a `ShardedMatrix`, or any other array as it is."""
    return matrix.array if isinstance(matrix, ShardedMatrix) else matrix


def padded_here(placement: Placement, mesh: AnyMesh, array: Array) -> Array:
    """Within ``jit`` on the Auto axes of ``mesh``, a matrix or a batch in equal shards."""
    batch, sides = array.shape[:-2], array.shape[-2:]
    array = pad_to(array, batch + placement.padded(placement.spec, sides))
    return (
        array
        if mesh.empty
        else constrained(mesh, array, placement.boundary_spec(placement.spec, None, batch))
    )


def _placement(a: Any, mesh: AnyMesh | None, in_specs: Specs | None) -> Placement:
    if mesh is None and mesh_of(a) is None and context_mesh().empty:
        mesh = line_of(jax.devices)
    placement = resolve(a, mesh, in_specs, is_square=False)
    if placement.mesh.manual_axes:
        raise ValueError("A ShardedMatrix is a whole matrix. Make it outside shard_map.")
    return placement


@kept
def _converter(placement: Placement, sides: Sides, dtype: np.dtype) -> Callable:
    def convert(mesh: AnyMesh, array: Array) -> tuple[Array]:
        return (padded_here(placement, mesh, resized(array, sides).astype(dtype)),)

    return jax.jit(functools.partial(on_auto_axes, placement.mesh, convert, [placement.spec]))


@kept
def _trimmer(placement: Placement, shape: Sides) -> Callable:
    def trim(_: AnyMesh, padded: Array) -> tuple[Array]:
        return (resized(padded, shape),)

    if placement.mesh.empty:
        return jax.jit(functools.partial(trim, placement.mesh))
    spec = placement.boundary_spec(placement.spec, shape[-2:], shape[:-2])
    return jax.jit(functools.partial(on_auto_axes, placement.mesh, trim, [spec]))
