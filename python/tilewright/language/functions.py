"""The decorators `T.prim_func` and `T.macro`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from .. import _core
from ._program import Pointer, Program, declare_scalar
from ._trace import Trace, refuse, require_trace, tracing
from .memory import TensorType
from .values import Buffer, Expr

MAX_MACRO_DEPTH = 64
MAX_MACRO_CALLS = 20_000


@dataclasses.dataclass(frozen=True, eq=False)
class PrimFunc:
    """A traced function, which `tilewright.compile` takes."""

    function: _core.Function
    params: tuple[Buffer | Expr, ...]

    @property
    def name(self) -> str:
        """The name of the Python function."""
        return self.function.name

    @property
    def pointers(self) -> list[int]:
        """The positions of the `T.ptr` parameters."""
        return [index for index, param in enumerate(self.params) if isinstance(param, Pointer)]

    def for_target(self, target: _core.Target) -> "PrimFunc":
        """The function that is compiled for `target`. A tile program is the same for all."""
        return self

    def script(self) -> str:
        """The IR, as text."""
        return str(self.function)

    __str__ = script

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            f"the prim_func '{self.name}' must be compiled before it is called: tilewright.compile({self.name})"
        )


def finish(trace: Trace, params: list[Buffer | Expr]) -> PrimFunc:
    handles = [param.selection if isinstance(param, Buffer) else param.handle for param in params]
    function = trace.builder.finish(handles)
    function.is_npu = trace.is_npu
    return PrimFunc(function, tuple(params))


def _declare(program: Program, parameter: inspect.Parameter) -> Buffer | Expr:
    program.blame_parameter(parameter.name)
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or parameter.annotation is parameter.empty:
        refuse(f"the parameter '{parameter.name}' must be one value, annotated with T.Tensor(shape, dtype) or a dtype")
    if parameter.default is not parameter.empty:
        refuse(f"the parameter '{parameter.name}' cannot have a default: each call of the kernel passes it")
    try:
        annotation = program.annotation(parameter)
    except NameError as error:
        refuse(
            f"the annotation of '{parameter.name}' cannot be evaluated: {error}. With postponed annotations, "
            "a name of a function that has returned must also be used outside them"
        )
    if isinstance(annotation, TensorType):
        return annotation.declare(parameter.name)
    return declare_scalar(parameter.name, annotation)


def prim_func(func: Callable[..., None]) -> PrimFunc:
    """Traces `func` at once. Its annotations give the kernel's parameters."""
    program = Program(func, "@T.prim_func")
    trace = program.new_trace()
    with tracing(trace):
        signature = inspect.signature(func)
        params = {name: _declare(program, parameter) for name, parameter in signature.parameters.items()}
        call = inspect.BoundArguments(signature, params)
        if program.run(trace, call.args, call.kwargs) is not None:
            refuse("a prim_func returns nothing; store its results in a tensor parameter, and name that in out_idx")
        return finish(trace, list(params.values()))


def macro(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Kernel code that is expanded at each call. Buffers are passed by reference, and scalars as snapshots."""
    if func is None:
        return macro
    program = Program(func, "@T.macro")
    what = f"a call of the macro '{func.__name__}'"

    @functools.wraps(func)
    def expand(*args: object, **kwargs: object) -> Any:
        trace = require_trace(what)
        trace.builder.require_unconditional(what)
        if trace.macro_depth >= MAX_MACRO_DEPTH:
            refuse(f"macros call each other more than {MAX_MACRO_DEPTH} deep, which is the limit; use a loop")
        if trace.macro_calls >= MAX_MACRO_CALLS:
            refuse(f"macros are expanded more than {MAX_MACRO_CALLS} times, which is the limit; use a loop")
        line, names, outermost = trace.line, trace.names, trace.macro_depth == 0
        trace.macro_depth += 1
        trace.macro_calls += 1
        try:
            result = program.run(trace, args, kwargs)
        except _core.CompileError as error:
            if outermost:
                error.args = (f"{error}\n  in the macro '{func.__name__}', called at {line}",)
            raise
        trace.macro_depth -= 1
        trace.line, trace.names = line, names
        if line is not None:
            trace.builder.at(line)
        return result

    return expand
