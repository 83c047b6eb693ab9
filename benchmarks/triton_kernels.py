"""Plain Triton kernels for the benchmarks of overheads, with the tiles of the examples that they are timed beside."""

import triton
import triton.language as tl


@triton.jit
def add(A, B, C, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    tl.store(C + i, tl.load(A + i) + tl.load(B + i))


@triton.jit
def gemm(A, B, C, SIZE: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, SIZE, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        total = tl.dot(tl.load(A + rows * SIZE + k[None, :]), tl.load(B + k[:, None] * SIZE + columns), total)
    tl.store(C + rows * SIZE + columns, total.to(C.dtype.element_ty))


@triton.jit
def attention(Q, K, V, Out, SIZE: tl.constexpr, DIM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    scale: tl.constexpr = 1.4426950408889634 / DIM**0.5
    head = tl.program_id(1) * SIZE * DIM + tl.arange(0, DIM)[None, :]
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    q = tl.load(Q + head + rows[:, None] * DIM)
    out = tl.zeros((BLOCK_M, DIM), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    peak = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK_M, BLOCK_N):
        columns = start + tl.arange(0, BLOCK_N)
        scores = tl.dot(q, tl.trans(tl.load(K + head + columns[:, None] * DIM)))
        scores = tl.where(columns[None, :] <= rows[:, None], scores * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        decay = tl.exp2(peak - new_peak)
        weights = tl.exp2(scores - new_peak[:, None])
        total = total * decay + tl.sum(weights, 1)
        out = tl.dot(weights.to(q.dtype), tl.load(V + head + columns[:, None] * DIM), out * decay[:, None])
        peak = new_peak
    tl.store(Out + head + rows[:, None] * DIM, (out / total[:, None]).to(q.dtype))
