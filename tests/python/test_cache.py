"""The cache, as a user meets it."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright import _core, cache

HOPPER = "cuda -arch=sm_90a"
PACKAGE = Path(tw.__file__).parent
GOLDEN = Path(__file__).parent.parent / "golden"

PROGRAM = """
import numpy as np
import tilewright as tw
import tilewright.language as T

def scale(factor=2.0, size=64, dtype="float32", threads=32):
    @T.prim_func
    def main(A: T.Tensor((size,), dtype), B: T.Tensor((size,), dtype)):
        with T.Kernel(1, threads=threads):
            for i in T.Parallel(size):
                B[i] = A[i] * factor
    return main

def check(factor=2.0):
    kernel = tw.compile(scale(factor), out_idx=1, target="cpu")
    assert (kernel(np.ones(64, np.float32)) == factor).all()
    return kernel.from_cache
"""


@pytest.fixture(autouse=True)
def folder(tmp_path):
    before = cache.settings()
    folder = tmp_path / """it's a "cäche" $HOME"""
    cache.configure(folder)
    yield folder
    cache.configure(before.folder, before.limit)
    tw.enable_cache()


@pytest.fixture
def program(load_source):
    return load_source(PROGRAM)


@pytest.fixture
def start(folder, tmp_path):
    """Starts a process that runs `PROGRAM`, then the code, with the test's cache."""

    def start(code, package_folder=PACKAGE.parent, **environment):
        script = tmp_path / f"script{len(os.listdir(tmp_path))}.py"
        script.write_text(PROGRAM + code)
        path = os.pathsep.join([str(package_folder), *sys.path])
        environment = os.environ | {"PYTHONPATH": path, "TILEWRIGHT_CACHE_DIR": str(folder)} | environment
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        # Without -S, the import hook of an editable installation would win over the path.
        return subprocess.Popen([sys.executable, "-S", script], env=environment, text=True, **pipes)

    return start


def output_of(process):
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    return out.strip()


def forget_memory():
    folder = cache.settings().folder
    cache.configure(folder / "elsewhere")
    cache.configure(folder)


def test_a_kernel_comes_from_memory_then_from_disk(program, folder):
    assert not program["check"]()
    (entry,) = folder.iterdir()
    saved = entry.read_bytes()
    entry.unlink()
    assert program["check"]()
    entry.write_bytes(saved)
    entry.chmod(0o644)
    forget_memory()
    assert program["check"]()
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_stored_gemm_is_the_one_that_was_compiled(run):
    from gemm import matmul

    target = HOPPER if run.kind == "sim" else run.target
    first = tw.compile(matmul(256, 256, 128, dtype="float16"), out_idx=2, target=target)
    forget_memory()
    second = tw.compile(matmul(256, 256, 128, dtype="float16"), out_idx=2, target=target)
    assert (first.from_cache, second.from_cache) == (False, True)
    for read in (tw.JITKernel.get_kernel_source, tw.JITKernel.get_host_source, tw.JITKernel.explain):
        assert read(second) == read(first)
    if run.kind != "sim":
        a = np.random.default_rng(0).integers(-2, 3, (256, 128)).astype(np.float16)
        np.testing.assert_array_equal(run.call(second, a, a.T.copy()), a @ a.T)


def test_later_variants_are_stored_too(program):
    unaligned = np.ones(65, np.float32)[1:]
    for _ in range(2):
        assert (tw.compile(program["scale"](), out_idx=1, target="cpu")(unaligned) == 2).all()
        assert cache.usage().entries == 2
        forget_memory()


def test_each_part_of_the_program_and_the_options_is_in_the_key(program, load_source):
    scale = program["scale"]
    edits = [("A[i] *", "A[i] +"), ("A[i]", "A[size - 1 - i]"), ("main", "other"), ("B", "C")]
    one_bit_more = struct.unpack("f", struct.pack("I", 0x40000001))[0]
    functions = [
        *(scale(factor) for factor in (2.0, one_bit_more, 0.0, -0.0)),
        *(scale(size=32), scale(dtype="float64"), scale(threads=64)),
        *(load_source(PROGRAM.replace(old, new))["scale"]() for old, new in edits),
    ]
    switches = ["fast_math", "tf32", "use_wgmma", "use_tma", "specialize_warps", "persistent"]
    options = [
        *({"pass_configs": {f"tw.{name}": name in ("fast_math", "tf32")}} for name in [*switches, "widen_tiles"]),
        *({"pass_configs": {f"tw.{name}": 2}} for name in ("stages", "cluster", "blocks_per_multiprocessor", "band")),
        {"pass_configs": {"tw.threads": 64}},
        *({"target": target} for target in ("cpu -arch=x86-64", "cpu -arch=x86-64-v2", HOPPER, "cuda -arch=sm_80")),
        {"target": HOPPER, "compile_flags": "--use_fast_math"},
    ]
    cases = [(function, {}) for function in functions] + [(scale(), option) for option in options]
    for stored in (False, True):
        found = [tw.compile(function, **{"target": "cpu", **option}).from_cache for function, option in cases]
        assert found == [stored] * len(cases)


