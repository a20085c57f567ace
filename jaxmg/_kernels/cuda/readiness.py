"""Makes GPUs ready for the CUDA forms, and finds out, with all processes, whether they work.

This happens while the first call is traced. So every device has its handles and modules before
any device enters a collective. Making them during a collective can deadlock the driver.
"""

import functools
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from jaxmg._core.extension import extension
from jaxmg._core.numerics import standard_promotion
from jaxmg._core.nvidia import LibraryError
from jaxmg._kernels.cuda import build, library, self_test

Devices = tuple[jax.Device, ...]

_lock = threading.Lock()


def obstacle(mesh: Mesh | AbstractMesh, platform: str, dtype: np.dtype) -> str | None:
    """Why the CUDA forms cannot run on a mesh, or None if they can."""
    present = _present(platform)
    devices = _devices_behind(mesh, present)
    if not _own(devices):  # the program is compiled here, to run elsewhere
        return None
    with _lock:
        found = _obstacle(devices, platform, dtype)
    if found and _may_hide_processes(mesh, present):
        raise RuntimeError(
            f"jaxmg's CUDA kernels cannot run: {found}\nUnder jit or shard_map, any other "
            "processes of this mesh are hidden and cannot be told. Use jaxmg.kernel_form('lax') "
            "in all of them."
        )
    return found


def has_a_process_for_each(mesh: Mesh | AbstractMesh, platform: str) -> bool:
    """Whether this job can fill the mesh, and no process has two devices. All find the same."""
    present = _present(platform)
    return mesh.size <= len(present) == len({device.process_index for device in present})


def all_load_eagerly(mesh: Mesh | AbstractMesh, platform: str) -> bool:
    """Whether all processes of a mesh with no `obstacle` are known to load modules eagerly."""
    present = _present(platform)
    devices = _devices_behind(mesh, present)
    if not _own(devices) or _may_hide_processes(mesh, present):
        return False
    if _own(devices) == devices:
        return extension().cuda.loads_eagerly()
    with _lock:
        return not _any_loads_lazily(devices)


@functools.cache
def _any_loads_lazily(devices: Devices) -> bool:
    def ask() -> bool:
        with jax.transfer_guard("allow"), jax.disable_jit(False):
            return _any_failed(devices, not extension().cuda.loads_eagerly())

    with ThreadPoolExecutor(1) as pool:  # outside the caller's trace
        return pool.submit(ask).result()


def _present(platform: str) -> Devices:
    try:
        return tuple(jax.devices(platform))
    except RuntimeError:
        return ()


def _devices_behind(mesh: Mesh | AbstractMesh, present: Devices) -> Devices:
    """The devices that a mesh may stand for. A single one meets no collective, so any will do."""
    if isinstance(mesh, Mesh):
        return tuple(filter(set(mesh.devices.flat).__contains__, present))
    if mesh.size >= len(present):
        return present if mesh.size == len(present) else ()
    return _own(present)[: 1 if mesh.size <= 1 else None]


def _may_hide_processes(mesh: Mesh | AbstractMesh, present: Devices) -> bool:
    """Even a mesh that this process could fill alone may have a device of each process."""
    is_part = isinstance(mesh, AbstractMesh) and 1 < mesh.size < len(present)
    return is_part and _own(present) != present


def _own(devices: Devices) -> Devices:
    return tuple(device for device in devices if device.process_index == jax.process_index())


@functools.cache
def _obstacle(devices: Devices, platform: str, dtype: np.dtype) -> str | None:
    remarks: list[str] = []

    def find() -> str | None:
        with (
            jax.enable_x64(True),
            jax.transfer_guard("allow"),
            jax.disable_jit(False),
            jax.debug_nans(False),
            jax.debug_infs(False),
            standard_promotion(),
        ):
            own = _own_obstacle(_own(devices), platform, dtype, remarks)
            if _own(devices) == devices or not _any_failed(devices, own is not None):
                return own
            return own or "they failed in another process, whose warning gives the cause"

    # A new thread is outside the caller's trace, and its mesh.
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(find).result()
    # Only now, since a warning may raise, and other processes would be left in their collective.
    for remark in [] if found else remarks:
        warnings.warn(remark, RuntimeWarning, stacklevel=1)
    return found


def _own_obstacle(
    devices: Devices, platform: str, dtype: np.dtype, remarks: list[str]
) -> str | None:
    try:
        for each in {dtype, np.finfo(dtype).dtype}:
            _install(each)
        return self_test.failure(devices, platform, dtype, remarks.append)
    except LibraryError as error:
        return (
            f"{error}. Install jaxmg with its extra for your CUDA, as in `pip install '.[cuda13]'`."
        )
    except (RuntimeError, ValueError) as error:  # JAX raises either for a failed execution
        return str(error)


@functools.cache
def _install(dtype: np.dtype) -> None:
    compiler, native = library.load().compiler, extension().cuda
    for architecture in native.architectures():
        image = build.image(compiler, dtype, architecture)
        native.install_image(build.type_index(dtype), architecture, image)


def _any_failed(devices: Devices, failed: bool) -> bool:
    mesh = Mesh(np.array(devices), ("x",))
    split, whole = NamedSharding(mesh, jax.P("x")), NamedSharding(mesh, jax.P())
    own_flag = np.full(1, failed, np.int32)
    flags = jax.make_array_from_callback((len(devices),), split, lambda _: own_flag)
    return bool(jax.jit(jnp.max, out_shardings=whole)(flags))
