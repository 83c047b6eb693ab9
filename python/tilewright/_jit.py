"""`tilewright.jit`, for functions that return a prim_func and for functions that take arrays."""

import ast
import functools
import inspect
import logging
import operator
import pathlib
import re
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._arguments import binder, key_of
from .kernel import JITKernel, PassConfigs, TargetLike, compile
from .language import dtypes
from .language._program import Program
from .language._rewrite import last_name, own_nodes
from .language._source import NoSource
from .language.eager import EagerTrace, SizeSource, Undeclared, trace_eager
from .language.functions import PrimFunc
from .language.memory import TensorType


def _compile(func: PrimFunc, debug_root_path: str | None, **options: Any) -> JITKernel:
    logging.getLogger("tilewright").info("compiling %s", func.name)
    kernel = compile(func, **options)
    if debug_root_path is not None:
        folder = pathlib.Path(debug_root_path)
        folder.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"\W", "_", func.name)
        (folder / f"{stem}.ir").write_text(func.script(), encoding="utf-8")
        (folder / f"{stem}.source").write_text(kernel.get_kernel_source(), encoding="utf-8")
    return kernel


class JITFunction:
    """What both styles offer."""

    def __init__(self, func: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, func)
        self.func, self._options = func, options
        self._signature = inspect.signature(func)
        self._bind = binder(func)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.compile(*args, **kwargs)

    def arguments(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The value that such a call gives each parameter."""
        return dict(zip(self._signature.parameters, self._bind(*args, **kwargs), strict=True))

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The traced function."""
        raise NotImplementedError

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel for these arguments, which is compiled at its first use."""
        raise NotImplementedError

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        """The generated code of the kernel for these arguments."""
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(
        self, configs: Iterable[Mapping[str, Any] | Sequence[Any]], num_workers: int | None = None
    ) -> list[JITKernel]:
        """Compiles on several threads. Each configuration holds keyword or positional arguments."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(num_workers) as pool:
            return list(pool.map(lambda c: self.compile(**c) if isinstance(c, Mapping) else self.compile(*c), configs))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


class Factory(JITFunction):
    """Takes compile-time values, and gives the kernel for the prim_func that `func` makes of them."""

    def __init__(self, func: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(func, options)
        self._kernels: dict[Hashable, JITKernel] = {}

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        traced = self.func(*args, **kwargs)
        if not isinstance(traced, PrimFunc):
            raise TypeError(
                f"'{self._bind.__qualname__}' must return a @T.prim_func, or itself hold `with T.Kernel(...)`, but "
                f"returned {traced!r}"
            )
        return traced

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        key = key_of(self._bind(*args, **kwargs))
        if key not in self._kernels:
            self._kernels.setdefault(key, _compile(self.get_tir(*args, **kwargs), **self._options))
        return self._kernels[key]


class EagerKernel(NamedTuple):
    """A kernel, and how an eager function calls it. `_core.Dispatcher` reads this and `_Family` by position."""

    kernel: JITKernel
    inputs: tuple[int, ...]
    """The positions, among all the function's parameters, of those that the kernel takes."""
    container: type | None
    """`tuple` or `list`, if the function returns one."""


class _Family(NamedTuple):
    """The kernels for one set of compile-time arguments, by the values of their `T.const` sizes."""

    sources: tuple[SizeSource, ...]
    kernels: dict[tuple[int, ...], EagerKernel]


class Eager(JITFunction):
    """Takes arrays, compiles if it has not met such arguments, and runs."""

    def __init__(self, program: Program, annotations: dict[str, object], options: dict[str, Any]) -> None:
        super().__init__(program.func, options)
        if options.pop("out_idx") is not None:
            raise ValueError(
                f"'{program.func.__name__}' takes arrays, so its outputs come from T.empty; remove out_idx"
            )
        if options.pop("workspace_idx") is not None:
            raise ValueError(
                f"'{program.func.__name__}' takes arrays, so scratch comes from T.alloc_global; remove workspace_idx"
            )
        self._program, self._annotations = program, annotations
        self._names = list(self._signature.parameters)
        self._families: dict[Hashable, _Family] = {}
        self._by_constants: dict[Hashable, JITKernel] = {}
        self.run_time = [k for k, name in enumerate(self._names) if name in annotations]
        """The positions of the parameters that are not compiled in."""
        self._dispatcher = _core.Dispatcher(self._bind, self.run_time, key_of, self._families, self._add_kernel)

    # A call whose kernel exists then runs no Python but `_bind`.
    __call__: Any = property(operator.attrgetter("_dispatcher"))

    def select(self, values: tuple[Any, ...]) -> EagerKernel:
        """The kernel for these values of all the parameters. Of an array it reads only `shape` and the strides."""
        return self._dispatcher.select(values)

    def _trace(self, values: Sequence[Any], constants: Mapping[str, int]) -> EagerTrace:
        return trace_eager(self._program, dict(zip(self._names, values, strict=True)), self._annotations, constants)

    def _run_time(self, values: Sequence[Any]) -> list[Any]:
        return [values[position] for position in self.run_time]

    def _build(self, traced: EagerTrace) -> JITKernel:
        outputs = list(range(len(traced.inputs), len(traced.prim_func.params)))
        return _compile(traced.prim_func, out_idx=outputs, **self._options)

    def _add_kernel(self, values: Sequence[Any], key: Hashable) -> EagerKernel:
        traced, arrays = self._trace(values, {}), self._run_time(values)
        sources = tuple(traced.sources)
        family = self._families.setdefault(key, _Family(sources, {}))
        if family.sources != sources:
            family = self._families[key] = _Family(sources, {})
        made = EagerKernel(self._build(traced), tuple(self.run_time[k] for k in traced.inputs), traced.container)
        return family.kernels.setdefault(tuple(source.read(arrays[source.parameter]) for source in sources), made)

    def _without_arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], dict[str, int]]:
        """Every argument, with stand-ins for the missing arrays, and the keywords that name `T.const` sizes."""
        constants = {name: operator.index(size) for name, size in kwargs.items() if name not in self._names}
        call = self._signature.bind_partial(*args, **{name: kwargs[name] for name in kwargs if name not in constants})
        for name in self._annotations:
            if self._signature.parameters[name].default is not None:
                call.arguments.setdefault(name, Undeclared(name))
        return self._bind(*call.args, **call.kwargs), constants

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        return self._trace(*self._without_arrays(args, kwargs)).prim_func

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """Takes arrays, or the `T.const` sizes as keywords in their place. The kernel takes the run-time parameters."""
        values, constants = self._without_arrays(args, kwargs)
        arrays = self._run_time(values)
        if not constants and not any(isinstance(array, Undeclared) for array in arrays):
            return self.select(tuple(values)).kernel
        traced = self._trace(values, constants)
        static = [
            value is None if name in self._annotations else value
            for name, value in zip(self._names, values, strict=True)
        ]
        key = key_of(
            [static, sorted(constants.items()), [source.read(arrays[source.parameter]) for source in traced.sources]]
        )
        if key not in self._by_constants:
            self._by_constants[key] = self._build(traced)
        return self._by_constants[key]


