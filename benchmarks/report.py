"""Rows as Markdown, and as a chart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

import card
from measuring import OURS, Row

#: The summary shows every row of these sections, in this unit.
_IN_FULL = {"calls": "µs", "transfers": "ms", "start-up": "ms", "models": "ms", "generation": "ms", "compile": "ms"}
#: These have too few rows for a mean.
_HOST_SECTIONS = ("calls", "transfers", "start-up")
Groups = dict[tuple[str, str], list[tuple[float, Row]]]


def _number(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0e}" if 0 < value < 0.01 else f"{value:,.{(value < 100) + (value < 10)}f}"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(lines: Sequence[dict[str, str]]) -> str:
    columns = sorted(dict.fromkeys(column for line in lines for column in line), key=lambda name: name == "Failed")
    body = (_line(line.get(column, "") for column in columns) for line in lines)
    return "\n".join([_line(columns), "|---" * len(columns) + "|", *body])


def _cells(row: Row) -> dict[str, str]:
    unit, ratios, cells = _IN_FULL.get(row.section, "µs"), row.speed_ups(), {}
    for name, microseconds in row.microseconds.items():
        time = _number(microseconds / (1000 if unit == "ms" else 1))
        cells[f"Ours, {unit}" if name == OURS else name] = time + (f" ({ratios[name]:.2f}x)" if name in ratios else "")
    cells |= {f"Of {name}": f"{share:.0%}" for name, share in row.shares.items()}
    cells |= {name: _number(fact) for name, fact in row.facts.items()}
    return cells | ({"Failed": ", ".join(row.failures)} if row.failures else {})


def running_line(row: Row) -> str:
    cells = [f"{name}: {text}" for name, text in _cells(row).items()]
    clock = [f"{min(reading['megahertz'] for reading in row.card):,} MHz"] if row.card else []
    lines = [f"- {row.name}{' (drawn)' * row.is_drawn}. {'; '.join(cells + clock)}"]
    return "\n".join(lines + [f"  - {name} failed. {why}" for name, why in row.failures.items()])


def _grouped(rows: Sequence[Row], *, shares: bool = False) -> Groups:
    groups: Groups = defaultdict(list)
    for row in (row for row in rows if row.section not in _HOST_SECTIONS):
        for other, figure in (row.shares if shares else row.speed_ups()).items():
            groups[row.family, other].append((figure, row))
    return groups


def _family_table(groups: Groups, heading: str, form: str) -> str:
    lines = []
    for (family, other), pairs in groups.items():
        least, worst = min(pairs, key=lambda pair: pair[0])
        drawn = [figure for figure, row in pairs if row.is_drawn]
        lines.append(
            {
                "Family": family,
                heading: other,
                "Cases": str(len(pairs)),
                "Mean": form.format(geometric_mean(figure for figure, _ in pairs)),
                "Mean of the drawn": form.format(geometric_mean(drawn)) if drawn else "",
                "Worst": form.format(least),
                "The worst case": worst.name,
            }
        )
    return _table(lines)


def summary(rows: Sequence[Row]) -> str:
    parts = []
    if speed_ups := _grouped(rows):
        parts += ["## Speed by family", _family_table(speed_ups, "Peer", "{:.2f}x")]
    if shares := _grouped(rows, shares=True):
        parts += ["## Share of a yardstick's rate", _family_table(shares, "Yardstick", "{:.0%}")]
    for section in _IN_FULL:
        if lines := [{"Work": row.name, **_cells(row)} for row in rows if row.section == section]:
            parts += [f"## {section.capitalize()}", _table(lines)]
    parts.append(card.describe([reading for row in rows for reading in row.card]))
    if failures := [f"- {row.name}, {name}. {why}" for row in rows for name, why in row.failures.items()]:
        parts += ["## Failures", "\n".join(failures)]
    return "\n\n".join(parts)


def draw(rows: Sequence[Row], title: str, path: Path) -> None:
    """A line for each family and peer, with a dot for each case and a bar at their mean."""
    from matplotlib.figure import Figure

    groups = _grouped(rows)
    figure = Figure(figsize=(10, 1.4 + 0.27 * len(groups)), layout="constrained")
    axes, peers = figure.subplots(), list(dict.fromkeys(peer for _, peer in groups))
    for line, ((_, peer), pairs) in enumerate(groups.items()):
        ratios = [ratio for ratio, _ in pairs]
        axes.plot(ratios, [line] * len(ratios), "o", color=f"C{peers.index(peer)}", alpha=0.45)
        axes.plot(geometric_mean(ratios), line, "k|", markersize=14, markeredgewidth=2)
    axes.set_yticks(range(len(groups)), [f"{family}, over {peer}" for family, peer in groups], fontsize=9)
    axes.set(xscale="log", title=title, ylim=(len(groups), -1))
    axes.set_xlabel("times as fast as the peer: a dot for each case, a bar at the geometric mean")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(alpha=0.3, which="both")
    figure.savefig(path, dpi=90)
