"""A softmax over columns that arrive a tile at a time. Each row keeps its peak score and its total weight."""

import math
from typing import Any

import tilewright.language as T

LOG2E = math.log2(math.e)
# Both keep a row that sees no column free of NaN: its output is zero.
_LOWEST_PEAK, _LEAST_TOTAL = -1e30, 1e-30
# A peak is raised only when a weight would pass two to this power, so that most steps have nothing to rescale.
_SLACK = 6


@T.macro
def begin(out: Any) -> Any:
    """Clears `out`, and gives the peak and the total of its rows."""
    peak = T.alloc_fragment((out.shape[0],), T.float32)
    total = T.alloc_fragment((out.shape[0],), T.float32)
    T.fill(peak, _LOWEST_PEAK)
    T.clear(total)
    T.clear(out)
    return peak, total


@T.macro
def weigh(scores: Any, peak: Any, total: Any, scale: float) -> Any:
    """Turns a tile of scores into weights, and gives the factor by which each row's earlier weights have decayed."""
    rows, columns = scores.shape
    factor = scale * LOG2E
    decay = T.alloc_fragment((rows,), T.float32)
    step_sum = T.alloc_fragment((rows,), T.float32)
    step_peak = T.alloc_fragment((rows,), T.float32)
    T.reduce_max(scores, step_peak, dim=1)
    for i in T.Parallel(rows):
        old_peak = peak[i]
        peak[i] = T.if_then_else(step_peak[i] > old_peak + _SLACK / factor, step_peak[i], old_peak)
        decay[i] = T.exp2((old_peak - peak[i]) * factor)
    for i, j in T.Parallel(rows, columns):
        scores[i, j] = T.exp2(scores[i, j] * factor - peak[i] * factor)
    T.reduce_sum(scores, step_sum, dim=1)
    for i in T.Parallel(rows):
        total[i] = total[i] * decay[i] + step_sum[i]
    return decay


@T.macro
def rescale(out: Any, decay: Any) -> None:
    """Multiplies each row of `out` by what `weigh` gave for it."""
    for i, j in T.Parallel(*out.shape):
        if decay[i] != 1:
            out[i, j] *= decay[i]


@T.macro
def step(scores: Any, peak: Any, total: Any, out: Any, scale: float) -> None:
    """Turns a tile of scores into weights, and rescales what has been summed so far to the new peak."""
    rescale(out, weigh(scores, peak, total, scale))


@T.macro
def finish(peak: Any, total: Any, out: Any, scale: float) -> Any:
    """Divides `out` by the total weight, and gives the logarithm of each row's sum of exponentials."""
    share = T.alloc_fragment(peak.shape, T.float32)
    log_sum = T.alloc_fragment(peak.shape, T.float32)
    for i in T.Parallel(*peak.shape):
        share[i] = 1 / T.max(total[i], _LEAST_TOTAL)
        log_sum[i] = peak[i] * scale + T.log(T.max(total[i], _LEAST_TOTAL))
    for i, j in T.Parallel(*out.shape):
        out[i, j] *= share[i]
    return log_sum


@T.macro
def join(Parts: Any, LogSums: Any, Out: Any) -> None:
    """A launch that joins what `finish` gave for parts of the columns. `Parts` is (batch, parts, heads, dim)."""
    batch, splits, heads, dim = Parts.shape
    with T.Kernel(heads, batch, threads=128) as (h, b):
        joined = T.alloc_fragment((dim,), T.float32)
        highest = T.alloc_var(T.float32, -T.infinity(T.float32))
        norm = T.alloc_var(T.float32, 0)
        T.clear(joined)
        for split in T.serial(splits):
            highest = T.max(highest, LogSums[b, split, h])
        for split in T.serial(splits):
            share = T.exp(LogSums[b, split, h] - highest)
            norm += share
            for j in T.Parallel(dim):
                joined[j] += share * Parts[b, split, h, j]
        for j in T.Parallel(dim):
            Out[b, h, j] = joined[j] / norm
