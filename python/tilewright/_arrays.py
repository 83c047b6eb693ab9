"""What a call needs from each array library. No library is imported until one of its arrays arrives."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the names of bfloat16 and the 8-bit floats)
import numpy as np

from ._core import ArgumentError

Allocate = Callable[[tuple[int, ...]], Any]
"""Makes an uninitialised array of a shape."""


class ArrayLibrary(NamedTuple):
    to_dlpack: Callable[[Any], object]
    """Gives a DLPack capsule, whose data is ready on the current stream."""
    allocator: Callable[[str, int | None], Allocate]
    """Takes the name of a dtype, and a CUDA device or None for the CPU."""
    current_stream: Callable[[int], int] | None = None
    """Without one, kernels run on the default stream, and a call waits for them."""
    immutable: bool = False
    is_negated: Callable[[Any], bool] | None = None
    """Whether an array's values are the negatives of those in its memory, which DLPack cannot say."""
    exchange: object = None
    """DLPack's table of C functions, which does the work of `to_dlpack` and `current_stream` faster."""


def _to_dlpack(array: Any) -> object:
    return array.__dlpack__()


def _numpy_allocator(dtype: str, device: int | None) -> Allocate:
    if device is not None:
        raise ArgumentError(
            "outputs on a GPU can be made only beside nd, PyTorch, JAX or CuPy arrays; pass them in instead"
        )
    return functools.partial(np.empty, dtype=np.dtype(dtype))


@functools.lru_cache(maxsize=256)
def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def _torch(torch: Any) -> ArrayLibrary:
    def allocator(dtype: str, device: int | None) -> Allocate:
        where = torch.device("cpu") if device is None else torch.device("cuda", device)
        kind = getattr(torch, dtype)

        def empty(shape: tuple[int, ...]) -> Any:
            # PyTorch parses a size given by keyword in half the time.
            return torch.empty(size=shape, dtype=kind, device=where)

        if device is None:
            return empty
        # What Inductor's code allocates with. It passes by the dispatcher, but serves only the current device.
        direct, current_device = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
        return lambda shape: direct(shape, _row_major(shape), kind) if current_device() == device else empty(shape)

    return ArrayLibrary(
        # Unlike `__dlpack__`, this one touches no stream and takes tensors that require gradients.
        torch.utils.dlpack.to_dlpack,
        allocator,
        # Builds of PyTorch without CUDA lack this function.
        getattr(torch._C, "_cuda_getCurrentRawStream", None),
        is_negated=torch.Tensor.is_neg,
        exchange=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    )


def _cupy(cupy: Any) -> ArrayLibrary:
    def empty(dtype: str, device: int | None, shape: tuple[int, ...]) -> Any:
        with cupy.cuda.Device(device):
            return cupy.empty(shape, dtype)

    return ArrayLibrary(
        lambda array: array.__dlpack__(stream=-1),
        lambda dtype, device: functools.partial(empty, dtype, device),
        lambda device: cupy.cuda.get_current_stream(device).ptr,
    )


def _jax(jax: Any) -> ArrayLibrary:
    def allocator(dtype: str, device: int | None) -> Allocate:
        where = jax.local_devices(backend="cpu")[0] if device is None else jax.local_devices(backend="cuda")[device]
        return functools.partial(jax.numpy.empty, dtype=dtype, device=where)

    # With no stream named, JAX's export waits until the array is ready.
    return ArrayLibrary(_to_dlpack, allocator, immutable=True)


def _own(ndarray: Any) -> ArrayLibrary:
    def allocator(dtype: str, device: int | None) -> Allocate:
        return functools.partial(ndarray.empty, dtype=dtype, device="cpu" if device is None else f"cuda:{device}")

    return ArrayLibrary(lambda array: array.node.to_dlpack(), allocator, lambda device: 0)


def library_of(kind: type) -> ArrayLibrary | None:
    """None if the type's objects are not arrays. NumPy, and any other source of DLPack, gets NumPy outputs."""
    for module_name, type_name, adapt in (
        ("torch", "Tensor", _torch),
        ("cupy", "ndarray", _cupy),
        ("jax", "Array", _jax),
        ("tilewright.runtime.ndarray", "NDArray", _own),
    ):
        module = sys.modules.get(module_name)
        if module is not None and issubclass(kind, getattr(module, type_name)):
            return adapt(module)
    is_array = hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)
    return ArrayLibrary(_to_dlpack, _numpy_allocator) if is_array else None


def default_array_type(on_cuda: bool) -> type:
    """The kind of array to make where no input sets an example."""
    if not on_cuda:
        return np.ndarray
    try:
        import torch
    except ImportError:
        from .runtime.ndarray import NDArray

        return NDArray
    return torch.Tensor
