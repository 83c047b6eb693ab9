"""Each example checks itself against NumPy."""

import pathlib
import runpy
import sys

import harness
import numpy as np
import pytest

FOLDER = pathlib.Path(harness.__file__).parent
# The plain GEMM times itself on the whole machine; test_gemm.py covers what it computes.
EXAMPLES = sorted(path for path in FOLDER.glob("*.py") if path.stem not in ("gemm", "harness"))
HOPPER = (None, "sm_90a")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(target, path, monkeypatch, capsys):
    if path.stem.startswith("expert") and (target["kind"] not in ("cuda", "sim") or target.get("arch") not in HOPPER):
        pytest.skip("it needs sm_90a")
    options = [f"-{key}={str(value).lower()}" for key, value in target.items() if key != "kind"]
    monkeypatch.setattr(sys, "argv", [str(path), "--target", " ".join([target["kind"], *options])])
    monkeypatch.setattr(harness, "_rng", np.random.default_rng(0))
    monkeypatch.setenv("TILEWRIGHT_DEFAULT_TARGET", "auto")  # So that the example's own setting is undone.
    runpy.run_path(str(path), run_name="__main__")
    assert "correct" in capsys.readouterr().out
