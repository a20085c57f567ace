"""One of two processes, which read and write the same files. Usage: files.py FOLDER"""

import sys
from pathlib import Path

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import zarr

import jaxmg
from jaxmg import ShardedMatrix

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.recorder import Recorder

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize()
folder, rank = Path(sys.argv[1]), jax.process_index()
whole = np.load(folder / "a.npy")
own_rows = slice(2 * -(-len(whole) // 4)) if rank == 0 else slice(2 * -(-len(whole) // 4), None)

with h5py.File(folder / "a.h5") as file:
    source = Recorder(file["a"])
    a = ShardedMatrix.from_source(source)
assert source.visits[own_rows].all()
assert source.visits.sum() == whole[own_rows].size

lower = jaxmg.distribute(jnp.linalg.cholesky, min_size=8)(a)
for target in (np.load(folder / "lower.npy", "r+"), zarr.open_array(folder / "lower.zarr")):
    lower.write(target)
    np.testing.assert_allclose(target[:], np.linalg.cholesky(whole), atol=1e-13)


def fails_in_the_last(error):
    return pytest.raises(error) if rank else pytest.raises(RuntimeError, match="Another process")


with fails_in_the_last(OSError):
    ShardedMatrix.from_source(Recorder(whole, fails_at=(-1, 0)))
with fails_in_the_last(ValueError):
    ShardedMatrix.from_source(whole[0] if rank else whole)
with pytest.raises(ValueError, match="different shapes"):
    ShardedMatrix.from_source(whole[rank:])
target = Recorder(np.zeros((len(whole) + rank, len(whole))))
with fails_in_the_last(ValueError):
    lower.write(target)
assert not target.visits.any()
with fails_in_the_last(OSError):
    lower.write(Recorder(np.zeros_like(whole), fails_at=(-1, 0)))
with (
    h5py.File(folder / f"{rank}.h5", "w") as file,
    pytest.raises(ValueError, match="would corrupt"),
):
    lower.write(file.create_dataset("lower", lower.shape, lower.dtype))
with pytest.raises(ValueError, match="passed different arrays"):
    jaxmg.linalg.multi_dot([lower, whole + rank])
print("passed")
