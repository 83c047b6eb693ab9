"""Scratch folders."""

import os
import pathlib
import shutil
import tempfile
import weakref


class TempDirectory:
    """A folder that is removed with this object, or at the end of a `with` block."""

    def __init__(self) -> None:
        self.temp_dir = tempfile.mkdtemp(prefix="tilewright-")
        self.path = pathlib.Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        """The path of `name` inside the folder."""
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        """The names in the folder, sorted."""
        return sorted(os.listdir(self.temp_dir))

    def __enter__(self) -> "TempDirectory":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


tempdir = TempDirectory
