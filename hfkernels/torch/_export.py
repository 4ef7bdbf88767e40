"""From a captured graph to a functional one, and from that to ONNX.

`torch.onnx.export` would capture the graph twice more and rebuild its table of ops, so this module calls its stages.
They are private to torch: start here when allowing a new release.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnxscript import opset18
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._guards import TracingContext
from torch.export import exported_program, graph_signature
from torch.onnx._internal.exporter import _core, _decomp, _dispatching, _fx_passes, _registration

from hfkernels._errors import KernelError
from hfkernels._graph import Obstacle, UnsupportedModelError
from hfkernels.torch._corrections import COMPOSITES, DECOMPOSITIONS, TAKEN_APART, misreading
from hfkernels.torch._layers import FUSED_LAYERS
from hfkernels.torch._stages import compile_around_ops

_CHATTY_LOGGERS = "torch.onnx", "onnxscript", "onnx_ir"
_SYMBOL_DTYPES = {torch.SymInt: torch.int64, int: torch.int64, torch.SymFloat: torch.float32, float: torch.float32}


@contextmanager
def quietly() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY_LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@cache
def _registry() -> Any:
    registry = _registration.ONNXRegistry.from_torchlib()
    # torch records this op for a size that varies, past any decomposition.
    registry.register_op(torch.ops.aten.sym_numel.default, lambda self: opset18.Size(self))
    return registry


def compile_functional(
    captured: fx.GraphModule,
    inputs: Sequence[Any],
    compile_graph: Callable[[fx.GraphModule, list[int]], Callable[[list[Any]], Sequence[Any]]],
) -> Callable[..., Sequence[Any]]:
    """A function that does what `captured` does, by way of a graph of the exporter's ops that changes no input.

    `compile_graph` gets that graph and the positions of its weights. torch copies new values into changed inputs.
    """

    def compiler(graph: fx.GraphModule, _: object) -> Any:
        found: Any = TracingContext.get().fw_metadata
        weights = [at for at in found.static_input_indices if not found.input_info[at].mutates_data]
        graph = _fx_passes.remove_assertion_nodes(graph)
        compiled: Any = compile_around_ops(graph, lambda stage: compile_graph(stage, weights))
        compiled._boxed_call = True
        return compiled

    for module in captured.modules():
        if isinstance(module, fx.GraphModule):
            for node in module.graph.nodes:
                node.target = FUSED_LAYERS.get(node.target, node.target)
            module.recompile()
    with quietly(), _as_obstacle():
        translated = set(_decomp.get_onnx_implemented_overloads(_registry())) - TAKEN_APART
        table: Any = _decomp.create_onnx_friendly_decomposition_table(translated)
        # Tracing needs this op as it is, to tell a constant from an input.
        table.pop(torch.ops.aten.lift_fresh.default, None)
        composites, decompositions = exported_program._split_decomp_table_to_cia_and_python_decomp(table)
        # Only the ops that the exporter translates are kept whole. torch takes the others apart by itself.
        kept = {op: keep for op, keep in composites.items() if op in translated}
        with exported_program._override_composite_implicit_decomp(kept | COMPOSITES):
            compile_all = aot_autograd(fw_compiler=compiler, decompositions=decompositions | DECOMPOSITIONS)
            return compile_all(captured, list(map(_detached_example, inputs)))


def _detached_example(value: Any) -> Any:
    """torch prepares a backward pass if any example requires gradients."""
    if not isinstance(value, torch.Tensor) or not value.requires_grad:
        return value
    context: Any = TracingContext.get()
    symbols = context.tensor_to_context.get(value)
    source = symbols and symbols.tensor_source
    with context.fake_mode:
        return context.fake_mode.from_tensor(value, symbolic_context=symbols, source=source).detach()


@contextmanager
def _as_obstacle() -> Iterator[None]:
    try:
        yield
    except (KernelError, RestartAnalysis):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise UnsupportedModelError([Obstacle(f"torch cannot export it: {type(cause).__name__}: {reason}")]) from error


def to_onnx(module: fx.GraphModule) -> onnx.ModelProto:
    """A model with an input for each of the graph's, weights included, and an output for each of its outputs."""
    _symbols_as_tensors(module.graph)
    if obstacles := [each for part in module.modules() for each in _obstacles(part.graph)]:
        raise UnsupportedModelError(obstacles)
    _fx_passes.insert_type_promotion_nodes(module)
    spec, inputs, outputs = graph_signature, module.graph.find_nodes(op="placeholder"), module.graph.output_node()
    signature = spec.ExportGraphSignature(
        [spec.InputSpec(spec.InputKind.USER_INPUT, spec.TensorArgument(node.name), None) for node in inputs],
        [
            spec.OutputSpec(spec.OutputKind.USER_OUTPUT, spec.TensorArgument(node.name), None)
            for node in outputs.all_input_nodes
        ],
    )
    program: Any = SimpleNamespace(
        graph_module=module,
        graph_signature=signature,
        range_constraints={},
        constants={},
        named_parameters=tuple,
        named_buffers=tuple,
    )
    model = _core._exported_program_to_onnx_program(program, registry=_registry()).model
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    _widen_bfloat16(model)
    return ir.to_proto(model)


