"""ONNX Runtime: its WebGPU provider is a peer, and its CPU provider the oracle for models."""

from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

HAS_WEBGPU = "WebGpuExecutionProvider" in onnxruntime.get_available_providers()
VERSION = onnxruntime.__version__


def on_webgpu(model: str | bytes, *, may_use_cpu: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if may_use_cpu else "1")
    return onnxruntime.InferenceSession(model, options, providers=["WebGpuExecutionProvider"], enable_fallback=False)


def oracle(model: str | bytes, profile_prefix: str = "") -> Any:
    """It runs each node as the file has it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 4, 3
    options.enable_profiling, options.profile_file_prefix = bool(profile_prefix), profile_prefix
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def one_node(op: str, attrs: dict[str, Any], feeds: dict[str, np.ndarray]) -> Any:
    """A session on WebGPU whose output is `y`, or None if the provider lacks the op in this dtype."""
    types = [helper.np_dtype_to_tensor_dtype(array.dtype) for array in feeds.values()]
    graph = helper.make_graph(
        [helper.make_node(op, list(feeds), ["y"], **attrs)],
        "bench",
        [helper.make_tensor_value_info(name, kind, feeds[name].shape) for name, kind in zip(feeds, types, strict=True)],
        [helper.make_tensor_value_info("y", types[0], None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    try:
        return on_webgpu(model.SerializeToString(), may_use_cpu=False)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" not in str(error):
            raise
        return None


@cache
def _tiny_session() -> tuple[Any, dict[str, np.ndarray]]:
    feeds = {"data": np.zeros(4, np.float32), "indices": np.zeros(1, np.int32)}
    return one_node("Gather", {}, feeds), feeds


def wait() -> None:
    """ONNX Runtime has no call that waits for the GPU, but reading any result drains the queue that sessions share."""
    session, feeds = _tiny_session()
    session.run(None, feeds)