def test_the_builds_of_the_compiler_and_of_nvrtc_are_in_the_key(start, tmp_path):
    def copy_with_another_build(library, into):
        into.mkdir(parents=True, exist_ok=True)
        with open(shutil.copy(library, into), "r+b") as copy:
            copy.seek(copy.read().index(b"\x14\0\0\0\3\0\0\0GNU\0") + 12)
            copy.write(b"another!")

    code = f"print(check(), tw.compile(scale(), target='{HOPPER}').from_cache)"
    assert output_of(start(code)) == "False False"

    moved = tmp_path / "moved"
    shutil.copytree(PACKAGE, moved / "tilewright", ignore=shutil.ignore_patterns("*.a"))
    assert output_of(start(code, package_folder=moved)) == "True True"

    nvrtc = Path(_core.nvrtc_path(tw.kernel._settings(None, None).cuda_toolkits))
    copy_with_another_build(nvrtc, moved / "nvidia/cu13/lib")
    for builtins in nvrtc.parent.glob("libnvrtc-builtins.so.*"):
        (moved / "nvidia/cu13/lib" / builtins.name).symlink_to(builtins)
    assert output_of(start(code, package_folder=moved)) == "True False"

    copy_with_another_build(PACKAGE / "libtilewright.so", moved / "tilewright")
    assert output_of(start("print(check())", package_folder=moved)) == "False"
    shutil.rmtree(moved)


def test_a_program_that_has_moved_is_found_and_explained_at_its_new_lines(load_source):
    first = tw.compile(load_source(PROGRAM)["scale"](), target="cpu")
    moved = tw.compile(load_source("\n" * 100 + PROGRAM)["scale"](), target="cpu")
    assert moved.from_cache
    assert "program.py:10:" in first.explain()
    assert "program.py:110:" in moved.explain()


def test_an_assertion_that_has_moved_reports_its_new_line(load_source):
    source = PROGRAM.replace("B[i] = A[i] * factor", "assert A[i] > 0, 'positive'")
    for blank_lines in (0, 100):
        kernel = tw.compile(load_source("\n" * blank_lines + source)["scale"](), out_idx=1, target="cpu")
        with pytest.raises(tw.DeviceError, match=f"program.py:{11 + blank_lines}:"):
            kernel(np.zeros(64, np.float32))


def test_code_that_may_read_the_users_headers_is_not_stored(program, tmp_path):
    for _ in range(2):
        assert not tw.compile(program["scale"](), target=HOPPER, compile_flags=f"-I{tmp_path}").from_cache


def test_disable_enable_and_clear(program, folder):
    tw.disable_cache()
    assert [program["check"](), program["check"](), folder.exists()] == [False, False, False]
    tw.enable_cache()
    assert [program["check"](), program["check"]()] == [False, True]
    tw.disable_cache()
    assert not program["check"]()
    tw.enable_cache()
    others = {"notes.txt", "kernel-1.twc", ".tmp", ".x.tmp"}
    for name in others:
        (folder / name).write_text("mine")
    tw.clear_cache()
    assert set(os.listdir(folder)) == others
    assert not program["check"]()


def test_threads_that_ask_for_one_kernel_compile_it_once(program):
    functions = [program["scale"]() for _ in range(8)]
    together = threading.Barrier(len(functions))

    def compile(function):
        together.wait()
        return tw.compile(function, target="cpu").from_cache

    with ThreadPoolExecutor(len(functions)) as pool:
        assert sorted(pool.map(compile, functions)) == [False] + [True] * 7


def test_eight_processes_fill_one_cache(start, program, folder):
    code = "print(flush=True); input()\nfor factor in range(1, 7): check((factor + {}) % 6 + 2.0)"
    processes = [start(code.format(index % 3)) for index in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    for process in processes:
        output_of(process)
    assert len(os.listdir(folder)) == 6
    assert all(program["check"](factor + 2.0) for factor in range(6))


LIMIT_FILES = "import resource, signal; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"


def test_a_kill_in_mid_write_leaves_no_entry(start, program, folder):
    no_core = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    process = start(LIMIT_FILES + no_core + "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); check()")
    process.communicate()
    assert process.returncode == -signal.SIGXFSZ
    (draft,) = folder.iterdir()
    assert (draft.stat().st_size, cache.usage().entries) == (1000, 0)
    os.utime(draft, (0, 0))
    assert not program["check"]()
    assert not draft.exists()


def test_a_full_disk_costs_only_the_caching(start, folder):
    assert output_of(start(LIMIT_FILES + "print(check(), check())")) == "False True"
    assert os.listdir(folder) == []


def test_a_folder_that_cannot_be_made_costs_only_the_caching(program, folder, capfd):
    folder.write_text("a file")
    cache.configure(folder / "inside")
    assert [program["check"](), program["check"]()] == [False, True]
    assert capfd.readouterr().err == ""


def test_a_read_only_folder_is_read(start, program, folder):
    program["check"]()
    folder.chmod(0o555)
    # Permissions do not bind root, so it gives up its rights once it has loaded all that it needs.
    as_nobody = f"""
import os
tw.disable_cache(); check(); tw.enable_cache()
inside = os.open({str(folder)!r}, os.O_RDONLY)
tw.cache.configure(f"/proc/self/fd/{{inside}}")
functions = scale(), scale(3.0), scale(3.0)
if os.geteuid() == 0: os.seteuid(65534)
print(*(tw.compile(function, target="cpu").from_cache for function in functions))
"""
    assert output_of(start(as_nobody)) == "True False True"
    assert len(os.listdir(folder)) == 1
    folder.chmod(0o700)


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:2000] + bytes([data[2000] ^ 16]) + data[2001:],
    "longer": lambda data: data + b"\0",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again(program, folder, damage):
    program["check"]()
    (entry,) = folder.iterdir()
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    for repaired in (False, True):
        forget_memory()
        assert program["check"]() == repaired


