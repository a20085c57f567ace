"""What is drawn once for each compiled program: a type, a shape, and where and how it runs."""

import dataclasses
import math
import os
import zlib

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxmg._matrix.grid import grid_shapes
from jaxmg._matrix.placement import Placement, entry_axes
from support.devices import AUTO, EXPLICIT, grid, place
from support.matrices import TYPES

LENGTH = int(os.environ.get("JAXMG_TEST_LENGTH", "1"))

_MESH_SHAPES = [(1,), (2,), (2,), (3,), (3,), (4,), (8,), (2, 2), (2, 2), (2, 3)]
# For a matrix, by the number of mesh axes.
_SPECS = {
    1: [P("x"), P(None, "x")],
    2: [P("x", "y"), P("y", "x"), P(("x", "y")), P(None, ("y", "x")), P("y"), P(None, "x")],
}
_BATCHES = [(), (), (), (), (1,), (3,), (4,), (2, 2)]


def generator(*key):
    """The same numbers for the same key, whatever else has been drawn."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def pick(rng, options):
    return options[rng.integers(len(options))]


def type_of(name, index):
    """Any four programs in a row have the four types."""
    return TYPES[(generator(name).integers(4) + index) % 4]


@dataclasses.dataclass(frozen=True)
class Site:
    """Where and how a routine is called."""

    mesh: Mesh
    spec: P  # of the last two axes of the first array
    backend: str
    form: str | None  # for the fixture `kernels`
    tile: int | None
    grid: tuple[int, int] | None
    placed: bool  # whether that array is sharded so beforehand, if the devices divide it
    jit: bool

    def __str__(self):
        how = f"{self.backend}, {self.form} kernels, T_A={self.tile}, grid={self.grid}"
        when = f"{'placed' if self.placed else 'not placed'}, {'jit' if self.jit else 'eager'}"
        return f"{self.mesh}, {self.spec}, {how}, {when}"

    @property
    def arguments(self):
        """Those that send a dense routine here."""
        where = {"mesh": self.mesh, "in_specs": self.spec, "grid": self.grid}
        return {**where, "T_A": self.tile, "backend": self.backend}

    def caller(self, function):
        """``function`` from NumPy arrays to NumPy arrays. Like calls share one compilation."""
        function = jax.jit(function) if self.jit else function
        return lambda first, *others: jax.device_get(function(self._placed(first), *others))

    def _placed(self, array):
        if not self.placed:
            return array
        spec = P(*[None] * (array.ndim - 2), *self.spec[: array.ndim])
        return place(array, self.mesh, Placement(self.mesh, (), ()).even(spec, array.shape))


def draw_site(rng, backend, form, *, mesh_shapes=None, axis_types=(AUTO, EXPLICIT), least_tile=1):
    """A machine with too few devices for the mesh that is drawn gets a line of all that it has."""
    shape = pick(rng, mesh_shapes or _MESH_SHAPES)
    shape = shape if math.prod(shape) <= jax.device_count() else (jax.device_count(),)
    mesh = grid(shape, tuple(pick(rng, axis_types) for _ in shape))
    mesh = pick(rng, [mesh, mesh.update(devices=np.flip(mesh.devices))])
    spec = pick(rng, _SPECS[len(shape)])
    devices = math.prod(mesh.shape[axis] for entry in spec for axis in entry_axes(entry))
    grids = [None, *grid_shapes(devices)] if backend == "xla" else [None]
    tiles = [None, *(int(rng.integers(least_tile, least_tile + span)) for span in (12, 70))]
    if form == "native" and jax.default_backend() != "cpu":
        form = "cuda"
    placed, jit = (pick(rng, [False, True]) for _ in range(2))
    return Site(mesh, spec, backend, form, pick(rng, tiles), pick(rng, grids), placed, jit)


def draw_shape(rng, size, is_square):
    """A large one is beyond the orders that "auto" leaves to LAPACK on CPUs."""
    if size == "long":
        sides = [int(10 ** rng.uniform(3.5, 5.3)), int(rng.integers(1, 10))]
    else:
        least, most = {"tiny": (1, 8), "small": (20, 70), "large": (257, 320)}[size]
        order = int(rng.integers(least, most + 1))
        narrowest = 0.6 if size == "large" else 0.2  # LAPACK gets an R that fits into a shard
        sides = [order, math.ceil(order * pick(rng, [1, *rng.uniform(narrowest, 1, 2)]))]
    return (sides[0], sides[0]) if is_square else tuple(sides[:: pick(rng, [1, 1, -1])])


def draw_batch_and_columns(rng):
    """The latter are those of the right-hand sides. A vector has none, and needs no batch."""
    batch = pick(rng, _BATCHES)
    return batch, pick(rng, [(1,), (3,), (3,), (65,), *([] if batch else [(), ()])])
