"""A user's function, ready to be traced."""

import ast
import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _core
from . import dtypes
from ._frame import Frame
from ._rewrite import FRAME, parameters_of, rewrite
from ._source import POSTPONED, Source, enclosing_variables
from ._trace import Trace, builder, refuse
from .values import Expr

# Rewriting comes before the builder can count statements, and a longer function would take seconds.
MAX_LINES = 20_000


def _nested_code(code: types.CodeType) -> types.CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))


@functools.lru_cache(maxsize=1024)
def _rewritten(source: Source, outer_names: frozenset[str]) -> tuple[types.CodeType, dict[str, int]]:
    """The code that traces the function, and the line of each of its parameters."""
    code = source.code
    length = max(line or 0 for _, _, line in code.co_lines()) - code.co_firstlineno + 1
    if length > MAX_LINES:
        refuse(f"'{code.co_name}' has {length} lines, but the limit is {MAX_LINES}; use loops or macros")
    try:
        function = source.parse()
        lines = {arg.arg: arg.lineno for arg in parameters_of(function.args)}
        rewrite(source, function, outer_names)
        function.name = "_tw_function"
        # Inside a function with these parameters, the names are compiled as a closure's.
        module: Any = ast.parse(f"def _tw_outer({', '.join(sorted(outer_names))}): pass")
        module.body[0].body = [ast.fix_missing_locations(function)]
        compiled = compile(module, code.co_filename, "exec", code.co_flags & POSTPONED, dont_inherit=True)
    except RecursionError:
        refuse(f"'{code.co_name}' has statements or expressions that are nested too deep; assign parts to names")
    return _nested_code(_nested_code(compiled)).replace(co_name=code.co_name), lines


class Program:
    def __init__(self, func: Callable[..., Any], decorator: str) -> None:
        if not isinstance(func, types.FunctionType):
            raise TypeError(f"{decorator} must decorate a function defined with `def`, but got {func!r}")
        self.func = func
        self.source = Source(func)
        cells = {name: types.CellType(value) for name, value in enclosing_variables(func).items()}
        self._cells = cells | dict(zip(func.__code__.co_freevars, func.__closure__ or (), strict=True))

    def new_trace(self) -> Trace:
        line = self.source.line(self.source.code.co_firstlineno)
        return Trace(_core.Builder(self.func.__name__, line), line)

    def blame_parameter(self, name: str) -> None:
        """Makes the errors that follow name the parameter's line."""
        _, lines = _rewritten(self.source, frozenset(self._cells))
        builder().at(self.source.line(lines.get(name, self.source.code.co_firstlineno)))

    def run(self, trace: Trace, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        enclosing = self._cells[FRAME].cell_contents if FRAME in self._cells else None
        return self._traceable(Frame(trace, self.source, enclosing), *args, **kwargs)

    @functools.cached_property
    def _traceable(self) -> types.FunctionType:
        code, _ = _rewritten(self.source, frozenset(self._cells))
        closure = tuple(self._cells[name] for name in code.co_freevars)
        function = types.FunctionType(code, self.func.__globals__, None, self.func.__defaults__, closure)
        function.__kwdefaults__, function.__qualname__ = self.func.__kwdefaults__, self.func.__name__
        return function

    def annotation(self, parameter: inspect.Parameter) -> Any:
        """Evaluates it, if it was postponed."""
        if type(parameter.annotation) is not str or not self.source.code.co_flags & POSTPONED:
            return parameter.annotation
        variables = dict(self.func.__globals__)
        for name, cell in self._cells.items():
            with contextlib.suppress(ValueError):  # The enclosing function has not assigned it yet.
                variables[name] = cell.cell_contents
        return eval(parameter.annotation, variables)


class Pointer(Expr):
    """A `T.ptr` parameter: a uint64, for which a call may pass an array."""

    __slots__ = ()


def declare_scalar(name: str, annotation: object) -> Expr:
    if annotation is dtypes.ptr:
        return Pointer(builder().declare_scalar(name, dtypes.uint64.code))
    return Expr(builder().declare_scalar(name, dtypes.dtype(annotation).code))
