"""Commands that run a kernel: `test`, `bench` and `run`."""

import importlib.util
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hfkernels._authoring.locating import HubAccess
from hfkernels._cli import options
from hfkernels._cli.output import Failure, progress_bar, say, say_as, say_json, say_table
from hfkernels._errors import InputError

if TYPE_CHECKING:
    from hfkernels._authoring.benchmarking import Benchmark


@click.command()
@click.argument("kernel")
@options.cases
@click.option("--strict", is_flag=True, help="Fail on unchecked cases too.")
@options.device
@options.as_json
@options.hub()
def test(
    kernel: str, cases: dict[str, Any], strict: bool, device: str | None, as_json: bool, access: HubAccess
) -> None:
    """Run test.json, on every variant that each case reaches.

    Expected values come from the case, else from a source folder's reference.py, else from ONNX's reference evaluator.
    A case with none is unchecked. The command fails if a case fails, or if none passes.
    """
    from hfkernels._authoring.testing import run_tests, tally

    located = options.find(kernel, access)
    with progress_bar() as progress:
        outcomes = run_tests(located, device, progress=progress, **cases)
    counts = tally(outcomes)
    if as_json:
        say_json({"kernel": located.contract.op_id, "counts": counts, "results": outcomes})
    else:
        rows = [(each.status, each.case, each.variant, each.oracle) for each in outcomes]
        say_table(("Result", "Case", "Variant", "Oracle"), rows)
        repeats = Counter((each.status, each.detail) for each in outcomes)
        for each in outcomes:
            if each.detail and (count := repeats.pop((each.status, each.detail), 0)):
                more = f" (and the same for {count - 1} more)" if count > 1 else ""
                say_as("note" if each.status == "passed" else each.status, f"{each}{more}")
        say(", ".join(f"{count} {status}" for status, count in counts.items() if count or status == "passed"))
    if counts["failed"] or (strict and counts["unchecked"]):
        raise click.exceptions.Exit(1)
    if not counts["passed"]:
        raise Failure("no case passed, so nothing is known to work")


@click.command()
@click.argument("kernel")
@options.cases
@click.option("--tune", is_flag=True, help="Also sweep the tunableSpace.")
@click.option("--samples", type=click.IntRange(1), default=7, show_default=True, help="Timings behind each median.")
@click.option(
    "--chart",
    type=options.PATH,
    callback=options.suffix(".png", ".svg", ".pdf"),
    help="Also draw a chart in this file.",
)
@options.device
@options.as_json
@options.hub()
def bench(
    kernel: str,
    cases: dict[str, Any],
    tune: bool,
    samples: int,
    chart: Path | None,
    device: str | None,
    as_json: bool,
    access: HubAccess,
) -> None:
    """Time bench.json with GPU timestamps, per case and variant."""
    from hfkernels._authoring.benchmarking import run_bench

    if chart and importlib.util.find_spec("matplotlib") is None:
        raise Failure("a chart needs matplotlib: install hfkernels[bench]")
    located = options.find(kernel, access)
    with progress_bar() as progress:
        benchmark = run_bench(located, device, tune=tune, samples=samples, progress=progress, **cases)
    (say_json if as_json else _say_benchmark)(benchmark)
    if all(each.seconds is None for each in benchmark.measurements):
        raise Failure("no case ran")
    if chart:
        from hfkernels._authoring.chart import save_chart

        save_chart(benchmark, chart)
    if any(each.problem and not each.skipped for each in benchmark.measurements):
        raise click.exceptions.Exit(1)


def _say_benchmark(benchmark: "Benchmark") -> None:
    from hfkernels._authoring.benchmarking import figure, settings_text

    units = list(dict.fromkeys(unit for each in benchmark.measurements for unit in each.rates))
    cases = [each.case for each in benchmark.measurements]
    rows = [
        (
            *(each.case, each.variant, settings_text(each.tunables), figure(each.seconds * 1e6)),
            *(figure(each.rates[unit]) if unit in each.rates else "" for unit in units),
            ", ".join(["chosen"] * each.chosen + ["fastest"] * (each.fastest and cases.count(each.case) > 1)),
        )
        for each in benchmark.measurements
        if each.seconds is not None
    ]
    say(f"{benchmark.kernel} on {benchmark.device}, by {benchmark.clock}")
    say_table(("Case", "Variant", "Tunables", "Time (us)", *units, ""), rows, numeric=("Time (us)", *units))
    for each in benchmark.measurements:
        if each.problem:
            where = " ".join(filter(None, (each.case, each.variant, settings_text(each.tunables))))
            say_as("skipped" if each.skipped else "failed", f"{where}: {each.problem}")


def _output_types(context: click.Context, parameter: click.Parameter, entries: Sequence[str]) -> dict[str, Any]:
    outputs = {}
    for entry in entries:
        if not (match := re.fullmatch(r"([^=]+)(?:=(\w+)\[([0-9, ]*)\])?", entry)):
            raise click.BadParameter(f"expected NAME or NAME=DTYPE[SHAPE], such as y=float32[2,3], not {entry!r}")
        outputs[match[1]] = match[2] and (list(map(int, match[3].replace(",", " ").split())), match[2])
    return outputs


@click.command()
@click.argument("kernel")
@click.argument("inputs", nargs=-1)
@click.option(
    "-o", "--out", type=options.PATH, required=True, callback=options.suffix(".npz", ".npy"), help="The file to save."
)
@options.pairs("--attr", "attrs", "Set an attribute, such as axis=1 or perm=[1,0].")
@options.pairs("--arg", "args", "Pass a scalar arg.")
@click.option(
    "--request",
    "outputs",
    multiple=True,
    metavar="NAME[=DTYPE[SHAPE]]",
    callback=_output_types,
    help="Ask for an optional output, or state the type of one that cannot be inferred.",
)
@options.tunables
@click.option("--variant", metavar="ID", help="Force a variant.")
@click.option("--check-indices/--no-check-indices", default=True, help="Whether an index out of range is an error.")
@options.device
@options.as_json
@options.hub()
def run(
    kernel: str,
    inputs: Sequence[str],
    out: Path,
    attrs: dict[str, Any],
    args: dict[str, Any],
    device: str | None,
    as_json: bool,
    access: HubAccess,
    **call_options: Any,
) -> None:
    """Run a kernel on .npy or .npz files and save the outputs.

    Each of INPUTS is NAME=FILE.npy, an .npz of named arrays, or an .npy, which goes to the input that it is named after
    or else to the first free one.
    """
    from hfkernels._authoring.array_files import read_inputs, write_outputs

    located = options.find(kernel, access, with_cases=False)
    with progress_bar(f"running {kernel}"):
        try:
            arrays = read_inputs(located.contract, inputs, out)
            results = located.kernel(device).run(arrays | args, attrs, **call_options)
        except InputError as error:
            advice = "pass --request 'NAME=DTYPE[SHAPE]' for each"
            raise InputError(re.sub(r"pass outputs=.* to kernel\.run", advice, str(error))) from error
        write_outputs(out, results)
    types = {name: {"dtype": array.dtype.name, "shape": list(array.shape)} for name, array in results.items()}
    if as_json:
        say_json({"file": out, "outputs": types})
    else:
        say(f"Saved {out}: " + ", ".join(f"{name} {each['dtype']} {each['shape']}" for name, each in types.items()))
