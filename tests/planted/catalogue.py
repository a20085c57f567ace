"""All the planted faults, by name."""

from planted import (
    in_algorithms,
    in_benchmarks,
    in_cpu_kernels,
    in_cuda_kernels,
    in_general,
    in_launch,
    in_partial,
    in_programs,
    in_routines,
)

MODULES = (
    in_programs,
    in_launch,
    in_routines,
    in_general,
    in_partial,
    in_algorithms,
    in_cpu_kernels,
    in_cuda_kernels,
    in_benchmarks,
)
FAULTS = {name: fault for module in MODULES for name, fault in module.FAULTS.items()}
