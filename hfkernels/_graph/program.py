"""A graph's steps in order: stretches that are replayed, and between them the steps that are taken on every run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial

from hfkernels._graph.context import Context, Store
from hfkernels._graph.graph import Use, Value
from hfkernels._graph.steps import ControlStep, Step, Values, When
from hfkernels._graph.stretch import Stretch


class Program:
    def __init__(self, inputs: Sequence[str], steps: list[Step], outputs: Sequence[str]) -> None:
        self.inputs, self.steps, self.outputs = inputs, steps, outputs
        #: What it reads of the constants, and of the graphs around it.
        self.captured = self._captured()
        self._direct: list[tuple[Step, set[str]]] = []
        self._staged: list[tuple[Step, set[str]]] = []

    def _captured(self) -> list[tuple[str, Use]]:
        own = {*self.inputs, *(name for step in self.steps for name in step.outputs)}
        reads = [*(read for step in self.steps for read in step.reads), *((name, Use.DATA) for name in self.outputs)]
        return [read for read in dict.fromkeys(reads) if read[0] not in own]

    def with_bodies(self) -> Iterator["Program"]:
        yield self
        for step in self.steps:
            for body in step.bodies if isinstance(step, ControlStep) else ():
                yield from body.with_bodies()

    def divide(self, store: Store, varying: Set[str], cached_shapes: int) -> None:
        """Group the steps into stretches, once the constants are folded and its bodies are divided."""
        for step in self.steps:
            if isinstance(step, ControlStep):
                step.update_reads()
        self.captured = self._captured()
        stages: list[Step] = []
        needed = set(self.outputs)
        for group in reversed(_grouped(self.steps)):
            stage = group if isinstance(group, Step) else Stretch(group, needed, store, varying, cached_shapes)
            stages.append(stage)
            needed.update(name for name, _ in stage.reads)
        self._staged = _with_last_uses(stages[::-1], self.outputs)
        self._direct = _with_last_uses(self.steps, self.outputs)

    def run(self, context: Context, captured: Mapping[str, Value], inputs: Sequence[Value]) -> list[Value]:
        values = Values(context.store.constants, captured)
        values.update(zip(self.inputs, inputs, strict=True))
        for step, finished in self._direct if context.is_direct else self._staged:
            step.run(context, values)
            # Dropping a tensor frees its memory for a later one.
            for name in finished:
                values.pop(name, None)
        return [values[name] for name in self.outputs]

    def bound(self, context: Context, around: Values) -> Callable[[Sequence[Value]], list[Value]]:
        """The program as a function of its inputs, within a graph that has these values."""
        return partial(self.run, context, {name: around[name] for name, _ in self.captured if name in around})


def _with_last_uses(steps: Sequence[Step], outputs: Iterable[str]) -> list[tuple[Step, set[str]]]:
    """Each step, with the names of the values that no later step reads."""
    needed, paired = set(outputs), []
    for step in reversed(steps):
        paired.append((step, {*step.names, *step.outputs} - needed))
        needed.update(step.names)
    return paired[::-1]


def _grouped(steps: Sequence[Step]) -> list[Step | list[Step]]:
    """Each eager step, and the lists of other steps between them."""
    groups: list[Step | list[Step]] = []
    stretch: list[Step] = []
    made: set[str] = set()
    for step in steps:
        if step.when is not When.EAGER:
            stretch.append(step)
            made.update(step.outputs)
        elif made.isdisjoint(name for name, _ in step.reads):
            # It can go before the stretch, which then need not end.
            groups.append(step)
        else:
            groups += [stretch, step]
            stretch, made = [], set()
    return [*groups, stretch] if stretch else groups
