"""The command line."""

import argparse
import os
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from . import CompileError, DeviceError, StorageError, __version__, _core, cache, compat
from ._compile_script import UsageError, assignment, compile_script
from ._generate import generate
from .kernel import _settings, resolve_target

_PACKAGE = Path(__file__).absolute().parent


def _run(options: argparse.Namespace) -> None:
    # A fresh interpreter gives the script its own tracebacks and exit status, and its subprocesses the same modules.
    os.execve(sys.executable, [sys.executable, "--", *options.command], compat.environment())


def _print_table(rows: Mapping[str, object]) -> None:
    for label, value in rows.items():
        print(f"{label + ':':<16}{value}")


def _or_why_not(describe: Callable[[], object]) -> object:
    try:
        return describe()
    except (CompileError, DeviceError, StorageError) as error:
        return f"none ({error})"


def _describe_gpu() -> str:
    device = _core.cuda_device()
    return f"{device.name}, sm_{device.capability}, {device.multiprocessors} multiprocessors"


def _info(options: argparse.Namespace) -> None:
    _print_table(
        {
            "version": __version__,
            "package": _PACKAGE,
            "python": platform.python_version(),
            "default target": _or_why_not(resolve_target),
            "CPU": _or_why_not(lambda: f"{_core.describe_cpu()}, {_core.cpu_thread_count()} threads"),
            "GPU": _or_why_not(_describe_gpu),
            "NVRTC": _or_why_not(lambda: _core.nvrtc_path(_settings(None, None).cuda_toolkits)),
            "cache": _or_why_not(lambda: cache.settings().folder),
        }
    )


def _show_cache(options: argparse.Namespace) -> None:
    settings, usage = cache.settings(), cache.usage()
    _print_table(
        {
            "folder": settings.folder,
            "enabled": "yes" if settings.enabled else "no",
            "entries": usage.entries,
            "size": f"{usage.bytes / 2**20:.1f} MiB",
            "limit": f"{settings.limit / 2**20:.0f} MiB",
        }
    )


def _command(commands: Any, name: str, action: Callable[[argparse.Namespace], object], about: str) -> Any:
    parser = commands.add_parser(name, help=about, description=about)
    parser.set_defaults(action=action)
    return parser


def _add_compile(commands: Any) -> None:
    parser = _command(commands, "compile", compile_script, "export a script's kernel as a library and a C header")
    parser.add_argument("script", type=Path)
    parser.add_argument("kernel", help="a prim_func, a compiled kernel, or a function that makes one")
    parser.add_argument(
        "arguments", nargs="*", default=[], type=assignment, metavar="KEY=VALUE", help="that function's arguments"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="DIR/libNAME.so; the header is DIR/NAME.h")
    parser.add_argument("--target", help="such as cpu, 'cpu -arch=x86-64-v3' or 'cuda -arch=sm_90a'")
    parser.add_argument(
        "--config", action="append", default=[], type=assignment, metavar="KEY=VALUE", help="an entry of pass_configs"
    )
    parser.add_argument("--name", help="what the C functions' names start with (default: NAME)")
    parser.add_argument("--cc", help="the C compiler that links the library (default: $CC, or cc)")
    parser.add_argument("--depfile", type=Path, help="write a Make rule that lists the modules the script imports")


def _add_generate(commands: Any) -> None:
    parser = _command(commands, "generate", generate, "run a script that writes a kernel's source; rename its entry")
    parser.add_argument("script", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the file, which the script gets as --output")
    parser.add_argument("--argument", action="append", default=[], type=unquote, help="a word for it, URL-quoted")
    parser.add_argument("--entry", default="call", help="the entry's name as the script writes it (default: call)")
    parser.add_argument("--rename", required=True, metavar="NAME", help="the name that it gets")
    parser.add_argument("--depfile", type=Path, help="write a Make rule that lists the modules the script imports")


def _add_cache(commands: Any) -> None:
    parser = _command(commands, "cache", _show_cache, "show, clear, export or import the cache")
    verbs = parser.add_subparsers(metavar="verb")
    _command(verbs, "show", _show_cache, "print its folder and size (the default)")
    _command(verbs, "clear", lambda _: cache.clear_cache(), "remove its entries")
    for parser in (
        _command(
            verbs, "export", lambda o: print("entries exported:", cache.export_to(o.file)), "write it to one file"
        ),
        _command(
            verbs, "import", lambda o: print("entries imported:", cache.import_from(o.file)), "add a trusted file"
        ),
    ):
        parser.add_argument("file", type=Path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="tilewright", description="A compiler of tile programs.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    run = _command(commands, "run", _run, "run a script that imports tilelang or tvm")
    run.usage = "%(prog)s script.py [args ...]"
    run.add_argument("command", nargs=argparse.PARSER, metavar="script.py", help="the script, and its own arguments")
    _add_compile(commands)
    _add_generate(commands)
    _command(commands, "cmake-dir", lambda _: print(_PACKAGE / "cmake"), "print the folder of the CMake package")
    _add_cache(commands)
    _command(commands, "info", _info, "print the version, and the devices and tools that were found")
    options = parser.parse_args(arguments)
    try:
        options.action(options)
    except (UsageError, CompileError, DeviceError, StorageError) as error:
        sys.exit(f"tilewright: error: {error}")


if __name__ == "__main__":
    main()
