"""Ready kernels, written in the tile language. Each function takes arrays and returns new ones.

A function runs where its arrays are, or on `target` if that is given, and compiles when it first meets new widths or
types. Batches and lengths are read at each call.
"""

from .attention import attention
from .attention_backward import attention_backward
from .decode import mla_decode, paged_decode

__all__ = ["attention", "attention_backward", "mla_decode", "paged_decode"]
