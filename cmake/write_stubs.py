"""Writes the extension's type stubs beside it: write_stubs.py EXTENSION.

The extension is loaded by its path, since the rest of the package is not beside it while a wheel is built.
"""

import importlib.util
import sys
import types

from nanobind import stubgen

NAME = "tilewright._core"

sys.modules["tilewright"] = types.ModuleType("tilewright")
spec = importlib.util.spec_from_file_location(NAME, sys.argv[1])
sys.modules[NAME] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[NAME])
stubgen.main(["--quiet", "--include-private", "--recursive", "--module", NAME])
