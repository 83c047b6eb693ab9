"""Tensors, by their older path."""

from .te.nodes import Operation, Tensor, TensorSlice

__all__ = ["Operation", "Tensor", "TensorSlice"]
