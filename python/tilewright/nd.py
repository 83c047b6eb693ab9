"""Arrays on the host or a GPU, which need no other library."""

from .runtime.devices import Device, cpu, cuda, device
from .runtime.ndarray import NDArray, array, empty, from_dlpack

__all__ = ["Device", "NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack"]
