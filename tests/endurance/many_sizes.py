"""A loop over sizes whose programs take more memory mappings in all than Linux grants.

Usage: many_sizes.py [mappings to take beforehand, which shortens the run]
"""

import itertools
import mmap
import sys

import jax
import numpy as np

import jaxmg
from jaxmg._core.compiled import count_mappings, mapping_limit
from support.devices import line
from support.matrices import hermitian
from support.ratios import assert_eigenpairs

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)

taken = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 0)]
counts = [count_mappings()]
for size in itertools.count(130, 2):
    a = hermitian(size)
    assert_eigenpairs(a, *jaxmg.syevd(a, mesh=line(2), backend="xla"))
    counts.append(count_mappings())
    print(f"N = {size}: {counts[-1]} mappings", flush=True)
    assert counts[-1] < mapping_limit()
    if counts[0] + np.diff(counts).clip(0).sum() > 1.05 * mapping_limit():
        break
print(f"{len(counts) - 1} sizes, and at most {max(counts)} mappings at once")
