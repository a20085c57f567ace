"""Work-arounds for faults and limits of JAX and XLA, within a device's program."""
