"""examples/jit, built as a user builds it: an outside project that knows only the CMake package."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tilewright.__main__ import main

EXAMPLES = Path(__file__).parents[2] / "examples" / "jit"


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_each_example_builds_against_the_package_and_checks_itself(target, tmp_path, capsys):
    if target["kind"] not in ("cpu", "cuda") or "arch" in target:
        pytest.skip("the library runs on this machine's own CPU or GPU")
    source = shutil.copytree(EXAMPLES, tmp_path / "große Quelle")
    build = tmp_path / "büild it"
    main(["cmake-dir"])
    options = {"Tilewright_DIR": capsys.readouterr().out.strip(), "CMAKE_CXX_STANDARD": 17}
    options["CMAKE_CXX_FLAGS"] = "-O0 -Wall -Wextra -Wpedantic -Werror -Wno-unknown-pragmas"
    output_of("cmake", "-G", "Ninja", "-S", source, "-B", build, *(f"-D{key}={options[key]}" for key in options))
    output_of("cmake", "--build", build, "--parallel", "2")

    environment = os.environ | {"TILEWRIGHT_VERIFY": "0"}
    if target["kind"] == "cpu":
        environment["TILEWRIGHT_JIT_DEVICE"] = "cpu"
    report = output_of("ctest", "--test-dir", build, "--output-on-failure", env=environment)
    programs = [path for path in EXAMPLES.glob("*.cpp") if path.stem != "checks"]
    assert report.count(" Passed ") == len(programs)
