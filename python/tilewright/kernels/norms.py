"""Softmax, RMSNorm and LayerNorm. Each reduces a row once or twice, and then rescales it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import language as T
from ..kernel import TargetLike
from ..math import cdiv, next_power_of_2
from ._dispatch import Array, Machine, dtype_of, machine_for, program, require


class _Summary(NamedTuple):
    """Of `count` elements of a row."""

    centre: Any
    total: Any
    count: Any


class _Rule(NamedTuple):
    """A row has a centre, and a total of `term(x - centre)`. Its result is `value(x - centre) * factor`."""

    centre: str | None
    term: Callable[[Any], Any]
    value: Callable[[Any], Any]
    factor: Callable[[Any, int, Any], Any]
    """Takes the total, the width and epsilon."""
    join: Callable[[_Summary, _Summary], tuple[Any, Any]]
    """The centre and the total of two parts together."""


def _inverse_deviation(total: Any, width: int, epsilon: Any) -> Any:
    return T.rsqrt(total * (1 / width) + epsilon)


def _join_exponentials(a: _Summary, b: _Summary) -> tuple[Any, Any]:
    peak = T.max(a.centre, b.centre)
    return peak, a.total * T.exp(a.centre - peak) + b.total * T.exp(b.centre - peak)


def _join_deviations(a: _Summary, b: _Summary) -> tuple[Any, Any]:
    gap, share = b.centre - a.centre, T.float32(b.count) / (a.count + b.count)
    return a.centre + gap * share, a.total + b.total + a.count * share * gap * gap


_RULES = {
    "softmax": _Rule("max", T.exp, T.exp, lambda total, width, epsilon: 1 / total, _join_exponentials),
    "rms_norm": _Rule(None, lambda x: x * x, lambda x: x, _inverse_deviation, lambda a, b: (0, a.total + b.total)),
    "layer_norm": _Rule("mean", lambda x: x * x, lambda x: x, _inverse_deviation, _join_deviations),
}


class _Blocking(NamedTuple):
    """A block holds a tile of `rows` by `columns` in registers: whole rows, or else one chunk of a long row."""

    rows: int
    columns: int
    threads: int
    kept: int = 0
    """How many chunks of a long row stay in shared memory. The rest are read again, from the cache."""
    blocks: int = 0
    """How many blocks share the long rows."""


@program(out_idx=[-1], pass_configs={"tw.fast_math": True})
def _normalize(name: str, width: int, dtype: str, has_gain: bool, has_bias: bool, blocking: _Blocking) -> Any:
    height = T.dynamic("height")
    rule = _RULES[name]
    rows, columns, threads, kept, blocks = blocking
    chunks = T.ceildiv(width, columns)
    lowest = T.min_value("float32")

    def shifted(x: Any, centre: Any) -> Any:
        return T.float32(x) - centre if rule.centre else T.float32(x)

    def result(x: Any, centre: Any, factor: Any, Gain: Any, Bias: Any, column: Any) -> Any:
        y = rule.value(shifted(x, centre)) * factor
        y = y * Gain[column] if has_gain else y
        return y + Bias[column] if has_bias else y

    @T.macro
    def summarize(x: Any, count: Any) -> Any:
        """The centre and the total of the first `count` columns of each row. The other columns hold zeros."""
        terms = T.alloc_fragment((rows, columns), "float32")
        centre = T.alloc_fragment((rows,), "float32")
        total = T.alloc_fragment((rows,), "float32")
        if rule.centre == "max":
            for i, j in T.Parallel(rows, columns):
                terms[i, j] = T.if_then_else(j < count, T.float32(x[i, j]), lowest)
            T.reduce_max(terms, centre, dim=1)
            for i in T.Parallel(rows):
                centre[i] = T.max(centre[i], lowest)  # Else a chunk that is all -inf would give NaN.
        elif rule.centre == "mean":
            T.reduce_sum(x, centre, dim=1)
            for i in T.Parallel(rows):
                centre[i] /= count
        for i, j in T.Parallel(rows, columns):
            terms[i, j] = T.if_then_else(j < count, rule.term(shifted(x[i, j], centre[i])), 0.0)
        T.reduce_sum(terms, total, dim=1)
        return centre, total

    @T.macro
    def whole_rows(X: Any, Gain: Any, Bias: Any, epsilon: Any, Y: Any) -> None:
        with T.Kernel(T.ceildiv(height, rows), threads=threads) as block:
            x = T.alloc_fragment((rows, columns), dtype)
            T.copy(X[block * rows, 0], x)
            centre, factor = summarize(x, width)
            for i in T.Parallel(rows):
                factor[i] = rule.factor(factor[i], width, epsilon)
            for i, j in T.Parallel(rows, columns):
                Y[block * rows + i, j] = result(x[i, j], centre[i], factor[i], Gain, Bias, j)

    @T.macro
    def long_rows(X: Any, Gain: Any, Bias: Any, epsilon: Any, Y: Any) -> None:
        """A block writes each kept chunk of one row as the next row's takes its place, so memory is never idle."""
        with T.Kernel(blocks, threads=threads) as block:
            stash = T.alloc_shared((kept, columns), dtype)
            x = T.alloc_fragment((1, columns), dtype)
            ahead = T.alloc_fragment((1, columns), dtype)
            centre, total = T.alloc_var("float32"), T.alloc_var("float32")
            T.copy(X[block, 0], ahead)
            for row in T.serial(block, height + blocks, blocks):
                old_centre, old_factor = centre, rule.factor(total, width, epsilon)
                centre, total = lowest if rule.centre == "max" else 0, 0
                for chunk in T.serial(chunks):
                    left = chunk * columns
                    T.copy(ahead, x)
                    T.copy(X[row + (chunk + 1) // chunks * blocks, (chunk + 1) % chunks * columns], ahead)
                    if chunk < kept:
                        if row >= blocks:
                            for j in T.Parallel(columns):
                                y = result(stash[chunk, j], old_centre, old_factor, Gain, Bias, left + j)
                                Y[row - blocks, left + j] = y
                        T.copy(x, stash[chunk, :])
                    if row < height:
                        count = T.min(width - left, columns)
                        new_centre, new_total = summarize(x, count)
                        new = _Summary(new_centre[0], new_total[0], count)
                        centre, total = rule.join(_Summary(centre, total, left), new)
                factor = rule.factor(total, width, epsilon)
                for chunk in T.serial(kept, chunks):
                    for j in T.Parallel(columns):
                        column = chunk * columns + j
                        Y[row, column] = result(X[row, column], centre, factor, Gain, Bias, column)

    @T.prim_func
    def normalize(
        X: T.Tensor((height, width), dtype),
        Gain: T.Tensor((width,), dtype),
        Bias: T.Tensor((width,), dtype),
        epsilon: T.float32,
        Y: T.Tensor((height, width), dtype),
    ) -> None:
        (long_rows if kept else whole_rows)(X, Gain, Bias, epsilon, Y)

    return normalize


def _chunked(machine: Machine, vectors: int, vector: int, aligned: bool) -> _Blocking:
    """For a row of so many 16-byte vectors, of `vector` elements each, that registers cannot hold."""
    # Narrow loads keep fewer bytes in flight, which a second block on each multiprocessor makes up for.
    threads, resident = (512, 1) if aligned else (256, 2)
    per_thread = (
        cdiv(vectors, threads * cdiv(vectors, 8 * threads)) if machine.hopper and aligned and vectors > 8192 else 4
    )
    room = (224 << 10) // resident if machine.hopper else 32 << 10
    chunk = per_thread * threads
    kept = min(cdiv(vectors, chunk), room // (16 * chunk))
    return _Blocking(1, chunk * vector, threads, kept, resident * machine.processors)


@functools.cache
def _choose_blocking(machine: Machine, width: int, element_bytes: int, has_gain: bool, has_bias: bool) -> _Blocking:
    """The limits are where timings on an H100 cross. Gains and biases take registers, and leave room for less."""
    vector = 16 // element_bytes
    vectors, aligned = cdiv(width, vector), width % vector == 0
    if vectors > (5632 if aligned and not has_gain and not has_bias else 5120):
        return _chunked(machine, vectors, vector, aligned)
    if vectors <= 1024:
        threads = max(next_power_of_2(cdiv(vectors, 4)), 32)
        rows = max(128 // threads, 1)
    elif aligned and has_bias and 1536 < vectors <= 2560:
        threads, rows = 256, 2
    else:
        threads, rows = 256 if vectors <= (3072 if aligned and not has_bias else 2048) else 512, 1
    return _Blocking(rows, cdiv(vectors, threads) * threads * vector, rows * threads)


def _run(name: str, x: Array, gain: Array, bias: Array, epsilon: float, target: TargetLike | None) -> Array:
    machine, dtype, shape = machine_for(x, target), dtype_of(x), tuple(x.shape)
    require(dtype in ("float32", "float16", "bfloat16"), f"{name} takes float32, float16 or bfloat16, but got {dtype}")
    require(len(shape) > 0 and shape[-1] > 0, f"{name} needs rows of at least one element, but got the shape {shape}")
    blocking = _choose_blocking(machine, shape[-1], x.dtype.itemsize, gain is not None, bias is not None)
    kernel = _normalize(machine)(name, shape[-1], dtype, gain is not None, bias is not None, blocking)
    if len(shape) == 2:
        return kernel(x, gain, bias, epsilon)
    return kernel(x.reshape(-1, shape[-1]), gain, bias, epsilon).reshape(shape)


def softmax(x: Array, *, target: TargetLike | None = None) -> Array:
    """Along the last axis."""
    return _run("softmax", x, None, None, 0.0, target)


def rms_norm(x: Array, gain: Array | None = None, *, epsilon: float = 1e-6, target: TargetLike | None = None) -> Array:
    """`x / sqrt(mean(x * x) + epsilon) * gain`, along the last axis."""
    return _run("rms_norm", x, gain, None, epsilon, target)


def layer_norm(
    x: Array,
    gain: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    target: TargetLike | None = None,
) -> Array:
    """`(x - mean(x)) / sqrt(variance(x) + epsilon) * gain + bias`, along the last axis."""
    return _run("layer_norm", x, gain, bias, epsilon, target)
