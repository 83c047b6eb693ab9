"""Building graphs."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from ..contrib.graph_executor import GraphModule
from ..kernel import TargetLike, _settings, resolve_target
from ..runtime import devices, ndarray
from ..target.target import chosen_target
from ..transform import PassContext
from .expr import Function, IRModule


class Library:
    """A compiled model with its constants. `library["default"](device)` gives it memory there, ready to run."""

    def __init__(self, node: _core.graph.Model) -> None:
        self.node = node

    def __getitem__(self, name: str) -> Callable[[devices.Device], GraphModule]:
        if name != "default":
            raise _core.ArgumentError(f"the library has no model {name!r}; its only one is 'default'")
        return self._open

    def _open(self, device: devices.Device) -> GraphModule:
        device = devices.device(device)
        ordinal = device.device_id if device.device_type == devices.CUDA else 0
        return GraphModule(_core.graph.Executor(self.node, device.device_type, ordinal), device)

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Writes one file, in the same format whatever its suffix, which `runtime.load_module` reads."""
        self.node.save(file_name)


def build(
    ir_mod: IRModule | Function,
    target: TargetLike | None = None,
    target_host: TargetLike | None = None,
    params: Mapping[str, Any] | None = None,
) -> Library:
    """Compiles "main". The parameters that `params` names become constants, and the rest are the model's inputs."""
    if isinstance(target_host, Mapping) and params is None:
        params = target_host
    function = (ir_mod if isinstance(ir_mod, IRModule) else IRModule.from_expr(ir_mod))["main"]
    bound = {name: ndarray.array(value).node for name, value in (params or {}).items()}
    context = PassContext.current()
    options = resolve_target(chosen_target(target)), _settings(context.pass_configs, None), context.opt_level
    return Library(_core.graph.build(function.parameter_nodes, function.output_nodes, bound, *options))
