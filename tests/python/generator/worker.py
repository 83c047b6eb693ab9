"""Comparing in another process, so that a crash or a hang is a failure like any other."""

import faulthandler
import multiprocessing
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from .compare import TARGETS, Failure, compare


def compare_in_time(program, targets, seconds):
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return compare(program, {name: TARGETS[name] for name in targets})
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    def __init__(self, seconds):
        self.seconds = seconds
        self.pool = None

    def compare(self, program, targets):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            failures = self.pool.submit(compare_in_time, program, targets, self.seconds).result()
        except BrokenProcessPool:
            self.close()
            if len(targets) > 1:
                return [failure for target in targets for failure in self.compare(program, [target])]
            return [
                Failure(
                    "".join(targets) or "reference", "crash", f"the process died, or ran for more than {self.seconds} s"
                )
            ]
        # A fault on a GPU spoils the process's context.
        if any(failure.kind == "DeviceError" or "CUDA error" in failure.message for failure in failures):
            self.close()
        return failures

    def close(self):
        if self.pool:
            self.pool.shutdown()
        self.pool = None
