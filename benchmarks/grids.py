"""What a square grid saves: bytes from the compiled programs, and times from the cost model.

Nothing runs. The bytes are those that the busiest device receives in a whole call, with its
redistribution and verification. It exits with 1 if a target is missed.
"""

import argparse
import functools
import sys

import jax
import numpy as np

import jaxmg
from hlo.count import Audit
from hlo.h100 import h100s
from hlo.traffic import most_received
from jaxmg._api.records import ROUTINES
from jaxmg._api.tiles import foresee
from jaxmg._planning.time_model import seconds
from problems import PROBLEMS, by_rows, use_cpu_devices

SIDE, SIZE = 8, 131072
CALLS = {"potrf": jaxmg.potrf, "getrf": jaxmg.getrf, "values": PROBLEMS["values"].ours}
TARGETS = {"potrf": 0.35, "getrf": 0.5}
MODELLED = {16: 131072, 64: 262144, 512: 786432}  # the order, by the number of GPUs


def received(name: str, mesh: jax.sharding.Mesh, rows: int) -> float:
    a = jax.ShapeDtypeStruct((SIZE, SIZE), "float64", sharding=jax.NamedSharding(mesh, jax.P("x")))
    call = functools.partial(CALLS[name], backend="xla", grid=(rows, mesh.size // rows))
    with jaxmg.kernel_form("native"):
        text = jax.jit(call).lower(a).compile().as_text()
    return most_received(Audit(text, mesh.size))


def print_model() -> None:
    print("\nA model, in seconds: float64, hosts of 8 GPUs")
    print(f"{'':8}{'GPUs':>5}{'N':>8}{'one row':>9}{'chosen':>9}  grid, T_A")
    for name in ("potrf", "getrf", "syevd"):
        for count, size in MODELLED.items():
            case = size, count, ROUTINES[name], np.float64, None, "gpu", "xla"
            flat, (chosen, setting) = foresee(*case, (1, count)), foresee(*case, None)
            print(
                f"{name:8}{count:5}{size:8}{seconds(*flat):9.1f}{seconds(chosen, setting):9.1f}"
                f"  {chosen.grid.rows} x {chosen.grid.columns}, {chosen.flat.tile}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routines", nargs="*", default=list(TARGETS), help=f"of {list(CALLS)}")
    parser.add_argument("--h100s", action="store_true", help="compile as `make gpu-audit` does")
    options = parser.parse_args()
    use_cpu_devices(SIDE**2)
    mesh = h100s(SIDE**2) if options.h100s else by_rows().mesh
    print(f"GB that a device receives: float64, N = {SIZE}, {mesh.devices.flat[0].device_kind}")
    print(f"{'':8}{f'1 x {SIDE**2}':>9}{f'{SIDE} x {SIDE}':>9}{'ratio':>7}{'target':>8}")
    missed = False
    for name in options.routines:
        flat, square = (received(name, mesh, rows) / 1e9 for rows in (1, SIDE))
        print(
            f"{name:8}{flat:9.1f}{square:9.1f}{square / flat:7.2f}{TARGETS.get(name, ''):8}",
            flush=True,
        )
        missed |= square / flat > TARGETS.get(name, 1)
    print_model()
    sys.exit(missed)


if __name__ == "__main__":
    main()
