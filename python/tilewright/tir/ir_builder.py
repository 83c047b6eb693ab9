"""Writes the statements of a tensor intrinsic or an extern stage."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .. import _core
from ..language._trace import refuse
from ..language.values import Expr, handle_of
from ..te.buffers import Buffer
from ..te.intrinsics import Launches, Statements, statements_of
from ..te.nodes import IterVar
from ..te.operations import origin, sizes_of, var

_LOOP_KINDS = ("serial", "unroll", "vectorize", "parallel")


class BufferVar:
    """Reads and writes a buffer by its indices, or by one index that counts through it in row-major order."""

    def __init__(self, builder: "IRBuilder", buffer: Buffer, is_global: bool = True) -> None:
        self._builder, self._buffer, self._is_global = builder, buffer, is_global

    @property
    def dtype(self) -> str:
        """The element type."""
        return self._buffer.dtype

    def asobject(self) -> Buffer:
        """The buffer that it subscripts."""
        return self._buffer

    def _indices(self, index: Any) -> list[Any]:
        if isinstance(index, tuple | list):
            return list(index)
        inner: list[Any] = []
        for size in reversed(self._buffer.shape[1:]):
            index, inner = index // size, [index % size, *inner]
        return [index, *inner] if self._buffer.shape else []

    def __getitem__(self, index: object) -> Expr:
        return self._buffer.vload(self._indices(index))

    def __setitem__(self, index: object, value: object) -> None:
        self._builder._add(self._buffer.vstore(self._indices(index), value), self._is_global)


class IRBuilder:
    """Collects statements. A load reads when the statement that holds it runs."""

    def __init__(self) -> None:
        self._blocks = [Statements()]
        self._launches = Launches([], [], [])
        # Those of the kernel that is being written, by tag.
        self._threads: dict[str, _core.Axis] = {}
        # Arrays with no scope, from outside any kernel. They are global if there turn out to be threads.
        self._unplaced: dict[_core.Statement, Buffer] = {}
        # Whether that kernel may have written global memory.
        self._has_written = False
        # The latest `if_scope`: its statement, condition and body.
        self._branch: tuple[_core.Statement, _core.Value, Statements] | None = None

    def emit(self, stmt: object) -> None:
        """Adds a statement or a call."""
        self._add(stmt, may_write=True)

    def _add(self, stmt: object, may_write: bool = False) -> None:
        self._blocks[-1].extend(statements_of(stmt))
        self._has_written |= may_write

    @contextlib.contextmanager
    def _block(self) -> Iterator[Statements]:
        if len(self._blocks) > _core.MAX_NESTING:
            refuse(f"an ir_builder's scopes nest more than {_core.MAX_NESTING} deep, which is the limit")
        self._blocks.append(Statements())
        try:
            yield self._blocks[-1]
        finally:
            self._blocks.pop()

    @contextlib.contextmanager
    def for_range(
        self, begin: object, end: object, name: str = "i", dtype: str = "int32", kind: str = "serial"
    ) -> Iterator[Expr]:
        """A loop, which runs in order whatever its `kind`."""
        if kind not in _LOOP_KINDS or dtype not in ("int32", "int64"):
            refuse(f"a loop is int32 or int64, and one of {', '.join(_LOOP_KINDS)}, but '{name}' is {dtype}, {kind}")
        index = var(name, dtype)
        with self._block() as body:
            yield index
        first, last = sizes_of([begin, end])
        self._add(_core.Statement.loop(origin(name), index.handle, first, last, body, kind == "unroll"))

    @contextlib.contextmanager
    def while_loop(self, condition: object) -> Iterator[None]:
        """A loop that reads its condition again before each step."""
        with self._block() as body:
            yield
        self._add(_core.Statement.repeat(origin(""), handle_of(condition), body))

    @contextlib.contextmanager
    def new_scope(self) -> Iterator[None]:
        """A kernel of its own, if it launches threads and nothing around it does."""
        outer, is_kernel = self._blocks[0], len(self._blocks) == 1 and not self._threads
        had_written = self._has_written
        if is_kernel:
            self._blocks[0], self._has_written = Statements(), False
        yield
        if is_kernel and self._threads:
            self._launches.kernels += [(outer, []), (self._blocks[0], list(self._threads.values()))]
            self._blocks[0], self._threads, self._has_written = Statements(), {}, False
        elif is_kernel:
            self._blocks[0] = Statements([*outer, *self._blocks[0]])
            self._has_written |= had_written

    @contextlib.contextmanager
    def if_scope(self, cond: object) -> Iterator[None]:
        """The statements of this `with` block run only if `cond` holds."""
        condition = handle_of(cond)
        with self._block() as body:
            yield
        self._branch = _core.Statement.branch(origin(""), condition, body, []), condition, body
        self._add(self._branch[0])

    @contextlib.contextmanager
    def else_scope(self) -> Iterator[None]:
        """The other branch of the `if_scope` just before it."""
        block = self._blocks[-1]
        if self._branch is None or not block or block[-1] is not self._branch[0]:
            refuse("else_scope must come right after an if_scope")
        _, condition, then = self._branch
        with self._block() as otherwise:
            yield
        block[-1] = _core.Statement.branch(origin(""), condition, then, otherwise)

    def let(self, var_name: str, value: object) -> Expr:
        """The value as it is now, for the rest of the scope."""
        handle = handle_of(value)
        name = var(var_name, Expr(handle).dtype)
        self._add(_core.Statement.let(origin(var_name), name.handle, handle))
        return name

    def allocate(self, dtype: object, shape: object, name: str = "buf", scope: str = "") -> BufferVar:
        """An array in "local", "shared" or "global" memory. By default it is global if threads are launched later."""
        if scope not in ("", "local", "shared", "shared.dyn", "global"):
            refuse(f"an ir_builder allocates local, shared or global arrays, but '{name}' is {scope}")
        buffer = Buffer(shape, dtype, name, elem_offset=0, scope=scope or "local")
        size = buffer.elements.shape[0].handle.number
        is_small = isinstance(size, int) and size <= _core.MAX_LOCAL_ELEMENTS
        if self._threads and scope == "global":
            refuse(f"'{name}' is global, so allocate it before the threads are launched")
        is_global = not self._threads and scope in ("", "global")
        if is_global and (scope or not is_small):
            self._launches.scratch.append(buffer)
        elif scope.startswith("shared") and size is not None:
            self._launches.shared.append(buffer)
        elif is_small:
            self._add(_core.Statement.allocate(buffer.elements.node))
            if not scope and not self._threads and len(self._blocks) == 1:
                self._unplaced[self._blocks[0][-1]] = buffer
        else:
            most = _core.MAX_LOCAL_ELEMENTS
            refuse(f"'{name}' needs a constant size, of at most {most} elements if it is a thread's own")
        return BufferVar(self, buffer, is_global)

    def buffer_ptr(self, buf: Buffer) -> BufferVar:
        """A buffer that the function was given, as an array to subscript."""
        if not isinstance(buf, Buffer):
            refuse(f"buffer_ptr needs a buffer of an intrinsic or of te.extern, but got {buf!r}")
        return BufferVar(self, buf)

    def scope_attr(self, node: object, attr_key: str, value: object) -> None:
        """With "thread_extent", runs the kernel on that many blocks or threads of a `te.thread_axis`."""
        if attr_key != "thread_extent" or not isinstance(node, IterVar):
            refuse(f'scope_attr takes a te.thread_axis and "thread_extent", but got {node!r} and {attr_key!r}')
        if len(self._blocks) != 1 or node.thread_tag in self._threads:
            refuse(f"{node.thread_tag} must be launched outside all loops and branches, and once in each new_scope")
        if self._has_written and not self._threads:
            refuse(
                f"every {node.thread_tag} would repeat the writes before its launch; launch it first, or in a new_scope"
            )
        self._threads[node.thread_tag] = node.node.with_extent(sizes_of([value])[0])

    def likely(self, expr: Expr) -> Expr:
        """Gives the condition back."""
        return expr

    def get(self) -> Statements | Launches:
        """The statements so far. All scopes must have ended."""
        if len(self._blocks) != 1:
            refuse("an ir_builder's get() must come after all of its scopes")
        rest, launches = Statements(self._blocks[0]), self._launches
        if not (self._threads or launches.kernels or launches.shared or launches.scratch):
            return rest
        kernels = [
            (Statements(statement for statement in body if statement not in self._unplaced), threads)
            for body, threads in [*launches.kernels, (rest, list(self._threads.values()))]
        ]
        scratch = [*launches.scratch, *self._unplaced.values()]
        return Launches([kernel for kernel in kernels if kernel[0]], launches.shared, scratch)


create = IRBuilder
