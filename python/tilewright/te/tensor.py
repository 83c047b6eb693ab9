"""Tensors and operations, by TVM's path."""

from .nodes import ComputeOp, ExternOp, Operation, PlaceholderOp, ScanOp, Tensor, TensorSlice

__all__ = ["ComputeOp", "ExternOp", "Operation", "PlaceholderOp", "ScanOp", "Tensor", "TensorSlice"]
