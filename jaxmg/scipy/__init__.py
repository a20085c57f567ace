"""The counterpart of ``jax.scipy``."""

from jaxmg.scipy import linalg

__all__ = ["linalg"]
