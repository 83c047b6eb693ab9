"""What a call needs from each array library. No library is imported until one of its arrays arrives."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the names of bfloat16 and the 8-bit floats)
import numpy as np

from ._core import ArgumentError


class ArrayLibrary(NamedTuple):
    to_dlpack: Callable[[Any], object]
    """Gives a DLPack capsule, whose data is ready on the current stream."""
    empty: Callable[[list[int], str, int | None], Any]
    """Takes a shape, the name of a dtype, and a CUDA device or None for the CPU."""
    current_stream: Callable[[int], int] | None = None
    """Without one, kernels run on the default stream, and a call waits for them."""
    immutable: bool = False


def _to_dlpack(array: Any) -> object:
    return array.__dlpack__()


def _numpy_empty(shape: list[int], dtype: str, device: int | None) -> Any:
    if device is not None:
        raise ArgumentError(
            "outputs on a GPU can be made only beside PyTorch, JAX or CuPy arrays; pass them in instead"
        )
    return np.empty(shape, dtype)


def _torch(torch: Any) -> ArrayLibrary:
    # Unlike `__dlpack__`, this one touches no stream and takes tensors that require gradients.
    export = torch.utils.dlpack.to_dlpack

    def to_dlpack(tensor: Any) -> object:
        if tensor.is_neg():
            raise BufferError("it is a negated view; pass tensor.resolve_neg()")
        return export(tensor)

    def empty(shape: list[int], dtype: str, device: int | None) -> Any:
        where = "cpu" if device is None else torch.device("cuda", device)
        return torch.empty(shape, dtype=getattr(torch, dtype), device=where)

    # Builds of PyTorch without CUDA lack this function.
    return ArrayLibrary(to_dlpack, empty, getattr(torch._C, "_cuda_getCurrentRawStream", None))


def _cupy(cupy: Any) -> ArrayLibrary:
    def empty(shape: list[int], dtype: str, device: int | None) -> Any:
        with cupy.cuda.Device(device):
            return cupy.empty(shape, dtype)

    return ArrayLibrary(
        lambda array: array.__dlpack__(stream=-1), empty, lambda device: cupy.cuda.get_current_stream(device).ptr
    )


def _jax(jax: Any) -> ArrayLibrary:
    def empty(shape: list[int], dtype: str, device: int | None) -> Any:
        where = jax.local_devices(backend="cpu")[0] if device is None else jax.local_devices(backend="cuda")[device]
        return jax.numpy.empty(shape, dtype, device=where)

    return ArrayLibrary(_to_dlpack, empty, immutable=True)


def library_of(kind: type) -> ArrayLibrary | None:
    """None if the type's objects are not arrays. NumPy, and any other source of DLPack, gets NumPy outputs."""
    for module_name, type_name, adapt in (
        ("torch", "Tensor", _torch),
        ("cupy", "ndarray", _cupy),
        ("jax", "Array", _jax),
    ):
        module = sys.modules.get(module_name)
        if module is not None and issubclass(kind, getattr(module, type_name)):
            return adapt(module)
    is_array = hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)
    return ArrayLibrary(_to_dlpack, _numpy_empty) if is_array else None


def default_array_type(on_cuda: bool) -> type:
    """The kind of array to make where no input sets an example."""
    if not on_cuda:
        return np.ndarray
    try:
        import torch
    except ImportError:
        raise ArgumentError(
            "with no input array, tensors on a GPU are made by PyTorch, which is not installed"
        ) from None
    return torch.Tensor
