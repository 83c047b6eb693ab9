"""Targets as objects, for tensor expressions and graphs."""

from . import codegen
from .target import Target, cuda

__all__ = ["Target", "codegen", "cuda"]
