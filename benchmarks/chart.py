"""Draws docs/performance.svg from the manual's own tables. It measures nothing, and needs matplotlib."""

import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

DOCS = pathlib.Path(__file__).parents[1] / "docs"


class Bar(NamedTuple):
    label: str
    mean: float
    dots: Sequence[float]


def draw(path: pathlib.Path, title: str, legend: str, bars: Sequence[Bar]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for position, bar in enumerate(bars):
        axes.barh(position, bar.mean, color="#8fb8de")
        axes.plot(bar.dots, [position] * len(bar.dots), ".", color="#1f3b57")
        axes.annotate(f"{bar.mean:.2f}", (0, position), xytext=(3, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(bars)), [bar.label for bar in bars])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(title=title, xlabel=f"Speed relative to the peer ({legend})", ylim=(len(bars) - 0.4, -0.6))
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilewright"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def documented_bars() -> Iterator[Bar]:
    """The rows of the kernel library's table that have a peer."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    table = page.partition("| Work | Against | Shapes | Mean | Worst | Best |\n")[2].partition("\n\n")[0]
    for line in table.replace("`", "").splitlines()[1:]:
        work, peer, _, mean, *extremes = (cell.strip() for cell in line.strip("|").split("|"))
        if peer:
            yield Bar(f"{work} / {peer}", float(mean), [float(cell) for cell in extremes])


if __name__ == "__main__":
    legend = "bar: mean; dots: worst and best shapes"
    draw(DOCS / "performance.svg", "H100 80GB HBM3", legend, list(documented_bars()))
