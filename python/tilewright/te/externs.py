"""Stages that a registered function computes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _core
from ..language._trace import refuse
from ..language.values import handle_of
from .nodes import Tensor, one_or_many
from .operations import origin, placeholder
from .reductions import as_list


class PackedCall(NamedTuple):
    function: str
    arguments: tuple[object, ...]


def call_packed(name: str, *args: object) -> PackedCall:
    """What the function of `te.extern` returns: a call on its buffers, and on numbers, sizes and strings."""
    return PackedCall(name, args)


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Tensor], list[Tensor]], PackedCall],
    name: str = "extern",
    dtype: object = None,
    tag: str = "",
) -> Any:
    """The tensor that `fcompute(ins, outs)`'s call writes; several, for a list of shapes. `dtype` is the inputs'."""
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        refuse(f"the inputs of '{name}' must be tensors, but are {inputs!r}")
    shapes = shape if isinstance(next(iter(as_list(shape)), None), list | tuple) else [shape]
    kinds = list({tensor.dtype for tensor in inputs}) if dtype is None else as_list(dtype)
    if len(kinds) != 1 and (dtype is None or len(kinds) != len(shapes)):
        refuse(f"'{name}' needs a dtype, or one for each output, unless it has inputs that are all of one type")
    outputs = [placeholder(sizes, kinds[index % len(kinds)], name) for index, sizes in enumerate(shapes)]
    call = fcompute(list(inputs), list(outputs))
    if not isinstance(call, PackedCall):
        refuse(f"the function of '{name}' must return tir.call_packed(name, ...), but returned {call!r}")

    def argument(value: object) -> Any:
        if isinstance(value, Tensor):
            return outputs.index(value) if value in outputs else value.node
        return value if isinstance(value, str) else handle_of(value)

    arguments = [argument(value) for value in call.arguments]
    nodes = [output.node for output in outputs]
    return one_or_many(_core.make_extern_call(origin(name, tag), call.function, arguments, nodes), list)
