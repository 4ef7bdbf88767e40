"""Taking a float16 normalisation's sum of squares in float32, when the graph says float16 or float64.

The square of 256 is past float16's range, so one such value would make its whole row 0. Its root fits again.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from hfkernels._graph import Compute, Context, Node, Value
from hfkernels.onnx._kernels import OpKernel
from hfkernels.onnx._reading import constant_value, dtype_of

#: The ops that may stand between the squares and their root.
_BETWEEN = frozenset({"Add", "Cast", "Clip", "Div", "Max", "Mul", "ReduceMean", "ReduceSum", "Sub", "Unsqueeze"})
_WIDENING = "float16", "float64"
_IN_A_NORM = _BETWEEN | {"Pow", "Reciprocal", "Sqrt"}


def narrow_float64(graph: ir.Graph) -> None:
    """Use float32, which kernels have, between a cast from float16 to float64 and the casts back.

    Before opset 17, torch exports a float16 LayerNorm so.
    """
    for start in graph:
        if start.op_type == "Cast" and (_first_dtype(start.inputs), _first_dtype(start.outputs)) == _WIDENING:
            for value in _float64_region(start.outputs[0]):
                if (constant := ir.convenience.get_const_tensor(value)) is not None:
                    value.replace_all_uses_with(constant_value(constant.numpy().astype(np.float32), value.name or ""))
                    continue
                value.dtype = ir.DataType.FLOAT
                if (node := value.producer()) is not None and node.op_type == "Cast":
                    node.attributes["to"] = ir.AttrInt64("to", ir.DataType.FLOAT)


def _first_dtype(values: Sequence[ir.Value | None]) -> str | None:
    return dtype_of(values[0]) if values else None


def _float64_region(start: ir.Value) -> set[ir.Value]:
    """The float64 values joined to `start`. Empty unless only float16 and constants enter, and only float16 leaves."""
    region, pending = {start}, [start]
    while pending:
        if (value := pending.pop()).is_graph_output():
            return set()
        nodes = list(value.consumers())
        if ir.convenience.get_const_tensor(value) is None:
            if (producer := value.producer()) is None:
                return set()
            nodes.append(producer)
        for node in nodes:
            touched = [each for each in (*node.inputs, *node.outputs) if each]
            is_exact = node.op_type != "Cast" or {dtype_of(each) for each in touched} <= set(_WIDENING)
            if node.domain or node.op_type not in _IN_A_NORM or not is_exact:
                return set()
            pending += (found := {each for each in touched if dtype_of(each) == "float64"} - region)
            region |= found
    return region


def widen_sums_of_squares(imported: Mapping[ir.Node, Sequence[Node]], find_cast: Callable[[], OpKernel]) -> None:
    """Change the computations of each chain of nodes from a square to a root that is float16 anywhere."""
    widened: set[Node] = set()
    for chain in map(_chain_to_root, filter(_is_square, imported)):
        dtypes = [_first_dtype(node.outputs) for node in chain]
        nodes = [made[0] for node in chain if len(made := imported.get(node, ())) == 1 and made[0].compute]
        if len(nodes) == len(chain) and "float16" in dtypes and set(dtypes) <= {"float16", "float32"}:
            for node in set(nodes) - widened:
                compute = _unchanged if node.op_id == "ai.onnx.Cast" else node.compute
                assert compute is not None
                is_narrowed = node is nodes[-1] and dtypes[-1] == "float16"
                node.compute, node.host = partial(_in_float32, find_cast(), compute, is_narrowed), None
                node.signature = node.signature and (_in_float32, is_narrowed, node.signature)
            widened.update(nodes)


def _unchanged(context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    return inputs


def _is_square(node: ir.Node) -> bool:
    is_product = node.op_type == "Mul" and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
    return not node.domain and len(node.outputs) == 1 and (is_product or node.op_type in ("Pow", "ReduceSumSquare"))


def _chain_to_root(square: ir.Node) -> list[ir.Node]:
    """Empty unless each node's only reader is the next one, so that nothing else sees a float32 value."""
    chain = [square]
    while not (result := chain[-1].outputs[0]).is_graph_output() and len(readers := result.consumers()) == 1:
        chain.append(reader := readers[0])
        if reader.op_type in ("Sqrt", "Pow") and not reader.domain and reader.inputs[0] is result:
            return chain
        if reader.domain or reader.op_type not in _BETWEEN or len(reader.outputs) != 1:
            break
    return []


def _in_float32(
    cast: OpKernel, compute: Compute, is_narrowed: bool, context: Context, inputs: Sequence[Value]
) -> Value:
    def widened(value: Value) -> Value:
        if value is None or value.dtype != np.float16:
            return value
        if isinstance(value, np.ndarray) and value.size == 1:
            return value.astype(np.float32)
        return cast(context, value, to=int(ir.DataType.FLOAT))[0]

    results = compute(context, list(map(widened, inputs)))
    return cast(context, results[0], to=int(ir.DataType.FLOAT16)) if is_narrowed else results
