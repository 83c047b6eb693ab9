"""What someone who builds from source meets."""

import re
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def test_all_missing_system_packages_are_named_at_once(tmp_path):
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DLLVM_CONFIG=false", "-DTILEWRIGHT_PYTHON=OFF"]
    result = subprocess.run(["cmake", "-S", REPOSITORY, "-B", tmp_path, *hidden], capture_output=True, text=True)
    assert result.returncode != 0
    # This machine may lack others too.
    assert re.search(r"sudo apt-get install libfmt-dev .*llvm-19-dev", result.stderr)
