"""Where and when each node runs, and what keeps a graph from running. This needs no device."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from hfkernels._errors import InputError
from hfkernels._graph.graph import Graph, Node, Use
from hfkernels._graph.program import Program
from hfkernels._graph.steps import (
    ControlStep,
    FeedStep,
    FixedStep,
    FusedStep,
    HostStep,
    ListStep,
    NodeStep,
    ReadBack,
    Step,
    When,
)

#: A new shape calls all the steps of a branch that is part of a stretch. A larger one gets stretches of its own.
_MAX_INLINED_STEPS = 32


class Obstacle(NamedTuple):
    """One reason why a model cannot run. The op and the node are empty if it concerns the whole model."""

    reason: str
    op_id: str = ""
    node: str = ""


def oversized_weight(name: str, node: Node, largest_binding: float) -> Obstacle:
    reason = f"{name!r} is larger than one binding of this device ({largest_binding:,} bytes)"
    return Obstacle(reason, node.op_id, node.label)


class UnsupportedModelError(InputError):
    """A model cannot run. `obstacles` holds every reason."""

    def __init__(self, obstacles: Sequence[Obstacle]) -> None:
        super().__init__(obstacles)
        self.obstacles = tuple(obstacles)

    def __str__(self) -> str:
        counted = Counter(f"{each.op_id}: {each.reason}" if each.op_id else each.reason for each in self.obstacles)
        lines = (f"\n  {text}" + (f" ({count} nodes)" if count > 1 else "") for text, count in sorted(counted.items()))
        return f"the model cannot run:{''.join(lines)}"


class Placed(NamedTuple):
    program: Program
    #: The names of the values that may differ between runs with the same shapes.
    varying: frozenset[str]


def place(graph: Graph, known_obstacles: Iterable[Obstacle] = ()) -> Placed:
    """The graph as a program, without the nodes that no output needs, or an error that lists every obstacle."""
    placer = _Placer(list(known_obstacles))
    program = placer.program(graph, host_outputs=0)
    if placer.obstacles:
        raise UnsupportedModelError(placer.obstacles)
    return Placed(program, frozenset(placer.varying))


class _Placer:
    def __init__(self, obstacles: list[Obstacle]) -> None:
        self.obstacles = obstacles
        self.varying: set[str] = set()

    def program(self, graph: Graph, host_outputs: int) -> Program:
        self.varying.update(graph.inputs, *(node.outputs for node in graph.nodes if node.varies))
        self.varying.discard("")
        nodes, on_host, bodies = self._needed(graph, host_outputs)
        steps: dict[object, Step] = {}
        copied: set[str] = set()

        def host_name(name: str) -> str:
            if name not in self.varying:
                return name
            if name not in copied:
                copied.add(name)
                steps[name] = ReadBack(name, _host_copy(name))
            return _host_copy(name)

        for node in _with_weights_late(nodes, self.varying):
            if node in on_host and node.compute is None and node.has_lists:
                # Kernels may go on from its outputs, so they keep their names.
                steps[node] = ListStep(node, When.EAGER, list(map(host_name, node.inputs)), node.outputs)
            elif node in on_host and not node.has_small_inputs:
                inputs = [_host_copy(name) if name in copied else name for name in node.inputs]
                steps[node] = FeedStep(node, When.EAGER, inputs, [name and _host_copy(name) for name in node.outputs])
                copied.update(node.outputs)
            elif node in on_host:
                outputs = [name and _host_copy(name) for name in node.outputs]
                steps[node] = HostStep(node, When.EAGER, list(map(host_name, node.inputs)), outputs)
                copied.update(node.outputs)
            else:
                uses = zip(node.inputs, node.uses, strict=True)
                inputs = [host_name(name) if use is Use.HOST else name for name, use in uses]
                steps[node] = self._step(node, inputs, bodies.get(node, []))
        outputs = [host_name(name) if at < host_outputs else name for at, name in enumerate(graph.outputs)]
        return Program(graph.inputs, _fused(graph, steps), outputs)

    def _needed(self, graph: Graph, host_outputs: int) -> tuple[list[Node], set[Node], dict[Node, list[Program]]]:
        """The nodes that the outputs need, those that only work out a shape or the like from feeds, and the bodies."""
        needed, needed_on_gpu = set(graph.outputs), set(graph.outputs[host_outputs:])
        #: What reaches an output other than by way of a shape, a condition or the like.
        data = set(needed_on_gpu)
        nodes, on_host, bodies = [], set(), {}
        for node in reversed(graph.nodes):
            if needed.isdisjoint(filter(None, node.outputs)):
                continue
            nodes.append(node)
            reads = list(zip(node.inputs, node.uses, strict=True))
            if node.control:
                bodies[node] = [self.program(body, node.control.host_outputs) for body in node.bodies]
                reads += [read for body in bodies[node] for read in body.captured]
            needed.update(name for name, _ in reads)
            suits_host = node.has_small_inputs and (node.host is not None or node.is_view)
            suits_host |= node.reads_fed_integers and node.compute is not None
            is_data = not data.isdisjoint(node.outputs)
            data.update(name for name, use in reads if is_data and name and use is not Use.HOST)
            needs_host = node.compute is None and node.host and node.has_lists and not is_data
            if node.varies and (needs_host or (suits_host and needed_on_gpu.isdisjoint(node.outputs))):
                on_host.add(node)
            else:
                needed_on_gpu.update(name for name, use in reads if name and use is not Use.HOST)
        return nodes[::-1], on_host, bodies

    def _step(self, node: Node, inputs: list[str], bodies: list[Program]) -> Step:
        if node.control:
            is_recorded = node.control.is_recordable and inputs == node.inputs
            inner = [step for body in bodies for program in body.with_bodies() for step in program.steps]
            is_recorded &= not any(step.when is When.EAGER for step in inner)
            is_recorded &= len(inner) <= _MAX_INLINED_STEPS or not node.varies
            when = When.EAGER if not is_recorded else When.REPLAYED if node.varies else When.ONCE
            return ControlStep(node, when, inputs, bodies)
        self.obstacles += (Obstacle(reason, node.op_id, node.label) for _, reason in node.all_obstacles())
        if not node.varies:
            return FixedStep(node, When.ONCE, inputs, node.outputs)
        return NodeStep(node, When.EAGER if node.is_eager else When.REPLAYED, inputs, node.outputs)


def _with_weights_late(nodes: Sequence[Node], varying: Set[str]) -> Iterator[Node]:
    """A node that works on weights alone in every run waits for its first reader, so that few results exist at once."""
    waiting: dict[str, Node] = {}
    order = {node: at for at, node in enumerate(nodes)}

    def released(names: Iterable[str]) -> list[Node]:
        found, wanted = [], list(names)
        while wanted:
            if maker := waiting.get(wanted.pop()):
                found.append(maker)
                wanted += maker.inputs
                for name in maker.outputs:
                    waiting.pop(name, None)
        return sorted(found, key=order.__getitem__)

    for node in nodes:
        is_plain = node.varies and not (node.control or node.is_eager)
        if is_plain and all(name in waiting or name not in varying for name in node.inputs):
            waiting.update(dict.fromkeys(filter(None, node.outputs), node))
        else:
            yield from released(node.all_inputs() if waiting else ())
            yield node
    yield from released(waiting)


def _host_copy(name: str) -> str:
    """The name of a varying value once the host has it. That no longer varies: a stretch goes by its contents."""
    return f"{name}\0host"


def _fused(graph: Graph, steps: dict[object, Step]) -> list[Step]:
    """The steps in order, with each fusion in place of its nodes."""
    ordered = list(steps.values())
    holders: dict[Step, Step] = {}
    for fusion in graph.fusions:
        nodes = [node for node in fusion.nodes if node in steps]
        parts = [step for node in nodes if isinstance(step := steps[node], NodeStep) and step.inputs == node.inputs]
        is_replayed = all(part.when is not When.EAGER for part in parts) and any(node.varies for node in nodes)
        is_needed = {name for part in parts for name in part.outputs}.issuperset(fusion.outputs)
        if len(parts) == len(nodes) and is_replayed and is_needed:
            replaced = sorted({holders.get(part, part) for part in parts}, key=ordered.index)
            if _substitute(fused := FusedStep(fusion, parts, replaced), ordered):
                holders.update(dict.fromkeys(parts, fused))
    return ordered


def _substitute(fused: FusedStep, ordered: list[Step]) -> bool:
    """Put it where its last part is, and what reads an earlier output after it, unless a part needs such a reader."""
    positions = list(map(ordered.index, fused.replaced))
    span = slice(min(positions), max(positions) + 1)
    before: list[Step] = []
    after: list[Step] = []
    late = set(fused.outputs)
    for step in (step for step in ordered[span] if step not in fused.replaced):
        if late.isdisjoint(name for name, _ in step.reads):
            before.append(step)
        else:
            after.append(step)
            late.update(step.outputs)
    if fits := late.isdisjoint(name for name, _ in fused.reads):
        ordered[span] = [*before, fused, *after]
    return fits
