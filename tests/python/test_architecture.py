"""Folders include each other only as the table in docs/architecture.md says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def allowed_folders():
    rows = re.findall(r"^\| `src/([\w/]+)` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    allowed = {}
    # A row may name only earlier ones, so there is no cycle.
    for folder, uses in rows:
        allowed[folder] = {folder}.union(*(allowed[used] for used in re.findall(r"[\w/]+", uses)))
    return allowed


def test_includes_follow_the_table():
    allowed = allowed_folders()

    def folder_of(path):
        return next(str(parent) for parent in path.parents if str(parent) in allowed)

    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".h", ".cpp")]
    strays = [
        f"{source.relative_to(ROOT)} includes {name}"
        for source in sources
        for name in re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE)
        if (ROOT / "src" / name).exists()
        and folder_of(Path(name)) not in allowed[folder_of(source.relative_to(ROOT / "src"))]
    ]
    assert sources
    assert strays == []
