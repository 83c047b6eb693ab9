"""The k largest values of each row and where they are, as a router of experts needs them. Ties go to the first."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit
def top_k(Logits, k, rows=64):
    width = T.const("width")
    height = T.dynamic("height")
    Logits: T.Tensor((height, width), T.float32)
    Values = T.empty((height, k), T.float32)
    Places = T.empty((height, k), T.int32)
    assert k <= width

    with T.Kernel(T.ceildiv(height, rows), threads=128) as block:
        logits = T.alloc_fragment((rows, width), T.float32)
        candidates = T.alloc_fragment((rows, width), T.int32)
        best = T.alloc_fragment((rows,), T.float32)
        place = T.alloc_fragment((rows,), T.int32)
        T.copy(Logits[block * rows, 0], logits)
        for rank in T.serial(k):
            T.reduce_max(logits, best, dim=1)
            for i, j in T.Parallel(rows, width):
                candidates[i, j] = j if logits[i, j] == best[i] else width
            T.reduce_min(candidates, place, dim=1)
            # Reductions skip NaN, and it equals nothing, so it marks what has been taken even among infinities.
            for i, j in T.Parallel(rows, width):
                logits[i, j] = float("nan") if j == place[i] else logits[i, j]
            for i in T.Parallel(rows):
                Values[block * rows + i, rank] = best[i]
                Places[block * rows + i, rank] = place[i]
    return Values, Places


if __name__ == "__main__":
    choose_target(__doc__)
    logits = normal(100, 128, dtype="float32").round(1)
    values, places = call(lambda array: top_k(array, 6), logits)
    order = np.argsort(-logits, axis=1, kind="stable")[:, :6]
    check("values", values, np.take_along_axis(logits, order, axis=1), 0)
    check("places", places, order, 0)
