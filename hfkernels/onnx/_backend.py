"""The `onnx.backend` interface."""

from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from hfkernels._api.graph_breaks import breaks_torch_graphs
from hfkernels._errors import DeviceError, InputError
from hfkernels._gpu import open_device
from hfkernels._graph import collector_paused
from hfkernels.onnx._files import Model, ModelFiles, UnreadableFileError, within_memory
from hfkernels.onnx._session import Outputs, Session, placed_model
from hfkernels.onnx._sources import KernelSource, parse_options


@breaks_torch_graphs
class Backend(base.Backend):
    """ONNX's callers pass the device "CPU" unless told otherwise, so here it means the default adapter."""

    @classmethod
    def prepare(cls, model: Model, device: Any = "CPU", **options: Any) -> Session:
        """Find a kernel for every node and upload the weights. Call `run(feeds)` on the result.

        Args:
            model: A `ModelProto`, which is left unchanged, its bytes, or the path of one.
            device: "CPU" for the default adapter, or any `device=` of `get_kernel`.
            organization: Take `<organization>/<op id>` from the Hub in place of each built-in kernel.
            lockfile: Take those repos at their locked commits. The organization defaults to `webgpu-kernels`.
            version: With `organization` alone, the branch `v<version>` to follow. 1 by default.
            fill_with_builtins: Take a built-in kernel for each op that the organization or the lock lacks.
            kernels: Kernels by op id, such as `{"acme.Twice": kernel}`, to supply or replace single ops.
            tunables: Overrides for every kernel that declares them, such as `{"DETERMINISTIC": True}`.
            cached_shapes: For how many sets of input shapes to remember the calls. 16 by default.
            trust_remote_code, token, endpoint, cache_dir, local_files_only: As in `get_kernel`.

        Example:
            >>> import onnx, hfkernels.onnx
            >>> model = onnx.parser.parse_model('''
            ...     <ir_version: 10, opset_import: ["": 21]>
            ...     twice (float[n] x) => (float[n] y) { y = Add(x, x) }''')
            >>> session = hfkernels.onnx.prepare(model)
            >>> session.run({"x": [1.0, 2.0]})["y"]
            array([2., 4.], dtype=float32)
        """
        settings = parse_options(options)
        with within_memory(), collector_paused():
            return Session(ModelFiles(model), _adapter(device), settings)

    @classmethod
    def is_compatible(cls, model: Model, device: Any = "CPU", **options: Any) -> bool:
        """Whether `prepare` would accept the model. Opens no device. A missing file is an `InputError`.

        Example:
            >>> import onnx, hfkernels.onnx
            >>> model = onnx.parser.parse_model('''
            ...     <ir_version: 10, opset_import: ["": 21]>
            ...     twice (float[n] x) => (float[n] y) { y = Add(x, x) }''')
            >>> hfkernels.onnx.is_compatible(model)
            True
        """
        source = KernelSource(parse_options(options), _adapter(device))
        try:
            with within_memory():
                placed_model(ModelFiles(model), source)
        except UnreadableFileError:
            raise
        except InputError:
            return False
        return True

    @classmethod
    def run_model(cls, model: Model, inputs: Any, device: Any = "CPU", **options: Any) -> Outputs:
        """Prepare a model and run it once.

        Example:
            >>> import onnx, hfkernels.onnx
            >>> model = onnx.parser.parse_model('''
            ...     <ir_version: 10, opset_import: ["": 21]>
            ...     twice (float[n] x) => (float[n] y) { y = Add(x, x) }''')
            >>> hfkernels.onnx.run_model(model, {"x": [1.0, 2.0]})[0]
            array([2., 4.], dtype=float32)
        """
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: Any = "CPU", outputs_info: Any = None, **options: Any
    ) -> Outputs:
        """Run one node, at `opset_version` or the newest. Its outputs are inferred, so `outputs_info` is not read.

        Example:
            >>> import numpy as np, onnx, hfkernels.onnx
            >>> node = onnx.helper.make_node("Add", ["a", "b"], ["sum"])
            >>> hfkernels.onnx.run_node(node, [np.float32([1, 2]), np.float32(10)])[0]
            array([11., 12.], dtype=float32)
        """
        opset = helper.make_opsetid(node.domain, options.pop("opset_version", onnx.defs.onnx_opset_version()))
        names = [name for name in node.input if name]
        if not isinstance(inputs, dict):
            if len(inputs) != len(names):
                raise InputError(f"the node has {len(names)} inputs ({', '.join(names)}), not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        feeds = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, outputs), opset_imports=[opset])
        return cls.run_model(model, feeds, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether there is an adapter of this name, and it can be opened.

        Example:
            >>> import hfkernels.onnx
            >>> hfkernels.onnx.supports_device("no such adapter")
            False
        """
        try:
            open_device(_adapter(device))
        except DeviceError:
            return False
        return True


def _adapter(device: object) -> object:
    return None if device in ("CPU", "CPU:0") else device
