"""A GEMM for a mixture of experts: each group of rows, of a size known only at run time, has its own weights.

The program is in tilewright/kernels/products.py.
"""

import functools

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
from tilewright.kernels import grouped_matmul

if __name__ == "__main__":
    choose_target(__doc__)
    sizes = [70, 0, 200, 128, 1]
    x, w = normal(sum(sizes), 192), normal(len(sizes), 192, 136)
    offsets = np.cumsum([0, *sizes], dtype=np.int32)
    parts = np.split(x.astype(np.float64), offsets[1:-1])
    exact = np.vstack([part @ weights.astype(np.float64) for part, weights in zip(parts, w, strict=True)])
    kernel = functools.partial(grouped_matmul, target=tw.resolve_target())
    check("grouped GEMM", call(kernel, x, w, offsets), exact, 2**-11)
