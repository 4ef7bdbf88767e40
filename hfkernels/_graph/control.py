"""Branches and loops. The host takes each decision, and the bodies run as programs of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hfkernels._errors import InputError
from hfkernels._graph.context import Context
from hfkernels._graph.graph import Value

#: From a body's inputs to its outputs.
Body = Callable[[Sequence[Value]], Sequence[Value]]


class Control:
    #: How many of each body's first outputs the host reads.
    host_outputs: ClassVar[int] = 0
    #: Whether it can be part of a stretch, if its conditions do not vary and its bodies read nothing back.
    is_recordable: ClassVar[bool] = False

    def run(self, context: Context, inputs: Sequence[Value], bodies: Sequence[Body]) -> Sequence[Value]:
        raise NotImplementedError


class Branch(Control):
    """Runs the first body if the one input is true, and otherwise the second."""

    is_recordable = True

    def run(self, context: Context, inputs: Sequence[Value], bodies: Sequence[Body]) -> Sequence[Value]:
        return bodies[0 if _single(inputs[0], "the condition") else 1]([])


@dataclass(frozen=True, slots=True)
class Loop(Control):
    """From `(limit, condition, *state)` to the last state, then a sequence for each further output of the body.

    The body goes from `(round, condition, *state)` to `(condition, *state, *further)`. A limit of None is no limit.
    A first condition of None is true, and the body can still end the loop: onnxscript writes `break` that way.
    """

    host_outputs = 1
    further_outputs: int

    def run(self, context: Context, inputs: Sequence[Value], bodies: Sequence[Body]) -> Sequence[Value]:
        limit, first_condition, *state = inputs
        rounds = np.inf if limit is None else _single(limit, "the trip count")
        condition = np.array(True) if first_condition is None else first_condition
        collected: list[Sequence[Value]] = []
        while len(collected) < rounds and _single(condition, "the condition"):
            goes_on, *results = bodies[0]([np.array(len(collected), np.int64), condition, *state])
            condition = context.on_host(goes_on)
            collected.append(results[len(state) :])
            state = results[: len(state)]
        return [*state, *(tuple(each[at] for each in collected) for at in range(self.further_outputs))]


def _single(array: Value, what: str) -> int:
    if array.size != 1:
        raise InputError(f"{what} must be one value, and has shape {list(array.shape)}")
    return int(array.item())
