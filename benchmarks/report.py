"""The comparison's figures as a Markdown table and as an SVG plot."""

from statistics import median
from typing import NamedTuple

from work import LOADS


class Series(NamedTuple):
    """What one engine measured in one way, with a value for each round. Less is always better."""

    engine: str
    way: str
    values: list[float]

    @property
    def median(self) -> float:
        return median(self.values)


class Row(NamedTuple):
    title: str
    unit: str
    target: int  # how many times better than the best peer


Figures = dict[str, list[Series]]  # by row
NAMES = {
    "tickseal": "tickseal",
    "restate": "Restate",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
    "temporal": "Temporal",
}
ROWS = {
    "calls": Row("500 calls of 0.5 s, side by side", "s", 2),
    "turns": Row("100 runs of 5 turns, each 0.2 s and 0.05 s", "s", 2),
    "children": Row("500 children of 2 instant steps", "s", 2),
    "runs": Row("200 runs of 5 instant steps", "s", 2),
    "chain": Row("A chain of 1,000 instant steps", "s", 2),
    "fan_out": Row("A fan-out of 500 instant steps", "s", 3),
    "resume": Row("Resuming after 2,000 steps", "ms", 1),
    "restart": Row("Process start to the next step", "ms", 2),
    "memory": Row("Memory, with child processes and any server", "MB", 1),
}
# Shown for interest, and never judged: a real agent does not know beforehand how many turns it will take.
UNJUDGED_WAYS = {"unrolled"}
LEGEND = (
    "Each figure is a median, with its range and the way the engine was run. Less is better. The lead is the "
    "best peer's median over that of tickseal's best way, so above 1 tickseal is ahead. Where steps wait, "
    "the time of the waits is first taken from both. The way `unrolled` never counts towards a lead."
)


def table(figures: Figures) -> str:
    measured = {series.engine for row in figures.values() for series in row}
    engines = [engine for engine in NAMES if engine in measured]
    lines = [["Work", *map(NAMES.get, engines), "Best peer", "Ahead", "Lead", "Target"]]
    lines.append(["---"] * len(lines[0]))
    for key, row in figures.items():
        cells = ["<br>".join(_cell(one) for one in row if one.engine == engine) or "-" for engine in engines]
        lines.append([f"{ROWS[key].title} ({ROWS[key].unit})", *cells, *_verdict(key, row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\n{LEGEND}"


def _verdict(key: str, row: list[Series]) -> list[str]:
    """A row's last four cells: the best peer, whether tickseal is ahead, its lead, and the target."""
    ranked = sorted((one for one in row if one.way not in UNJUDGED_WAYS), key=lambda one: one.median)
    ours = next((one for one in ranked if one.engine == "tickseal"), None)
    peer = next((one for one in ranked if one.engine != "tickseal"), None)
    if ours is None or peer is None:
        return [NAMES[peer.engine] if peer else "-", "-", "-", "-"]
    floor_s = LOADS[key].floor_s if key in LOADS else 0
    lead, target = (peer.median - floor_s) / (ours.median - floor_s), ROWS[key].target
    return [
        NAMES[peer.engine],
        "yes" if lead > 1 else "no",
        f"{_number(lead)}x" + (f" above {floor_s:g} s" if floor_s else ""),
        f"{target}x: {'met' if lead >= target else 'missed'}",
    ]


def plot(figures: Figures) -> str:
    """A panel for each row, in two columns."""
    panel_px, parts = 44 + 22 * max(map(len, figures.values())), []
    for number, (key, row) in enumerate(figures.items()):
        parts += _panel(ROWS[key], row, left=16 + number % 2 * 480, top=26 + number // 2 * panel_px)
    height_px = (len(figures) + 1) // 2 * panel_px + 10
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 980 {height_px}" '
            'font-family="sans-serif" font-size="12">',
            "<title>tickseal and its peers: medians and ranges</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _panel(heading: Row, row: list[Series], left: int, top: int) -> list[str]:
    """A bar from zero to each median, and a line across its range."""
    parts = [
        f'<text x="{left}" y="{top}"><tspan font-weight="bold">{heading.title}</tspan> '
        f"({heading.unit}, less is better)</text>"
    ]
    scale = 280 / max(max(series.values) for series in row)
    for place, series in enumerate(row):
        x, y = left + 120, top + 10 + 22 * place
        low, middle, high = (scale * pick(series.values) for pick in (min, median, max))
        is_ours = series.engine == "tickseal"
        label = f"tickseal, {series.way}" if is_ours else NAMES[series.engine]
        colour = "#2f7ed8" if is_ours else "#b4bac2"
        parts += [
            f'<text x="{left}" y="{y + 12}">{label}</text>',
            f'<rect x="{x}" y="{y}" width="{middle:.1f}" height="16" fill="{colour}"/>',
            f'<path d="M{x + low:.1f} {y + 8}H{x + high:.1f}" stroke="#222"/>',
            f'<text x="{x + high + 6:.1f}" y="{y + 12}">{_number(series.median)}</text>',
        ]
    return parts


def _cell(series: Series) -> str:
    values = series.values
    spread = f" ({_number(min(values))}-{_number(max(values))})" if values[1:] else ""
    return f"{_number(series.median)}{spread} `{series.way}`"


def _number(value: float) -> str:
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3
    return f"{value:,.{decimals}f}"
