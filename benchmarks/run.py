"""Time the scatter and gather kernels beside torch CUDA, ONNX Runtime WebGPU and plain wgpu, in one run."""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from statistics import geometric_mean, median

import card
import click
import sections
from sections import Row
from workloads import neighbouring_workloads, own_workloads, published_workloads

from hfkernels._gpu import open_device

GROUPS = ("copy", "large", "own", "published", "neighbours", "calls", "transfers", "start-up", "scaling", "memory")
PEERS = {"torch": "torch CUDA", "ort": "ORT WebGPU", "bare wgpu": "bare wgpu"}


def speed_up(row: Row, peer: str) -> float | None:
    both_ran = isinstance(row.get(peer), float) and isinstance(row["hfkernels"], float)
    return row[peer] / row["hfkernels"] if both_ran else None


def table_line(row: Row) -> str:
    def cell(name: str) -> str:
        value = row.get(name, "")
        if not isinstance(value, float):
            return value.split(":")[0]
        ratio = "" if name == "hfkernels" else f" ({speed_up(row, name):.2f}x)"
        return f"{value:,.{int(value < 100)}f}{ratio}"

    return f"| {row['name']} | {' | '.join(map(cell, ['hfkernels', *PEERS]))} |"


def summary(rows: Sequence[Row]) -> list[str]:
    suite, lines = [row for row in rows if row["group"] in ("own", "published")], []
    for peer, label in PEERS.items():
        if ratios := [ratio for row in suite if (ratio := speed_up(row, peer))]:
            figures = f"geometric mean {geometric_mean(ratios):.2f}x, median {median(ratios):.2f}x"
            lines.append(f"Against {label}, {len(ratios)} cases: {figures}, least {min(ratios):.2f}x")
    failures: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        for name in ("hfkernels", *PEERS):
            if isinstance(row.get(name), str):
                failures.setdefault((name, row[name]), []).append(row["name"])
    lines.append(card.describe([reading for row in rows for reading in row["card"]]))
    return lines + [f"{name}, {why}: {'; '.join(cases)}" for (name, why), cases in failures.items()]


def draw(rows: Sequence[Row], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in rows if speed_up(row, "torch") or speed_up(row, "ort")]
    figure = Figure(figsize=(10, 1.2 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for peer, marker in (("torch", "o"), ("ort", "s")):
        axes.plot([speed_up(row, peer) for row in rows], range(len(rows)), marker, label=PEERS[peer])
    axes.set_yticks(range(len(rows)), [row["name"][:60] for row in rows], fontsize=8)
    axes.set(xscale="log", xlabel="times as fast as the peer", title=title, ylim=(len(rows), -1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(GROUPS))
@click.option("--published", type=click.Path(exists=True, path_type=Path), help="A folder of built repos, by op id.")
@click.option("--json", "json_path", type=click.Path(path_type=Path), help="Save the rows.")
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the ratios, as PNG or SVG.")
def main(groups: Sequence[str], published: Path | None, json_path: Path | None, chart: Path | None) -> None:
    device = open_device()
    shrink = 16 if device.is_software else 1
    own = list(own_workloads(shrink))
    measurements = {
        "copy": sections.plain_copy(shrink),
        "large": sections.resident(work for work in own if work.group == "large"),
        "own": sections.resident(work for work in own if work.group == "own"),
        "published": sections.resident(published_workloads(published) if published else ()),
        "neighbours": sections.resident(neighbouring_workloads(shrink)),
        "calls": chain(sections.small_calls(), sections.tiny_calls()),
        "transfers": sections.transfers(shrink),
        "start-up": sections.start_up(),
        "scaling": sections.scaling(shrink),
    }
    print(f"{device.name}, driver {device.adapter.driver}; microseconds per call, and how many times ours that is")
    if shrink > 1:
        print(f"This is a software driver, so the large cases have 1/{shrink} of their rows.")
    print(f"\n| Work | hfkernels | {' | '.join(PEERS.values())} |\n|---|--:|--:|--:|--:|")
    rows = []
    for group in groups or measurements:
        for row in measurements.get(group, ()):
            rows.append(row | {"card": card.take_readings()})
            print(table_line(row), flush=True)
    print("", *summary(rows), sep="\n", flush=True)
    if json_path:
        json_path.write_text(json.dumps({"device": device.name, "rows": rows}, indent=1))
    if chart:
        draw([row for row in rows if row["group"] != "neighbours"], f"hfkernels on {device.name}", chart)
    if "memory" in groups:
        import memory

        memory.report(shrink)


if __name__ == "__main__":
    main()
