"""Ready kernels, written in the tile language. Each function takes arrays and returns new ones.

A function runs where its arrays are, or on `target` if that is given, and compiles when it first meets new widths or
types. Batches and lengths are read at each call.
"""

from . import online_softmax
from .attention import attention
from .attention_backward import attention_backward
from .decode import mla_decode, paged_decode
from .norms import layer_norm, rms_norm, softmax
from .products import gated_matmul, grouped_matmul, matmul
from .quantized import block_scaled_matmul, int4_matmul
from .rotary import rope

__all__ = [
    "attention",
    "attention_backward",
    "block_scaled_matmul",
    "gated_matmul",
    "grouped_matmul",
    "int4_matmul",
    "layer_norm",
    "matmul",
    "mla_decode",
    "online_softmax",
    "paged_decode",
    "rms_norm",
    "rope",
    "softmax",
]
