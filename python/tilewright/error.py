"""The base of the core's errors, by TVM's path."""

from ._core import TVMError

__all__ = ["TVMError"]
