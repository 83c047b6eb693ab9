"""Where programs also look for modules of graphs."""

from . import transform
from .relay import IRModule, TensorType

__all__ = ["IRModule", "TensorType", "transform"]
