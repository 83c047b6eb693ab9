"""The choice among 8-bit float types."""

from . import dtypes


def determine_fp8_type(fp8_format: str = "e4m3") -> dtypes.dtype:
    """The 8-bit float type of the format "e4m3" or "e5m2"."""
    formats = {"e4m3": dtypes.float8_e4m3fn, "e5m2": dtypes.float8_e5m2}
    if fp8_format not in formats:
        raise ValueError(f'fp8_format must be "e4m3" or "e5m2", but is {fp8_format!r}')
    return formats[fp8_format]
