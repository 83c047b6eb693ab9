"""`tilewright generate`: running a script that writes a kernel's source, and renaming the entry in it."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from . import compat
from ._compile_script import UsageError


def _renamed(source: bytes, old: str, new: str) -> tuple[bytes, int]:
    # Compilers allow dollars, and letters beyond ASCII, in identifiers.
    letter = rb"[\w$\x80-\xff]"
    return re.subn(b"(?<!%b)%b(?!%b)" % (letter, re.escape(old.encode()), letter), new.encode(), source)


def _run(script: Path, output: Path, options: argparse.Namespace) -> None:
    # In an interpreter of its own, all that the script writes is in the file when it ends.
    tracer = ["-m", "tilewright._depfile", options.depfile.absolute(), output] if options.depfile else []
    command = [sys.executable, *tracer, script, "--output", output, *options.argument]
    if status := subprocess.run(command, env=compat.environment()).returncode:
        raise UsageError(f"'{script}' failed with status {status}")
    if not output.is_file():
        raise UsageError(f"'{script}' did not write '{output}', which it was given as --output")


def generate(options: argparse.Namespace) -> None:
    script, output = options.script.absolute(), options.output.absolute()
    if not script.is_file():
        raise UsageError(f"there is no script '{script}'")
    if output.exists() and (not output.is_file() or output.samefile(script)):
        raise UsageError(f"'{output}' cannot be the output")
    for name in (options.entry, options.rename):
        if not (name.isascii() and name.isidentifier()):
            raise UsageError(f"'{name}' is not a C identifier")
    output.parent.mkdir(parents=True, exist_ok=True)
    output.unlink(missing_ok=True)
    staged = output.with_name(f"{output.name}.renamed")
    try:
        _run(script, output, options)
        source, count = _renamed(output.read_bytes(), options.entry, options.rename)
        if count == 0:
            raise UsageError(f"the source that '{script}' wrote has no entry '{options.entry}'")
        staged.write_bytes(source)
        os.replace(staged, output)
    except BaseException:
        # A build would take what is left for a finished file.
        output.unlink(missing_ok=True)
        staged.unlink(missing_ok=True)
        raise
