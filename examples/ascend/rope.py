"""Writes the Ascend C of an in-place rotary position embedding.

tilewright run examples/ascend/rope.py --output rope.cpp --head-dim 576 --rope-dim 64
"""

import argparse
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tilelang
import tilelang.language as T

BLOCKS = 24
CORES = 2 * BLOCKS
# The tensors' declared shapes are upper bounds. rope_wrapper.h has the same number.
MAX_ROWS = 65536
RNG = np.random.default_rng(0)


def rope_in_place(head_dim: int, rope_dim: int) -> Any:
    """Rotates the first `rope_dim` elements of each row of x, in interleaved pairs. x_in and x_out may be the same."""

    @T.prim_func
    def rope(
        x_in: T.Tensor((1, MAX_ROWS * head_dim), "bfloat16"),
        sin: T.Tensor((MAX_ROWS, rope_dim), "bfloat16"),
        cos: T.Tensor((MAX_ROWS, rope_dim), "bfloat16"),
        x_out: T.Tensor((1, MAX_ROWS * head_dim), "bfloat16"),
        rows: T.int32,
        stride: T.int32,
    ):
        with T.Kernel(BLOCKS, is_npu=True) as (block, vector_core), T.Scope("V"):
            share = T.ceildiv(rows, CORES)
            first = (2 * block + vector_core) * share

            neighbours = T.alloc_ub((rope_dim,), "uint32")
            signs = T.alloc_ub((rope_dim,), "float32")
            for pair in T.serial(rope_dim // 2):
                neighbours[2 * pair] = 4 * (2 * pair + 1)
                neighbours[2 * pair + 1] = 4 * (2 * pair)
                signs[2 * pair] = -1.0
                signs[2 * pair + 1] = 1.0

            x_loaded = T.alloc_ub((rope_dim,), "bfloat16")
            sin_loaded = T.alloc_ub((rope_dim,), "bfloat16")
            cos_loaded = T.alloc_ub((rope_dim,), "bfloat16")
            result = T.alloc_ub((rope_dim,), "bfloat16")
            x = T.alloc_ub((rope_dim,), "float32")
            sines = T.alloc_ub((rope_dim,), "float32")
            cosines = T.alloc_ub((rope_dim,), "float32")
            swapped = T.alloc_ub((rope_dim,), "float32")
            for step in T.Pipelined(T.min(share, rows - first), num_stages=2):
                row = first + step
                start = row * stride
                # With this test, no copy needs code for a row that is partly outside its tensor.
                if 0 <= row < MAX_ROWS and 0 <= start <= MAX_ROWS * head_dim - rope_dim:
                    T.copy(x_in[0, start], x_loaded)
                    T.copy(sin[row, :], sin_loaded)
                    T.copy(cos[row, :], cos_loaded)
                    T.tile.cast(x, x_loaded, "CAST_NONE", rope_dim)
                    T.tile.cast(sines, sin_loaded, "CAST_NONE", rope_dim)
                    T.tile.cast(cosines, cos_loaded, "CAST_NONE", rope_dim)
                    T.tile.mul(sines, sines, signs)
                    T.tile.gather(swapped, x, neighbours, 0)
                    T.tile.mul(x, x, cosines)
                    T.tile.mul(swapped, swapped, sines)
                    T.tile.add(x, x, swapped)
                    T.tile.cast(result, x, "CAST_RINT", rope_dim)
                    T.copy(result, x_out[0, start])

    return rope


def check(kernel: Any, rows: int, stride: int, rope_dim: int) -> None:
    """Runs the emitted source in place on the host, and compares it with NumPy, along with what must not change."""
    # With arrays of the declared shapes, the call runs the very source that is written out.
    flat, sin, cos = (np.zeros(param.shape, ml_dtypes.bfloat16) for param in kernel.params[:3])
    x = flat[0, : (rows + 1) * stride].reshape(rows + 1, stride)
    for array in (x, sin[: rows + 1], cos[: rows + 1]):
        array[...] = RNG.standard_normal(array.shape, np.float32)
    wide = x[:rows, :rope_dim].astype(np.float32)
    swapped = np.stack([-wide[:, 1::2], wide[:, ::2]], axis=-1).reshape(rows, rope_dim)
    expected = x.copy()
    expected[:rows, :rope_dim] = wide * cos[:rows].astype(np.float32) + swapped * sin[:rows].astype(np.float32)
    kernel(flat, sin, cos, flat, rows, stride)
    np.testing.assert_array_equal(x.view(np.uint16), expected.view(np.uint16))


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the Ascend C of an in-place rotary position embedding.")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--head-dim", type=int, default=576)
    parser.add_argument("--rope-dim", type=int, default=64)
    parser.add_argument("--dtype", choices=["bf16"], default="bf16")
    parser.add_argument("--skip-ref-check", action="store_true")
    options = parser.parse_args()
    if options.rope_dim % 2 or not 0 < options.rope_dim <= options.head_dim:
        parser.error("--rope-dim must be even, positive and at most --head-dim")

    func = rope_in_place(options.head_dim, options.rope_dim)
    if not options.skip_ref_check:
        check(tilelang.compile(func), rows=150, stride=options.head_dim, rope_dim=options.rope_dim)
        print("The kernel matches NumPy.")
    options.output.write_text(tilelang.engine.lower(func).kernel_source)


if __name__ == "__main__":
    main()
