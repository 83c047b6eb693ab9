"""Times `relay.build`, with no cache, on graphs of one size and of ten times that size.

    python -m benchmarks.graph_scaling [resnet] [chain] [wide] [--target llvm]

No two layers are alike, so none shares another's code. The time is the processor's, over all threads.
"""

import argparse
import sys
import time

import tilewright as tw
from tilewright import relay
from tilewright.relay import testing

FACTOR = 10
MOST_RATIO = 13


def resnet(copies: int) -> relay.Expr:
    """Residual units, with twenty convolutions in each copy, as ResNet-18 has."""
    x = relay.var("data", shape=(1, 32, 14, 14))
    for first in range(0, 20 * copies, 2):
        y = x
        for name in (first, first + 1):
            y = relay.nn.conv2d(y, relay.var(f"weight{name}"), padding=1, channels=32, kernel_size=3)
            y = relay.nn.batch_norm(y, *(relay.var(f"{part}{name}") for part in ("gamma", "beta", "mean", "var")))[0]
            y = relay.clip(y, 0, 6 + name)
        x = x + y
    return x


def chain(copies: int) -> relay.Expr:
    x = relay.var("data", shape=(1024,))
    for number in range(250 * copies):
        x = relay.tanh(x) + number
    return x


def wide(copies: int) -> relay.Expr:
    x = relay.var("data", shape=(1024,))
    return relay.concatenate([relay.tanh(x) * number + x for number in range(100 * copies)], 0)


GRAPHS = {"resnet": resnet, "chain": chain, "wide": wide}


def seconds_to_build(net: relay.Expr, target: str) -> tuple[float, int]:
    mod, params = testing.create_workload(net)
    start = time.process_time()
    library = relay.build(mod, target, params=params)
    return time.process_time() - start, library.node.function_count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS))
    parser.add_argument("--target", default="llvm")
    options = parser.parse_args()
    tw.disable_cache()
    seconds_to_build(relay.tanh(relay.var("data", shape=(8,))), options.target)  # Loads the back end.
    ratios = []
    for name in options.graphs:
        (small, few), (large, many) = (seconds_to_build(GRAPHS[name](n), options.target) for n in (1, FACTOR))
        ratios.append(large / small)
        print(f"{name:8} {few:4} functions {small:6.2f} s, {many:5} functions {large:6.2f} s: {ratios[-1]:.1f} times")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
