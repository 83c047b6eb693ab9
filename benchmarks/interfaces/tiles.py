"""The tile programs, in the eager style. Each keeps one set of textbook tiles for all sizes and devices."""

import tilewright.language as T


def product(A, B, dtype):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C = T.empty((M, N), dtype)
    with T.Kernel(T.ceildiv(N, 128), T.ceildiv(M, 128), threads=128) as (bx, by):
        a = T.alloc_shared((128, 32), dtype)
        b = T.alloc_shared((32, 128), dtype)
        c = T.alloc_fragment((128, 128), "float32")
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, 32), num_stages=3):
            T.copy(A[by * 128, k * 32], a)
            T.copy(B[k * 32, bx * 128], b)
            T.gemm(a, b, c)
        T.copy(c, C[by * 128, bx * 128])
    return C


def convolution(Image, Filters, dtype):
    N, H, W, C, F = T.const("N, H, W, C, F")
    Image: T.Tensor((N, H, W, C), dtype)
    Filters: T.Tensor((3, 3, C, F), dtype)
    Out = T.empty((N, H, W, F), dtype)
    Weights, Pixels = T.reshape(Filters, (9 * C, F)), T.reshape(Out, (N * H * W, F))
    with T.Kernel(T.ceildiv(F, 128), T.ceildiv(N * H * W, 128), threads=256) as (bx, by):
        patches = T.alloc_shared((128, 64), dtype)
        weights = T.alloc_shared((64, 128), dtype)
        out = T.alloc_fragment((128, 128), "float32")
        T.clear(out)
        for k in T.Pipelined(T.ceildiv(9 * C, 64), num_stages=3):
            T.im2col(Image, patches, by, k, 3, 1, 1, 1)
            T.copy(Weights[k * 64, bx * 128], weights)
            T.gemm(patches, weights, out)
        T.copy(out, Pixels[by * 128, bx * 128])
    return Out


def softmax(X, dtype):
    height, width = T.const("height, width")
    X: T.Tensor((height, width), dtype)
    Y = T.empty((height, width), dtype)
    with T.Kernel(height, threads=128) as row:
        x = T.alloc_fragment((width,), "float32")
        peak = T.alloc_fragment((1,), "float32")
        total = T.alloc_fragment((1,), "float32")
        T.copy(X[row, :], x)
        T.reduce_max(x, peak, dim=0)
        for j in T.Parallel(width):
            x[j] = T.exp(x[j] - peak[0])
        T.reduce_sum(x, total, dim=0)
        for j in T.Parallel(width):
            Y[row, j] = x[j] * (1 / total[0])
    return Y


def chain(X, Y, dtype):
    height, width = T.const("height, width")
    X: T.Tensor((height, width), dtype)
    Y: T.Tensor((height, width), dtype)
    Z = T.empty((height, width), dtype)
    with T.Kernel(T.ceildiv(width, 256), T.ceildiv(height, 8), threads=128) as (bx, by):
        for i, j in T.Parallel(8, 256):
            x, y = X[by * 8 + i, bx * 256 + j], Y[by * 8 + i, bx * 256 + j]
            Z[by * 8 + i, bx * 256 + j] = T.tanh(x * y + x) * y
    return Z
