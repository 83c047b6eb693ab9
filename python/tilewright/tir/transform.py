"""The passes of `ir_pass`, as functions of a lowered function alone."""

import functools
from collections.abc import Callable

from .. import ir_pass
from ..te.lowered import LoweredFunc
from ..transform import UNROLL_DEFAULTS, PassContext

Pass = Callable[[object], LoweredFunc]


def VectorizeLoop(enable_vectorize: bool = True) -> Pass:
    """The pass that keeps or removes the marks of `vectorize`. The back end forms the vectors."""
    return functools.partial(ir_pass.VectorizeLoop, enable_vectorize=enable_vectorize)


def UnrollLoop() -> Pass:
    """Its limits are "tir.UnrollLoop" of the `PassContext` that it runs in."""

    def unroll(mod: object) -> LoweredFunc:
        options = UNROLL_DEFAULTS | PassContext.current().config.get("tir.UnrollLoop", {})
        return ir_pass.UnrollLoop(mod, *options.values())

    return unroll
