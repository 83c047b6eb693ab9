"""Runs a program on several targets, and compares each with the simulator's run of the unlowered program."""

import runpy
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided

import tilewright as tw

from .program import Tensor, numpy_type

REFERENCE = {"kind": "sim", "lowered": False}
TARGETS = {
    "sim": {"kind": "sim", "arch": "sm_90a"},
    "sim80": {"kind": "sim", "arch": "sm_80"},
    "sim942": {"kind": "sim", "arch": "gfx942"},
    "cpu": {"kind": "cpu"},
    "sse2": {"kind": "cpu", "arch": "x86-64"},
    "avx2": {"kind": "cpu", "arch": "x86-64-v3"},
    # Another machine needs TILEWRIGHT_EMULATOR.
    "aarch64": {"kind": "cpu", "arch": "aarch64"},
    "cuda": {"kind": "cuda"},
    "cuda80": {"kind": "cuda", "arch": "sm_80"},
    "nvptx": {"kind": "nvptx"},
    # Compiled as far as machine code, and not run.
    "nvrtc": {"kind": "cuda", "arch": "sm_90a"},
    "ptx": {"kind": "nvptx", "arch": "sm_90"},
    "rocm": {"kind": "rocm"},
}


@dataclass
class Failure:
    target: str
    kind: str
    message: str

    def __str__(self):
        return f"{self.target}: {self.kind}: {self.message}"


def trace(program):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"seed_{program.seed}.py"
        path.write_text(program.source)
        return runpy.run_path(str(path))["main"]


def compile_for(target, program, function):
    return tw.compile(function, target=target, pass_configs=program.options)


def run_on_host(kernel, program):
    memories, views = program.memories(), []
    for tensor, memory in zip(program.tensors, memories, strict=True):
        dtype, shape, strides = tensor.passed_as()
        size = numpy_type(dtype).itemsize
        words = memory.view(f"u{size}")[tensor.skew :]
        views.append(as_strided(words, shape, [stride * size for stride in strides]).view(numpy_type(dtype)))
    kernel(*views)
    return list(map(Tensor.unpack, program.tensors, memories))


def run_on_device(kernel, program):
    import torch

    memories, views = [torch.from_numpy(memory).cuda() for memory in program.memories()], []
    for tensor, memory in zip(program.tensors, memories, strict=True):
        dtype, shape, strides = tensor.passed_as()
        views.append(memory.view(getattr(torch, dtype)).as_strided(shape, strides, tensor.skew))
    kernel(*views)
    return list(map(Tensor.unpack, program.tensors, (memory.cpu().numpy() for memory in memories)))


def first_difference(program, expected, actual):
    for tensor, want, got in zip(program.tensors, expected, actual, strict=True):
        wrong = np.flatnonzero(want != got)
        if wrong.size:
            offset, position = int(wrong[0]) - tensor.skew, []
            for stride in tensor.strides:
                index, offset = divmod(offset, stride)
                position.append(index)
            return f"{tensor.name}{position} is {got[wrong[0]]}, not {want[wrong[0]]}; {wrong.size} elements differ"
    return None


def compare(program, targets):
    """A `Failure` for each target, given by name in a dict, that refuses the program, faults or gives other results."""
    try:
        function = trace(program)
        expected = run_on_host(tw.compile(function, target=REFERENCE), program)
    except Exception as error:
        return [Failure("reference", type(error).__name__, str(error))]
    for tensor, values in zip(program.tensors, expected, strict=True):
        if not np.all(np.abs(values) <= tensor.bound):
            return [Failure("reference", "inexact", f"{tensor.name} passes its bound of {tensor.bound}")]

    failures = []
    for name, target in targets.items():
        try:
            kernel = compile_for(target, program, function)
            if name in ("nvrtc", "ptx", "rocm"):
                continue
            run = run_on_device if kernel.target.runs_on_cuda else run_on_host
            if difference := first_difference(program, expected, run(kernel, program)):
                failures.append(Failure(name, "mismatch", difference))
        except Exception as error:
            failures.append(Failure(name, type(error).__name__, str(error)))
    return failures
