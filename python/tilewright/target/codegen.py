"""From lowered functions to a module."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from ..kernel import JITKernel, TargetLike, _settings, resolve_target
from ..runtime.module import Module
from ..runtime.registry import get_global_func
from ..te.lowered import LoweredFunc
from ..transform import PassContext
from .target import Target, chosen_target


def build_module(mod: Any, target: TargetLike | None = None) -> Module:
    """Hands a lowered function, or a list of them, to what is registered as "codegen.build_" and the target's kind."""
    chosen = chosen_target(target)
    return get_global_func(f"codegen.build_{chosen.kind.name}")(mod, chosen)


def _compile(func: Any, target: _core.Target) -> JITKernel | _core.Program:
    configs = PassContext.current().pass_configs
    if isinstance(func, LoweredFunc) and func.node.calls:
        return _core.Program(func.node, target, _settings(configs, None))
    return JITKernel(func, target=target, pass_configs=configs)


def _ptx_of(kernel: JITKernel) -> str:
    if kernel.target.kind != "nvptx":
        kernel = JITKernel(kernel.prim_func, target={"kind": "nvptx", "arch": kernel.target.arch})
    return kernel.get_kernel_binary().decode().rstrip("\0")


def _joined(text_of: Callable[[Any], str], functions: Sequence[object]) -> Callable[[], str]:
    return functools.cache(lambda: "\n".join(map(text_of, functions)))


def generate(mod: Any, target: str) -> Module:
    """The back end of every kind of target."""
    resolved = resolve_target(target)
    if resolved.kind == "ascendc":
        resolved.require_native_runtime("built as a module")
    functions: dict[str, JITKernel | _core.Program] = {}
    for func in mod if isinstance(mod, list | tuple) else [mod]:
        compiled = _compile(func, resolved)
        if functions.setdefault(func.name, compiled) is not compiled:
            raise _core.ArgumentError(f"two functions are named '{func.name}'; lower each with its own name")
    everything = list(functions.values())
    source = _joined(lambda function: function.kernel_source, everything)
    if resolved.kind == "cpu":
        return Module("llvm", functions, {"ll": source})

    host_sources, device_sources = {}, {"cu" if resolved.kind in ("cuda", "sim") else "ll": source}
    if all(isinstance(function, JITKernel) for function in everything):
        host_sources["txt"] = _joined(JITKernel.get_host_source, everything)
        if resolved.arch.startswith("sm_"):
            device_sources["ptx"] = _joined(_ptx_of, everything)
    else:
        host_sources["txt"] = _joined(str, mod if isinstance(mod, list | tuple) else [mod])
    module = Module("host", functions, host_sources)
    module.import_module(Module(Target(target).kind.name, {}, device_sources))
    return module
