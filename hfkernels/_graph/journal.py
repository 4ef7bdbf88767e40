"""What each step of one run did: where it ran, on which kernels, and for how long."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hfkernels._api.calls import PreparedCall
from hfkernels._api.recording import Recording

Place = Literal["kernel", "view", "host", "read-back", "control"]

#: A call is timed this often, and its least time counts.
_TIMINGS = 3


class KernelCall(NamedTuple):
    op_id: str
    variant: str
    dispatches: int


@dataclass(slots=True)
class StepReport:
    """One step. If it is in a loop's body, it stands for all the rounds."""

    node: str
    op_id: str
    place: Place
    #: False if it runs only for a new set of shapes.
    every_run: bool
    #: The nodes that it stands for, if it is a fusion.
    fused: tuple[str, ...] = ()
    #: Why a fusion was missed, or what computes it on the host.
    note: str = ""
    kernels: list[KernelCall] = field(default_factory=list)
    #: The GPU's time for those calls, if they were timed.
    seconds: float = 0.0


class Journal:
    def __init__(self, is_timed: bool) -> None:
        self.reports: dict[Hashable, StepReport] = {}
        self._is_timed = is_timed
        self._current: StepReport | None = None

    def begin(self, step: Hashable, report: StepReport) -> None:
        """The kernel calls from now on are this step's."""
        self._current = self.reports.setdefault(step, report)

    def finished(self) -> list[StepReport]:
        for report in self.reports.values():
            if report.place == "kernel" and not report.kernels:
                report.place = "view"
        return list(self.reports.values())

    def add_call(self, op_id: str, prepared: PreparedCall, run: Callable[[], object]) -> None:
        """`run` repeats the call, and has no effect but its results."""
        assert self._current is not None
        plan = prepared.plan
        self._current.kernels.append(KernelCall(op_id, plan.variant, len(plan.dispatches)))
        if self._is_timed and plan.dispatches:
            from hfkernels._gpu.timing import gpu_seconds

            # A recording leaves out the uploads, and its first replay the binding.
            replay = Recording(run, [], prepared.device)
            replay()
            self._current.seconds += min(gpu_seconds(prepared.device, replay) for _ in range(_TIMINGS))
