"""Dividing a functional graph into the GPU's part, and what torch does before and after it."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._guards import TracingContext

aten = torch.ops.aten
_NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool, int, float
_CASTS = aten._to_copy.default, torch.ops.prims.convert_element_type.default
_BLANKS = aten.empty.memory_format, aten.empty_like.default


class Division(NamedTuple):
    #: From the graph's inputs to the weights, and to the feeds.
    before: fx.GraphModule
    #: From the weights and the feeds to the results.
    on_gpu: fx.GraphModule
    #: From the graph's inputs and the results to the graph's outputs.
    after: fx.GraphModule
    #: An example of each result.
    results: list[Any]


def divide(module: fx.GraphModule, weight_positions: Sequence[int]) -> Division:
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    constants = [node for node in graph.find_nodes(op="get_attr") if isinstance(_example(node), torch.Tensor)]
    tracing: Any = TracingContext.get()
    for node in constants:
        node.meta["val"] = tracing.fake_mode.from_tensor(_example(node), static_shapes=True)
    _take_extents_from_shapes(graph, inputs)
    _narrow_scalars(graph, tracing.fake_mode)
    outputs: Any = graph.output_node().args[0]
    numbers = _numbers(graph)
    afterwards = {*inputs, *numbers, *_shared_views(outputs)}
    results = _first(outputs, lambda node: node not in afterwards)
    given = {*inputs, *constants, *_prepared_by_torch(graph, numbers)}
    read = _first(results, given.__contains__)
    stored = {*constants, *[inputs[at] for at in weight_positions]}
    weights = [node for node in read if node in stored and _has_fixed_shape(node)]
    feeds = [node for node in read if node not in weights]
    return Division(
        part(module, inputs, [weights, feeds]),
        part(module, [*weights, *feeds], results),
        part(module, [*inputs, *results], outputs),
        list(map(_example, results)),
    )


def _example(node: fx.Node) -> Any:
    return node.meta.get("val")


def _has_fixed_shape(node: fx.Node) -> bool:
    return isinstance(_example(node), torch.Tensor) and all(type(extent) is int for extent in _example(node).shape)


def _take_extents_from_shapes(graph: fx.Graph, inputs: Sequence[fx.Node]) -> None:
    """torch passes each extent that varies as a number. Read from a shape, it is worked out once per set of shapes."""
    axes = {
        extent.node.expr: (node, axis)
        for node in inputs
        if isinstance(_example(node), torch.Tensor)
        for axis, extent in enumerate(_example(node).shape)
        if isinstance(extent, torch.SymInt)
    }
    for node in inputs:
        if isinstance(number := _example(node), torch.SymInt) and number.node.expr in axes:
            with graph.inserting_after(inputs[-1]):
                extent = graph.call_function(aten.sym_size.int, axes[number.node.expr])
            extent.meta["val"] = number
            node.replace_all_uses_with(extent)


def _narrow_scalars(graph: fx.Graph, fake_mode: Any) -> None:
    """A Python float that varies comes as a float64 scalar. Beside a tensor of narrower floats, torch rounds it too."""
    for node in list(graph.nodes):
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            continue
        tensors = {each: x for each in node.all_input_nodes if isinstance(x := _example(each), torch.Tensor)}
        dtypes = {x.dtype for x in tensors.values() if x.ndim and x.is_floating_point()}
        for operand, x in tensors.items():
            if _is_double(x) and not x.ndim and dtypes and torch.float64 not in dtypes:
                with graph.inserting_before(node), fake_mode:
                    cast = graph.call_function(aten._to_copy.default, (operand,), {"dtype": torch.float32})
                    cast.meta["val"] = x.float()
                node.replace_input_with(operand, cast)


def _numbers(graph: fx.Graph) -> set[fx.Node]:
    """The Python numbers that follow from the inputs alone."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        is_known = all(each in found or each.op == "placeholder" for each in node.all_input_nodes)
        if is_known and isinstance(_example(node), _NUMBERS):
            found.add(node)
    return found


def _prepared_by_torch(graph: fx.Graph, numbers: set[fx.Node]) -> set[fx.Node]:
    """Noise, which must follow torch's seed, and what kernels lack: real Python numbers, and casts from float64."""
    found: set[fx.Node] = set()
    known = {*numbers, *graph.find_nodes(op="placeholder")}
    # The host folds these, so a scale such as `size ** -0.5` is a constant to the fusions.
    folded = {node for node in numbers if isinstance(_example(node), torch.SymInt) and node.op != "placeholder"}
    for node in graph.nodes:
        if node.op != "call_function" or not known.issuperset(node.all_input_nodes):
            continue
        example, operands = _example(node), list(map(_example, node.all_input_nodes))
        dtypes = {each.dtype for each in operands if isinstance(each, torch.Tensor)}
        is_noise = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        are_scalars = not any(getattr(each, "ndim", 0) for each in (example, *operands))
        is_arithmetic = are_scalars and isinstance(example, torch.Tensor) and not is_noise
        if is_arithmetic and folded.issuperset(node.all_input_nodes):
            folded.add(node)
        elif (
            (is_noise and all(each in numbers or each.target in _BLANKS for each in node.all_input_nodes))
            or (node.target in _CASTS and dtypes == {torch.float64})
            or (are_scalars and any(map(_is_double, (example, *operands))))
        ):
            found.add(node)
        if node in found or node in folded or node.target in _BLANKS:
            known.add(node)
    return found


def _is_double(example: Any) -> bool:
    return isinstance(example, torch.SymFloat) or getattr(example, "dtype", None) is torch.float64


def _shared_views(outputs: Iterable[Any]) -> set[fx.Node]:
    """The views that lead to outputs which share memory with an input, or with each other. torch takes them again."""
    chains = []
    for node in dict.fromkeys(each for each in outputs if isinstance(each, fx.Node)):
        chain = [node]
        while _is_view(chain[-1]):
            chain.append(chain[-1].all_input_nodes[0])
        chains.append(chain)
    counts = Counter(chain[-1] for chain in chains)
    return {view for *views, base in chains if counts[base] > 1 or base.op == "placeholder" for view in views}


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False)


def _first(outputs: Any, is_wanted: Callable[[fx.Node], bool]) -> list[fx.Node]:
    """The first wanted node on each path back from the outputs, in the graph's order."""
    return sorted(filter(is_wanted, _upstream(outputs, is_wanted)))


def _upstream(outputs: Any, is_end: Callable[[fx.Node], bool]) -> set[fx.Node]:
    reached: set[fx.Node] = set()
    pending: list[fx.Node] = []
    fx.map_arg(outputs, pending.append)
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            pending += () if is_end(node) else node.all_input_nodes
    return reached


def part(module: fx.GraphModule, inputs: Sequence[fx.Node], outputs: Any) -> fx.GraphModule:
    graph, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta["val"] = _example(node)
    for node in sorted(_upstream(outputs, copies.__contains__) - copies.keys()):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(outputs, copies.__getitem__))
    return fx.GraphModule(module, graph)
