"""Times calls that use different pools of threads, so that no pool spins while another works."""

import statistics
import time
from collections.abc import Callable

from benchmarks import gemm

SECONDS_PER_TIMING = 0.02
NAP_SECONDS = 0.005
MOST_NAPS = 200


def wait_until_idle() -> None:
    for _ in range(MOST_NAPS):
        used = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - used < NAP_SECONDS / 10:
            return
    raise RuntimeError("a pool of threads never stops spinning; unset OMP_WAIT_POLICY")


def median_milliseconds(call: Callable[[], object], duration: float = SECONDS_PER_TIMING) -> float:
    wait_until_idle()
    seconds = []
    deadline = time.perf_counter() + duration
    while (start := time.perf_counter()) < deadline or not seconds:
        call()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median_low(seconds)


def in_turn(*calls: Callable[[], object], duration: float = SECONDS_PER_TIMING) -> list[float]:
    for call in calls:
        call()
    return gemm.in_turn(*calls, timer=lambda call: median_milliseconds(call, duration))
