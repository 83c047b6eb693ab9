"""tilelang_add_ascendc_kernel: on the host implementation, with a mock of bisheng, and with the real one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.__main__ import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "ascend"
ROOT_VARIABLES = ["NPU_HOME_PATH", "NPU_TOOLKIT_HOME", "ASCEND_HOME_PATH", "ASCEND_HOME"]
KERNEL = {"TARGET": "one", "PY_SCRIPT": "script.py", "BUILD_DIR": "generated/one", "KERNEL_NAME": "first"}

# Its object file is a list of its arguments.
MOCK_BISHENG = """#!/bin/sh
for last; do :; done
printf '%s\\n' "$@" > "$last"
"""

SCRIPT = """
import json, sys
import tilelang
from settings import TEXT

assert sys.argv[1] == "--output"
left_open = open(sys.argv[2], "w", encoding="utf-8", newline="")
left_open.write(json.dumps(sys.argv[3:]) + "\\n" + TEXT)

def keeps_it_alive():
    pass
"""


class Project:
    def __init__(self, folder):
        self.source, self.binary, self.cann = (folder / name for name in ("große Quelle", "büild it", "CANN 8 昇腾"))
        (self.cann / "bin").mkdir(parents=True)
        (self.cann / "bin/bisheng").write_text(MOCK_BISHENG)
        (self.cann / "bin/bisheng").chmod(0o755)
        self.source.mkdir()
        self.write("script.py", "\ufeff" + SCRIPT.replace("\n", "\r\n"))
        self.write("settings.py", 'TEXT = "void call();"')

    def write(self, name, text):
        (self.source / name).write_bytes(text.encode())

    def describe(self, *lines):
        head = ["cmake_minimum_required(VERSION 3.25)", "project(kernels NONE)", "find_package(Tilewright REQUIRED)"]
        self.write("CMakeLists.txt", "\n".join([*head, *lines, ""]))

    def cmake(self, *words, environment=None, fails=False):
        clean = {key: value for key, value in os.environ.items() if key not in ROOT_VARIABLES}
        result = subprocess.run(["cmake", *words], capture_output=True, text=True, env=clean | (environment or {}))
        printed = result.stdout + result.stderr
        assert (result.returncode != 0) == fails, printed
        return " ".join(printed.split())

    def configure(self, *options, generator="Ninja", **keywords):
        package = f"-DTilewright_DIR={Path(tw.__file__).parent / 'cmake'}"
        python = f"-DPython_EXECUTABLE={sys.executable}"
        return self.cmake("-G", generator, "-S", self.source, "-B", self.binary, package, python, *options, **keywords)

    def configure_with_mock(self, **keywords):
        mock = f"-DTilewright_BISHENG={self.cann}/bin/bisheng"
        return self.configure(mock, **{"environment": {"NPU_HOME_PATH": str(self.cann)}} | keywords)

    def build(self, *targets, **keywords):
        return self.cmake("--build", self.binary, "--target", *(targets or ["all"]), **keywords)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def add_kernel(**changes):
    words = " ".join(f"{key} {value}" for key, value in (KERNEL | changes).items() if value is not None)
    return f"tilelang_add_ascendc_kernel({words})"


def test_the_example_links_two_kernels_and_runs_on_the_host(project):
    shutil.copytree(EXAMPLE, project.source, dirs_exist_ok=True)
    assert "not on an NPU" in project.configure(
        "-DTilewright_ASCEND_HOST=ON", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    )
    assert project.build().count("The kernel matches NumPy.") == 1
    assert "no work to do" in project.build()
    assert "void rope_in_place_call(" in (project.binary / "generated/rope/tilelang_rope_kernel.cpp").read_text()
    result = subprocess.run([project.binary / "rope_wrapper_test"], capture_output=True, text=True, env={})
    assert (result.returncode, result.stdout) == (0, "Both kernels are correct.\n"), result.stderr


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_kernel_is_generated_again_only_when_its_inputs_change(project, generator):
    source = project.binary / "generated/one/one_kernel.cpp"

    def is_rebuilt():
        printed = project.build("one_obj_gen")
        assert ("Generating the Ascend C" in printed) == ("Compiling one" in printed)
        return "Compiling one" in printed

    project.write("data table.txt", "1")
    project.describe(add_kernel(CODEGEN_ARGS="--size 1", DEPENDS='"data table.txt"'))
    project.configure_with_mock(generator=generator)
    assert is_rebuilt()
    assert source.read_text() == '["--size", "1"]\nvoid first_call();'
    project.write("unrelated.py", "")
    project.cmake(project.binary)
    assert not is_rebuilt()

    project.write("script.py", SCRIPT.replace("+ TEXT", "+ 2 * TEXT"))
    assert is_rebuilt()
    project.write("data table.txt", "2")
    assert is_rebuilt()
    words = [
        "",
        "a;b",
        "größe 2",
        "COMMAND",
        ">",
        "&&",
        "it's",
        "$(HOME)",
        "$HOME",
        "`ls`",
        "#",
        "%3B",
        "a\nb",
        "a\\b",
        '"',
    ]
    project.describe(add_kernel(CODEGEN_ARGS=" ".join(f"[[{word}]]" for word in words)))
    assert is_rebuilt()
    assert json.loads(source.read_text().splitlines()[0]) == words

    project.write("settings.py", 'TEXT = "void recall();"')
    assert "has no entry 'call'" in project.build("one_obj_gen", fails=True)
    assert not source.exists()
    project.write("settings.py", 'TEXT = "int call;"')
    assert is_rebuilt()
    assert source.read_text().endswith("\nint first_call;int first_call;")
    assert not is_rebuilt()


def test_both_modes_of_bisheng_and_the_results(project):
    show = 'get_target_property(libraries Tilewright::ascend INTERFACE_LINK_LIBRARIES)\nmessage("<${libraries}>")'
    project.write("settings.py", 'TEXT = "call launch"')
    project.describe(
        add_kernel(),
        show,
        add_kernel(TARGET="two", KERNEL_NAME="second", BISHENG_ARCH="dav-2201", SOURCE_ENTRY_SYMBOL="launch"),
        show,
        'message("${two_KERNEL_OBJ}|${two_ENTRY_SYMBOL}|${two_OBJ_TARGET}")',
    )
    printed, folder = project.configure_with_mock(), project.binary / "generated/one"
    assert f"{folder}/two_kernel.o|second_call|two_obj_gen" in printed
    shared = "-lascendcl;-lruntime;-lplatform;-lc_sec"
    assert f"<{shared}> <-lascendc_runtime;-ltiling_api;{shared};-lascend_dump;-lprofapi;-lmmpa;-lm;-ldl>" in printed
    project.build("one_obj_gen", "two_obj_gen")
    assert (folder / "two_kernel.cpp").read_text() == "[]\ncall second_call"

    older = (
        "--cce-aicore-arch=dav-c220 -xcce -std=gnu++17 -DL2_CACHE_HINT -mllvm -cce-aicore-stack-size=0x8000 "
        "-mllvm -cce-aicore-function-stack-size=0x8000 -mllvm -cce-aicore-record-overflow=true "
        "-mllvm -cce-aicore-addr-transform -mllvm -cce-aicore-dcci-insert-for-scalar=false"
    )
    common = "-O2 -fPIC -DBACKEND_HYBM -Wno-macro-redefined -Wno-ignored-attributes -Wno-non-c-typedef-for-linkage"
    includes = (
        "include include/experiment/runtime include/experiment/msprof compiler/tikcpp compiler/tikcpp/tikcfw "
        "compiler/tikcpp/tikcfw/impl compiler/tikcpp/tikcfw/interface pkg_inc pkg_inc/runtime pkg_inc/profiling"
    )
    for name, mode in [("one", older), ("two", "--npu-arch=dav-2201 -xasc -std=c++17")]:
        assert (folder / f"{name}_kernel.o").read_text().splitlines() == [
            *f"{mode} {common}".split(),
            *(f"-I{project.cann}/{include}" for include in includes.split()),
            *("-c", f"{folder}/{name}_kernel.cpp", "-o", f"{folder}/{name}_kernel.o"),
        ]


@pytest.mark.parametrize("first", range(len(ROOT_VARIABLES)))
def test_cann_is_found_through_the_first_variable_that_is_set(project, first):
    project.describe(add_kernel(), 'message("<${Tilewright_CANN_ROOT}|${Tilewright_BISHENG}>")')
    environment = dict.fromkeys(ROOT_VARIABLES[first:], str(project.source)) | {
        ROOT_VARIABLES[first]: str(project.cann)
    }
    bisheng = shutil.which("bisheng") or project.cann / "bin/bisheng"
    assert f"<{project.cann}|{bisheng}>" in project.configure(environment=environment)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        *(({keyword: None}, f"{keyword} is required") for keyword in KERNEL),
        ({"BUILD_DIR": '""'}, "BUILD_DIR is required"),
        ({"KERNEL_NAME": "a-b"}, "KERNEL_NAME 'a-b' is not a C identifier"),
        ({"CODEGEN_ARG": "1"}, "unknown arguments: CODEGEN_ARG"),
    ],
)
def test_a_bad_call_is_fatal(project, changes, complaint):
    project.describe(add_kernel(**changes))
    assert complaint in project.configure_with_mock(fails=True)


def test_the_host_is_never_a_silent_fallback(project):
    project.describe(add_kernel())
    assert "NPU_HOME_PATH, NPU_TOOLKIT_HOME" in project.configure(fails=True)
    assert "is no folder" in project.configure(environment={"ASCEND_HOME": str(project.cann / "none")}, fails=True)
    if not shutil.which("bisheng"):
        printed = project.configure(environment={"ASCEND_HOME": str(project.source)}, fails=True)
        assert "bisheng is neither on PATH" in printed and "-DTilewright_ASCEND_HOST=ON" in printed


def test_only_whole_words_are_renamed_and_a_failure_leaves_no_file(tmp_path):
    script, output = tmp_path / "script.py", tmp_path / "out" / "kernel.cpp"

    def generate(statements):
        script.write_text(f"import sys\nfile = open(sys.argv[2], 'wb')\n{statements}")
        main(["generate", str(script), f"--output={output}", "--rename=new"])

    kept = "recall call_1 call2 Call écall callé $call\r\n".encode() + b"\xff\0"
    generate(f"file.write({b'call call(call);' + kept + b'call'!r})")
    assert output.read_bytes() == b"new new(new);" + kept + b"new"
    for statements, complaint in [
        ("file.write(b'call'); sys.exit(3)", "failed with status 3"),
        ("import os; os.remove(sys.argv[2])", "did not write"),
    ]:
        with pytest.raises(SystemExit, match=complaint):
            generate(statements)
        assert os.listdir(output.parent) == []


@pytest.mark.skipif(not shutil.which("bisheng"), reason="needs CANN's bisheng on PATH")
@pytest.mark.parametrize("arch", ["dav-c220", "dav-2201"])
def test_the_real_bisheng_builds_the_example(project, arch):
    project.source, project.binary = EXAMPLE, project.binary.with_name("build")
    project.configure(f"-DBISHENG_ARCH={arch}", environment=dict(os.environ))
    project.build(environment=dict(os.environ))
    library = project.binary / "libtilelang_kernels.so"
    symbols = subprocess.run(["nm", "-Dj", "--defined-only", library], capture_output=True, text=True).stdout.split()
    assert {"rope_in_place_call", "rope_128_in_place_call"} <= set(symbols)
