"""Every routine's error on structured input, against LAPACK's on the same input."""

import dataclasses
import functools
import itertools
import math

import numpy as np
import pytest

from properties import programs
from properties.calls import NO_CHOICE, ROUTINES, Call
from properties.errors import precise
from properties.inputs import Inputs
from properties.mirrors import MIRRORS
from properties.problem import Problem
from properties.programs import LENGTH, Site, generator, pick
from support.devices import AUTO, EXPLICIT, release_programs_if_many

# Our error may be this many times LAPACK's, which counts as at least FLOOR eps.
FACTOR, FLOOR = 10, 2
# Beyond this error in eps, LAPACK has not answered either.
LAPACKS_LIMIT = 1000
# At length 1: for a routine that CI runs, for any other, and for a mirror.
MATRICES, MATRICES_OUTSIDE_CI, MATRICES_OF_A_MIRROR = 12, 4, 1

# The first program of these runs in CI. What is not given here is drawn.
IN_CI = {
    "syevd": {},
    "sygvd": {},
    "eigsh": {},
    "funm": {},
    "potrs": {"batch": (2, 2), "columns": (3,)},
    "potri": {"backend": "cusolvermg"},
    "gesv": {},
    "getrf": {"backend": "local"},
    "trsm": {},
    "matmul": {},
    "geqrf": {},
    "gels": {},
    "gesvd": {},
    "svds": {},
    "polar": {},
    "geev": {},
    "expm": {},
    "tridiagonal_solve": {},
    "linear_recurrence": {},
}
# Only a large matrix takes a mirror to our own algorithms. These add code of their own to them.
LARGE_MIRRORS = {
    *(f"linalg.{name}" for name in ("cholesky", "cond", "det", "eigh", "lstsq", "pinv")),
    *(f"scipy.{name}" for name in ("funm", "lu_solve", "polar", "rsf2csf", "solve", "sqrtm")),
}


@dataclasses.dataclass(frozen=True)
class Program:
    name: str
    index: int
    call: Call
    problem: Problem
    site: Site
    batch: tuple[int, ...]

    @property
    def cost(self):
        """Roughly that of one matrix, beside a small one on two devices."""
        by_form = {"lax": 3, "cuda": 10}.get(self.site.form, 1)
        by_devices = max(1, self.site.mesh.size / 2) ** 1.5
        return by_form * by_devices * max(1, self.problem.work)

    def __str__(self):
        problem = self.problem
        shapes = f"shape {problem.shape}, batch {self.batch}, columns {problem.columns}"
        return f"{self.name} in {problem.dtype}, {shapes}, {problem.options}\non {self.site}"


def given(name, call, index):
    """What is not left to chance, so that each routine meets our own algorithms at each size."""
    ours = {"backend": call.backends[0], "batch": (), "mesh_shapes": [(2,), (3,), (2, 2)]}
    if name in MIRRORS:
        is_large = index == 0 and name in LARGE_MIRRORS
        return ours | {"size": "large"} if is_large else {"size": "small" if index else "tiny"}
    if index == 0:
        return ours | {"size": "small", "form": "native"} | IN_CI.get(name, {})
    if index == 1:
        return ours | {"size": "large"}
    return ours | {"size": "long"} if index == 2 and "long" in call.problem.sizes else {}


def draw_program(name, call, index):
    rng, is_mirror = generator(name, index), name in MIRRORS
    batch, columns = programs.draw_batch_and_columns(rng)
    drawn = {
        "backend": pick(rng, call.backends),
        "form": pick(rng, ["native"] * 7 + ["lax"] * 2 + ["cuda"]),
        "size": pick(rng, call.problem.sizes),
        "batch": batch if call.takes_batches else (),
        "columns": columns if call.takes_columns else (),
        "mesh_shapes": None,
    }
    backend, form, size, batch, columns, mesh_shapes = (drawn | given(name, call, index)).values()

    is_big = size in ("large", "long")
    if backend in ("local", "cusolvermg") or is_mirror:
        form = None
    elif form == "cuda" and is_big:  # which its emulator would take too long over
        form = "lax"
    if size == "long":
        batch, columns = (), tuple(min(count, 3) for count in columns)
    site = programs.draw_site(
        rng,
        backend,
        form,
        mesh_shapes=mesh_shapes,
        axis_types=(AUTO, EXPLICIT) if call.takes_columns else (AUTO,),
        least_tile=32 if is_big else 1,
    )
    shape = programs.draw_shape(rng, size, call.problem.is_square)
    problem = call.problem(rng, programs.type_of(name, index), shape, columns, **call.fixed_options)
    return Program(name, index, call, problem, site, batch)


