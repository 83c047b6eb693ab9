"""Facts about the machine that the default target runs on."""

import os

from . import _core
from .kernel import TargetLike, resolve_target


def get_num_sms() -> int:
    """How many blocks run side by side: a GPU's multiprocessors, or else the cores that this process may use."""
    return _core.cuda_device().multiprocessors if resolve_target().runs_on_cuda else len(os.sched_getaffinity(0))


def get_target_compute_version(target: TargetLike | None = None) -> str:
    """Such as "9.0". A CPU target has none, so then it is that of the current GPU."""
    resolved = resolve_target(target)
    if resolved.arch.startswith("gfx"):
        raise ValueError(f"{resolved.arch} is an AMD GPU, which has no compute capability")
    digits = (resolve_target("cuda") if resolved.kind == "cpu" else resolved).arch.removeprefix("sm_").rstrip("a")
    return f"{digits[:-1]}.{digits[-1]}"
