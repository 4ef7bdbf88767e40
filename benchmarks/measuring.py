"""What every section shares: the options, the row that it reports, and the timers."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import card

OURS, TORCH, ORT = "hfkernels", "torch", "ORT"
_BATCH_SECONDS, _MOST_CALLS = 0.015, 1000


@dataclass(frozen=True)
class Options:
    seed: int
    draws: int
    shrink: int
    published: Path | None
    models: tuple[Path, ...]
    feeds: Path
    contexts: tuple[int, ...]
    steps: int
    kernels: tuple[str, ...]


@dataclass
class Row:
    #: The rows of one family share a line of the summary.
    family: str
    name: str
    #: Whether the sweep drew its shape.
    is_drawn: bool = False
    #: By contestant.
    microseconds: dict[str, float] = field(default_factory=dict)
    #: Our rate as a fraction of each yardstick's.
    shares: dict[str, float] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    #: Why a contestant has no time.
    failures: dict[str, str] = field(default_factory=dict)
    card: "list[card.Reading]" = field(default_factory=list)
    section: str = ""

    def speed_ups(self) -> dict[str, float]:
        """Each peer's time over ours."""
        ours = self.microseconds.get(OURS)
        return {name: theirs / ours for name, theirs in self.microseconds.items() if ours and name != OURS}

    @contextmanager
    def attempt(self, contestant: str) -> Iterator[None]:
        """Note a failure, and go on."""
        try:
            yield
        except Exception as error:
            self.failures[contestant] = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


class Job(NamedTuple):
    """One step of the progress display. If it raises an error, the next still runs."""

    name: str
    rows: Callable[[], Iterable[Row]]


class WrongResult(Exception):
    pass


def require(is_right: object, what: str = "it differs from the oracle's") -> None:
    if not is_right:
        raise WrongResult(what)


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def queued_microseconds(call: Callable[[], object], wait: Callable[[], object] = bool) -> float:
    """Per call: as many calls as take about 15 ms, or 15 idle waits, then one wait for the GPU; the best of three."""

    def batch(count: int, meanwhile: Callable[[], object] = bool) -> float:
        started = time.perf_counter()
        for _ in range(count):
            call()
        meanwhile()
        wait()
        return (time.perf_counter() - started) / count

    once = min(batch(1), batch(1))
    if once > 0.1:
        return once * 1e6
    # ONNX Runtime's wait takes milliseconds by itself, which must not pass for the time of its calls.
    idle = min(seconds(wait), seconds(wait))
    least, count = max(_BATCH_SECONDS, 15 * idle), 3
    while count < _MOST_CALLS and (taken := batch(count) * count) < least * 0.7:
        count = min(_MOST_CALLS, math.ceil(count * least / taken))
    best = min(batch(count) for _ in range(3))
    # Reading the clock takes time, so it gets a batch of its own.
    batch(count, card.note_clock)
    return best * 1e6


def median_microseconds(call: Callable[[], object], budget: float = 0.3) -> float:
    """For a call that waits for its result: the median of as many as take `budget` seconds, and at least three."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(seconds(call))
    card.note_clock()
    return median(times) * 1e6
