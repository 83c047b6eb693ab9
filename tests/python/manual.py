"""Reads the manual's pages. HTML comments, which readers do not see, say how to run their code.

<!-- setup                      Code that runs with the page's blocks, but is not shown. It is Python, unless
...                             a language follows the word.
-->
<!-- needs: gpu -->             The next block runs only with a GPU, or only where the named module is installed.
<!-- raises: CompileError -->   The next block must raise that error of `tilewright`.
<!-- inside: void f(int n) -->  The next block, of C or C++, is the body of that function.
"""

import pathlib
import re
from typing import NamedTuple

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>needs|raises|inside): (?P<detail>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$"
    r"|^<!-- setup ?(?P<hidden_language>\w*)\n(?P<hidden_code>.*?)^-->$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    language: str
    code: str
    line: int
    mark: str | None
    detail: str | None


def blocks_of(page, language):
    text = page.read_text(encoding="utf-8")
    found = []
    for match in _BLOCK.finditer(text):
        code = "code" if match["hidden_code"] is None else "hidden_code"
        name = match["language"] if code == "code" else match["hidden_language"] or "python"
        line = text.count("\n", 0, match.start(code)) + 1
        found.append(Block(name, match[code], line, match["mark"], match["detail"]))
    return [block for block in found if block.language == language]


def prose_of(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each link within the repository."""
    text = re.sub(r"`[^`\n]*`", "", prose_of(page))
    targets = [target.partition("#") for target in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in target]
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in targets]


def script_of(blocks):
    """One Python script, in which each line has the number that it has in the page."""
    lines = []
    for block in blocks:
        lines += [""] * (block.line - 1 - len(lines))
        if block.mark == "raises":
            lines[-2:] = ["import pytest, tilewright", f"with pytest.raises(tilewright.{block.detail}):"]
        lines += [" " * (block.mark == "raises") + line for line in block.code.splitlines()]
    return "\n".join(lines) + "\n"


def translation_unit_of(page, blocks):
    includes, parts = [], []
    for block in blocks:
        includes += re.findall(r"^(?:#include|using namespace) .*", block.code, re.MULTILINE)
        body = f'#line {block.line} "{page.name}"\n' + re.sub(r"^#include .*", "", block.code, flags=re.MULTILINE)
        parts.append(f"{block.detail} {{\n{body}}}" if block.mark == "inside" else body)
    return "\n".join([*sorted(includes, key=lambda line: line.startswith("using")), *parts]) + "\n"
