"""Tensor expressions with the schedules that one would write by hand. Each takes placeholders and a target."""

from collections.abc import Callable
from typing import Any

from tilewright import te

Scheduled = tuple[te.Schedule, te.Tensor]


def bind(stage: te.Stage, axis: te.IterVar, tag: str) -> None:
    stage.bind(axis, te.thread_axis(tag))


def matrix_product(a: te.Tensor, read_b: Callable[..., Any], columns: int) -> tuple[te.Tensor, te.Tensor]:
    k = te.reduce_axis((0, a.shape[1]))
    shape = a.shape[0], columns
    sums = te.compute(shape, lambda i, j: te.sum(a[i, k].astype("float32") * read_b(k, j).astype("float32"), axis=k))
    return sums, te.compute(shape, lambda i, j: sums[i, j].astype(a.dtype))


def product_on_gpu(a: te.Tensor, b: te.Tensor) -> Scheduled:
    """Tiles of 64 by 64 by 16 in shared memory and 4 by 4 results for each thread, with no tensor cores."""
    sums, c = matrix_product(a, lambda k, j: b[k, j], b.shape[1])
    s = te.create_schedule(c.op)
    tiles = [s.cache_read(factor, "shared", [sums]) for factor in (a, b)]
    by, bx, i, j = s[c].tile(*c.op.axis, 64, 64)
    ty, tx, _, _ = s[c].tile(i, j, 4, 4)
    for axis, tag in [(by, "blockIdx.y"), (bx, "blockIdx.x"), (ty, "threadIdx.y"), (tx, "threadIdx.x")]:
        bind(s[c], axis, tag)
    s[sums].compute_at(s[c], tx)
    step, k = s[sums].split(sums.op.reduce_axis[0], 16)
    s[sums].reorder(step, k, *sums.op.axis)
    for tile in tiles:
        s[tile].compute_at(s[sums], step)
        rest, x = s[tile].split(s[tile].fuse(*tile.op.axis), 16)
        bind(s[tile], x, "threadIdx.x")
        bind(s[tile], s[tile].split(rest, 16)[1], "threadIdx.y")
    if isinstance(a.op, te.ComputeOp):
        s[a].compute_inline()
    return s, c


def product_on_cpu(a: te.Tensor, b: te.Tensor) -> Scheduled:
    """Packed panels of `b`, and 8 by 32 results in registers."""
    terms, columns = b.shape
    panels = te.compute(
        ((columns + 31) // 32, terms, 32), lambda p, k, j: te.if_then_else(p * 32 + j < columns, b[k, p * 32 + j], 0)
    )
    sums, c = matrix_product(a, lambda k, j: panels[j // 32, k, j % 32], columns)
    s = te.create_schedule(c.op)
    s[panels].parallel(panels.op.axis[0])
    s[panels].vectorize(panels.op.axis[2])
    rows, panel, _, j = s[c].tile(*c.op.axis, 8, 32)
    s[c].parallel(rows)
    s[c].vectorize(j)
    s[sums].compute_at(s[c], panel)
    s[sums].reorder(*sums.op.reduce_axis, *sums.op.axis)
    s[sums].unroll(sums.op.axis[0])
    s[sums].vectorize(sums.op.axis[1])
    if isinstance(a.op, te.ComputeOp):
        s[a].compute_at(s[c], rows)
    return s, c


def product(a: te.Tensor, b: te.Tensor, target: str) -> Scheduled:
    return product_on_cpu(a, b) if target == "cpu" else product_on_gpu(a, b)


def convolution(image: te.Tensor, weights: te.Tensor, target: str) -> Scheduled:
    """A product of patches. The weights and the result are matrices."""
    batch, side, _, channels = image.shape

    def patch(pixel: Any, term: Any) -> Any:
        h, w = pixel // side % side + term // channels // 3 - 1, pixel % side + term // channels % 3 - 1
        inside = te.all(h >= 0, h < side, w >= 0, w < side)
        return te.if_then_else(inside, image[pixel // side // side, h, w, term % channels], te.const(0, image.dtype))

    return product(te.compute((batch * side * side, 9 * channels), patch), weights, target)


def softmax(x: te.Tensor, target: str) -> Scheduled:
    """Each row's two reductions are shared by a block's threads, or by a vector's lanes."""
    height, width = x.shape
    j, k = te.reduce_axis((0, width)), te.reduce_axis((0, width))
    peak = te.compute((height,), lambda i: te.max(x[i, j].astype("float32"), axis=j))
    powers = te.compute(x.shape, lambda i, j: te.exp(x[i, j].astype("float32") - peak[i]))
    total = te.compute((height,), lambda i: te.sum(powers[i, k], axis=k))
    y = te.compute(x.shape, lambda i, j: (powers[i, j] * (1 / total[i])).astype(x.dtype))
    s = te.create_schedule(y.op)
    row, lanes = y.op.axis[0], 16 if target == "cpu" else 128
    if target == "cpu":
        s[y].parallel(row)
        s[powers].compute_at(s[y], row)
        for stage in (powers, y):
            s[stage].vectorize(s[stage].split(stage.op.axis[1], lanes)[1])
    else:
        s[powers].compute_inline()
        bind(s[y], row, "blockIdx.x")
        bind(s[y], s[y].split(y.op.axis[1], lanes)[1], "threadIdx.x")
    for reduced in (peak, total):
        _, lane = s[reduced].split(reduced.op.reduce_axis[0], lanes)
        if target == "cpu":
            parts = s.rfactor(reduced, lane, factor_axis=1)
            s[parts].compute_at(s[y], row)
            s[parts].reorder(*s[parts].op.reduce_axis, s[parts].op.axis[1])
            s[parts].vectorize(s[parts].op.axis[1])
        else:
            bind(s[reduced], lane, "threadIdx.x")
        s[reduced].compute_at(s[y], row)
    return s, y


def chain(x: te.Tensor, y: te.Tensor, target: str) -> Scheduled:
    z = te.compute(x.shape, lambda i, j: te.tanh(x[i, j] * y[i, j] + x[i, j]) * y[i, j])
    s = te.create_schedule(z.op)
    if target == "cpu":
        s[z].parallel(z.op.axis[0])
        s[z].vectorize(s[z].split(z.op.axis[1], 16)[1])
    else:
        rest, lane = s[z].split(s[z].fuse(*z.op.axis), 4)
        block, thread = s[z].split(rest, 256)
        bind(s[z], block, "blockIdx.x")
        bind(s[z], thread, "threadIdx.x")
        s[z].vectorize(lane)
    return s, z