def all_programs():
    """Each call gets one in each type, and as many again for each 200 of the length.

    They share its matrices, so that each runs about as long.
    """
    count = 4 * (1 + LENGTH // 200)
    for name, call in (ROUTINES | MIRRORS).items():
        outside_ci = MATRICES_OF_A_MIRROR if name in MIRRORS else MATRICES_OUTSIDE_CI
        total = LENGTH * (MATRICES if name in IN_CI else outside_ci)
        drawn = [draw_program(name, call, index) for index in range(count)]
        speeds = np.array([1 / program.cost for program in drawn])
        for program, share in zip(drawn, speeds / speeds.sum(), strict=True):
            index, least = program.index, MATRICES if program.cost < 20 else MATRICES // 2
            yield pytest.param(
                program,
                max(least, math.ceil(share * total)),
                program.site.form,
                id=f"{name}-{index}-{program.problem.dtype}-{program.site.backend}",
                marks=() if index == 0 and name in IN_CI else pytest.mark.full,
            )


@dataclasses.dataclass(frozen=True)
class Example:
    story: str
    arrays: tuple[np.ndarray, ...]
    lapack: dict[str, np.ndarray]


def examples(program):
    """Without end. It passes over those that have no answer within the range of the type."""
    problem = program.problem
    for number in itertools.count():
        inputs = Inputs(generator(program.name, program.index, number), problem.dtype)
        if (arrays := problem.draw(inputs)) is None:
            continue
        try:
            with np.errstate(all="ignore"):
                results = problem.lapack(*arrays)
        except (np.linalg.LinAlgError, ValueError):  # SciPy refuses what has overflowed
            continue
        if all(map(is_in_range, results.values())):
            yield Example(f"draw {number} ({', '.join(inputs.story)})", arrays, results)


def is_in_range(result):
    if result.dtype.kind not in "fc":
        return True
    info, largest = np.finfo(result.dtype), np.abs(precise(result)).max()
    return largest == 0 or info.tiny / info.eps < largest < info.max / 4


def errors_in_eps(problem, arrays, results):
    results = {name: precise(result) for name, result in results.items()}
    with np.errstate(all="ignore"):
        found = dict(problem.errors(results, *map(precise, arrays)))
    return {name: float(error) / problem.eps for name, error in found.items()}


def complaints(problem, example, found):
    """None if LAPACK has no good answer either."""
    status = found.pop("status", 0)
    expected = {name: example.lapack[name] for name in found}
    theirs = errors_in_eps(problem, example.arrays, expected)
    if not all(error < LAPACKS_LIMIT for error in theirs.values()):
        return None
    if status != 0:
        return [f"status {status}"]
    for name, result in found.items():
        assert (result.shape, result.dtype) == (expected[name].shape, expected[name].dtype), name
    if unanswered := [name for name, result in found.items() if not np.isfinite(result).all()]:
        return [f"{name} is not finite" for name in unanswered]
    return [
        f"{name}: {error:.3g} eps, and LAPACK has {theirs[name]:.3g}"
        for name, error in errors_in_eps(problem, example.arrays, found).items()
        if not error <= FACTOR * max(theirs[name], FLOOR)
    ]


@pytest.mark.filterwarnings("ignore::jaxmg.TileSizeWarning", "ignore::jaxmg.GatherWarning")
@pytest.mark.parametrize(
    ("program", "count", "kernels"), list(all_programs()), indirect=["kernels"]
)
def test_error_is_near_lapacks(program, count, kernels):
    release_programs_if_many()
    site, problem, batch = program.site, program.problem, program.batch
    how = {"mesh": site.mesh} if program.call.backends == NO_CHOICE else site.arguments
    call = site.caller(functools.partial(program.call.function, problem, how))

    stream, outcomes = examples(program), {}
    while len(outcomes) < count:
        members = list(itertools.islice(stream, math.prod(batch)))
        stacks = zip(*(member.arrays for member in members), strict=True)
        results = call(*(np.reshape(stack, batch + stack[0].shape) for stack in stacks))
        for index, member in zip(np.ndindex(batch), members, strict=True):
            own = {name: result[index] for name, result in results.items()}
            outcomes[member.story] = complaints(problem, member, own)

    if failures := [f"{story}: {'; '.join(found)}" for story, found in outcomes.items() if found]:
        summary = f"{len(failures)} of {len(outcomes)} failed for {program}"
        pytest.fail("\n".join([summary, *failures[:20]]), pytrace=False)
    assert list(outcomes.values()).count(None) <= len(outcomes) / 2, "LAPACK failed on most"
