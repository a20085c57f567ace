"""Kernels that work on a window of one device's data, without communication.

Each is written in ``lax``, which GPUs and TPUs run. On CPUs a native form of the same name,
from ``csrc/host``, runs instead. ``lax`` has no window of traced size, so its forms loop over
large blocks of a fixed size and mask the edges.
"""