def _run_time_parameters(program: Program) -> dict[str, object] | None:
    """Those of an eager function, each with its annotation, or None if the body has it. None for a factory."""
    try:
        nodes = list(own_nodes(program.source.parse()))
    except NoSource:
        return None
    decorators = [last_name(d) for node in nodes if isinstance(node, ast.FunctionDef) for d in node.decorator_list]
    if "prim_func" in decorators:
        return None
    bare = {last_name(node.target) for node in nodes if isinstance(node, ast.AnnAssign) and node.value is None}
    annotations: dict[str, object] = {}
    for name, parameter in inspect.signature(program.func).parameters.items():
        try:
            annotation = program.annotation(parameter)
        except NameError:
            annotation = None  # It is meant for a type checker, which imports more than the program does.
        if name in bare or isinstance(annotation, TensorType | dtypes.dtype):
            annotations[name] = None if name in bare else annotation
    launches = any(isinstance(node, ast.withitem) and last_name(node.context_expr) == "Kernel" for node in nodes)
    has_tensors = any(not isinstance(annotation, dtypes.dtype) for annotation in annotations.values())
    return annotations if launches or has_tensors else None


def jit(
    func: Callable[..., Any] | PrimFunc | None = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    workspace_idx: int | Sequence[int] | None = None,
    target: TargetLike | None = None,
    target_host: TargetLike | None = None,
    execution_backend: str | None = None,
    verbose: bool | None = None,
    pass_configs: PassConfigs | None = None,
    compile_flags: str | Sequence[str] | None = None,
    debug_root_path: str | None = None,
) -> Any:
    """Compiles on demand, with the options of `tilewright.compile`, and keeps each kernel.

    A function that returns a `T.prim_func` gives a kernel when it is called. A function that declares tensor parameters
    and launches kernels itself runs when it is called. Each kernel's IR and source are written under `debug_root_path`.
    """
    options = {
        "out_idx": out_idx,
        "workspace_idx": workspace_idx,
        "target": target,
        "target_host": target_host,
        "execution_backend": execution_backend,
        "verbose": verbose,
        "pass_configs": pass_configs,
        "compile_flags": compile_flags,
        "debug_root_path": debug_root_path,
    }
    if func is None:
        return lambda decorated: jit(decorated, **options)  # type: ignore[arg-type]
    if isinstance(func, PrimFunc):
        return _compile(func, **options)  # type: ignore[arg-type]
    if not callable(func):
        raise TypeError(f"tilewright.jit decorates a function and takes its options as keywords, but got {func!r}")
    if isinstance(func, types.FunctionType):
        program = Program(func, "@tilewright.jit")
        if (annotations := _run_time_parameters(program)) is not None:
            return Eager(program, annotations, options)
    return Factory(func, options)
