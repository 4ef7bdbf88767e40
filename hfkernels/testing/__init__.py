"""Tools for testing code that loads or publishes kernels."""

from hfkernels.testing._local_hub import LocalHub

__all__ = ["LocalHub"]
