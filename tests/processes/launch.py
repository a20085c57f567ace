"""Starts a job of several real processes on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WORKER = Path(__file__).with_name("worker.py")


def launch(count, *command, timeout=400):
    """Each process's exit status and output. They learn their places as they would from Slurm."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(count):
            place = {
                "SLURM_JOB_ID": "1",
                "SLURM_STEP_NODELIST": "127.0.0.1",
                "SLURM_STEP_NUM_NODES": "1",
                "SLURM_NTASKS": str(count),
                "SLURM_STEP_NUM_TASKS": str(count),
                "SLURM_PROCID": str(rank),
                "SLURM_LOCALID": str(rank),
                "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{port}",
                "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
            }
            process = subprocess.Popen(
                [sys.executable, "-P", *map(str, command)],
                env={**os.environ, **place},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        with ThreadPoolExecutor(count) as pool:
            outputs = list(pool.map(lambda p: p.communicate(timeout=timeout)[0], processes))
        return [(p.returncode, output) for p, output in zip(processes, outputs, strict=True)]


def assert_all_agree(count, *arguments, task="agree"):
    """Runs the worker's checks, whose last line must be the same on all processes."""
    digests = set()
    for code, output in launch(count, WORKER, task, *arguments):
        assert code == 0, output
        digests.update(line for line in output.splitlines() if line.startswith("digest"))
        assert "digest" in output
    assert len(digests) == 1, digests
