"""The cache of compiled kernels and tuned choices. docs/cache.md describes it."""

import operator
import os

from . import _core

PathLike = str | os.PathLike[str]


def disable_cache() -> None:
    """Makes this process neither read nor write the cache."""
    _core.configure_cache(enabled=False)


def enable_cache() -> None:
    """Lets this process use the cache again."""
    _core.configure_cache(enabled=True)


def clear_cache() -> None:
    """Forgets every entry, in memory and on disk. Other files in the folder stay."""
    _core.clear_cache()


def configure(folder: PathLike | None = None, limit: int | None = None) -> None:
    """Sets this process's cache folder, or the limit of its size in bytes."""
    if limit is not None and not 0 <= operator.index(limit) < 2**63:
        raise ValueError(f"limit must be a number of bytes from 0 to 2**63 - 1, but is {limit}")
    _core.configure_cache(folder, limit)


def settings() -> _core.CacheSettings:
    """The `folder`, its `limit` in bytes, and whether the cache is `enabled`."""
    return _core.cache_settings()


def usage() -> _core.CacheUsage:
    """The `entries` and `bytes` on disk."""
    return _core.cache_usage()


def export_to(path: PathLike) -> int:
    """Writes the entries on disk to one file, and returns their number."""
    return _core.export_cache(path)


def import_from(path: PathLike) -> int:
    """Adds the entries of an exported file, and returns their number. They hold code, so you must trust the file."""
    return _core.import_cache(path)
