"""Faults that would make the time model flatter the library."""

from planted.fault import Fault

FAULTS = {
    "collective-waits-for-no-one": Fault(
        "benchmarks/model/timeline.py",
        "idle = np.maximum(transfer.ready - now, 0)",
        "idle = 0",
        "test_time_model.py::test_devices_wait_for_whichever_is_late_at_each_step",
    ),
    "handler-keeps-its-first-descriptor": Fault(
        "benchmarks/model/dry_run.py",
        "if descriptor.size:",
        "if descriptor.size and not self._memory[self._counts[0] - 1].any():",
        "test_time_model.py::test_each_device_makes_the_calls_of_a_real_run",
    ),
}
