"""Checking a model that quantises its activations.

A difference in the last bit of a float can move a value across a rounding tie, and each later layer amplifies that
step. So no bound on the outputs of two free runs is both safe and strict. Here the oracle quantises the very values
that we did, and each part of the model between two quantisers is held to the bound of a float model.
"""

from typing import Any

import numpy as np
import onnx
import ort
from model_files import checked_error
from onnx import helper

import hfkernels.onnx


def quantisers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those of computed values. Feeds and weights are the same in every runtime."""
    computed = {name for node in graph.node for name in node.output}
    kinds = "DynamicQuantizeLinear", "QuantizeLinear"
    return [node for node in graph.node if node.op_type in kinds and node.input[0] in computed]


def expected_of_our_rounding(path: str, feeds: dict[str, np.ndarray], bound: float) -> tuple[list[Any], float]:
    """The oracle's outputs if it rounds as we do, and our largest error in what goes into a quantiser."""
    model = onnx.load(path)
    graph, count, nodes = model.graph, len(model.graph.output), quantisers(model.graph)
    names = list(dict.fromkeys(node.input[0] for node in nodes))
    declared = {each.name for each in graph.output}
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in declared)
    ours = hfkernels.onnx.prepare(model).run(feeds)
    given = {f"{name}.given": ours[name] for name in names}
    for node in nodes:
        node.input[0] += ".given"
    for name, array in given.items():
        graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None))
    expected = ort.oracle(model.SerializeToString()).run(None, feeds | given)
    return expected[:count], checked_error(ours, expected, bound)
