"""Time hfkernels beside torch and ONNX Runtime WebGPU, with results checked, and print a summary as Markdown.

Without SECTIONS, all run up to `models`. docs/performance.md describes each, and the method.
"""

import json
import random
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import card
import click
import report
from measuring import OURS, Job, Options, Row
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from hfkernels._gpu import open_device

#: What lists each section's jobs. They are imported late, since a model's process imports this file and needs no torch.
DEFAULT_SECTIONS = {
    "scatter": "indexing:scatters",
    "gather": "indexing:gathers",
    "elementwise": "memory_bound:elementwise",
    "norms": "memory_bound:norms",
    "reductions": "memory_bound:reductions",
    "softmax": "memory_bound:softmaxes",
    "movement": "memory_bound:movement",
    "matvec": "products:matvecs",
    "matmul": "products:matmuls",
    "attention": "products:attentions",
    "calls": "calls:small_calls",
    "transfers": "calls:transfers",
    "start-up": "calls:start_up",
    "models": "models:jobs",
}
SECTIONS = DEFAULT_SECTIONS | {
    "generation": "generation:jobs",
    "compile": "compiled:jobs",
    "scaling": "indexing:scaling",
    "library": "library:jobs",
    "memory": "memory:jobs",
}
_SOFTWARE_SHRINK = 256
_EXISTING, _NEW = click.Path(exists=True, path_type=Path), click.Path(dir_okay=False, writable=True, path_type=Path)
_COUNT = click.IntRange(1)


def section_rows(section: str, options: Options, progress: Progress) -> Iterator[Row]:
    jobs: list[Job] = []
    broken = Row(section, f"The section {section}")
    with broken.attempt(OURS):
        jobs += resolve_name(SECTIONS[section])(options)
    yield from [broken] * bool(broken.failures)
    task = progress.add_task(section, total=len(jobs), job="")
    for job in jobs:
        progress.update(task, job=job.name[:50], refresh=True)
        broken = Row(section, job.name)
        with broken.attempt(OURS):
            yield from job.rows()
        yield from [broken] * bool(broken.failures)
        progress.advance(task)
    progress.update(task, job="", refresh=True)


def measure(sections: Sequence[str], options: Options, json_path: Path | None) -> tuple[dict[str, Any], list[Row]]:
    import runners

    device, rows = open_device(), []
    setting = {"device": device.name, "driver": device.adapter.driver, **runners.open_peers()}
    setting |= {"seed": options.seed, "shrink": options.shrink}
    print("; ".join(f"{name}: {value}" for name, value in setting.items()))
    print("A ratio in brackets is the peer's time over ours.", flush=True)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn(), "{task.fields[job]}"
    # A thread that redrew the display would disturb the timings.
    display = Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=sys.stdout.isatty())
    started = time.perf_counter()
    with display:
        for section in sections:
            print(f"\n### {section}, from {time.perf_counter() - started:.0f} s", flush=True)
            for row in section_rows(section, options, display):
                row.section, row.card = section, row.card or card.take_readings()
                rows.append(row)
                print(report.running_line(row), flush=True)
            if json_path:
                json_path.write_text(json.dumps({**setting, "rows": list(map(asdict, rows))}, indent=1))
    return setting, rows


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--seed", type=click.IntRange(0), help="Of the sweep's shapes. By default a new one, which is printed.")
@click.option("--draws", type=click.IntRange(0), default=8, help="Shapes that the sweep draws for each family.")
@click.option("--shrink", type=_COUNT, help=f"Divide the work by this. A software driver gets {_SOFTWARE_SHRINK}.")
@click.option("--published", type=_EXISTING, help="A folder of built repos, by op id, for their bench cases.")
@click.option("--model", "models", type=_EXISTING, multiple=True, help="An ONNX file or a folder of them. Else MiniLM.")
@click.option("--feeds", type=_EXISTING, default=Path(__file__).with_name("models.json"), help="The models' inputs.")
@click.option("--context", "contexts", type=_COUNT, multiple=True, default=(64, 4096), help="Tokens in the cache.")
@click.option("--steps", type=_COUNT, default=64, help="Tokens timed at each context.")
@click.option("--kernel", "kernels", multiple=True, default=("*",), help="Op ids for `library`, such as '*Reduce*'.")
@click.option("--json", "json_path", type=_NEW, help="Save the rows.")
@click.option("--chart", type=_NEW, help="Draw the ratios, as PNG or SVG.")
@click.option("--load", type=_EXISTING, multiple=True, help="Summarise saved rows, and time nothing.")
def main(
    sections: Sequence[str], json_path: Path | None, chart: Path | None, load: Sequence[Path], **given: Any
) -> None:
    if load:
        saved = [json.loads(path.read_text()) for path in load]
        setting = saved[0]
        rows = [Row(**row) for each in saved for row in each["rows"] if row["section"] in (sections or SECTIONS)]
    else:
        given["seed"] = random.randrange(10**6) if given["seed"] is None else given["seed"]
        given["shrink"] = given["shrink"] or (_SOFTWARE_SHRINK if open_device().is_software else 1)
        setting, rows = measure(sections or list(DEFAULT_SECTIONS), Options(**given), json_path)
    print(f"\n{report.summary(rows)}", flush=True)
    if chart:
        report.draw(rows, f"hfkernels on {setting['device']}", chart)
    sys.exit(any(row.failures for row in rows))


if __name__ == "__main__":
    main()
