"""`tilewright.jit`, for functions that return a prim_func and for functions that take arrays."""

import ast
import dataclasses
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
from .kernel import JITKernel, PassConfigs, TargetLike, compile
from .language import dtypes
from .language._program import Program
from .language._rewrite import last_name, own_nodes
from .language._source import NoSource
from .language.eager import EagerTrace, SizeSource, Undeclared, trace_eager
from .language.functions import PrimFunc
from .language.memory import TensorType
from .language.values import Expr

_PLAIN = frozenset({int, str, type(None), dtypes.dtype})


class _Identity:
    """A dynamic size as part of a key. Its own `==` would build an expression."""

    def __init__(self, size: Expr) -> None:
        self._handle = size.handle

    def __hash__(self) -> int:
        return self._handle.identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._handle.identity == other._handle.identity


def _key(value: Any) -> Hashable:
    """Equal only for compile-time values that trace alike, unlike 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is bool:
        return kind, value
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, tuple | list):
        return kind, *map(_key, value)
    if isinstance(value, Mapping):
        return kind, *map(_key, value.items())
    if isinstance(value, set):
        return kind, frozenset(map(_key, value))
    if isinstance(value, Expr):
        return _Identity(value)
    if dataclasses.is_dataclass(kind):
        return kind, *(_key(getattr(value, field.name)) for field in dataclasses.fields(value))
    if hasattr(kind, "__dlpack__"):
        raise _core.ArgumentError(
            "an array was passed where a compile-time value is expected; pass arrays to the kernel that a factory "
            "returns, or declare the parameter in the body with `name: T.Tensor(shape, dtype)`"
        )
    if not isinstance(value, Hashable):
        raise _core.ArgumentError(
            f"a compile-time argument must be hashable, a list or a dict, but got {kind.__name__}"
        )
    return kind, value


def _binder(func: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """A function with the signature of `func` that returns its arguments: many times quicker than `Signature.bind`."""
    parameters = list(inspect.signature(func).parameters.values())
    bare = inspect.Signature([inspect.Parameter(parameter.name, parameter.kind) for parameter in parameters])
    binder = eval(f"lambda {str(bare)[1:-1]}: ({''.join(parameter.name + ',' for parameter in parameters)})")
    optional = [parameter for parameter in parameters if parameter.default is not parameter.empty]
    binder.__defaults__ = tuple(p.default for p in optional if p.kind != p.KEYWORD_ONLY)
    binder.__kwdefaults__ = {p.name: p.default for p in optional if p.kind == p.KEYWORD_ONLY}
    binder.__qualname__ = getattr(func, "__name__", "the function")
    return binder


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
        self.func, self._options, self._bind = func, options, _binder(func)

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
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]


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
        key = _key(self._bind(*args, **kwargs))
        if key not in self._kernels:
            self._kernels[key] = _compile(self.get_tir(*args, **kwargs), **self._options)
        return self._kernels[key]

    __call__ = compile


class _Compiled(NamedTuple):
    kernel: JITKernel
    inputs: list[int]
    container: type | None


class _Family(NamedTuple):
    """The kernels for one set of compile-time arguments, by the values of their `T.const` sizes."""

    sources: list[SizeSource]
    kernels: dict[tuple[int, ...], _Compiled]


class Eager(JITFunction):
    """Takes arrays, compiles if it has not met such arguments, and runs."""

    def __init__(self, program: Program, annotations: dict[str, object], options: dict[str, Any]) -> None:
        super().__init__(program.func, options)
        if options.pop("out_idx") is not None:
            raise ValueError(
                f"'{program.func.__name__}' takes arrays, so its outputs come from T.empty; remove out_idx"
            )
        self._program, self._annotations = program, annotations
        self._signature = inspect.signature(program.func)
        self._names = list(self._signature.parameters)
        self._static = [index for index, name in enumerate(self._names) if name not in annotations]
        self._optional = [index for index, name in enumerate(self._names) if annotations.get(name, ...) is None]
        self._families: dict[Hashable, _Family] = {}
        self._by_constants: dict[Hashable, JITKernel] = {}

    def _family_key(self, values: Sequence[Any]) -> Hashable:
        key = []
        for index in self._static:
            value = values[index]
            key.append(value if type(value) in _PLAIN else _key(value))
        for index in self._optional:
            key.append(values[index] is None)
        return tuple(key)

    def _trace(self, values: Sequence[Any], constants: Mapping[str, int]) -> EagerTrace:
        return trace_eager(self._program, dict(zip(self._names, values, strict=True)), self._annotations, constants)

    def _build(self, traced: EagerTrace) -> _Compiled:
        outputs = list(range(len(traced.inputs), len(traced.prim_func.params)))
        return _Compiled(_compile(traced.prim_func, out_idx=outputs, **self._options), traced.inputs, traced.container)

    def _for_arrays(self, values: Sequence[Any]) -> _Compiled:
        key = self._family_key(values)
        try:
            sources, kernels = self._families[key]
            return kernels[tuple([source.read(values[source.parameter]) for source in sources])]
        except (LookupError, AttributeError):
            pass  # These sizes are new, or an argument is no array of the right rank, which the trace reports.
        traced = self._trace(values, {})
        family = self._families.get(key)
        if family is None or family.sources != traced.sources:
            family = self._families[key] = _Family(traced.sources, {})
        compiled = self._build(traced)
        family.kernels[tuple(source.read(values[source.parameter]) for source in traced.sources)] = compiled
        return compiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = self._bind(*args, **kwargs)
        kernel, inputs, container = self._for_arrays(values)
        result = kernel(*[values[index] for index in inputs])
        if container is None:
            return result
        return container(result if type(result) is list else [] if result is None else [result])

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
        missing = [isinstance(values[index], Undeclared) for index in self._optional]
        if not constants and not any(missing):
            return self._for_arrays(values).kernel
        traced = self._trace(values, constants)
        sizes = [source.read(values[source.parameter]) for source in traced.sources]
        key = self._family_key(values), _key([sorted(constants.items()), sizes])
        if key not in self._by_constants:
            self._by_constants[key] = self._build(traced).kernel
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
