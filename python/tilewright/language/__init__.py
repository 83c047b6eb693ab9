"""The tile language: `import tilewright.language as T`."""

import typing as _typing

from . import dtypes, fp8, tile
from ._trace import UnknownName as _UnknownName
from .annotations import Layout, annotate_layout, annotate_safe_value, assume, disable_warp_group_reg_alloc, use_swizzle
from .branches import Else, If, Then
from .collectives import alloc_reducer, attr, comm_reducer, finalize_reducer, tvm_thread_allreduce, tvm_warp_shuffle
from .control import (
    Kernel,
    Parallel,
    Persistent,
    Pipelined,
    get_block_binding,
    get_thread_binding,
    grid,
    parallel,
    serial,
    sync_grid,
    sync_threads,
    thread_binding,
    unroll,
    vectorized,
)
from .dtypes import (
    bfloat16,
    bool,
    double,
    dtype,
    float,
    float4_e2m1fn,
    float8_e4m3,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    half,
    int,
    int4,
    int8,
    int16,
    int32,
    int64,
    ptr,
    tfloat32,
    uint,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from .eager import const, empty
from .externs import access_ptr, address_of, call_extern, device_assert, evaluate, import_source, print
from .functions import PrimFunc, macro, prim_func
from .memory import (
    Ref,
    StridedTensor,
    Tensor,
    TileAnnotation,
    alloc_buffer,
    alloc_fragment,
    alloc_global,
    alloc_L0A,
    alloc_L0B,
    alloc_L0C,
    alloc_L1,
    alloc_local,
    alloc_shared,
    alloc_ub,
    alloc_var,
    dynamic,
    make_tensor,
    reshape,
    view,
)
from .npu import (
    Scope,
    annotate_address,
    barrier_all,
    gemm_v0,
    mma,
    pipe_barrier,
    reinterpretcast,
    set_cross_flag,
    set_flag,
    sync_all,
    wait_cross_flag,
    wait_flag,
)
from .random import rng_init, rng_rand, rng_rand_float
from .roles import (
    alloc_barrier,
    annotate_consumer_reg_alloc,
    annotate_producer_reg_dealloc,
    barrier_arrive,
    barrier_wait,
    mbarrier_arrive,
    mbarrier_wait_parity,
    set_max_nreg,
    ws,
)
from .scalars import (
    And,
    Cast,
    Not,
    Or,
    abs,
    acos,
    asin,
    atan,
    atan2,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    ceil,
    ceildiv,
    clamp,
    clz,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    expm1,
    floor,
    floordiv,
    floormod,
    fma,
    fmod,
    if_then_else,
    infinity,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    max,
    max_value,
    min,
    min_value,
    popcount,
    pow,
    reinterpret,
    round,
    rsqrt,
    shift_left,
    shift_right,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from .tiles import (
    GemmWarpPolicy,
    atomic_add,
    atomic_addx2,
    atomic_addx4,
    atomic_max,
    atomic_min,
    clear,
    copy,
    cumsum,
    dp4a,
    fill,
    gemm,
    gemm_sp,
    im2col,
    reduce_absmax,
    reduce_abssum,
    reduce_bitand,
    reduce_bitor,
    reduce_bitxor,
    reduce_max,
    reduce_min,
    reduce_sum,
    transpose,
)

__all__ = [
    "And", "Buffer", "Cast", "Else", "FragmentBuffer", "GemmWarpPolicy", "If", "Kernel", "Layout", "LocalBuffer", "Not",
    "Or", "Parallel", "Persistent", "Pipelined", "PrimFunc", "Ref", "Scope", "Serial", "SharedBuffer", "StridedTensor",
    "Tensor", "Then", "TileAnnotation", "abs", "access_ptr", "acos", "address_of", "alloc_L0A", "alloc_L0B",
    "alloc_L0C", "alloc_L1", "alloc_barrier", "alloc_buffer", "alloc_fragment", "alloc_global", "alloc_local",
    "alloc_reducer", "alloc_shared", "alloc_ub", "alloc_var", "annotate_address", "annotate_consumer_reg_alloc",
    "annotate_layout", "annotate_producer_reg_dealloc", "annotate_safe_value", "asin", "assume", "atan", "atan2",
    "atomic_add", "atomic_addx2", "atomic_addx4", "atomic_max", "atomic_min", "attr", "barrier_all", "barrier_arrive",
    "barrier_wait", "bfloat16", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "bool", "call_extern",
    "cast", "ceil", "ceildiv", "clamp", "clear", "clz", "comm_reducer", "const", "copy", "copysign", "cos", "cosh",
    "cumsum", "device_assert", "disable_warp_group_reg_alloc", "double", "dp4a", "dtype", "dtypes", "dynamic", "empty",
    "erf", "evaluate", "exp", "exp2", "exp10", "expm1", "fill", "finalize_reducer", "float", "float4_e2m1fn",
    "float8_e4m3", "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64", "floor", "floordiv", "floormod",
    "fma", "fmod", "fp8", "gemm", "gemm_sp", "gemm_v0", "get_block_binding", "get_thread_binding", "grid", "half",
    "if_then_else", "im2col", "import_source", "infinity", "int", "int4", "int8", "int16", "int32", "int64", "isfinite",
    "isinf", "isnan", "log", "log1p", "log2", "log10", "macro", "make_tensor", "max", "max_value", "mbarrier_arrive",
    "mbarrier_wait_parity", "min", "min_value", "mma", "no_set_max_nreg", "parallel", "pipe_barrier", "popcount", "pow",
    "prim_func", "print", "ptr", "reduce_absmax", "reduce_abssum", "reduce_bitand", "reduce_bitor", "reduce_bitxor",
    "reduce_max", "reduce_min", "reduce_sum", "reinterpret", "reinterpretcast", "reshape", "rng_init", "rng_rand",
    "rng_rand_float", "round", "rsqrt", "serial", "set_cross_flag", "set_flag", "set_max_nreg", "shift_left",
    "shift_right", "sigmoid", "sin", "sinh", "sqrt", "symbolic", "sync_all", "sync_grid", "sync_threads", "tan", "tanh",
    "tfloat32", "thread_binding", "tile", "transpose", "trunc", "truncdiv", "truncmod", "tvm_thread_allreduce",
    "tvm_warp_shuffle", "uint", "uint4", "uint8", "uint16", "uint32", "uint64", "unroll", "use_swizzle", "vectorized",
    "view", "wait_cross_flag", "wait_flag", "ws",
]  # fmt: skip

Buffer = Tensor
SharedBuffer = FragmentBuffer = LocalBuffer = TileAnnotation
Serial = serial
symbolic = dynamic
no_set_max_nreg = disable_warp_group_reg_alloc

_NOT_YET = """
    async_copy cp_async_barrier_noinc fence_proxy_async ptx_commit_group ptx_cp_async ptx_wait_group tma_copy
    wait_wgmma wgmma_gemm
"""


# Hidden from type checkers, which would else accept any misspelt name.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.NoReturn:
        import difflib

        if name in _NOT_YET.split():
            raise _UnknownName(f"T.{name} is not supported yet")
        close = difflib.get_close_matches(name, __all__, n=1)
        raise _UnknownName(f"the tile language has no T.{name}" + (f"; did you mean T.{close[0]}?" if close else ""))
