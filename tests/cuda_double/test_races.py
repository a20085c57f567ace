"""Our kernels have no data race, and the search would find one."""

import shutil

import pytest

from cuda_double import double, races

pytestmark = pytest.mark.slow

# The kernel, the file, and what to replace by what.
MUTATIONS = {
    "no __syncthreads": ("ApplyGroups", "apply_groups.cuh", "__syncthreads();", ""),
    "one parcel for a late stage": (
        "ApplyBundles",
        "apply_bundles.cuh",
        "&& block % 2",
        "&& block < 0",
    ),
    "no __syncwarp": ("ChaseBulges", "chase_bulges.cuh", "__syncwarp();", ""),
    "a wait one step short": ("ChaseBulges", "chase_bulges.cuh", "step + 2", "step + 1"),
    "a relaxed flag": ("ChaseBulges", "intrinsics.cuh", "st.release", "st.relaxed"),
    "a relaxed counter": ("FactorPanel", "intrinsics.cuh", "red.release", "red.relaxed"),
}


def test_kernels_have_no_race():
    result = races.search(capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {line.split()[0] for line in result.stdout.splitlines()} == set(double.KERNELS)


IN_CI = "a relaxed counter"  # each takes a build, and this is the hardest to see


@pytest.mark.parametrize(
    ("kernel", "name", "old", "new"),
    [
        pytest.param(*mutation, id=title, marks=() if title == IN_CI else pytest.mark.full)
        for title, mutation in MUTATIONS.items()
    ],
)
def test_planted_race_is_found(tmp_path, kernel, name, old, new):
    csrc = shutil.copytree(double.CSRC, tmp_path / "csrc")
    file = csrc / "cuda/device" / name
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))
    result = races.search(csrc, [kernel], capture_output=True, text=True)
    assert result.returncode == races.RACE_STATUS, result.stdout + result.stderr
    assert "data race" in result.stderr
