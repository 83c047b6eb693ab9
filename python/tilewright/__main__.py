"""The command line."""

import argparse
import os
import sys
from collections.abc import Sequence

from . import compat


def _run(options: argparse.Namespace) -> None:
    # A fresh interpreter gives the script its own tracebacks and exit status, and its subprocesses the same modules.
    paths = [compat.FOLDER, *filter(None, [os.environ.get("PYTHONPATH")])]
    os.execve(
        sys.executable, [sys.executable, "--", *options.command], os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="tilewright", description="A compiler of tile programs.")
    commands = parser.add_subparsers(required=True, metavar="command")
    run = commands.add_parser(
        "run", usage="%(prog)s script.py [args ...]", help="run a script that imports tilelang or tvm"
    )
    run.add_argument("command", nargs=argparse.PARSER, metavar="script.py", help="the script, and its own arguments")
    run.set_defaults(action=_run)
    options = parser.parse_args(arguments)
    options.action(options)


if __name__ == "__main__":
    main()
