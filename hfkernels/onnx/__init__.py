"""Runs ONNX models on WebGPU kernels, through the standard `onnx.backend` interface."""

try:
    from hfkernels._graph import UnsupportedModelError
    from hfkernels._graph import collector_paused as _collector_paused

    with _collector_paused():
        from hfkernels.onnx._backend import Backend as _Backend
        from hfkernels.onnx._session import Session
except ModuleNotFoundError as error:
    error.add_note("hfkernels.onnx needs its extra: pip install 'hfkernels[onnx]'")
    raise

__all__ = ["Session", "UnsupportedModelError", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
