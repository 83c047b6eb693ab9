"""Models with random weights."""

from . import resnet
from .weights import create_workload

__all__ = ["create_workload", "resnet"]
