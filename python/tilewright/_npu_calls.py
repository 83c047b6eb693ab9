"""Where a call of an NPU program differs from its declared parameters: workspaces, and shapes that are upper bounds."""

import functools
from collections.abc import Sequence
from typing import Any

from . import _core
from .kernel import JITKernel, Traced, _positions, params_of
from .language.functions import PrimFunc

Positions = int | Sequence[int] | None


def without_workspaces(func: PrimFunc | Traced, out_idx: Positions, workspace_idx: Positions) -> tuple[Any, Positions]:
    """The function that allocates those parameters itself, and where its outputs then are."""
    if workspace_idx is None:
        return func, out_idx
    if not isinstance(func, PrimFunc):
        raise TypeError(f"workspace_idx needs a function decorated with @T.prim_func, but got {func!r}")
    outputs = _core.output_positions(func.function, _positions(out_idx))
    try:
        workspaces = _core.output_positions(func.function, _positions(workspace_idx))
    except (TypeError, _core.CompileError) as error:
        raise type(error)(str(error).replace("out_idx", "workspace_idx").replace("outputs", "workspaces")) from None
    if both := set(outputs) & set(workspaces):
        raise ValueError(f"parameter {min(both)} of '{func.name}' is in both out_idx and workspace_idx")
    kept = [position for position in range(len(func.params)) if position not in workspaces]
    function = _core.with_workspaces(func.function, workspaces)
    return PrimFunc(function, tuple(func.params[position] for position in kept)), [kept.index(k) for k in outputs]


def has_upper_bounds(func: Traced) -> bool:
    """Only a program that is told a size at run time can be meant for arrays smaller than it declares."""
    if not isinstance(func, PrimFunc) or not func.function.is_npu:
        return False
    return any(param.shape is None and "int" in param.dtype for param in params_of(func))


class BoundedKernel(JITKernel):
    """Also takes arrays that are shorter than declared in their first dimension that is not 1.

    Such a call runs a second kernel, which clips its accesses to the arrays that it is given.
    """

    def __init__(self, func: Any, out_idx: Positions, *options: Any) -> None:
        super().__init__(func, out_idx, *options)
        inputs = [(k, param.shape or ()) for k, param in enumerate(self.params) if k not in self.out_idx]
        self._bounds = [(k, shape, next((d for d, n in enumerate(shape) if n != 1), None)) for k, shape in inputs]
        outputs = self.out_idx

        @functools.cache
        def clipping(dimensions: tuple[tuple[int, int], ...]) -> JITKernel:
            return JITKernel(PrimFunc(_core.with_open_sizes(func.function, dimensions), func.params), outputs, *options)

        self._clipping = clipping

    def __call__(self, *args: object) -> Any:
        short = []
        for (position, declared, axis), array in zip(self._bounds, args, strict=False):
            shape = getattr(array, "shape", ())
            if axis is not None and len(shape) == len(declared):
                bound = declared[axis]
                if isinstance(bound, int) and shape[axis] < bound:
                    short.append((position, axis))
        return self._clipping(tuple(short))(*args) if short else super().__call__(*args)
