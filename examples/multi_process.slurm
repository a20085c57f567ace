#!/usr/bin/env bash
# From the clone, with jaxmg installed in the active environment: sbatch examples/multi_process.slurm
#SBATCH --job-name=jaxmg
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=00:15:00

# A process per GPU. JAX picks each one's GPU itself, so every task must see all of its node's.
srun --kill-on-bad-exit python examples/multi_process.py --size 65536
