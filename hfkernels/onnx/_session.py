"""A prepared model: its feeds are checked and named here, and the graph core runs it."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx_ir as ir
from onnx.backend.base import BackendRep, namedtupledict

from hfkernels._api.arrays import UNTYPED, Array, as_array, cast, host_type
from hfkernels._api.graph_breaks import breaks_torch_graphs
from hfkernels._api.kernel import Kernel
from hfkernels._api.tensor import Tensor, device_layout_of
from hfkernels._dtypes import STORED
from hfkernels._errors import InputError
from hfkernels._graph import Executable, Obstacle, Placed, Store, UnsupportedModelError, place
from hfkernels.onnx._files import ModelFiles
from hfkernels.onnx._importer import Importer
from hfkernels.onnx._reading import dtype_of, read_model
from hfkernels.onnx._reports import ModelExplanation, ModelProfile
from hfkernels.onnx._sources import KernelSource, Options

_logger = logging.getLogger("hfkernels.onnx")

if TYPE_CHECKING:

    class Outputs(tuple[Any, ...]):
        """What type checkers see of a model's outputs, whose names only the model knows."""

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...

else:
    Outputs = tuple


class ValueInfo(NamedTuple):
    """An input or output of a model, as the model declares it or ONNX infers it."""

    name: str
    #: NumPy's name for it. None if it is not known.
    dtype: str | None
    #: An extent that may vary is a string. None if the rank is unknown too.
    shape: tuple[int | str, ...] | None

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype or '?'}[{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"


def placed_model(
    files: ModelFiles,
    source: KernelSource,
    largest_binding: float = math.inf,
    weights: Mapping[str, ir.TensorProtocol] | None = None,
) -> tuple[ir.Graph, Placed, Importer]:
    """What runs where, or an error that lists every obstacle."""
    model, importer = read_model(files.load(), source.supplied, weights), Importer(source, largest_binding)
    graph = importer.model(model)
    try:
        return model.graph, place(graph, [*importer.obstacles, *_interface_obstacles(model.graph)]), importer
    except UnsupportedModelError as error:
        # Oversized weights are found as they are loaded, and this model will not get that far.
        raise UnsupportedModelError([*error.obstacles, *importer.oversized(graph)]) from None


def _interface_obstacles(graph: ir.Graph) -> Iterator[Obstacle]:
    for feed in graph.inputs:
        if not isinstance(feed.type, ir.TensorType):
            yield Obstacle(f"the input {feed.name!r} is not declared as a tensor")
        elif (dtype := dtype_of(feed)) not in STORED:
            yield Obstacle(f"the input {feed.name!r} is {dtype}, which no tensor on the GPU can be")
    for output in graph.outputs:
        if not isinstance(output.type, ir.TensorType | None):
            yield Obstacle(f"the output {output.name!r} is not a tensor")


def _info(value: ir.Value) -> ValueInfo:
    shape = None
    if value.shape is not None:
        # Some exporters write -1 for an extent that may vary.
        shape = tuple((d if d >= 0 else "?") if isinstance(d, int) else d.value or "?" for d in value.shape)
    return ValueInfo(value.name or "", dtype_of(value), shape)


@lru_cache(maxsize=256)
def _outputs_type(names: tuple[str, ...]) -> Any:
    """ONNX's tuple with names. Pickle cannot find such a class, and a worker must be able to send its results back."""
    made: Any = namedtupledict("Outputs", list(names))
    made.__reduce__ = lambda outputs: (_unpickled_outputs, (names, tuple(outputs)))
    return made


def _unpickled_outputs(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _outputs_type(names)(*values)


@breaks_torch_graphs
class Session(BackendRep):
    """What `prepare` returns. Threads may share it.

    Example:
        >>> import onnx, hfkernels.onnx
        >>> model = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     twice (float[n] x) => (float[n] y) { y = Add(x, x) }''')
        >>> hfkernels.onnx.prepare(model).inputs
        (x: float32[n],)
    """

    def __init__(
        self, files: ModelFiles, device: object, options: Options, fetched: Mapping[str, Kernel | str] | None = None
    ) -> None:
        source, store = KernelSource(options, device, fetched), Store(device)
        graph, placed, importer = placed_model(files, source, store.largest_binding)
        self._name, self._device_name, self._folded = graph.name, store.device.name, importer.folded
        # A worker takes its own default adapter and its own token, as it does for a pickled kernel.
        self._pickled = files, None, replace(options, token=None, kernels=dict(source.supplied)), source.fetched
        self.inputs = tuple(map(_info, graph.inputs))
        self.outputs = tuple(map(_info, graph.outputs))
        self._executable = Executable(placed, importer.constants, store, options.cached_shapes)
        self._names = [feed.name for feed in self.inputs]
        self._outputs = _outputs_type(tuple(output.name for output in self.outputs))
        for name in sorted(source.unused_tunables, key=str):
            _logger.warning("No kernel of this model has the tunable %r, so it has no effect", name)
        for name in sorted(source.supplied.keys() - source.asked):
            _logger.warning("No node of this model is %r, so its kernel has no effect", name)

    def run(self, inputs: Any, **options: Any) -> Outputs:
        """Feeds by name or in the graph's order; outputs by position or name. Any `Tensor` in gives `Tensor`s out.

        Example:
            >>> import onnx, hfkernels.onnx
            >>> model = onnx.parser.parse_model('''
            ...     <ir_version: 10, opset_import: ["": 21]>
            ...     twice (float[n] x) => (float[n] y) { y = Add(x, x) }''')
            >>> (y,) = hfkernels.onnx.prepare(model).run([hfkernels.tensor([1.0, 2.0])])
            >>> y.numpy()
            array([2., 4.], dtype=float32)
        """
        if options:
            raise InputError(f"run() takes only the feeds, not {', '.join(options)}")
        outputs: Outputs = self._outputs(*self._executable.run(self._feeds(inputs)))
        return outputs

    def explain(self, inputs: Any) -> ModelExplanation:
        """Run the model step by step, and tell each step's kernel and variant, its fusion, and what the host does.

        Example:
            >>> import onnx, hfkernels.onnx
            >>> model = onnx.parser.parse_model('''
            ...     <ir_version: 10, opset_import: ["": 21]>
            ...     twice (float[n] x) => (float[n] y) { y = Add(x, x) }''')
            >>> (step,) = hfkernels.onnx.prepare(model).explain({"x": [1.0, 2.0]}).steps
            >>> step.node, step.place, step.kernels[0].op_id
            ("Add node 'y'", 'kernel', 'ai.onnx.Add')
        """
        steps = self._executable.report(self._feeds(inputs), is_timed=False)
        return ModelExplanation(steps, self._folded + self._executable.folded)

    def profile(self, inputs: Any) -> ModelProfile:
        """Run the model step by step, and time each step's kernels with the GPU's own clock.

        Example:
            >>> import onnx, hfkernels.onnx
            >>> model = onnx.parser.parse_model('''
            ...     <ir_version: 10, opset_import: ["": 21]>
            ...     twice (float[n] x) => (float[n] y) { y = Add(x, x) }''')
            >>> profile = hfkernels.onnx.prepare(model).profile({"x": [1.0, 2.0]})
            >>> [step.node for step in profile.steps]
            ["Add node 'y'"]
            >>> profile.save_trace("trace.json")
        """
        steps = self._executable.report(self._feeds(inputs), is_timed=True)
        return ModelProfile([step for step in steps if step.kernels and step.every_run])

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(repr, side)) for side in (self.inputs, self.outputs))
        return f"<Session {self._name}({inputs}) -> ({outputs}) on {self._device_name}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Session, self._pickled

    def __copy__(self) -> "Session":
        return self

    def __deepcopy__(self, memo: object) -> "Session":
        return self

    def _feeds(self, inputs: Any) -> list[Tensor | Array]:
        names = self._names
        if isinstance(inputs, Mapping):
            if inputs.keys() != set(names):
                raise InputError(f"the model's inputs are {names}, and the feeds are {list(inputs)}")
            return [_checked(feed, inputs[feed.name]) for feed in self.inputs]
        listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        if len(listed) != len(names):
            raise InputError(f"the model's inputs are {names}, and there are {len(listed)} feeds")
        return list(map(_checked, self.inputs, listed))


def _checked(feed: ValueInfo, value: Any) -> Tensor | Array:
    if type(value) is Tensor:
        shape, dtype, _ = device_layout_of(value).layout
    else:
        given = as_array(value, feed.name)
        value = cast(given, str(feed.dtype), feed.name) if type(value) in UNTYPED else given
        shape, dtype = host_type(value)
    if dtype != feed.dtype:
        raise InputError(f"{feed.name} is {dtype}, and the model takes {feed.dtype}: cast it")
    if feed.shape is not None and not _fits(shape, feed.shape):
        declared = ", ".join(map(str, feed.shape))
        raise InputError(f"{feed.name} has shape {list(shape)}, and the model takes [{declared}]")
    return value  # type: ignore[no-any-return]


@lru_cache
def _fits(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> bool:
    """Cached, because the many caches of a decoder all ask the same."""
    return len(shape) == len(declared) and all(
        type(n) is str or n == own for n, own in zip(declared, shape, strict=True)
    )
