"""The shapes of a kernel's outputs, for sizes that may be symbolic.

The runtime does this for integers, and checks every call. This leaves the checks to it and uses only Python's
operators, so that a tracer such as `torch.compile` can follow it.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._core import ArgumentError, Formula, FormulaKind, ParameterSpec, Signature


def _truncated(a: Any, b: Any) -> Any:
    return -(-a // b) if (a < 0) != (b < 0) else a // b


_OPERATIONS: dict[FormulaKind, Callable[..., Any]] = {
    FormulaKind.Cast: lambda a: a,
    FormulaKind.Add: operator.add,
    FormulaKind.Sub: operator.sub,
    FormulaKind.Mul: operator.mul,
    FormulaKind.FloorDiv: operator.floordiv,
    FormulaKind.FloorMod: operator.mod,
    FormulaKind.TruncDiv: _truncated,
    FormulaKind.TruncMod: lambda a, b: a - b * _truncated(a, b),
    FormulaKind.Min: min,
    FormulaKind.Max: max,
    FormulaKind.Equal: lambda a, b: 1 if a == b else 0,
    FormulaKind.Less: lambda a, b: 1 if a < b else 0,
    FormulaKind.BitAnd: operator.and_,
    FormulaKind.BitOr: operator.or_,
    FormulaKind.BitXor: operator.xor,
    FormulaKind.ShiftLeft: operator.lshift,
    FormulaKind.ShiftRight: operator.rshift,
}


def _evaluate(formula: Formula, slots: Mapping[int, Any]) -> Any:
    kind, operands = formula.kind, formula.operands
    if kind == FormulaKind.Constant:
        return formula.value
    if kind == FormulaKind.Slot:
        return slots[formula.value]
    if kind == FormulaKind.Select:
        return _evaluate(operands[1 if _evaluate(operands[0], slots) else 2], slots)
    return _OPERATIONS[kind](*(_evaluate(operand, slots) for operand in operands))


def _is_packed_axis(spec: ParameterSpec, axis: int) -> bool:
    return spec.is_packed and axis == len(spec.shape) - 1


def _evidence(signature: Signature, inputs: Mapping[int, Any]) -> Iterator[tuple[Formula, Any]]:
    """Formulas with their values, the most telling first."""
    tensors = [(spec, inputs[k]) for k, spec in enumerate(signature.parameters) if inputs.get(k) is not None]
    for spec, tensor in tensors:
        for axis, formula in enumerate(spec.shape):
            if tensor.ndim != len(spec.shape):
                raise ArgumentError(
                    f"{signature.name}: argument '{spec.name}' must have rank {len(spec.shape)}, but has {tensor.ndim}"
                )
            yield formula, tensor.shape[axis] * (2 if _is_packed_axis(spec, axis) else 1)
    for spec, tensor in tensors:
        for axis, formula in enumerate(spec.strides):
            yield formula, tensor.stride(axis) * (2 if spec.is_packed and not _is_packed_axis(spec, axis) else 1)


def _solve_one(evidence: list[tuple[Formula, Any]], symbols: range, slots: dict[int, Any]) -> bool:
    for formula, value in evidence:
        unknown = [slot for slot in symbols if slot not in slots and formula.reads(slot)]
        if len(unknown) == 1 and formula.is_linear_in(unknown[0]):
            at_zero, at_one = (_evaluate(formula, slots | {unknown[0]: trial}) for trial in (0, 1))
            if at_one != at_zero:
                slots[unknown[0]] = (value - at_zero) // (at_one - at_zero)
                return True
    return False


def output_shapes(signature: Signature, inputs: Mapping[int, Any], outputs: list[int]) -> list[list[Any]]:
    """`inputs` has the argument at each position but those of `outputs`."""
    parameters = signature.parameters
    symbols = range(len(parameters), len(parameters) + signature.symbol_count)
    slots = {position: value for position, value in inputs.items() if not parameters[position].is_tensor}
    evidence = list(_evidence(signature, inputs))
    while _solve_one(evidence, symbols, slots):
        pass

    def extent(spec: ParameterSpec, axis: int) -> Any:
        formula = spec.shape[axis]
        if any(slot not in slots and formula.reads(slot) for slot in symbols):
            raise ArgumentError(f"{signature.name}: no input gives the size {formula.text} of '{spec.name}'")
        size = _evaluate(formula, slots)
        return (size + 1) // 2 if _is_packed_axis(spec, axis) else size

    return [[extent(parameters[k], axis) for axis in range(len(parameters[k].shape))] for k in outputs]
