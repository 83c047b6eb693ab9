"""The cross-entropy loss of each row of logits, and its gradient, in one kernel."""

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T


@tw.jit(pass_configs={"tw.fast_math": True})
def cross_entropy(Logits, Labels, block=4096):
    vocabulary = T.const("vocabulary")
    rows = T.dynamic("rows")
    Logits: T.Tensor((rows, vocabulary), T.float16)
    Labels: T.Tensor((rows,), T.int64)
    Loss = T.empty((rows,), T.float32)
    Gradient = T.empty((rows, vocabulary), T.float16)

    with T.Kernel(rows, threads=256) as row:
        T.annotate_safe_value({Logits: -T.infinity(T.float16)})
        x = T.alloc_fragment((block,), T.float32)
        top = T.alloc_fragment((1,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        # A finite start keeps a first block that is all masked from giving NaN.
        T.fill(top, T.min_value(T.float32))
        T.clear(total)
        for k in T.Pipelined(T.ceildiv(vocabulary, block), num_stages=2):
            T.copy(Logits[row, k * block], x)
            old = top[0]
            T.reduce_max(x, top, clear=False)
            total[0] *= T.exp(old - top[0])
            for j in T.Parallel(block):
                x[j] = T.exp(x[j] - top[0])
            T.reduce_sum(x, total, clear=False)
        log_sum = top[0] + T.log(total[0])
        label = Labels[row]
        Loss[row] = log_sum - Logits[row, label]
        for j in T.Parallel(vocabulary):
            Gradient[row, j] = T.exp(Logits[row, j] - log_sum) - (j == label)
    return Loss, Gradient


if __name__ == "__main__":
    choose_target(__doc__)
    logits, labels = 4 * normal(3, 5001), np.array([0, 5000, 4321])
    logits[2, :4096] = -np.inf
    loss, gradient = call(cross_entropy, logits, labels)
    chances, chosen = softmax(logits.astype(np.float64)), np.arange(5001) == labels[:, None]
    check("loss", loss, -np.log(chances[chosen]), 1e-5)
    check("gradient", gradient, chances - chosen, 1e-3)
