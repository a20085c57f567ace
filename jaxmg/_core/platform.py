"""Which kind of device a mesh has."""

import jax
from jax.sharding import AbstractMesh, Mesh

_PLATFORMS_BY_KIND = {"cpu": "cpu", "NVIDIA": "cuda", "AMD": "rocm", "TPU": "tpu"}


def platform_of(mesh: Mesh | AbstractMesh) -> str:
    """``"cpu"``, ``"cuda"``, ``"rocm"`` or ``"tpu"``. An empty mesh may not know its device."""
    device = mesh.abstract_mesh.abstract_device
    platform = getattr(device, "platform", None)  # JAX 0.10.0 has only the kind
    if platform in (None, "gpu"):
        maker = (device or jax.devices()[0]).device_kind.partition(" ")[0]
        platform = _PLATFORMS_BY_KIND.get(maker) or platform or jax.default_backend()
    return "cuda" if platform == "gpu" else platform
