"""Compiles the routines for H100s with XLA's GPU compiler, and counts what each device would do.

Nothing runs, so it needs no GPU: only JAX's CUDA plugin and ptxas, which `make gpu-audit` installs.
Each count is that of the device where it is highest, and is exact or from above. The host syncs
for each conditional, each test of a loop whose trip count XLA does not know, each call of cuSOLVER,
and each handler that waits for its descriptor. With a GPU, XLA would also autotune its products.
"""

import argparse
import functools
import gc
import itertools
import json
import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmg
from hlo.count import HANDLER_PREFIX, Audit, coarse_products
from hlo.h100 import h100s
from hlo.overlap import flights, panels_of
from hlo.parse import Computation, parse
from hlo.trips import ASSUMED_TRIPS
from jaxmg._kernels.choice import assumed_overlap
from jaxmg._kernels.targets import waiting_targets
from partial_problems import few_pairs, few_pairs_of_pencil, few_triplets
from problems import NOT_HERMITIAN, PROBLEMS, RECTANGULAR, lowest_tenth, on_itself

# For a hundredth of the spectrum. Only the names with "+dense" have the fallback.
_ITERATIONS = {"eigsh": few_pairs, "pencil": few_pairs_of_pencil, "svds": few_triplets}
_PARTIAL = {name: functools.partial(call, fallback=False) for name, call in _ITERATIONS.items()}
_PARTIAL |= {f"{name}+dense": call for name, call in _ITERATIONS.items()}
ROUTINES = {name: problem.ours for name, problem in PROBLEMS.items()} | {
    "potri": jaxmg.potri,
    "gels": RECTANGULAR["gels"].ours,
    "gesvd": jaxmg.gesvd,
    "wide": on_itself(jaxmg.gesv),  # with N right-hand sides
    "matmul": on_itself(jaxmg.matmul),
    "blocks": on_itself(jaxmg.trsm),  # split both ways
    "tenth": lowest_tenth,
    "sygvd": on_itself(jaxmg.sygvd),
    "cutoff": on_itself(jaxmg.sygvd, cutoff=1e-8),
    "funm": functools.partial(jaxmg.funm, f=jax.numpy.exp),
    **{name: problem.ours for name, problem in NOT_HERMITIAN.items()},
    "solve_sylvester": lambda a, **options: jaxmg.solve_sylvester(a, a, a, **options),
    **_PARTIAL,
}
_ESTIMATED_AS = {
    "values": "syevd",
    "tenth": "syevd",
    "cutoff": "sygvd",
    "wide": "gesv",
    "eigvals": "geev",
}
_COUNT_OF_INPUTS = dict.fromkeys(("sygvd", "cutoff", "wide", "blocks", "matmul"), 2) | {
    "pencil": 2,
    "pencil+dense": 2,
    "solve_sylvester": 3,
}
_GENERAL = "hessenberg", "schur", "geev", "expm", "solve_sylvester"
DTYPES = ("float32", "float64", "complex64", "complex128")
FORMS = ("native", "lax", "auto")
# In shards. Panels of the largest tile reach half of one, and padding changes a shard a little.
LARGE_COPY, WHOLE_COPY = 0.25, 0.75
# A trip of these loops is many products, and makes new matrices: a step of QDWH, a squaring, and
# the one attempt that geev takes on ordinary input.
_STEPS_WITH_NEW_MATRICES = {"gesvd": 6, "expm": ASSUMED_TRIPS + 1, "geev": 1}