def _symbols_as_tensors(graph: fx.Graph) -> None:
    """In `x % x.shape[0]` and the like, the exporter takes a literal or a tensor, but often no number that varies."""
    for node in list(graph.nodes):
        op: Any = node.target
        if len(node.args) != 2 or torch.Tag.pointwise not in getattr(op, "tags", ()):
            continue
        x, number = node.args
        dtype = _SYMBOL_DTYPES.get(type(number.meta.get("val"))) if isinstance(number, fx.Node) else None
        if dtype is None or op._overloadname not in ("Scalar", "Tensor") or not hasattr(op.overloadpacket, "Tensor"):
            continue
        with graph.inserting_before(node):
            scalar = graph.call_function(torch.ops.aten.scalar_tensor.default, (number,), {"dtype": dtype})
        tracing: Any = TracingContext.get()
        with tracing.fake_mode:
            scalar.meta["val"] = torch.empty((), dtype=dtype)
        node.target, node.args = op.overloadpacket.Tensor, (x, scalar)


def _widen_bfloat16(model: ir.Model) -> None:
    """WebGPU has no bfloat16, so float32 stands in for it. `_runner` converts what goes in and comes out."""
    narrow, wide = ir.DataType.BFLOAT16, ir.DataType.FLOAT

    def widened(tensor: Any) -> Any:
        return ir.Tensor(tensor.numpy().astype("float32"), name=tensor.name) if tensor.dtype == narrow else tensor

    bodies: list[Any] = [*model.graphs(), *model.functions.values()]
    for body in bodies:
        values = [*body.inputs, *getattr(body, "initializers", {}).values()]
        for node in body:
            values += node.outputs
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, widened(attribute.value))
                elif name in ("to", "dtype") and attribute.value == narrow:
                    node.attributes[name] = ir.AttrInt64(name, wide)
        for value in values:
            if value.const_value is not None:
                value.const_value = widened(value.const_value)
            if value.dtype == narrow:
                value.dtype = wide


def _obstacles(graph: Any) -> Iterator[Obstacle]:
    for node in graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor) and (value.device.type != "cpu" or value.layout != torch.strided):
            yield Obstacle(f"a tensor is {value.layout} on {value.device}, and all must be dense and on the CPU")
        elif node.op == "placeholder" and isinstance(value, torch.Tensor) and value.is_complex():
            yield Obstacle(f"an input is {value.dtype}, which no tensor on the GPU can be")
        elif node.op != "call_function":
            continue
        elif _dispatching.dispatch(node, _registry())[0] is None:
            yield Obstacle("torch's ONNX exporter has no translation for it", str(node.target), node.name)
        elif reason := misreading(node):
            yield Obstacle(reason, str(node.target), node.name)
