"""What things cost on an H100 SXM in float64. These are assumptions, in three sets.

Only a measurement on a card may change them. Times are in seconds, and rates are for one second.
"""

from typing import NamedTuple


class Prices(NamedTuple):
    name: str
    gemm_flops: float  # the rate of a large product
    memory_bytes: float  # the rate of the card's memory
    multiprocessor_bytes: float  # the rate at which one multiprocessor loads
    gemm_splits: int  # the most parts into which cuBLAS splits a long sum
    call: float  # a launch or a library call from a handler
    xla_launch: float  # a launch by XLA
    wait: float  # the host waits for the card, and then queues more
    grid_barrier: float  # in a cooperative kernel, such as a column of the panel QR
    chase_step: float  # the chase of order N takes 2 N of them
    collective: float  # the latency of one within a host; twice that between hosts
    host_bytes: float  # the bytes of an all-reduce over its time, within a host
    hosts_bytes: float  # the same over all the GPUs of two hosts
    network_card_bytes: float  # each GPU has one
    sweep_cycles: float  # for each reflector of the sweeps, without tensor cores
    sweep_efficiency: float  # the sweeps' share of the peak of the tensor cores
    lu_column: float  # for each column of cuSOLVER's LU of a panel
    lu_entry: float  # and for each entry
    trsm_flops: float  # the rate of a triangular solve with a tile
    leaf: float  # cuSOLVER's eigensolver at order 1024
    host_deflation: float  # a core of the host deflates a complex window of order 256
    multiprocessors: int = 132


FAST = Prices(
    name="fast",
    gemm_flops=60e12,
    memory_bytes=3.0e12,
    multiprocessor_bytes=60e9,
    gemm_splits=64,
    call=2.5e-6,
    xla_launch=2e-6,
    wait=10e-6,
    grid_barrier=2.5e-6,
    chase_step=2.2e-6,
    collective=20e-6,
    host_bytes=260e9,
    hosts_bytes=230e9,
    network_card_bytes=48e9,
    sweep_cycles=50,
    sweep_efficiency=0.90,
    lu_column=3e-6,
    lu_entry=5e-11,
    trsm_flops=30e12,
    leaf=9.3e-3,
    host_deflation=0.07,
)
MID = Prices(
    name="mid",
    gemm_flops=54e12,
    memory_bytes=2.7e12,
    multiprocessor_bytes=45e9,
    gemm_splits=16,
    call=4e-6,
    xla_launch=3e-6,
    wait=20e-6,
    grid_barrier=3.5e-6,
    chase_step=3.5e-6,
    collective=35e-6,
    host_bytes=210e9,
    hosts_bytes=170e9,
    network_card_bytes=42e9,
    sweep_cycles=68,
    sweep_efficiency=0.75,
    lu_column=4e-6,
    lu_entry=1e-10,
    trsm_flops=18e12,
    leaf=12e-3,
    host_deflation=0.1,
)
SLOW = Prices(
    name="slow",
    gemm_flops=46e12,
    memory_bytes=2.3e12,
    multiprocessor_bytes=35e9,
    gemm_splits=1,
    call=6e-6,
    xla_launch=5e-6,
    wait=40e-6,
    grid_barrier=5.5e-6,
    chase_step=6e-6,
    collective=60e-6,
    host_bytes=170e9,
    hosts_bytes=90e9,
    network_card_bytes=22e9,
    sweep_cycles=110,
    sweep_efficiency=0.55,
    lu_column=6e-6,
    lu_entry=2.5e-10,
    trsm_flops=9e12,
    leaf=16e-3,
    host_deflation=0.2,
)

# These are the same in all sets.
CLOCK = 1.85e9  # cycles
SCALAR_FLOPS = 12e12  # outside products
SECULAR_FLOPS = 300  # for each pole of each root
PANEL_QR = 20e-6  # beside its barriers
CHOLESKY_COLUMN = 7e-4 / 1024  # of a tile in cuSOLVER
SERIAL_PART = 1e-4  # of a triangular solve with a tile, or of a tile's row swaps
SWAP_BYTES = 288  # what a swap costs in each column, as its two rows lie anywhere
DEPENDENT_LOAD = 0.15e-6  # in a kernel of one thread or warp
HIDDEN_SHARE = 0.25  # of its time, a collective takes from the work beside it
# A Zen 5 core took 15, 27 and 97 ms to deflate complex windows of order 96, 160 and 256.
DEFLATION_EXPONENT, REAL_SHARE_ON_THE_HOST = 2.2, 0.35
GPUS_PER_HOST = 8


class UnpricedError(Exception):
    """The program does something for which the model has no price."""
