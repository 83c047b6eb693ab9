"""Lets TileLang compile the tile programs of the examples and of the kernel library, unedited."""

import functools
import importlib
import importlib.util
import sys
from typing import Any

import tilewright as tw


def installed(*peers: str) -> list[str]:
    return ["tilewright", *filter(importlib.util.find_spec, peers)]


def use(package: str) -> None:
    """Puts the package's language and compiler behind our names. Call it before any tile program is imported."""
    if package == "tilewright":
        return
    peer = importlib.import_module(package)

    def jit(func: Any = None, *, target: object = None, pass_configs: Any = None, **options: Any) -> Any:
        """Our targets and options mean nothing to the peer."""
        return peer.jit(func, **options) if func else functools.partial(jit, **options)

    tw.language = sys.modules["tilewright.language"] = importlib.import_module(f"{package}.language")
    tw.jit = sys.modules["tilewright._jit"].jit = jit
    tw.compile = peer.compile
