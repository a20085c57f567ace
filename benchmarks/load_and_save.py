"""Loads a matrix whose order 8 CPU devices do not divide, factors it, and saves the factor.

Each case runs in processes of its own. CPU devices use the host's memory, so the peak of a process
counts its devices' shards and any copy on the host together. The kernel's cache of the file, which
it can drop, is not counted.
"""

import argparse
import contextlib
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import jax
import numpy as np
import scipy.sparse

import jaxmg
from problems import use_cpu_devices

DEVICES, SIZES, ROUNDS = 8, (3795, 12001), 3  # the second has ten times the entries
CASES = ("memmap", 1), ("HDF5", 1), ("sparse", 1), ("memmap", 2)  # and the number of processes


def banded(size: int) -> scipy.sparse.csr_array:
    return scipy.sparse.diags_array(
        [-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(size, size)
    ).tocsr()


def make_files(folder: Path, size: int) -> None:
    a = banded(size)
    np.lib.format.open_memmap(folder / "lower.npy", "w+", float, a.shape)
    memmap = np.lib.format.open_memmap(folder / "a.npy", "w+", float, a.shape)
    with h5py.File(folder / "a.h5", "w") as file:
        dataset = file.create_dataset("a", a.shape, float)
        file.create_dataset("lower", a.shape, float)
        for first in range(0, size, 500):
            memmap[first : first + 500] = dataset[first : first + 500] = a[
                first : first + 500
            ].toarray()
    memmap.flush()


@contextlib.contextmanager
def opened(kind: str, folder: Path, size: int) -> Iterator[tuple[Any, Any]]:
    """The source and the target."""
    if kind == "HDF5":
        with h5py.File(folder / "a.h5", "r+") as file:
            yield file["a"], file["lower"]
    else:
        source = banded(size) if kind == "sparse" else np.load(folder / "a.npy", "r")
        yield source, np.load(folder / "lower.npy", "r+")


def own_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_growth(step: Callable[[], Any]) -> tuple[int, Any]:
    """Sampled every millisecond."""
    samples, done = [own_bytes()], threading.Event()

    def sample() -> None:
        while not done.wait(0.001):
            samples.append(own_bytes())

    threading.Thread(target=sample).start()
    result = step()
    done.set()
    return max(*samples, own_bytes()) - samples[0], result


def seconds(step: Callable[[], Any]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def work(kind: str, folder: Path, size: int, count: int, rank: int, port: int) -> None:
    use_cpu_devices(DEVICES // count)
    if count > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, count, rank, coordinator_bind_address=address)
    with opened(kind, folder, size) as (source, target):

        def load() -> jaxmg.ShardedMatrix:
            return jaxmg.ShardedMatrix.from_source(source)

        a = load()  # which compiles; it is kept, so that the next cannot reuse its memory
        for_load, _ = peak_growth(load)
        lower = jax.block_until_ready(jaxmg.potrf(a).lower())
        lower.write(target)
        for_save, _ = peak_growth(lambda: lower.write(target))
        last = np.asarray(target[-2:])
        np.testing.assert_allclose(last @ last.T, [[3, -1], [-1, 3]])
        steps = load, lambda: lower.write(target)
        times = [min(seconds(step) for _ in range(ROUNDS)) for step in steps]
    print(json.dumps([for_load * count, for_save * count, *times]))


def run(kind: str, folder: Path, size: int, count: int) -> np.ndarray:
    """Bytes to load and to save, and seconds for each: the most that any process took."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    command = [sys.executable, __file__, "--work", kind, folder, size, count]
    processes = [
        subprocess.Popen(map(str, [*command, rank, port]), stdout=subprocess.PIPE, text=True)
        for rank in range(count)
    ]
    return np.max([json.loads(x.communicate()[0].splitlines()[-1]) for x in processes], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs=6, help=argparse.SUPPRESS)
    if task := parser.parse_args().work:
        work(task[0], Path(task[1]), *map(int, task[2:]))
        return
    found = {}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            make_files(Path(folder), size)
            found[size] = [run(kind, Path(folder), size, count) for kind, count in CASES]
    small, large = found.values()
    print(f"N = {SIZES[1]}; the growth is over N = {SIZES[0]}")
    for (kind, count), before, (load, save, load_time, save_time) in zip(
        CASES, small, large, strict=True
    ):
        matrix = 8 * SIZES[1] ** 2
        print(
            f"{kind}, {count} process(es): {load / matrix:.2f} shards a device to load and "
            f"{save / matrix:.2f} to save, in {load_time:.2f} and {save_time:.2f} s; memory grows "
            f"{(load + save) / before[:2].sum():.1f} times, and time "
            f"{(load_time + save_time) / before[2:].sum():.1f}"
        )


if __name__ == "__main__":
    main()
