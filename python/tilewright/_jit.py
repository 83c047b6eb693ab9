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

from ._arguments import PLAIN, key_of, listed, with_signature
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
        self._bind = with_signature(func, f"return ({listed(self._signature.parameters)})")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.compile(*args, **kwargs)

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The traced function."""
        raise NotImplementedError

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        raise NotImplementedError

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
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
            self._kernels[key] = _compile(self.get_tir(*args, **kwargs), **self._options)
        return self._kernels[key]


class _Compiled(NamedTuple):
    kernel: JITKernel
    launch: Callable[..., Any]
    """Takes every run-time argument, and gives what the user's function returns."""


class _Family(NamedTuple):
    """The kernels for one set of compile-time arguments, by the values of their `T.const` sizes."""

    sizes_of: Callable[..., tuple[int, ...]]
    """Takes every run-time argument."""
    kernels: dict[tuple[int, ...], _Compiled]
    sources: list[SizeSource]


def _size_reader(sources: list[SizeSource], count: int) -> Callable[..., tuple[int, ...]]:
    sizes = [
        f"sources[{k}].read(a{source.parameter})"
        if source.is_stride or source.elements_per_item != 1
        else f"a{source.parameter}.shape[{source.axis}]"
        for k, source in enumerate(sources)
    ]
    return eval(f"lambda {listed(f'a{k}' for k in range(count))}: ({listed(sizes)})", {"sources": sources})


def _launcher(kernel: JITKernel, traced: EagerTrace, count: int) -> Callable[..., Any]:
    inputs, container = traced.inputs, traced.container
    if len(inputs) == count and container is None:
        return kernel

    def launch(*arguments: object) -> Any:
        result = kernel(*(arguments if len(inputs) == count else [arguments[position] for position in inputs]))
        if container is None:
            return result
        return container(result if type(result) is list else [] if result is None else [result])

    return launch


# A call whose kernel exists runs only this, so it is written out for each function's parameters. A lookup also fails
# for an argument that is no array of the right rank, which the trace then reports.
_EAGER_CALL = """
    try:
        _tw_family = _tw_families[{key}]
        _tw_compiled = _tw_family.kernels[_tw_family.sizes_of({run_time})]
    except _tw_misses:
        _tw_compiled = None
    return (_tw_compiled or _tw_compile(({everything}), {key})){action}
"""


class Eager(JITFunction):
    """Takes arrays, compiles if it has not met such arguments, and runs."""

    def __init__(self, program: Program, annotations: dict[str, object], options: dict[str, Any]) -> None:
        super().__init__(program.func, options)
        if options.pop("out_idx") is not None:
            raise ValueError(
                f"'{program.func.__name__}' takes arrays, so its outputs come from T.empty; remove out_idx"
            )
        self._program, self._annotations = program, annotations
        self._names = list(self._signature.parameters)
        self._families: dict[Hashable, _Family] = {}
        self._by_constants: dict[Hashable, JITKernel] = {}
        self._run = self._dispatcher(f".launch({listed(annotations)})")

    def _dispatcher(self, action: str) -> Callable[..., Any]:
        key = [
            f"{name} is None"
            if name in self._annotations
            else f"{name} if _tw_type({name}) in _tw_plain else _tw_key({name})"
            for name in self._names
        ]
        body = _EAGER_CALL.format(
            key=f"({listed(key)})", run_time=listed(self._annotations), everything=listed(self._names), action=action
        )
        helpers = {"type": type, "plain": PLAIN, "key": key_of, "misses": (LookupError, AttributeError)}
        return with_signature(self.func, body, families=self._families, compile=self._add_kernel, **helpers)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def _trace(self, values: Sequence[Any], constants: Mapping[str, int]) -> EagerTrace:
        return trace_eager(self._program, dict(zip(self._names, values, strict=True)), self._annotations, constants)

    def _run_time(self, values: Sequence[Any]) -> list[Any]:
        return [value for name, value in zip(self._names, values, strict=True) if name in self._annotations]

    def _build(self, traced: EagerTrace) -> JITKernel:
        outputs = list(range(len(traced.inputs), len(traced.prim_func.params)))
        return _compile(traced.prim_func, out_idx=outputs, **self._options)

    def _add_kernel(self, values: Sequence[Any], key: Hashable) -> _Compiled:
        traced, count = self._trace(values, {}), len(self._annotations)
        family = self._families.get(key)
        if family is None or family.sources != traced.sources:
            family = self._families[key] = _Family(_size_reader(traced.sources, count), {}, traced.sources)
        kernel = self._build(traced)
        compiled = _Compiled(kernel, _launcher(kernel, traced, count))
        family.kernels[family.sizes_of(*self._run_time(values))] = compiled
        return compiled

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
            return self._dispatcher(".kernel")(*args, **kwargs)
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
