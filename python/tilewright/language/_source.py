"""Finds a function's source text, and the variables that it can see."""

import __future__

import ast
import inspect
import linecache
import sys
import types
from typing import Any

from .. import _core

POSTPONED = __future__.annotations.compiler_flag


class NoSource(_core.CompileError):
    """Python has kept no text for a function."""


def _lines_of(func: types.FunctionType) -> list[str]:
    """The text that the function's module was last run from.

    Python keeps a file's lines once it has read them. That is right while the module lives on, but stale once the file
    is run again, which gives it new globals or, on a reload, a new spec.
    """
    file, names = func.__code__.co_filename, func.__globals__
    if names.get("__tilewright_read__", ()) is not names.get("__spec__"):
        names["__tilewright_read__"] = names.get("__spec__")
        linecache.checkcache(file)
    return linecache.getlines(file, names)


class Source:
    """The definition of one function."""

    def __init__(self, func: types.FunctionType) -> None:
        self.code = func.__code__
        self.lines = _lines_of(func)
        self._spans: dict[int, _core.Line] = {}

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        # Code objects compare equal across files, and whatever their bare annotations say.
        return isinstance(other, Source) and self.code is other.code

    def line(self, number: int) -> _core.Line:
        span = self._spans.get(number)
        if span is None:
            text = self.lines[number - 1] if number <= len(self.lines) else ""
            # A path need not be valid Unicode.
            file = self.code.co_filename.encode(errors="replace").decode()
            span = self._spans[number] = _core.Line(file, number, text)
        return span

    def parse(self) -> ast.FunctionDef:
        """A new tree, with the file's own line numbers."""
        first = self.code.co_firstlineno
        text = "".join(inspect.getblock(self.lines[first - 1 :])) if first <= len(self.lines) else ""
        # Removing the indentation would alter strings and continuation lines, so it gets a block to belong to.
        indented = text[:1] in (" ", "\t")
        try:
            body = ast.parse("\n" * (first - 1 - indented) + "if 1:\n" * indented + text).body
        except SyntaxError:
            body = []
        node = body[0].body[0] if body and isinstance(body[0], ast.If) else next(iter(body), None)
        if not isinstance(node, ast.FunctionDef) or node.name != self.code.co_name:
            raise NoSource(
                f"{self.code.co_filename}:{first}: the source of '{self.code.co_name}' cannot be read; define it with "
                "`def`, in a notebook or in a file that has not changed since it was imported"
            )
        return node


def enclosing_variables(func: types.FunctionType) -> dict[str, Any]:
    """The variables of the running functions that `func` is defined in.

    Under `from __future__ import annotations`, a name that only annotations use is in no closure.
    """
    variables: dict[str, Any] = {}
    inner = func.__code__
    frame: types.FrameType | None = sys._getframe() if inner.co_flags & POSTPONED else None
    while frame is not None:
        if frame.f_code.co_name != "<module>" and any(constant is inner for constant in frame.f_code.co_consts):
            variables = {**frame.f_locals, **variables}
            inner = frame.f_code
        frame = frame.f_back
    return variables
