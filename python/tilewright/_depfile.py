"""Telling a build system which modules a script imports. As a program, it runs a script and then does so."""

import inspect
import os
import re
import sys
import types
from pathlib import Path


def write_depfile(path: Path, output: os.PathLike[str], script: Path) -> None:
    """Writes a Make rule: the output depends on the script, and on all that this process has imported."""

    def escaped(file: str | os.PathLike[str]) -> str:
        return re.sub(r"([ \t#])", r"\\\1", os.path.abspath(file)).replace("$", "$$")

    files = {vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module)}
    # Some modules give a name there that is no path.
    imported = sorted(file for file in files if isinstance(file, str) and os.path.isfile(file))
    path.write_bytes(os.fsencode(f"{escaped(output)}: {' '.join([escaped(script), *map(escaped, imported)])}\n"))


def _main() -> None:
    depfile, output, script = map(Path, sys.argv[1:4])
    del sys.argv[:3]
    sys.path.insert(0, str(script.resolve().parent))
    # Unlike runpy's, this module lasts until the interpreter ends, as a script's own does.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = str(script)
    try:
        exec(compile(script.read_bytes(), script, "exec"), vars(module))
    finally:
        write_depfile(depfile, output, script)


if __name__ == "__main__":
    _main()
