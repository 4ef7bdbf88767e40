"""What `Session.explain` and `Session.profile` return."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hfkernels._graph import StepReport


@dataclass(frozen=True, slots=True)
class ModelExplanation:
    """The steps of one run, in order. Print it for a table."""

    steps: Sequence[StepReport]
    #: How many nodes were computed once, at `prepare`.
    folded: int

    @property
    def dispatches(self) -> int:
        """Those of the kernels in one run, with shapes that it has seen."""
        return sum(call.dispatches for step in self.steps if step.every_run for call in step.kernels)

    def __repr__(self) -> str:
        rows = [
            (step.node, step.place if step.every_run else f"{step.place}, once per shape", _kernels(step), _notes(step))
            for step in self.steps
        ]
        summary = f"{len(self.steps)} steps, {self.dispatches} dispatches per run, {self.folded} nodes folded"
        return f"{_table([('node', 'runs as', 'kernel', 'note'), *rows])}\n{summary}"


@dataclass(frozen=True, slots=True)
class ModelProfile:
    """The steps that call kernels on every run, in order, with their GPU time. Print it for a table, slowest first."""

    steps: Sequence[StepReport]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file for Perfetto or chrome://tracing. Each step was timed alone, so they are laid end to end."""
        events, start = [], 0.0
        for step in self.steps:
            times = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": step.seconds * 1e6}
            events.append({"name": step.node, "cat": step.op_id, **times, "args": {"kernel": _kernels(step)}})
            start += step.seconds * 1e6
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")

    def __repr__(self) -> str:
        total = self.seconds
        rows = [
            (f"{step.seconds * 1e3:8.3f}", f"{step.seconds / (total or 1):6.1%}", step.node, _kernels(step))
            for step in sorted(self.steps, key=lambda step: -step.seconds)
        ]
        return _table(
            [(f"{'ms':>8}", f"{'share':>6}", "node", "kernel"), *rows, (f"{total * 1e3:8.3f}", "", "in all", "")]
        )


def _kernels(step: StepReport) -> str:
    counted = Counter(f"{call.op_id} ({call.variant})" for call in step.kernels)
    return ", ".join(text if count == 1 else f"{count} x {text}" for text, count in counted.items())


def _notes(step: StepReport) -> str:
    return "; ".join(filter(None, [f"fuses {len(step.fused)} nodes" if step.fused else "", step.note]))


def _table(rows: Iterable[Sequence[str]]) -> str:
    listed = list(rows)
    widths = [max(map(len, column)) for column in zip(*listed, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in listed)
