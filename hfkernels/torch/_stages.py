"""A functional graph that calls `hfkernels.torch.op`s. ONNX has no form for them, so it is cut at each."""

import operator
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from torch import fx

from hfkernels.torch._division import part

_Boxed = Callable[[list[Any]], Sequence[Any]]


def compile_around_ops(module: fx.GraphModule, compile_graph: Callable[[fx.GraphModule], _Boxed]) -> _Boxed:
    """Each graph that `compile_graph` gets starts with the inputs of `module`, so that weights keep their positions."""
    graph = module.graph
    calls = [node for node in graph.nodes if node.op == "call_function"]
    if not any(map(_is_op, calls)):
        return compile_graph(module)
    inputs = graph.find_nodes(op="placeholder")
    stages: list[tuple[_Boxed, list[fx.Node], list[fx.Node]]] = []
    for is_op, group in groupby(calls, _is_op):
        nodes = dict.fromkeys(group)
        made = [node for node in nodes if any(user not in nodes for user in node.users)]
        earlier = [each for node in nodes for each in node.all_input_nodes if each.op == "call_function"]
        read = [*inputs, *[node for node in dict.fromkeys(earlier) if node not in nodes]]
        stage = part(module, read, made)
        stages.append((_boxed(stage) if is_op else compile_graph(stage), read, made))
    outputs: Any = graph.output_node().args[0]
    read = [*inputs, *[node for node in graph.output_node().all_input_nodes if node.op == "call_function"]]
    return _chained(stages, inputs, (_boxed(part(module, read, outputs)), read))


def _is_op(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_op(node.all_input_nodes[0])
    return getattr(node.target, "namespace", None) == "hfkernels"


def _boxed(module: fx.GraphModule) -> _Boxed:
    return lambda values: module.forward(*values)


def _chained(
    stages: Sequence[tuple[_Boxed, list[fx.Node], list[fx.Node]]],
    inputs: Sequence[fx.Node],
    last: tuple[_Boxed, list[fx.Node]],
) -> _Boxed:
    last_readers = {node: at for at, stage in enumerate(stages) for node in stage[1]} | dict.fromkeys(last[1], -1)

    def run(given: list[Any]) -> Sequence[Any]:
        values = dict(zip(inputs, given, strict=True))
        for at, (stage, read, made) in enumerate(stages):
            results = stage([values.pop(node) if last_readers[node] == at else values[node] for node in read])
            values.update(zip(made, results, strict=True))
        return last[0]([values[node] for node in last[1]])

    return run
