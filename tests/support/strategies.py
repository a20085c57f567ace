"""What Hypothesis draws for the property tests: where a routine runs, and on what."""

import dataclasses
import math
import os

import jax
import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
from jaxmg._matrix.grid import grid_shapes
from jaxmg._matrix.placement import Placement, entry_axes
from support.devices import AUTO, EXPLICIT, grid, place, release_programs_if_many
from support.matrices import TYPES

_MESH_SHAPES = [(1,), (2,), (3,), (4,), (8,), (2, 2), (2, 3)]
# For a matrix, by the number of mesh axes.
_SPECS = {
    1: [P("x"), P(None, "x")],
    2: [P("x", "y"), P("y", "x"), P(("x", "y")), P(None, ("y", "x")), P("y"), P(None, "x")],
}
_BACKENDS_AND_FORMS = [
    ("local", "native"),
    ("cusolvermg", "native"),
    *[("xla", "native")] * 3,
    ("xla", "lax"),
]


def examples(count):
    """The same ``count`` examples at every run, or as many as JAXMG_TEST_EXAMPLES asks for.

    Each needs a compilation, so only such a longer run shrinks one that fails.
    """
    asked = os.environ.get("JAXMG_TEST_EXAMPLES")
    return settings(
        max_examples=int(asked or count),
        phases=tuple(Phase) if asked else (Phase.explicit, Phase.generate),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


@dataclasses.dataclass(frozen=True)
class Site:
    """Where and how a function is called."""

    mesh: Mesh
    spec: P  # of the last two axes of the first array
    form: str
    placed: bool  # whether that array is sharded so beforehand, if the devices divide it
    jit: bool

    def caller(self, function):
        """``function`` from NumPy arrays to NumPy arrays. Like calls share one compilation."""
        release_programs_if_many()
        function = jax.jit(function) if self.jit else function

        def call(first, *others):
            with jaxmg.kernel_form(self.form):
                return jax.device_get(function(self._placed(first), *others))

        return call

    def _placed(self, array):
        if not self.placed:
            return array
        spec = P(*[None] * (array.ndim - 2), *self.spec[: array.ndim])
        return place(array, self.mesh, Placement(self.mesh, (), ()).even(spec, array.shape))


@st.composite
def sites(draw, forms=("native", "lax")):
    shape = draw(st.sampled_from([s for s in _MESH_SHAPES if math.prod(s) <= jax.device_count()]))
    mesh = grid(shape, tuple(draw(st.sampled_from([AUTO, EXPLICIT])) for _ in shape))
    if draw(st.booleans()):
        mesh = mesh.update(devices=np.flip(mesh.devices))
    spec, form = draw(st.sampled_from(_SPECS[len(shape)])), draw(st.sampled_from(forms))
    return Site(mesh, spec, form, placed=draw(st.booleans()), jit=draw(st.booleans()))


@st.composite
def dense_calls(draw):
    """A site, and the arguments that send a dense routine there."""
    backend, form = draw(st.sampled_from(_BACKENDS_AND_FORMS))
    site, tile = draw(sites([form])), draw(st.none() | st.integers(1, 12) | st.integers(13, 70))
    how = {"T_A": tile, "mesh": site.mesh, "in_specs": site.spec, "backend": backend}
    if backend == "xla":
        devices = math.prod(site.mesh.shape[x] for entry in site.spec for x in entry_axes(entry))
        how["grid"] = draw(st.sampled_from([None, *grid_shapes(devices)]))
    return site, how


@dataclasses.dataclass(frozen=True)
class Problem:
    size: int
    dtype: str
    batch: tuple[int, ...]
    columns: tuple[int, ...]  # of the right-hand sides; a vector has none
    scales: tuple[float, ...]
    seed: int

    def stack(self, make, shape, scale=1):
        """A batch of different members, each ``scale * make(seed=...)`` of the given shape."""
        members = [make(seed=self.seed + i) for i in range(math.prod(self.batch))]
        return (scale * np.reshape(members, self.batch + shape)).astype(self.dtype)

    def members(self, *arrays):
        """For each member of the batch, its part of each array."""
        assert all(array.shape[: len(self.batch)] == self.batch for array in arrays)
        return [tuple(array[index] for array in arrays) for index in np.ndindex(self.batch)]


@st.composite
def problems(draw, largest=70):
    """The scales reach as close to underflow and overflow as those of LAPACK's tests."""
    size, dtype = draw(st.integers(0, largest)), draw(st.sampled_from(TYPES))
    batch = draw(st.sampled_from([(), (), (), (1,), (3,), (4,), (2, 2), (0,)]))
    columns = draw(st.sampled_from([(), (1,), (3,), (65,), (0,)][bool(batch) :]))
    info = np.finfo(dtype)
    decades = st.integers(1, int(math.log10(info.eps / info.tiny)))
    scales = 1.0, 10.0 ** -draw(decades), 10.0 ** draw(decades)
    return Problem(size, dtype, batch, columns, scales, draw(st.integers(0, 1000)))
