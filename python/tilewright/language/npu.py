"""The Ascend dialect's core scopes, products, flags and hints."""

import operator
from collections.abc import Mapping

from ._trace import builder, refuse
from .memory import view
from .values import handle_of, selection_of, whole_buffer


class Scope:
    """`with T.Scope("C")` holds code for the cube core, and `with T.Scope("V")` code for the vector cores."""

    def __init__(self, name: str) -> None:
        self._name = str(name)

    def __enter__(self) -> None:
        builder().begin_on_core(self._name)

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            builder().end_scope()


def gemm_v0(
    A: object, B: object, C: object, transpose_A: bool = False, transpose_B: bool = False, init: object = False
) -> None:
    """Adds the product of two L1 tiles to C, or, if `init`, sets C to it. `init` may be a run-time condition."""
    a, b, c = (selection_of(operand, "T.gemm_v0") for operand in (A, B, C))
    builder().cube_product(False, a, b, c, bool(transpose_A), bool(transpose_B), handle_of(init))


def mma(A: object, B: object, C: object, init: object = False) -> None:
    """Like `T.gemm_v0`, for tiles in L0A and L0B."""
    a, b, c = (selection_of(operand, "T.mma") for operand in (A, B, C))
    builder().cube_product(True, a, b, c, False, False, handle_of(init))


def set_flag(src: str, dst: str, eventId: object) -> None:
    """A hint that pipe `dst` will wait for pipe `src`. The compiler orders the pipes of a core itself."""
    builder().check_flag("T.set_flag", str(src), str(dst), handle_of(eventId))


def wait_flag(src: str, dst: str, eventId: object) -> None:
    """The hint that goes with `T.set_flag`."""
    builder().check_flag("T.wait_flag", str(src), str(dst), handle_of(eventId))


def pipe_barrier(pipe: str) -> None:
    """A hint that the pipe's earlier work must be complete."""
    builder().check_pipe_barrier("T.pipe_barrier", str(pipe))


def barrier_all() -> None:
    """A hint that all the core's earlier work must be complete."""
    builder().check_pipe_barrier("T.barrier_all", "ALL")


def set_cross_flag(pipe: str, flag: object, mode: int = 2) -> None:
    """Counts up a flag of other cores, after the pipe's earlier work.

    Mode 2 reaches the block's cores of the other kind, mode 1 its two vector cores, and mode 0 all cores of this kind.
    """
    builder().set_cross_flag(str(pipe), handle_of(flag), operator.index(mode))


def wait_cross_flag(flag: object) -> None:
    """Waits until the flag has been counted up, and counts it down. The cube core waits for both vector cores."""
    builder().wait_cross_flag(handle_of(flag))


def sync_all() -> None:
    """A barrier for all blocks."""
    builder().sync_grid()


def annotate_address(addresses: Mapping[object, object]) -> None:
    """A hint about each tile's byte offset in its memory. The compiler places the tiles itself."""
    for tile, address in addresses.items():
        builder().check_address(whole_buffer(tile, "T.annotate_address").selection, handle_of(address))


def reinterpretcast(dst: object, src: object, casttype: object = None) -> None:
    """From here on, the tile `dst` names the memory of `src`. `casttype` is a hint, since `dst` has its own type."""
    alias, tile = whole_buffer(dst, "T.reinterpretcast"), whole_buffer(src, "T.reinterpretcast")
    if "GLOBAL" in (alias.selection.scope.name, tile.selection.scope.name):
        refuse("T.reinterpretcast works on tiles; use T.view for a global tensor")
    alias.selection = view(tile, alias.shape, alias.dtype).selection
