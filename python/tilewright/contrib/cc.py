"""The C compiler, as a linker."""

import os
import shlex
from collections.abc import Sequence

from .. import _core

Path = str | os.PathLike[str]


def chosen_compiler() -> list[str]:
    """The command in $CC, which may be empty."""
    return shlex.split(os.environ.get("CC", ""))


def compiler() -> list[str]:
    """The command in $CC, or else cc."""
    return chosen_compiler() or ["cc"]


def create_shared(
    output: Path, objects: Path | Sequence[Path], options: Sequence[str] | None = None, cc: str | None = None
) -> None:
    """Links object files into a shared library."""
    paths = [objects] if isinstance(objects, str | os.PathLike) else objects
    _core.link_objects([*map(os.path.abspath, paths), *(options or ())], output, [cc] if cc else compiler())
