"""Kernels as custom operators of PyTorch, which `torch.compile` and autograd understand. Importing this imports it."""

import hashlib
import inspect
import itertools
import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._core import ArgumentError, ParameterSpec
from ._jit import Eager, Factory, JITFunction
from ._shapes import output_shapes
from .kernel import JITKernel
from .language.dtypes import dtype

__all__ = ["CustomOp", "custom_op"]

Source = JITKernel | Factory | Eager
Values = Mapping[str, Any]

_DTYPE_PREFIX = "tilewright.language."
_serial_numbers = itertools.count()


def _schema_type(spec: ParameterSpec, position: int) -> str:
    if spec.is_tensor:
        return f"Tensor(a{position}!)" if spec.written else "Tensor" if spec.touched else "Tensor?"
    return "float" if "float" in spec.storage_type else "bool" if spec.storage_type == "bool" else "SymInt"


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return () if result is None else tuple(result) if isinstance(result, list | tuple) else (result,)


def _recordable(value: Any) -> Any:
    """A graph holds only plain values, so one of our dtypes goes through it as text."""
    return _DTYPE_PREFIX + value.name if type(value) is dtype else value


def _constant(value: Any) -> Any:
    """A compile-time argument. Reading a symbolic number makes `torch.compile` keep a graph for each of its values."""
    if type(value) is str and value.startswith(_DTYPE_PREFIX):
        return dtype(value.removeprefix(_DTYPE_PREFIX))
    if type(value) in (tuple, list, torch.Size) or isinstance(value, torch.fx.immutable_collections.immutable_list):
        return (tuple if isinstance(value, tuple) else list)(map(_constant, value))
    for symbolic, plain in ((torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool)):
        if isinstance(value, symbolic):
            return plain(value)
    return value


def _sizes_only(value: Any) -> Any:
    """A tensor that is being traced has no data to look at."""
    return types.SimpleNamespace(shape=value.shape, stride=value.stride) if torch.is_tensor(value) else value


class _KernelOp:
    """One compiled kernel, registered with PyTorch. It takes the kernel's inputs, and gives a tuple of its outputs."""

    def __init__(self, kernel: JITKernel) -> None:
        self._kernel, self._signature = kernel, kernel._signature
        specs, name = self._signature.parameters, self._signature.name
        self._inputs = {k: spec for k, spec in enumerate(specs) if k not in kernel.out_idx}
        self._outputs = [specs[k] for k in kernel.out_idx]
        self.input_names = [spec.name for spec in self._inputs.values()]
        self.output_names = [spec.name for spec in self._outputs]
        if kernel.prim_func.pointers:
            raise TypeError(f"{name} takes a T.ptr, so PyTorch cannot know what it reads and writes; take a tensor")
        if not any(spec.is_tensor for spec in self._inputs.values()):
            raise TypeError(f"{name} takes no tensor, which a custom operator needs; pass its output in instead")

        arguments = ", ".join(f"{_schema_type(spec, k)} a{k}" for k, spec in self._inputs.items())
        schema = f"({arguments}) -> ({', '.join('Tensor' for _ in self._outputs)})"
        # PyTorch's cache of compiled graphs takes an operator's name to fix its schema and the types of its outputs.
        digest = hashlib.sha256(repr((schema, kernel.params, kernel.out_idx)).encode()).hexdigest()[:16]
        self._op = torch.library.custom_op(
            f"tilewright::{re.sub(r'[^A-Za-z_]', '_', name)}_{digest}_{next(_serial_numbers)}",
            self._run,
            mutates_args=[f"a{k}" for k, spec in self._inputs.items() if spec.written],
            schema=schema,
        )
        self._op.register_fake(self._fake)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if len(inputs) != len(self._inputs):
            raise ArgumentError(
                f"{self._signature.name} takes the arguments ({', '.join(self.input_names)}), but got {len(inputs)}"
            )
        return _as_tuple(self._op(*inputs))

    def _run(self, *inputs: Any) -> Any:
        result = self._kernel(*inputs)
        return tuple(result) if type(result) is list else result

    def _fake(self, *inputs: Any) -> Any:
        shapes = output_shapes(self._signature, dict(zip(self._inputs, inputs, strict=True)), self._kernel.out_idx)
        like = next(filter(torch.is_tensor, inputs))
        made = tuple(
            like.new_empty(shape, dtype=getattr(torch, spec.storage_type))
            for spec, shape in zip(self._outputs, shapes, strict=True)
        )
        return made if len(made) > 1 else made[0] if made else None

    def set_backward(self, backward: "_Backward", constants: Values) -> None:
        if written := [spec.name for spec in self._inputs.values() if spec.written]:
            raise TypeError(
                f"{self._signature.name} writes to its argument '{written[0]}', so it cannot have a backward; make "
                "that an output"
            )

        def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            values = dict(zip(self.input_names + self.output_names, (*inputs, *_as_tuple(output)), strict=True))
            wanted = {name: values[name] for name in backward.parameters(constants) if name in values}
            ctx.scalars = {name: value for name, value in wanted.items() if not torch.is_tensor(value)}
            ctx.tensor_names = [name for name in wanted if name not in ctx.scalars]
            ctx.save_for_backward(*(wanted[name] for name in ctx.tensor_names))

        def differentiate(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            values = {**constants, **ctx.scalars, **dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))}
            for name, gradient in zip(self.output_names, gradients, strict=True):
                # That of a sum, for one, arrives with strides of zero.
                values[f"d{name}"] = None if gradient is None else gradient.contiguous()
            results = backward(values)
            needs = list(zip(self.input_names, ctx.needs_input_grad, strict=True))
            for name, needed in needs:
                if needed and f"d{name}" not in results:
                    raise RuntimeError(
                        f"'{name}' requires a gradient, but the backward of {self._signature.name} gives no 'd{name}', "
                        f"only {list(results)}"
                    )
            return tuple(results[f"d{name}"] if needed else None for name, needed in needs)

        self._op.register_autograd(differentiate, setup_context=save)


