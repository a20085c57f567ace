"""The rule that picks the form of the kernels for a mesh."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh

from jaxmg._core.collectives import kept_apart
from jaxmg._core.platform import platform_of
from jaxmg._kernels import platforms
from jaxmg._kernels.cuda import readiness
from jaxmg._kernels.forms import Choice, chosen, switch

# For tests: CPU devices get the constants of GPUs, and run the CUDA forms behind a double.
as_on_gpus = jax.make_user_context(default_value=False)
# For tests, and for programs that are only compiled: the answer of `_may_overlap`, unless None.
assumed_overlap = jax.make_user_context(default_value=None)

_first_warning = threading.Lock()  # taken by the thread that gives it, and never released


def kernels_for(
    mesh: Mesh | AbstractMesh, dtype: np.dtype, may_use_cuda: bool = True
) -> AbstractContextManager[None]:
    """A context in which kernels are traced for these devices. It makes GPUs ready for them."""
    platform = platform_of(mesh)
    if platform == "cpu" and not as_on_gpus.value:
        return chosen(Choice(platforms.CPU, "cpu"))
    if may_use_cuda and uses_cuda_forms(mesh, dtype):
        return _on_accelerators(Choice(platforms.CUDA, "cuda", platform), mesh)
    return _on_accelerators(Choice(platforms.LAX, "lax"), mesh)


@contextmanager
def _on_accelerators(choice: Choice, mesh: Mesh | AbstractMesh) -> Iterator[None]:
    overlaps = _may_overlap(mesh, choice.form)
    constants = choice.constants._replace(sends_ahead=overlaps)
    with chosen(choice._replace(constants=constants)), kept_apart(not overlaps):
        yield


def _may_overlap(mesh: Mesh | AbstractMesh, form: str) -> bool:
    """Whether a device may call cuBLAS and cuSOLVER while it is in a collective.

    Those libraries load a kernel on first use. Loading waits for the GPU, and so for the
    collective. It also holds a lock of the driver, which another GPU's thread needs to join in.
    """
    platform = platform_of(mesh)
    if platform not in ("cuda", "cpu") or mesh.size <= 1:
        return True
    if assumed_overlap.value is not None:
        return assumed_overlap.value
    if readiness.has_a_process_for_each(mesh, platform):
        return True
    # The lax forms must work without our binding of the driver.
    return form == "cuda" and readiness.all_load_eagerly(mesh, platform)


def uses_cuda_forms(mesh: Mesh | AbstractMesh, dtype: np.dtype) -> bool:
    """Whether the CUDA forms are wanted and work on these GPUs. All their processes must ask."""
    if switch.value == "lax":
        return False
    platform = platform_of(mesh)
    if platform not in ("cuda", "cpu"):
        if switch.value == "native":
            raise RuntimeError(f"jaxmg has no native kernels for {platform}. Use the lax forms.")
        return False
    obstacle = readiness.obstacle(mesh, platform, dtype)
    if obstacle and switch.value == "native":
        raise RuntimeError(f"jaxmg's CUDA kernels cannot run: {obstacle}")
    if obstacle:
        _warn_once(obstacle)
    return obstacle is None


def _warn_once(obstacle: str) -> None:
    """Warns once in a process, since the same cause has a different text for each type."""
    if not _first_warning.acquire(blocking=False):
        return
    warnings.warn(
        f"jaxmg falls back to slower code, since the CUDA forms of its kernels cannot run: "
        f"{obstacle}\nTo do so without a warning, call it within jaxmg.kernel_form('lax').",
        RuntimeWarning,
        stacklevel=1,
    )
