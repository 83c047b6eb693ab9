"""The targets that tests name, and whether this machine can run them."""

import functools

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T


def parse_target(name):
    kind, _, arch = name.partition(":")
    target = {"kind": "sim", "lowered": False} if kind == "reference" else {"kind": kind}
    return target | {"arch": arch} if arch else target


@functools.cache
def _obstacle_to(name):
    @T.prim_func
    def probe(X: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            T.clear(X)

    try:
        tw.compile(probe, target=parse_target(name))(np.ones(1, np.int32))
    except (tw.DeviceError, tw.StorageError) as error:
        if any(reason in str(error) for reason in ("cannot run", "cannot be run", "make aarch64")):
            return str(error)
        raise
    return None


def skip_unless_runnable(name):
    """For an instruction set that this processor lacks, or an emulator that is not installed."""
    if obstacle := _obstacle_to(name):
        pytest.skip(obstacle)
