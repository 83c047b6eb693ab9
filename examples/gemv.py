"""Matrix times vector, written for single threads: one warp to a row, with wide loads."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit(out_idx=[-1])
def gemv(N, K, rows=4, lanes=32, width=8):
    @T.prim_func
    def main(W: T.Tensor((N, K), "float16"), X: T.Tensor((K,), "float16"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(T.ceildiv(N, rows), threads=(lanes, rows)) as block:
            lane = T.get_thread_binding(0)
            row = T.get_thread_binding(1)
            w = T.alloc_local((width,), "float16")
            x = T.alloc_local((width,), "float16")
            partial = T.alloc_var("float32")
            totals = T.alloc_shared((rows,), "float32")
            T.clear(totals)
            for step in T.serial(T.ceildiv(K, lanes * width)):
                first = (step * lanes + lane) * width
                for k in T.vectorized(width):
                    w[k] = W[block * rows + row, first + k]
                    x[k] = X[first + k]
                for k in T.unroll(width):
                    partial += w[k].astype("float32") * x[k].astype("float32")
            T.atomic_add(totals[row], partial)
            T.sync_threads()
            if lane == 0:
                Y[block * rows + row] = totals[row]

    return main


if __name__ == "__main__":
    choose_target(__doc__)
    w, x = normal(70, 1000), normal(1000)
    check("gemv", call(gemv(*w.shape), w, x), w.astype(np.float64) @ x.astype(np.float64), 1e-5)