class Case(NamedTuple):
    routine: str
    dtype: str
    form: str
    size: int = 32768
    devices: int = 8
    tile: int | None = None
    grid_rows: int | None = None
    overlap: bool = False  # as with a process for each GPU, or eager loading

    @property
    def name(self) -> str:
        *fields, overlap = self
        return "-".join(str(x) for x in fields if x is not None) + "-overlap" * overlap

    @property
    def grid(self) -> tuple[int, int] | None:
        return (self.grid_rows, self.devices // self.grid_rows) if self.grid_rows else None

    @property
    def shard(self) -> float:
        """In bytes."""
        return self.size**2 * np.dtype(self.dtype).itemsize / self.devices


class Budget(NamedTuple):
    calls: int  # launches and handler calls
    syncs: int
    shards: float


_BUDGETS = {
    "syevd": Budget(50_000, 5_000, 4.5),
    "potrs": Budget(5_000, 1_000, 1.6),
    "gesv": Budget(5_000, 1_000, 1.6),
}
CHECKS: dict[Case, Budget | None] = {
    Case(routine, dtype, form): budget if form == "native" else None
    for routine, budget in _BUDGETS.items()
    for form in ("lax", "native")
    for dtype in ("complex128", "float64")
}
CHECKS |= {
    Case("gesv", "float32", "native", 131072, 4): None,  # where the transpose sets the peak
    Case("gesv", "float64", "native", 30001, 1): None,  # and where padding does
    Case("gesv", "float64", "native", 4096, 1): None,  # where XLA might keep a whole transpose
    Case("syevd", "float32", "native", 46344, 8): None,
    Case("gesv", "float64", "native", grid_rows=2): None,
    # These three need more memory if XLA cannot keep work arrays in that of the results.
    Case("potri", "float64", "native"): None,
    Case("potri", "float32", "native", 32776): None,
    Case("gesvd", "complex64", "native", 32776): None,
    Case("wide", "float64", "native"): None,  # the copies of b set the peak
    Case("sygvd", "float64", "native"): Budget(75_000, 7_500, 5.5),
    Case("funm", "float64", "native"): Budget(75_000, 7_500, 5.5),
    Case("gesvd", "float64", "native"): Budget(100_000, 10_000, 7),
    Case("gesvd", "float64", "native", devices=1): Budget(100_000, 10_000, 6.25),  # an H100's pool
    Case("matmul", "float64", "native"): None,
    # The data end their loops, so only their copies and their memory can be checked.
    **{Case(name, "float64", "native"): None for name in _GENERAL[:-1]},
    Case("solve_sylvester", "float64", "native", 4096): None,  # its many steps are slow to count
    Case("geev", "complex128", "native", 16384): None,
    **{Case(name, "float64", "native"): None for name in _ITERATIONS},
    **{Case(name, "complex128", "native"): None for name in _ITERATIONS},
    **{Case(name, "float32", "native"): None for name in _ITERATIONS},  # for the precision
}
# Each of these again, as it is compiled where a collective may run beside a library's call.
CHECKS |= {case._replace(overlap=True): CHECKS[case] for case in CHECKS if case.devices > 1}
CHECKS[Case("blocks", "complex128", "native", 8192, 4)] = None  # with exchanges on the way in
# Beyond the input, for routines whose launches the data decide. A pencil also has its factor.
_MOST_SHARDS = {"eigsh": 0.5, "svds": 0.5, "pencil": 1.5}

_BACK = {"back_through_the_sweeps": "apply_groups", "back_through_the_panels": "apply_reflectors"}
_CHOLESKY, _SOLVE = {"Cholesky": "update_staircase"}, {"triangular_solve": "substitute"}
# With overlap: the stages of each routine, and the kernel beside which they must send a panel.
OVERLAPS = {
    "potrs": _CHOLESKY,
    "gesv": {"LU": "substitute", "substitution": "add_product"},
    "wide": {"LU": "substitute"} | _SOLVE,
    "potri": _CHOLESKY | _SOLVE | {"inverse": "update_staircase"},
    "matmul": {"product": "add_product"},
    "syevd": _BACK,
    "funm": _BACK | {"product": "add_product"},
    "sygvd": _CHOLESKY | _SOLVE | _BACK | {"to_standard_form": "update_staircase"},
    **{name: {} for name in (*_GENERAL, "eigsh", "svds")},
    "pencil": _CHOLESKY,
    "expm": {"LU": "substitute", "product": "add_product"},
    "gesvd": _CHOLESKY | _SOLVE | _BACK | {"Gram_matrix": "update_staircase"},
}
OVERLAPS_ON_A_GRID = {"gesv": {"LU": "add_product"}}


class Findings(NamedTuple):
    audit: Audit
    entry: Computation
    # In shards:
    beyond_input: float
    total: float
    estimate: float


def estimated_bytes(case: Case) -> float:
    name, _, dense = case.routine.partition("+")
    if name in ("matmul", "blocks", "pencil"):  # which have no estimate
        return np.inf
    few = {"k": case.size // 100, "fallback": bool(dense)} if case.routine in _PARTIAL else {}
    return jaxmg.estimate_memory(
        case.size,
        case.devices,
        _ESTIMATED_AS.get(name, name),
        case.dtype,
        T_A=case.tile,
        nrhs=case.size if case.routine == "wide" else 1,
        return_eigenvectors=case.routine not in ("values", "eigvals"),
        subset_by_index=(0, case.size // 10) if case.routine == "tenth" else None,
        platform="gpu",
        backend="xla",
        grid=case.grid,
        **few,
    )


def examine(case: Case, compiler_options: dict[str, Any], dump: Path | None) -> Findings:
    gc.set_threshold(1_000_000)  # tracing makes many small objects
    jax.config.update("jax_enable_x64", True)
    call = functools.partial(ROUTINES[case.routine], T_A=case.tile, backend="xla", grid=case.grid)
    mesh = h100s(case.devices)
    with jaxmg.kernel_form(case.form), assumed_overlap(case.overlap):
        split = jax.NamedSharding(mesh, P("x"))
        if case.routine == "blocks":
            split = jax.NamedSharding(Mesh(mesh.devices.reshape(2, -1), ("x", "y")), P("x", "y"))
            call = functools.partial(call, mesh=split.mesh, in_specs=(split.spec, split.spec))
        a = jax.ShapeDtypeStruct((case.size, case.size), case.dtype, sharding=split)
        program = jax.jit(call).lower(a).compile(compiler_options)
    text, memory = program.as_text(), program.memory_analysis()
    if dump:
        dump.mkdir(parents=True, exist_ok=True)
        (dump / f"{case.name}.hlo").write_text(text)
    extra = memory.output_size_in_bytes + memory.temp_size_in_bytes - memory.alias_size_in_bytes
    inputs = _COUNT_OF_INPUTS.get(case.routine, 1)
    sizes = extra, inputs * memory.argument_size_in_bytes + extra, estimated_bytes(case)
    audit = Audit(text, case.devices, waiting_targets())
    return Findings(audit, parse(text), *(n / case.shard for n in sizes))


HEADING = (
    f"{'':44}{'launches':>11}{'handlers':>10}{'syncs':>9}{'shards copied':>15}"
    f"{'shards beyond':>15}{'estimate':>10}\n{'':74}{'in loops':>15}{'the input':>15}"
)


def describe(case: Case, found: Findings, tree: bool) -> Iterator[str]:
    audit, shard = found.audit, case.shard
    launches, handler_calls, syncs = audit.worst
    copies = audit.copies_in_loops(LARGE_COPY * shard)
    copied = sum(copy.bytes * copy.times for copy in copies) / shard
    estimate = found.estimate - (found.total - found.beyond_input)
    yield (
        f"{case.name:44}{launches:11,}{handler_calls:10,} {syncs:8,}{copied:15,.0f}"
        f"{found.beyond_input:15.2f}{estimate:10.2f}"
    )
    for loop in audit.assumed:
        yield f"  only the data end {loop.label}: taken as {ASSUMED_TRIPS} trips"
    if tree:
        for copy in copies:
            yield f"  {copy.instruction.label}: {copy.bytes / shard:.2f} shards, {copy.times} times"
        for loop, trips in audit.serial_scatters():
            yield f"  {loop.label}: a scatter of one index a trip, {trips:,} in all"
        yield from audit.tree(audit.busiest)


def faults(case: Case, found: Findings, budget: Budget | None) -> Iterator[str]:
    audit = found.audit
    if budget:
        launches, handler_calls, syncs = audit.worst
        figures = launches + handler_calls, syncs, found.beyond_input
        units = "launches and handler calls", "host syncs", "shards beyond the input"
        for figure, limit, unit in zip(figures, budget, units, strict=True):
            if figure > limit:
                yield f"{round(figure, 3):,} {unit}, over the budget of {limit:,}"
        for loop in audit.assumed:
            yield f"{loop.label} has no limit that could be held against the budget"
    if found.beyond_input > (limit := _MOST_SHARDS.get(case.routine, np.inf)):
        yield f"{found.beyond_input:.3f} shards beyond the input, over the budget of {limit}"
    for product in coarse_products(found.entry):
        yield f"{product.label} multiplies below full precision"
    for copy in audit.copies_in_loops(WHOLE_COPY * case.shard):
        is_plain_copy = copy.instruction.opcode == "copy" and case.routine != "gesvd"
        if is_plain_copy or copy.times > _STEPS_WITH_NEW_MATRICES.get(case.routine, 0):
            yield f"{copy.instruction.label} copies {copy.bytes / case.shard:.2f} shards in a loop"
    for loop, trips in audit.serial_scatters():
        yield f"{loop.label} scatters one index a trip within a loop, {trips:,} in all"
    if found.estimate < found.total:
        yield f"estimate_memory gives {found.estimate:.3f} shards in all, XLA {found.total:.3f}"
    yield from missing_overlaps(case, found.entry) if case.overlap else unsafe_overlaps(found.entry)


def unsafe_overlaps(entry: Computation) -> Iterator[str]:
    for flight in flights(entry):
        if calls := flight.library_calls(waiting_targets()):
            yield f"{flight.collective.label} runs beside {', '.join(sorted(set(calls)))}"


def missing_overlaps(case: Case, entry: Computation) -> Iterator[str]:
    stages = (OVERLAPS_ON_A_GRID if case.grid else OVERLAPS)[case.routine]
    for stage, kernel in stages.items() if case.form == "native" else ():
        loops, handler = list(panels_of(stage, entry)), HANDLER_PREFIX + kernel
        if not loops or not all(any(handler in x.beside for x in panels) for panels in loops):
            yield f"{stage} does not send each panel beside {kernel}"


def report(case: Case, options: argparse.Namespace) -> tuple[list[str], bool]:
    """The lines to print, and whether the case passed."""
    try:
        found = examine(case, options.xla, options.dump)
    except jax.errors.JaxRuntimeError as error:
        return [case.name, f"  FAILED to compile: {str(error)[:1000]}"], False
    failures = list(faults(case, found, CHECKS[case])) if options.check else []
    lines = [*describe(case, found, options.tree), *(f"  FAILED: {fault}" for fault in failures)]
    return lines, not failures


def parse_arguments() -> tuple[list[Case], argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__)
    add, usual = parser.add_argument, Case._field_defaults
    add("routines", nargs="*", help=f"of {', '.join(ROUTINES)}; by default all")
    add("--size", type=int, default=usual["size"])
    add("--devices", type=int, default=usual["devices"])
    add("--tile", type=int, help="by default the routine's own choice")
    add("--grid-rows", type=int, help="likewise")
    add("--dtype", nargs="+", choices=DTYPES, help="by default float64, and all with --check")
    add("--form", nargs="+", choices=FORMS, help="by default native, and all with --check")
    add(
        "--overlap",
        action=argparse.BooleanOptionalAction,
        help="as with a process for each GPU, or eager loading; --check takes both by default",
    )
    add("--xla", type=json.loads, default={}, metavar="JSON", help="compiler options")
    add("--tree", action="store_true", help="print every loop, branch and large copy")
    add("--dump", type=Path, metavar="FOLDER", help="write the optimised HLO there")
    add("--check", action="store_true", help="hold fixed cases of the routines to their budgets")
    options = parser.parse_args()

    allowed = dict.fromkeys(case.routine for case in CHECKS) if options.check else ROUTINES
    if unknown := set(options.routines) - allowed.keys():
        parser.error(f"choose routines from {', '.join(allowed)}, not {', '.join(unknown)}")
    routines = options.routines or allowed
    if options.check:
        for name in ("size", "devices", "tile", "grid_rows", "xla"):
            if getattr(options, name) != parser.get_default(name):
                parser.error(f"--check has its own cases, and takes no --{name.replace('_', '-')}")
        dtypes, forms = options.dtype or DTYPES, options.form or FORMS
        cases = [
            x for x in CHECKS if x.routine in routines and x.dtype in dtypes and x.form in forms
        ]
        cases = [x for x in cases if options.overlap in (None, x.overlap)]
        if not cases:
            parser.error("--check has no case of these routines in these types and forms")
        return cases, options
    if min(options.size, options.devices) < 1 or options.size % options.devices:
        parser.error("--size must be a positive multiple of --devices")
    chosen = itertools.product(routines, options.dtype or ["float64"], options.form or ["native"])
    place = options.size, options.devices, options.tile, options.grid_rows, bool(options.overlap)
    return [Case(*each, *place) for each in chosen], options


def main() -> None:
    cases, options = parse_arguments()
    print(f"Compiled for H100s by JAX {jax.__version__}; the most that any device does")
    print(HEADING, flush=True)
    failed = 0
    # JAX's threads do not survive a fork.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for lines, passed in pool.map(report, cases, itertools.repeat(options)):
            print(*lines, sep="\n", flush=True)
            failed += not passed
    if failed:
        sys.exit(f"{failed} of {len(cases)} cases failed")


if __name__ == "__main__":
    main()
