"""What ptxas reports of the kernels that a call launches."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import tilewright as tw
from tilewright._jit import Eager


class Assembly(NamedTuple):
    spilled_bytes: int
    """What a thread stores anywhere in a kernel. ptxas does not say whether that is in a loop."""
    serialised: bool

    def __str__(self) -> str:
        faults = [f"spills {self.spilled_bytes} B"] * (self.spilled_bytes > 0) + ["serialised wgmma"] * self.serialised
        return ", ".join(faults) or "clean"


def kernels_of(call: Callable[[], object]) -> list[tw.JITKernel]:
    """Makes the call, while no other thread calls a kernel."""
    found = []
    launch, dispatcher = tw.JITKernel.__call__, Eager.__call__.fget

    def call_kernel(kernel: tw.JITKernel, *arguments: Any) -> Any:
        found.append(kernel)
        return launch(kernel, *arguments)

    def call_eager(function: Eager, *arguments: Any, **keywords: Any) -> Any:
        found.append(function.compile(*arguments, **keywords))
        return dispatcher(function)(*arguments, **keywords)

    with mock.patch.object(tw.JITKernel, "__call__", call_kernel), mock.patch.object(Eager, "__call__", call_eager):
        call()
    return found


def assembly_of(kernels: list[tw.JITKernel]) -> Assembly:
    """The worst of all their launches and variants."""
    notes = "\n".join(kernel.explain() for kernel in kernels)
    if not re.search(r"ptxas: \w+ uses \d+ registers", notes):
        raise RuntimeError("no kernel has a report from ptxas")
    spills = map(int, re.findall(r"spills: (\d+) bytes stored", notes))
    return Assembly(max(spills, default=0), "instructions are serialized" in notes)
