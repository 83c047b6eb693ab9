"""How a library function finds its machine, and the compiled program for it."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._jit import jit
from .._wording import counted
from ..kernel import TargetLike, resolve_target

Array = Any
"""An array of NumPy, PyTorch, JAX or CuPy."""

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class Machine(NamedTuple):
    """What the choice of a configuration depends on."""

    target: _core.Target
    gpu: bool
    """True for the simulator too, which runs what a GPU would."""
    hopper: bool
    processors: int
    """A GPU's multiprocessors, or a CPU's cores."""


def _describe(target: _core.Target) -> Machine:
    if target.kind == "cpu":
        return Machine(target, False, False, len(os.sched_getaffinity(0)))
    processors = _core.cuda_device().multiprocessors if target.runs_on_cuda else target.multiprocessors
    return Machine(target, True, target.arch == "sm_90a", processors)


_machines: dict[str, Machine] = {}


def _named(target: TargetLike) -> Machine:
    resolved = resolve_target(target)
    return _machines.setdefault(repr(resolved), _describe(resolved))


@functools.cache
def _native(device_type: int, device_index: int) -> Machine:
    return _named("cuda" if device_type == _DLPACK_CUDA else "cpu")


def machine_for(array: Array, target: TargetLike | None) -> Machine:
    """The machine of `target`, or else the one that holds `array`."""
    # PyTorch takes microseconds to answer `__dlpack_device__`.
    if target is None and getattr(array, "is_cpu", False):
        return _native(_DLPACK_CPU, 0)
    if target is None and getattr(array, "is_cuda", False):
        return _native(_DLPACK_CUDA, array.get_device())
    if not hasattr(array, "__dlpack_device__"):
        raise _core.ArgumentError(f"expected an array, but got {type(array).__name__}")
    return _native(*array.__dlpack_device__()) if target is None else _named(target)


def require(condition: bool, message: str) -> None:
    if not condition:
        raise _core.ArgumentError(message)


def require_ranks(function: str, **arrays: tuple[Array, int]) -> None:
    """Checks the arrays whose shapes choose the kernel, each given with its rank. The kernel checks the rest."""
    for name, (array, rank) in arrays.items():
        if getattr(array, "ndim", None) != rank:
            found = f"has the shape {tuple(array.shape)}" if hasattr(array, "shape") else f"is {array!r}"
            wanted = counted(rank, "dimension")
            raise _core.ArgumentError(f"{function}: '{name}' must be an array of {wanted}, but {found}")


def program(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`tw.jit` with the target left open: `decorated(machine)` is the function compiled for that machine.

    Keywords make choices in the planner's place: `decorated(machine, cluster=1)` sets "tw.cluster".
    """

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def compiled_for(machine: Machine, **choices: int | None) -> Any:
            chosen = {f"tw.{name}": value for name, value in choices.items() if value is not None}
            pass_configs = options.get("pass_configs", {}) | chosen
            return jit(func, target=machine.target, **(options | {"pass_configs": pass_configs}))

        return compiled_for

    return decorate
