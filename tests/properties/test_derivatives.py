"""First and second derivatives in both modes, against finite differences of LAPACK's results."""

import collections
import dataclasses
import itertools

import jax
import numpy as np
import pytest

from properties import programs
from properties.inputs import Inputs
from properties.losses import GENERAL, OTHERS, PARTIAL, SPECTRAL
from properties.points import SIZE
from properties.programs import LENGTH, generator, pick
from support.devices import AUTO, release_programs_if_many

LOSSES = SPECTRAL | PARTIAL | GENERAL | OTHERS
# The mode of the first derivative, and that in which it is differentiated again.
MODES = [
    ("reverse", "forward"),
    ("forward", "forward"),
    ("reverse", "reverse"),
    ("forward", "reverse"),
]
# For each loss at length 1, and the least for a program.
POINTS, POINTS_OF_A_PROGRAM = 8, 42
# Of a right derivative, by the bits of the type. Small gaps magnify rounding errors.
TOLERANCES, TOLERANCE_AT_SMALL_GAPS = {32: 2e-3, 64: 1e-7}, 1e-2

# The programs that run in CI, by the loss and the index of its modes, and their backends.
IN_CI = {
    ("syevd_values", 0): "xla",
    ("syevd_projector", 0): "local",
    ("eigh_exponential", 0): "local",
    ("eigh_exponential", 1): "local",
    ("sygvd_density", 0): "local",
    ("funm_softmax", 0): "local",
    ("gesvd_truncation", 0): "local",
    ("eigsh_pencil", 0): "local",
    ("svds_full_truncation", 0): "local",
    ("polar", 1): "local",
    ("geev_isolated_pair", 0): "local",
    ("expm", 0): "local",
}

_STEPS = 0.02 * np.arange(-4, 5)
# The rows give the first and the second derivative of the polynomial through values at the steps.
_STENCILS = np.linalg.inv(np.vander(_STEPS, increasing=True))[1:3] * [[1], [2]]


def all_programs():
    """A loss gets another type in each mode. The simpler ones take turns at the later modes."""
    for name in LOSSES:
        indices = pick(generator(name), [(0, 3), (1, 2)]) if name in OTHERS else range(4)
        for index in indices:
            yield pytest.param(
                name,
                index,
                max(POINTS_OF_A_PROGRAM, LENGTH * POINTS // len(indices)),
                id=f"{name}-{index}-{programs.type_of(name, index)}",
                marks=() if (name, index) in IN_CI else pytest.mark.full,
            )


def draw_site(rng, name, index):
    """The rules are the same on every backend, and compile far sooner on one device."""
    backend = IN_CI.get((name, index), "local" if rng.random() < 0.88 else "xla")
    shapes = [(1,)] if backend == "local" else [(3,), (2, 2)]
    site = programs.draw_site(rng, backend, None, mesh_shapes=shapes, axis_types=[AUTO])
    return dataclasses.replace(site, placed=False, jit=True)


def with_derivative(function, mode):
    if mode == "reverse":
        return jax.value_and_grad(function)
    return lambda t: jax.jvp(function, (t,), (np.ones((), t.dtype),))


def along_a_line(loss, routine, point, direction):
    """The loss as a function of the distance from the point."""

    def at(t):
        results = routine(*(x + t * d for x, d in zip(point, direction, strict=True)))
        return loss.of_results(*results if isinstance(results, tuple) else (results,))

    return at


def draw_weights(inputs, shape):
    """They turn the loss into a number. Some faults show only with a single entry."""
    dense = inputs.normal(*shape)

    def one_entry():
        return np.arange(dense.size).reshape(shape) == inputs.rng.integers(
            min(dense.size, 2 * SIZE)
        )

    options = {"dense": lambda: dense / np.linalg.norm(dense), "one entry": one_entry}
    return np.asarray(inputs.choose("weights", options), inputs.dtype)


@pytest.mark.usefixtures("implicit_promotion")
@pytest.mark.parametrize(("name", "index", "count"), list(all_programs()))
def test_derivatives_are_right_or_nan(name, index, count):
    release_programs_if_many()
    loss, (inner, outer), dtype = LOSSES[name], MODES[index], programs.type_of(name, index)
    rng, info = generator("derivatives", name, index), np.finfo(dtype)
    shape = pick(rng, [(SIZE, SIZE), (SIZE + 3, SIZE), (SIZE, SIZE + 3)])
    site = draw_site(rng, name, index)

    def routine(a, b):
        return loss.routine.ours(site.arguments, a, b)

    @site.caller
    def derivatives(point, direction, weights):
        line = along_a_line(loss, routine, point, direction)
        first = with_derivative(lambda t: (weights * line(t)).real.sum(), inner)
        return with_derivative(lambda t: first(t)[1], outer)(jax.numpy.zeros((), info.dtype))

    failures, kinds = collections.defaultdict(list), itertools.cycle(loss.required().items())
    for number, (kind, required) in zip(range(count), kinds, strict=False):
        inputs = Inputs(generator(name, index, number), dtype)
        arrays = jax.tree.map(lambda x: x.astype(dtype), loss.routine.points(inputs, kind, shape))
        in_double = jax.tree.map(lambda x: x.astype(np.result_type(x, "float64")), arrays)
        values = list(map(along_a_line(loss, loss.routine.lapack, *in_double), _STEPS))
        weights = draw_weights(inputs, values[0].shape)
        expected = _STENCILS @ [(weights * value).real.sum() for value in values]

        tolerance = TOLERANCE_AT_SMALL_GAPS if kind == "nearly repeated" else TOLERANCES[info.bits]
        results = zip((inner, "second"), derivatives(*arrays, weights), expected, strict=True)
        for which, found, true in results:
            is_right = abs(found - true) <= tolerance * (abs(true) + 0.1)
            if not (is_right or (np.isnan(found) and which not in required)):
                fault = f"{kind}: {which} derivative is {'NaN' if np.isnan(found) else 'wrong'}"
                story = f"draw {number} ({', '.join(inputs.story)})"
                failures[fault].append(f"{story} gives {found:.9g}, not {true:.9g}")

    if failures:
        summary = f"Of {count} points for {name} in {dtype}, {outer} over {inner}, on {site}"
        lines = [f"{fault} at {len(each)}; {each[0]}" for fault, each in failures.items()]
        pytest.fail("\n".join([summary, *lines]), pytrace=False)
