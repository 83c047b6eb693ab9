"""The suite's table and chart."""

import pathlib
import statistics
from typing import NamedTuple

from ..chart import Bar, draw
from .assembly import Assembly
from .cases import Row


class Result(NamedTuple):
    shape: str
    microseconds: float
    rate: float
    figure: float
    error: float
    assembly: Assembly | None


Results = list[tuple[Row, list[Result]]]


def mean_figure(results: list[Result]) -> float:
    return statistics.geometric_mean(result.figure for result in results)


def spell(row: Row, figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:.2f}x" if row.peer else f"{figure:.0f} {row.unit}"


def table_line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def header(titles: list[str], rows: Results) -> list[str]:
    titles = titles + ["ptxas"] * any(worst_assembly(results) for _, results in rows)
    return [table_line(titles), "|---" * len(titles) + "|"]


def worst_assembly(results: list[Result]) -> list[str]:
    """One cell, or none for a CPU."""
    reports = [result.assembly for result in results if result.assembly]
    return [str(Assembly(*map(max, zip(*reports, strict=True))))] if reports else []


def line(row: Row, result: Result) -> str:
    cells = [row.name, result.shape, f"{result.microseconds:.1f}", f"{result.rate:.4g} {row.unit}"]
    return table_line([*cells, spell(row, result.figure), f"{result.error:.1e}", *worst_assembly([result])])


def summary(rows: Results) -> str:
    lines = header(["Work", "Against", "Shapes", "Mean", "Worst", "Best", "Floor"], rows)
    for row, results in rows:
        figures = [result.figure for result in results]
        spelled = [spell(row, figure) for figure in (mean_figure(results), min(figures), max(figures), row.floor)]
        lines.append(table_line([row.name, row.peer or "", str(len(results)), *spelled, *worst_assembly(results)]))
    return "\n".join(lines)


def write_table(path: pathlib.Path, device: str, rows: Results) -> None:
    titles = header(["Work", "Shape", "µs", "Rate", "Figure", "Worst error"], rows)
    details = "\n".join(titles + [line(row, result) for row, results in rows for result in results])
    path.write_text(f"# {device}\n\nMeans are geometric.\n\n{summary(rows)}\n\n{details}\n", encoding="utf-8")


def write_chart(path: pathlib.Path, device: str, rows: Results) -> None:
    """A bar for the mean of each row that has a peer, and a dot for each of its shapes."""
    bars = [
        Bar(f"{row.name} / {row.peer}", mean_figure(results), [result.figure for result in results])
        for row, results in rows
        if row.peer
    ]
    draw(path, device, "bar: geometric mean; dot: one shape", bars)
