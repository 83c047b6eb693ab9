"""Builds native.cpp against the package, and hands it PyTorch's tensors."""

import ctypes
import pathlib
import subprocess
from collections.abc import Callable

import torch

import tilewright as tw

DTYPES = {torch.float16: 0x11002, torch.float32: 0x12002}


class Tensor(ctypes.Structure):
    """`TilewrightTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim", "dtype")),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def build(folder: pathlib.Path) -> ctypes.CDLL:
    package, path = pathlib.Path(tw.__file__).parent, folder / "native.so"
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-I{package}/include/tilewright", f"-Wl,-rpath,{package}"]
    source = pathlib.Path(__file__).with_suffix(".cpp")
    subprocess.run(["c++", *flags, source, package / "libtilewright_jit.so", "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.make_operator.restype = library.make_exported.restype = ctypes.c_void_p
    library.repeat.restype = ctypes.c_bool
    return library


def repeater(library: ctypes.CDLL, maker: str, what: object, tensors: list[torch.Tensor]) -> Callable[[int], object]:
    """A function that makes the call so many times, and gives the last of the tensors."""
    described = (Tensor * len(tensors))(
        *(
            Tensor(x.data_ptr(), 2 if x.is_cuda else 1, 0, x.ndim, DTYPES[x.dtype], (ctypes.c_int64 * x.ndim)(*x.shape))
            for x in tensors
        )
    )
    call = ctypes.c_void_p(getattr(library, maker)(what, described, len(tensors)))

    def run(times: int, _borrowed: object = described) -> torch.Tensor:
        if not library.repeat(call, times):
            raise RuntimeError("the call from C++ failed, or fell back to a general kernel")
        return tensors[-1]

    return run
