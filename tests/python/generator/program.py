"""A generated program: its source and its arguments."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

# Each type holds every whole number up to this magnitude. Wide types stop where float32 does, to convert freely.
EXACT = {
    "float4_e2m1fn": 4,
    "int4": 7,
    "float8_e4m3fn": 16,
    "int8": 127,
    "bfloat16": 256,
    "float16": 2048,
    "int16": 2**15 - 1,
    "float32": 2**24,
    "int32": 2**24,
    "int64": 2**24,
    "float64": 2**24,
}
INPUT_BOUND = 4
FOUR_BIT_TYPES = ("float4_e2m1fn", "int4", "uint4")


def numpy_type(dtype):
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    low: int = -INPUT_BOUND
    high: int = INPUT_BOUND
    bound: int = INPUT_BOUND
    """No element is ever larger in magnitude."""
    dynamic: tuple[int, ...] = ()
    """The dimensions whose size is a symbol."""
    borrowed: dict[int, str] = field(default_factory=dict)
    """The dimensions whose size is another tensor's symbol."""
    padding: int = 0
    """Unused elements after each row."""
    skew: int = 0
    """Elements between an aligned address and the first one."""

    @property
    def strides(self):
        padded = (*self.shape[:-1], self.shape[-1] + self.padding)
        return tuple(math.prod(padded[d + 1 :]) for d in range(len(padded)))

    @property
    def is_packed(self):
        """Two elements share a byte. Such a tensor has rows of even length, and no padding or skew."""
        return self.dtype in FOUR_BIT_TYPES

    def passed_as(self):
        """The type, shape and strides of the array that a kernel takes."""
        if not self.is_packed:
            return self.dtype, self.shape, self.strides
        return "uint8", (*self.shape[:-1], self.shape[-1] // 2), (*(stride // 2 for stride in self.strides[:-1]), 1)

    def pack(self, storage):
        data = storage.view(np.uint8)
        return data[0::2] & 15 | data[1::2] << 4 if self.is_packed else data

    def unpack(self, data):
        if self.is_packed:
            data = np.stack([data & 15, data >> 4], axis=1).ravel()
        return data.view(numpy_type(self.dtype)).astype(np.float32 if self.is_packed else np.float64)

    def size_text(self, dimension):
        if dimension in self.borrowed:
            return self.borrowed[dimension]
        return f"{self.name}_{dimension}" if dimension in self.dynamic else str(self.shape[dimension])

    def annotation(self):
        shape = f"({', '.join(map(self.size_text, range(len(self.shape))))},)"
        if self.padding:
            return f'T.StridedTensor({shape}, {self.strides}, "{self.dtype}")'
        return f'T.Tensor({shape}, "{self.dtype}")'

    def storage(self, random):
        """Initial contents, with a margin after them that shows a stray write."""
        count = self.skew + self.shape[0] * self.strides[0] + self.padding + 16
        return random.integers(self.low, self.high + 1, count).astype(np.float32).astype(numpy_type(self.dtype))


@dataclass
class Program:
    seed: int
    tensors: list[Tensor] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    options: dict[str, int] = field(default_factory=dict)
    """For `pass_configs`."""

    @property
    def source(self):
        symbols = dict.fromkeys(
            tensor.size_text(d) for tensor in self.tensors for d in (*tensor.dynamic, *tensor.borrowed)
        )
        lines = [f"# pass_configs={self.options}", "import tilewright.language as T", ""]
        lines += [f'{symbol} = T.dynamic("{symbol}")' for symbol in symbols]
        lines += ["", "@T.prim_func", "def main("]
        lines += [f"    {tensor.name}: {tensor.annotation()},  # {tensor.shape}" for tensor in self.tensors]
        return "\n".join([*lines, "):", *self.body, ""])

    def storages(self):
        """One flat array for each tensor. It does not depend on which other tensors there are."""
        return [tensor.storage(np.random.default_rng([self.seed, *tensor.name.encode()])) for tensor in self.tensors]

    def memories(self):
        """The bytes of `storages`."""
        return list(map(Tensor.pack, self.tensors, self.storages()))
