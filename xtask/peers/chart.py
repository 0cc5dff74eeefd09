"""Draws docs/performance.svg from the table in docs/performance.md, so that the two cannot differ."""

import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
HEADER = "| Workload | Tinsmith | PyTorch eager | Fastest peer |"
SERIES = [("against eager PyTorch", "#9db8d2"), ("against the fastest peer", "#1f4e79")]
TICKS = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64]
LEFT, TOP, DOUBLING, ROW = 150, 56, 68, 30


def rows() -> list[tuple[str, list[float | None]]]:
    """Each workload, and how many times as fast it is as each of `SERIES` that was timed."""
    text = (DOCS / "performance.md").read_text(encoding="utf-8")
    lines = text[text.index(HEADER) :].split("\n\n")[0].splitlines()[2:]
    found = []
    for line in lines:
        name, ours, *peers = (cell.strip() for cell in line.split("|")[1:5])
        speeds = [float(peer.split()[0]) / float(ours) if peer else None for peer in peers]
        found.append((name.replace("`", ""), speeds))
    return found


def across(speed: float) -> int:
    return round(LEFT + DOUBLING * math.log2(speed / TICKS[0]))


def label(x: int, y: int, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: int, y: int, width: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="11" fill="{colour}"/>'


def main() -> None:
    table = rows()
    bottom, parts = TOP + ROW * len(table), [label(LEFT, 18, "Times as fast as the peer: right of the line, we win")]
    for index, (name, colour) in enumerate(SERIES):
        parts += [bar(LEFT + 190 * index, 28, 11, colour), label(LEFT + 190 * index + 16, 38, name)]
    for tick in TICKS:
        colour = "#000" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{across(tick)} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(label(across(tick), bottom + 16, f"{tick:g}", "middle"))
    for row, (name, speeds) in enumerate(table):
        parts.append(label(LEFT - 10, TOP + ROW * row + 16, name, "end"))
        for index, (speed, (_, colour)) in enumerate(zip(speeds, SERIES, strict=True)):
            if speed is None:
                continue
            (start, end), y = sorted([across(1), across(speed)]), TOP + ROW * row + 12 * index
            parts += [bar(start, y, max(end - start, 1), colour), label(end + 4, y + 10, f"{speed:.3g}")]
    size = f'width="{across(TICKS[-1]) + 30}" height="{bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    lines = [head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"]
    (DOCS / "performance.svg").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
