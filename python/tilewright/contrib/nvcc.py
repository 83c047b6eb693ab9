"""What an NVIDIA GPU can do, by its compute version, such as "9.0"."""

from .. import _core
from ..target.target import Target


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """The two numbers of a version such as "9.0"."""
    major, _, minor = str(compute_version).partition(".")
    if not (major.isdecimal() and minor.isdecimal()):
        raise _core.ArgumentError(f'a compute version is such as "9.0", but got {compute_version!r}')
    return int(major), int(minor)


def get_target_compute_version(target: str | None = None) -> str:
    """That of the target, or else of the enclosing one, or else of the present GPU."""
    arch = Target(target or Target.current() or "cuda").arch
    if not arch.startswith("sm_"):
        raise _core.ArgumentError(f"the architecture {arch or 'native'!r} is no NVIDIA GPU")
    return "{}.{}".format(*divmod(int(arch.removeprefix("sm_").rstrip("af")), 10))


def have_fp16(compute_version: str) -> bool:
    """Whether GPUs of that version compute in float16."""
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    """Whether GPUs of that version have dot products of int8."""
    return parse_compute_version(compute_version) >= (6, 1)


def have_bf16(compute_version: str) -> bool:
    """Whether GPUs of that version compute in bfloat16."""
    return parse_compute_version(compute_version) >= (8, 0)


def have_tensorcore(compute_version: str | None = None, target: str | None = None) -> bool:
    """Whether `tvm_mma_sync` can be built for it, which is from 8.0 on. False where there is no such GPU to ask."""
    if compute_version is None:
        try:
            compute_version = get_target_compute_version(target)
        except (_core.DeviceError, _core.ArgumentError):
            return False
    return parse_compute_version(compute_version) >= (8, 0)
