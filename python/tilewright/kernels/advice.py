"""Advice on the tiles of a matrix product, from the compiler's model of an H100, for tuning scripts."""

import dataclasses
from typing import NamedTuple

from .. import language as T
from ..kernel import TargetLike, Traced, resolve_target
from ._tiling import ranked_tilings

_MODELLED_GPU = "cuda -arch=sm_90a"


class NoRasterization:
    """The `rasterization_plan` of every hint: the compiler orders blocks itself."""


class Hint(NamedTuple):
    """One configuration. `block` and `warp` are rows and columns, and `rstep` holds the depth."""

    block: list[int]
    warp: list[int]
    rstep: list[int]
    pipeline_stage: int
    rasterization_plan: type = NoRasterization


@dataclasses.dataclass
class MatmulTemplate:
    """The product of an M by K matrix and a K by N one, each of which may be stored transposed."""

    M: int
    N: int
    K: int
    trans_A: bool = False
    trans_B: bool = True
    in_dtype: object = "float16"
    out_dtype: object = "float16"
    accum_dtype: object = "float16"
    arch: TargetLike | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(size, int) and size > 0 for size in (self.M, self.N, self.K)):
            raise ValueError(f"M, N and K must be positive integers, but are {self.M!r}, {self.N!r} and {self.K!r}")

    def with_arch(self, arch: TargetLike) -> "MatmulTemplate":
        """The same product on that target."""
        return dataclasses.replace(self, arch=arch)

    def recommend_hints(self, topk: int = 10) -> list[Hint]:
        """Up to `topk` configurations, the most promising first."""
        size = T.dtype(self.in_dtype).bytes
        room = resolve_target(self.arch).shared_bytes
        processors = resolve_target(_MODELLED_GPU).multiprocessors
        hints = []
        for rows, columns, depth, *_ in ranked_tilings(processors, self.M, self.N, self.K, size, self.trans_B):
            warps = 4 if rows == 64 else 8
            stages = min(room // ((rows + columns) * depth * size), 4)
            hints.append(Hint([rows, columns], [rows // warps, columns], [depth], stages))
        return hints[:topk]

    def equivalent_function(self) -> Traced:
        """The product as a tile program of A, B and C, with the first hint's tiles."""
        hint = self.recommend_hints(1)[0]
        (rows, columns), (depth,) = hint.block, hint.rstep

        def of_a(m: object, k: object) -> tuple[object, object]:
            return (k, m) if self.trans_A else (m, k)

        def of_b(k: object, n: object) -> tuple[object, object]:
            return (n, k) if self.trans_B else (k, n)

        @T.prim_func
        def matmul(
            A: T.Tensor(of_a(self.M, self.K), self.in_dtype),
            B: T.Tensor(of_b(self.K, self.N), self.in_dtype),
            C: T.Tensor((self.M, self.N), self.out_dtype),
        ) -> None:
            with T.Kernel(T.ceildiv(self.N, columns), T.ceildiv(self.M, rows)) as (bx, by):
                a = T.alloc_shared(of_a(rows, depth), self.in_dtype)
                b = T.alloc_shared(of_b(depth, columns), self.in_dtype)
                c = T.alloc_fragment((rows, columns), self.accum_dtype)
                T.clear(c)
                for k in T.Pipelined(T.ceildiv(self.K, depth), num_stages=hint.pipeline_stage):
                    T.copy(A[of_a(by * rows, k * depth)], a)
                    T.copy(B[of_b(k * depth, bx * columns)], b)
                    T.gemm(a, b, c, self.trans_A, self.trans_B)
                T.copy(c, C[by * rows, bx * columns])

        return matmul