def test_an_entry_under_another_name_is_not_taken(program, folder):
    program["check"](2.0)
    (first,) = folder.iterdir()
    program["check"](3.0)
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    forget_memory()
    assert not program["check"](3.0)


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_to_is_not_trusted(program, folder, capfd, mode):
    program["check"]()
    forget_memory()
    folder.chmod(mode)
    assert [program["check"](), program["check"](3.0)] == [False, False]
    assert len(os.listdir(folder)) == 1
    assert capfd.readouterr().err.count("other users can write to it") == 1
    with pytest.raises(tw.StorageError, match="other users can write to it"):
        cache.import_from(GOLDEN / "bundle.v1")


def test_an_entry_that_others_can_write_to_is_not_trusted(program, folder):
    program["check"]()
    next(folder.iterdir()).chmod(0o666)
    forget_memory()
    assert not program["check"]()


def test_eviction_takes_our_least_used_entries(folder):
    def put(index):
        before = set(folder.iterdir())
        _core.cache_put("test", bytes([index]), bytes(10_000))
        for entry in set(folder.iterdir()) - before:
            os.utime(entry, (index, index))

    folder.mkdir(0o700)
    (folder / "big.bin").write_bytes(bytes(200_000))
    cache.configure(limit=105_000)
    for index in range(10):
        put(index)
    forget_memory()
    assert _core.cache_get("test", bytes([0])) == bytes(10_000)
    for index in range(10, 14):
        put(index)
        assert cache.usage().bytes <= 105_000
    forget_memory()
    assert [index for index in range(14) if _core.cache_get("test", bytes([index]))] == [0, *range(5, 14)]
    assert (folder / "big.bin").exists()


def test_a_cache_moves_as_one_file(program, tmp_path):
    file = tmp_path / "new folder" / "'größe\".cache"
    assert cache.export_to(file) == cache.import_from(file) == 0
    program["check"]()
    _core.cache_put("tuning", b"key", b"choice")
    assert cache.export_to(file) == 2
    cache.configure(tmp_path / "second")
    assert cache.import_from(file) == 2
    assert program["check"]()
    assert _core.cache_get("tuning", b"key") == b"choice"
    assert cache.import_from(GOLDEN / "bundle.v1") == 2
    cache.configure(limit=100)
    with pytest.raises(tw.StorageError, match="raise TILEWRIGHT_CACHE_LIMIT_MB"):
        cache.import_from(file)


def test_an_export_replaces_only_an_ordinary_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path):
        with pytest.raises(tw.StorageError, match="not an ordinary file"):
            cache.export_to(path)
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    cache.export_to(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert cache.import_from(tmp_path / "real") == 0


@pytest.mark.parametrize("damage", DAMAGE)
def test_nothing_is_taken_from_a_damaged_export(program, tmp_path, damage):
    file = tmp_path / "exported"
    program["check"]()
    cache.export_to(file)
    tw.clear_cache()
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    with pytest.raises(tw.StorageError, match=r"cannot import '.*exported' as a cache: it is"):
        cache.import_from(file)
    assert cache.usage().entries == 0


def test_the_environment_sets_the_folder_the_limit_and_the_switch(start):
    show = "s = tw.cache.settings(); print(s.folder, s.limit >> 20, s.enabled)"
    unset = {"TILEWRIGHT_CACHE_DIR": "", "HOME": "/h"}
    changed = {"TILEWRIGHT_CACHE_LIMIT_MB": "5", "TILEWRIGHT_DISABLE_CACHE": "1"}
    assert output_of(start(show, **unset, XDG_CACHE_HOME="/x", **changed)) == "/x/tilewright 5 False"
    assert output_of(start(show, **unset, XDG_CACHE_HOME="")) == "/h/.cache/tilewright 1024 True"
    assert "whole number of mebibytes" in start(show, TILEWRIGHT_CACHE_LIMIT_MB="1GB").communicate()[1]