def _arguments_for(function: Callable[..., Any], values: Values) -> dict[str, Any]:
    return {name: values[name] for name in inspect.signature(function).parameters if name in values}


class _Backward:
    """Takes values by name, and gives gradients by name."""

    def __init__(self, backward: Callable[..., Any]) -> None:
        source = backward.source if isinstance(backward, CustomOp) else backward
        self._function = source
        self._op = CustomOp(source) if isinstance(source, JITKernel | JITFunction) else None

    def _kernel_op(self, op: "CustomOp", values: Values) -> _KernelOp:
        return op._specialise((), _arguments_for(op.source, values) if isinstance(op.source, Factory) else {})

    def parameters(self, constants: Values) -> Sequence[str]:
        if self._op is None or isinstance(self._function, Eager):
            return list(inspect.signature(self._function).parameters)
        return self._kernel_op(self._op, constants).input_names

    def __call__(self, values: Values) -> Values:
        if self._op is None:
            results = self._function(**_arguments_for(self._function, values))
            if not isinstance(results, Mapping):
                raise TypeError(f"a backward function returns a dict such as {{'dX': ...}}, not {type(results)}")
            return results
        if isinstance(self._function, Eager):
            op, inputs, _ = self._op._select(self._function, (), _arguments_for(self._function, values))
        else:
            op = self._kernel_op(self._op, values)
            if missing := [name for name in op.input_names if name not in values]:
                raise TypeError(f"the backward kernel takes '{missing[0]}', which is none of {list(values)}")
            inputs = [values[name] for name in op.input_names]
        return dict(zip(op.output_names, op(*inputs), strict=True))


_custom_ops: dict[str, "CustomOp"] = {}


@torch.compiler.allow_in_graph
def _call(name: str, args: Sequence[Any], kwargs: Values, inputs: Sequence[Any]) -> Any:
    """Dynamo records this call without looking inside. Later stages run it, and so meet the kernel's operator.

    It is one function for all kernels because Dynamo's guards do not tell closures apart.
    """
    custom = _custom_ops[name]
    container = None
    if isinstance(custom.source, Eager):
        op, inputs, container = custom._select(custom.source, args, kwargs)
    else:
        op = custom._specialise(args, kwargs)
    outputs = op(*inputs)
    if container is not None:
        return container(outputs)
    return list(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


class CustomOp:
    """What `custom_op` gives. It is called just as its `source` is."""

    def __init__(self, source: object, backward: Callable[..., Any] | None = None) -> None:
        if not isinstance(source, Source):
            raise TypeError(
                f"a custom operator is made of a kernel or a tilewright.jit function, not of {source!r}; for a tuned "
                "function, use the kernel that its `compile` gives"
            )
        self.source: Source = source
        self._backward = None if backward is None else _Backward(backward)
        self._ops: dict[JITKernel, _KernelOp] = {}
        self._is_factory, self._is_eager = isinstance(source, Factory), isinstance(source, Eager)
        if isinstance(source, JITKernel):
            self._op_for(source, {})
        self._name = str(next(_serial_numbers))
        _custom_ops[self._name] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = tuple(_recordable(value) for value in args)
        kwargs = {name: _recordable(value) for name, value in kwargs.items()}
        if self._is_factory:
            return lambda *inputs: _call(self._name, args, kwargs, inputs)
        if self._is_eager:
            return _call(self._name, args, kwargs, ())
        if kwargs:
            raise ArgumentError("a kernel's arguments are positional")
        return _call(self._name, (), {}, args)

    def _op_for(self, kernel: JITKernel, constants: Values) -> _KernelOp:
        if kernel not in self._ops:
            op = _KernelOp(kernel)
            if self._backward is not None:
                op.set_backward(self._backward, constants)
            self._ops.setdefault(kernel, op)
        return self._ops[kernel]

    def _specialise(self, args: Sequence[Any], kwargs: Values) -> _KernelOp:
        """The operator of a kernel, or that of a factory for these compile-time arguments."""
        if isinstance(self.source, JITKernel):
            return self._ops[self.source]
        args, kwargs = _constant(tuple(args)), {name: _constant(value) for name, value in kwargs.items()}
        return self._op_for(self.source.compile(*args, **kwargs), self.source.arguments(*args, **kwargs))

    def _select(self, eager: Eager, args: Sequence[Any], kwargs: Values) -> tuple[_KernelOp, list[Any], type | None]:
        """The operator for a call of an eager function, its inputs, and the container of its outputs."""
        given = eager.arguments(*args, **kwargs)
        constants = {name: _constant(value) for k, (name, value) in enumerate(given.items()) if k not in eager.run_time}
        selected = eager.select(tuple(constants.get(name, _sizes_only(value)) for name, value in given.items()))
        values = list(given.values())
        return self._op_for(selected.kernel, constants), [values[k] for k in selected.inputs], selected.container


def custom_op(source: Source | None = None, *, backward: Callable[..., Any] | None = None) -> Any:
    """Makes a kernel, a factory or an eager function usable inside `torch.compile`. It may be used as a decorator.

    `backward` is another of those, or a plain function. Its parameters are filled by name from the parameters and
    outputs of `source`, with `dY` for the gradient of the output `Y`. It gives that of the input `X` as its output
    `dX`; a plain function returns a dict of them.
    """
    if source is None:
        return lambda decorated: CustomOp(decorated, backward)
    return CustomOp(source, backward)
