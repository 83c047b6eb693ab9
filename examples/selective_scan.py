"""The scan of a selective state-space model, as in Mamba: h = exp(dt A) h + dt x B, and y = C h, at each position."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit(pass_configs={"tw.fast_math": True})
def selective_scan(X, Dt, A, B, C, block=64, chunk=32):
    batch, length, channels, states = T.const("batch, length, channels, states")
    X: T.Tensor((batch, length, channels), T.float16)
    Dt: T.Tensor((batch, length, channels), T.float16)
    A: T.Tensor((channels, states), T.float32)
    B: T.Tensor((batch, length, states), T.float16)
    C: T.Tensor((batch, length, states), T.float16)
    Y = T.empty((batch, length, channels), T.float16)

    with T.Kernel(T.ceildiv(channels, block), batch) as (bx, n):
        x = T.alloc_shared((chunk, block), T.float16)
        dt = T.alloc_shared((chunk, block), T.float16)
        b = T.alloc_shared((chunk, states), T.float16)
        c = T.alloc_shared((chunk, states), T.float16)
        y = T.alloc_shared((chunk, block), T.float16)
        a = T.alloc_fragment((block, states), T.float32)
        state = T.alloc_fragment((block, states), T.float32)
        terms = T.alloc_fragment((block, states), T.float32)
        out = T.alloc_fragment((block,), T.float32)
        T.copy(A[bx * block, 0], a)
        T.clear(state)
        for k in T.Pipelined(T.ceildiv(length, chunk), num_stages=2):
            T.copy(X[n, k * chunk, bx * block], x)
            T.copy(Dt[n, k * chunk, bx * block], dt)
            T.copy(B[n, k * chunk, 0], b)
            T.copy(C[n, k * chunk, 0], c)
            for t in range(chunk):
                for d, s in T.Parallel(block, states):
                    step = T.float32(dt[t, d])
                    state[d, s] = T.exp(step * a[d, s]) * state[d, s] + step * x[t, d] * b[t, s]
                    terms[d, s] = state[d, s] * c[t, s]
                T.reduce_sum(terms, out, dim=1)
                T.copy(out, y[t, :])
            T.copy(y, Y[n, k * chunk, bx * block])
    return Y


if __name__ == "__main__":
    choose_target(__doc__)
    x, dt, (b, c) = normal(1, 40, 72), abs(normal(1, 40, 72)) / 8, normal(2, 1, 40, 16)
    a = -abs(normal(72, 16, dtype="float32"))
    state, exact = 0.0, np.empty(x.shape)
    for t in range(x.shape[1]):
        step = dt[:, t, :, None].astype(np.float64)
        state = np.exp(step * a) * state + step * x[:, t, :, None] * b[:, t, None]
        exact[:, t] = (state * c[:, t, None]).sum(-1)
    check("scan", call(selective_scan, x, dt, a, b, c), exact, 1e-3)
