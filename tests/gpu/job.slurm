#!/usr/bin/env bash
# From the clone: sbatch tests/gpu/job.slurm
#SBATCH --job-name=jaxmg-gpu-test
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=00:30:00

# One task sees all the GPUs. On a node without a network, PYTHON must have GPU JAX, pybind11 and
# scikit-build-core.
make gpu-test gpu-bench
