"""Clang, as a maker of LLVM IR for the pragma `import_llvm`."""

import os
import pathlib
import shutil
import subprocess
from collections.abc import Sequence

from .. import _core


def find_clang(required: bool = True) -> list[str]:
    """The ones on the PATH, best first: LLVM 19 reads the IR of its own version, and of earlier ones."""
    found = [path for name in ("clang-19", "clang") if (path := shutil.which(name))]
    if required and not found:
        raise _core.DeviceError("there is no clang-19 or clang on the PATH; install one, or pass `cc`")
    return found


def create_llvm(
    inputs: str, output: str | os.PathLike[str] | None = None, options: Sequence[str] = (), cc: str | None = None
) -> str:
    """The IR of C++ source, or of the file with that name. It is also written to `output`."""
    is_file = os.path.isfile(inputs)
    source = [os.path.abspath(inputs)] if is_file else ["-x", "c++", "-"]
    command = [cc or find_clang()[0], "-O2", "-S", "-emit-llvm", "-o", "-", *(options or ()), *source]
    done = subprocess.run(command, input="" if is_file else inputs, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        raise _core.CompileError(f"{command[0]} failed:\n{done.stderr}")
    if output is not None:
        pathlib.Path(output).write_text(done.stdout, encoding="utf-8")
    return done.stdout
