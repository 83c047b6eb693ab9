"""Four kinds of work, and how each interface says them."""

import ctypes
import functools
import pathlib
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import tilewright as tw
from tilewright import kernels, relay, te, topi
from tilewright.contrib.graph_executor import GraphModule

from . import native, schedules, tiles

Shapes = list[tuple[int, ...]]
Run = Callable[[int], Any]
"""Makes so many calls, and gives the result."""


class Work(NamedTuple):
    name: str
    shapes: Callable[..., Shapes]
    """Those of the inputs and then of the output, from the sizes."""
    small: tuple[int, ...]
    large: dict[str, tuple[int, ...]]
    pytorch: Callable[..., torch.Tensor]
    level_1: Callable[..., te.Tensor]
    graph: Callable[..., Any]
    library: Callable[..., torch.Tensor] | None = None
    has_weights: bool = False


def convolve(image: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return F.conv2d(image.permute(0, 3, 1, 2), weights.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)


WORKS = [
    Work(
        "product",
        lambda m, n, k: [(m, k), (k, n), (m, n)],
        (37, 83, 59),
        {"cuda": (3584, 5376, 2816), "cpu": (1344, 1792, 896)},
        torch.matmul,
        topi.matmul,
        lambda a, b: relay.call("matmul", a, b),
        kernels.matmul,
        has_weights=True,
    ),
    Work(
        "convolution",
        lambda n, side, c, f: [(n, side, side, c), (3, 3, c, f), (n, side, side, f)],
        (1, 11, 24, 40),
        {"cuda": (24, 44, 192, 320), "cpu": (4, 44, 96, 160)},
        convolve,
        lambda x, w: topi.nn.conv2d(x, w, padding=1, data_layout="NHWC"),
        lambda x, w: relay.nn.conv2d(x, w, padding=1, data_layout="NHWC", kernel_layout="HWIO"),
        has_weights=True,
    ),
    Work(
        "softmax",
        lambda *shape: [shape] * 2,
        (24, 320),
        {"cuda": (12289, 3001), "cpu": (1531, 3001)},
        lambda x: x.softmax(1),
        topi.nn.softmax,
        relay.nn.softmax,
        kernels.softmax,
    ),
    Work(
        "chain",
        lambda *shape: [shape] * 3,
        (48, 160),
        {"cuda": (5003, 4099), "cpu": (1009, 4099)},
        lambda x, y: torch.tanh(x * y + x) * y,
        lambda x, y: topi.tanh(x * y + x) * y,
        lambda x, y: relay.tanh(x * y + x) * y,
    ),
]


def looped(function: Callable[..., Any], *arguments: Any, result: Any = None) -> Run:
    def run(times: int) -> Any:
        for _ in range(times):
            made = function(*arguments)
        return made if result is None else result

    return run


class Case:
    """A work at one size. Each method that `INTERFACES` names compiles, and gives a `Run`."""

    def __init__(self, work: Work, size: str, target: str, folder: pathlib.Path, shim: Future[ctypes.CDLL]) -> None:
        self.work, self.size, self.target, self.folder, self.shim = work, size, target, folder, shim
        self.sizes = work.small if size == "small" else work.large[target]
        # In float16, whole-tensor operators would round after each step of the chain.
        self.dtype = "float16" if target == "cuda" and work.name != "chain" else "float32"
        *shapes, self.shape = work.shapes(*self.sizes)
        self.inputs = [torch.randn(shape, dtype=getattr(torch, self.dtype), device=target) for shape in shapes]
        self.program = tw.jit(getattr(tiles, work.name), target=target)

    def output(self) -> torch.Tensor:
        return self.inputs[0].new_zeros(self.shape)

    def pytorch(self) -> Run:
        if self.work.name != "convolution":
            return looped(self.work.pytorch, *self.inputs)
        image, weights = self.inputs[0].permute(0, 3, 1, 2), self.inputs[1].permute(3, 0, 1, 2).contiguous()
        run = looped(F.conv2d, image, weights.permute(0, 3, 1, 2), None, 1, 1)
        return lambda times: run(times).permute(0, 2, 3, 1)

    def kernel(self) -> tw.JITKernel:
        return tw.jit(lambda: self.program.get_tir(*self.inputs, self.dtype), out_idx=[-1], target=self.target)()

    def factory(self) -> Run:
        return looped(self.kernel(), *self.inputs)

    def eager(self) -> Run:
        return looped(self.program, *self.inputs, self.dtype)

    def library(self) -> Run | None:
        return self.work.library and looped(self.work.library, *self.inputs)

    def scheduled(self) -> Run:
        output = self.output()
        arrays = [*self.inputs, output]
        if self.work.name == "convolution":
            arrays[1:] = (array.reshape(-1, array.shape[-1]) for array in arrays[1:])
        inputs = [te.placeholder(tuple(array.shape), self.dtype) for array in arrays[:-1]]
        schedule, result = getattr(schedules, self.work.name)(*inputs, self.target)
        module = tw.build(schedule, [*inputs, result], self.target)
        return looped(module, *map(tw.nd.from_dlpack, arrays), result=output)

    def level_1(self) -> Run:
        inputs = [te.placeholder(tuple(array.shape), self.dtype) for array in self.inputs]
        func = te.create_prim_func([*inputs, self.work.level_1(*inputs)])
        return looped(tw.compile(func, out_idx=[-1], target=self.target), *self.inputs)

    def model(self) -> tuple[GraphModule, dict[str, torch.Tensor]]:
        inputs = dict(zip("xy", self.inputs, strict=False))
        variables = [relay.var(name, shape=tuple(array.shape), dtype=self.dtype) for name, array in inputs.items()]
        params = {"y": inputs.pop("y")} if self.work.has_weights else {}
        built = relay.build(tw.IRModule.from_expr(self.work.graph(*variables)), self.target, params=params)
        model = GraphModule(built["default"](tw.device(self.target)))
        model.run(**inputs)
        return model, inputs

    def graph(self) -> Run:
        model, _ = self.model()
        return looped(model.run, result=torch.from_dlpack(model.get_output(0)))

    def fed_graph(self) -> Run:
        model, inputs = self.model()
        return looped(functools.partial(model.run, **inputs), result=torch.from_dlpack(model.get_output(0)))

    def cpp(self) -> Run:
        make = functools.partial(native.repeater, self.shim.result(), "make_operator", self.work.name.encode())
        if self.work.name != "convolution":
            return make([*self.inputs, self.output()])
        # This operator takes only NCHW.
        image, weights, output = self.inputs[0].permute(0, 3, 1, 2), self.inputs[1].permute(3, 2, 0, 1), self.output()
        run = make([x.contiguous() for x in (image, weights, output.permute(0, 3, 1, 2))])
        return lambda times: run(times).permute(0, 2, 3, 1)

    def exported(self) -> Run:
        name = f"{self.size}_{self.work.name}"
        self.kernel().export(self.folder / name)
        launch = getattr(ctypes.CDLL(str(self.folder / f"lib{name}.so")), f"{name}_launch")
        return native.repeater(self.shim.result(), "make_exported", launch, [*self.inputs, self.output()])


INTERFACES: dict[str, Callable[[Case], Run | None]] = {
    "Factory": Case.factory,
    "Eager": Case.eager,
    "Library": Case.library,
    "te": Case.scheduled,
    "Level 1": Case.level_1,
    "Graph": Case.graph,
    "Graph, fed": Case.fed_graph,
    "C++": Case.cpp,
    "Exported": Case.exported,
}
