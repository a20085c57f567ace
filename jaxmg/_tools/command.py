"""The ``jaxmg`` command."""

import argparse
import importlib.metadata
import os
import sys
from collections.abc import Sequence

import jax
from jax.sharding import Mesh

from jaxmg._api.records import ROUTINES
from jaxmg._backends.choice import NAMES
from jaxmg._core.arguments import SUPPORTED_TYPES
from jaxmg._tools.check import check_machine
from jaxmg._tools.plot import plot_block_to_cyclic
from jaxmg._tools.residuals import RESIDUALS
from jaxmg._tools.tune import Tuning, tune_tile_size

_PROCESS_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return options.run(options)
    except (ValueError, MemoryError, OSError) as error:
        print(f"jaxmg: {error}", file=sys.stderr)
        return 1


def _check(options: argparse.Namespace) -> int:
    how = options.size, options.dtype, options.backend, options.grid, options.routines
    return 0 if check_machine(_mesh(options), *how) else 1


def _tune(options: argparse.Namespace) -> int:
    problem = options.N, _mesh(options), options.routine, options.dtype, options.candidates
    tuning = tune_tile_size(*problem, backend=options.backend, grid=options.grid)
    if jax.process_index() == 0:
        _print_times(tuning)
        tuning.plot()[0].savefig(options.output)
        print(f"Saved {options.output}")
    return 0


def _print_times(tuning: Tuning) -> None:
    print(tuning.title)
    if not tuning.tile_matters:
        seconds = tuning.times[tuning.best]
        print(f"A call takes {seconds:.4f} seconds. The tile has no effect on the local backend.")
        return
    print(f"{'T_A':>6}{'seconds':>10}{'compile':>10}")
    for tile, seconds in tuning.times.items():
        print(f"{tile:6}{seconds:10.4f}{tuning.compile_times[tile]:10.1f}")
    for tile in tuning.skipped:
        print(f"{tile:6}  out of memory")
    print(f"The best is T_A={tuning.best}.")


def _layout(options: argparse.Namespace) -> int:
    figure, _ = plot_block_to_cyclic(options.N, options.T_A, options.ndev, grid=options.grid)
    figure.savefig(options.output)
    print(f"Saved {options.output}")
    return 0


def _mesh(options: argparse.Namespace) -> Mesh:
    """All devices of all processes. This process is our own, so its settings are ours to make."""
    jax.config.update("jax_enable_x64", True)
    if options.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", options.cpu_devices)
    if options.distributed or any(os.environ.get(name, "1") != "1" for name in _PROCESS_COUNTS):
        jax.distributed.initialize()
    return Mesh(jax.devices(), ("x",))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    shape = argparse.ArgumentParser(add_help=False)
    shape.add_argument(
        "--grid",
        type=_positive,
        nargs=2,
        metavar=("ROWS", "COLUMNS"),
        help="the grid that the devices form",
    )
    machine = argparse.ArgumentParser(add_help=False, parents=[shape])
    machine.add_argument("--dtype", choices=SUPPORTED_TYPES, default="float64")
    machine.add_argument("--backend", choices=NAMES, default="auto")
    machine.add_argument(
        "--cpu-devices",
        type=_positive,
        metavar="COUNT",
        help="use so many CPU devices in each process, and no GPU",
    )
    machine.add_argument(
        "--distributed",
        action="store_true",
        help="call jax.distributed.initialize(), as is done anyway under srun and Open MPI",
    )

    parser = argparse.ArgumentParser("jaxmg", description="Dense linear algebra for JAX.")
    version = f"jaxmg {importlib.metadata.version('jaxmg')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    check = commands.add_parser(
        "check", parents=[machine], help="run every routine, and try each available backend"
    )
    check.add_argument("--size", type=_positive, default=1024, help="the order of the matrix")
    check.add_argument(
        "--routines",
        choices=RESIDUALS,
        nargs="+",
        metavar="ROUTINE",
        help="run only these, on each backend: %(choices)s",
    )
    check.set_defaults(run=_check)

    tune = commands.add_parser("tune", parents=[machine], help="time several tile sizes")
    tune.add_argument("N", type=_positive)
    tune.add_argument("--routine", choices=ROUTINES, default="syevd")
    tune.add_argument("--candidates", type=_positive, nargs="+", metavar="T_A")
    tune.add_argument("--output", "-o", default="tuning.png", help="default: %(default)s")
    tune.set_defaults(run=_tune)

    layout = commands.add_parser("layout", parents=[shape], help="draw the block-cyclic layout")
    for name in ("N", "T_A", "ndev"):
        layout.add_argument(name, type=_positive)
    layout.add_argument("--output", "-o", default="layout.png", help="default: %(default)s")
    layout.set_defaults(run=_layout)
    return parser
