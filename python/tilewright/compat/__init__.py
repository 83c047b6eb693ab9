"""Other projects' module paths, mapped to Tilewright's. With this folder on the path, `tilelang` and `tvm` import."""

import os
import sys
import types
from collections.abc import Callable, Mapping
from typing import NoReturn

FOLDER = os.path.dirname(os.path.abspath(__file__))


def environment() -> dict[str, str]:
    """This process's environment, changed so that a Python started in it imports `tilelang` and `tvm` from here."""
    paths = [FOLDER, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def install() -> None:
    """Does for this process, such as a notebook's, what `tilewright run` does for a script."""
    for name in ("tilelang", "tvm"):
        imported = getattr(sys.modules.get(name), "__file__", None)
        if imported is not None and os.path.dirname(imported) != FOLDER:
            raise ImportError(
                f"{name} is already imported from {imported}; call tilewright.compat.install() before that"
            )
    if sys.path[:1] != [FOLDER]:
        sys.path.insert(0, FOLDER)


class _Unsupported:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{self._name} is not supported by Tilewright yet")

    def __getattr__(self, member: str) -> object:
        return object.__getattribute__(self, member) if member.startswith("_") else self()


UNSUPPORTED = object()
"""Marks a name that can be imported, since scripts import more than they use, and that refuses when it is used."""


def _missing(path: str) -> Callable[[str], NoReturn]:
    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"{path}.{name} is not supported by Tilewright")

    return refuse


def _module_at(path: str) -> types.ModuleType:
    if path not in sys.modules:
        _place(path, types.ModuleType(path))
    module = sys.modules[path]
    vars(module).setdefault("__path__", [])
    vars(module).setdefault("__getattr__", _missing(path))
    return module


def _place(path: str, module: types.ModuleType) -> None:
    parent, _, name = path.rpartition(".")
    sys.modules[path] = module
    setattr(_module_at(parent), name, module)


def publish(modules: Mapping[str, types.ModuleType | Mapping[str, object]]) -> None:
    """Makes each path importable: as one of our modules, or as a new one with the given members."""
    for path, contents in modules.items():
        if isinstance(contents, types.ModuleType):
            _place(path, contents)
            continue
        for name, member in contents.items():
            setattr(_module_at(path), name, _Unsupported(f"{path}.{name}") if member is UNSUPPORTED else member)
