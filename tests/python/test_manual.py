"""The manual's code runs, its links lead somewhere, and its signatures are real. `manual.py` explains the marks."""

import ast
import functools
import importlib.util
import inspect
import os
import pathlib
import re
import subprocess
import sys

import pytest

import tilewright as tw
import tilewright.language as T
from benchmarks.chart import documented_bars
from manual import PAGES, ROOT, anchors_of, blocks_of, links_of, prose_of, script_of, translation_unit_of

PACKAGE = pathlib.Path(tw.__file__).parent
# These promise to run on a GPU where there is one. The others call their kernels on NumPy arrays.
PORTABLE = ["README.md", "tutorial.md"]
COMPILERS = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++17"]}
# Where the functions that a reference page lists are found.
HOMES = {"automatic-scheduling": tw, "kernels": tw.kernels, "operations": T, "operators": tw.topi}


def each_page(*languages):
    pages = [page for page in PAGES if not languages or any(blocks_of(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def succeed(command, folder, **variables):
    result = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def can_run(block):
    if block.mark != "needs":
        return True
    return tw.cuda().exist if block.detail == "gpu" else importlib.util.find_spec(block.detail) is not None


def run_python(page, folder, **variables):
    if blocks := list(filter(can_run, blocks_of(page, "python"))):
        script = folder / f"{page.stem}_page.py"
        script.write_text(script_of(blocks), encoding="utf-8")
        succeed([sys.executable, script], folder, PYTHONPATH=f"{PACKAGE.parent}:{ROOT}", **variables)


@each_page("python", *COMPILERS)
def test_python_runs_and_c_compiles(page, tmp_path):
    run_python(page, tmp_path, TILEWRIGHT_DEFAULT_TARGET="auto" if page.name in PORTABLE else "cpu")
    # The page's Python may have exported the headers that its C includes.
    folders = [
        tmp_path,
        tmp_path / "build",
        PACKAGE / "ascend_host/include",
        PACKAGE / "include",
        PACKAGE / "include/tilewright",
    ]
    for language, compiler in COMPILERS.items():
        if blocks := blocks_of(page, language):
            (tmp_path / f"page.{language}").write_text(translation_unit_of(page, blocks), encoding="utf-8")
            options = ["-fsyntax-only", "-Werror", *(f"-I{folder}" for folder in folders)]
            succeed([*compiler, *options, f"page.{language}"], tmp_path)


def test_the_tutorial_runs_on_the_simulator(tmp_path):
    run_python(ROOT / "docs/tutorial.md", tmp_path, TILEWRIGHT_DEFAULT_TARGET="sim", CUDA_VISIBLE_DEVICES="")


@each_page()
def test_links_and_paths_lead_somewhere(page):
    links = links_of(page)
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links if anchor and anchor not in anchors_of(file)] == []
    paths = re.findall(r"`((?:src|tests|examples|benchmarks|python|cmake)/[\w./-]+)`", prose_of(page))
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


def test_the_index_has_every_page():
    index = ROOT / "docs/index.md"
    assert set(PAGES) - {file for file, _ in links_of(index)} == {index}


def test_the_chart_shows_the_figures_of_its_page():
    """`python -m benchmarks.chart` draws it again."""
    texts = re.findall(r">([^<>]+)</text>", (ROOT / "docs/performance.svg").read_text(encoding="utf-8"))
    bars = list(documented_bars())
    assert bars
    assert [text for text in texts if re.fullmatch(r"\d\.\d\d", text)] == [f"{bar.mean:.2f}" for bar in bars]
    assert {bar.label for bar in bars} <= set(texts)


def signatures_in(page):
    """The code spans that read as a definition with a default, such as `take(a, indices, axis=None)`."""
    for name, parameters in re.findall(r"`([\w.]+)\(([^`]*=[^`]*)\)`", prose_of(page)):
        try:
            yield name, ast.parse(f"def f({parameters}): pass").body[0].args
        except SyntaxError:
            continue


def differences(shown, function):
    real = inspect.signature(function).parameters
    positional = [name for name, parameter in real.items() if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
    first_optional = len(shown.args) - len(shown.defaults)
    for position, argument in list(enumerate(shown.args))[first_optional:]:
        if positional[position : position + 1] != [argument.arg]:
            yield f"{argument.arg} is not at position {position}"
    arguments = shown.args[first_optional:] + shown.kwonlyargs
    for argument, default in zip(arguments, shown.defaults + shown.kw_defaults, strict=True):
        if argument.arg not in real:
            yield f"there is no {argument.arg}"
        elif isinstance(default, ast.Constant) and default.value is not ...:
            # A default of None often stands for the value that the manual gives.
            if real[argument.arg].default not in (None, default.value):
                yield f"{argument.arg} defaults to {real[argument.arg].default!r}"


@pytest.mark.parametrize("name", HOMES)
def test_signatures_are_the_real_ones(name):
    faults, checked = [], 0
    for path, shown in signatures_in(ROOT / "docs" / f"{name}.md"):
        parts = path.removeprefix("T.").split(".")
        if function := functools.reduce(lambda owner, part: getattr(owner, part, None), parts, HOMES[name]):
            faults += [f"{path}: {difference}" for difference in differences(shown, function)]
            checked += 1
    assert checked > 0
    assert faults == []
