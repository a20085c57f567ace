"""Loads the compiled extension."""

import functools
import importlib
from types import ModuleType

import jaxlib.version
from packaging.version import Version


@functools.cache
def extension() -> ModuleType:
    """The module ``jaxmg._native``, once its handlers are known to be safe to register."""
    try:
        native = importlib.import_module("jaxmg._native")
    except ModuleNotFoundError as error:
        raise ImportError(
            "jaxmg was imported from a source folder, which has no compiled extension. Start "
            "Python in another folder, or install the clone with `pip install -e .`."
        ) from error
    # Registering a handler built against newer headers takes JAX's whole backend down.
    if Version(jaxlib.version.__version__).release < Version(native.jaxlib_version).release:
        raise ImportError(
            f"jaxmg was built against jaxlib {native.jaxlib_version} and cannot run on the older "
            f"jaxlib {jaxlib.version.__version__}. Reinstall jaxmg, or upgrade JAX."
        )
    return native
