"""Running one functional graph, for each set of weights that it is called with."""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import fx

from hfkernels._api.arrays import Array
from hfkernels._api.tensor import Tensor
from hfkernels._graph import Executable
from hfkernels.onnx._files import ModelFiles
from hfkernels.onnx._session import placed_model
from hfkernels.onnx._sources import KernelSource, Options
from hfkernels.torch._division import divide
from hfkernels.torch._export import quietly, to_onnx
from hfkernels.torch._weights import SharingStore, Watch, copy_of


class Runner:
    """Takes the graph's inputs as one list. Threads may share it."""

    def __init__(self, graph: fx.GraphModule, weights: Sequence[int], device: object, options: Options) -> None:
        parts = divide(graph, weights)
        self._before, self._after = parts.before.forward, parts.after.forward
        self._finishers = list(map(_finisher, parts.results))
        self._model = ModelFiles(to_onnx(parts.on_gpu)) if parts.results else None
        self._source = KernelSource(options, device)
        self._cached_shapes = options.cached_shapes
        #: torch calls one graph for all modules of a class. Each is known here by the `id`s of its parameters.
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._parameters: list[int] | None = None
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Any:
        results: Sequence[Any] = ()
        if self._model:
            weights, feeds = self._before(*inputs)
            with self._lock:
                executable, resident = self._instance(weights).current(weights)
            results = executable.run([*resident, *map(_as_feed, feeds)])
        return self._after(*inputs, *[finish(each) for finish, each in zip(self._finishers, results, strict=True)])

    def _instance(self, weights: Sequence[torch.Tensor]) -> "_Instance":
        if self._parameters is None:
            self._parameters = [at for at, weight in enumerate(weights) if isinstance(weight, torch.nn.Parameter)]
        parameters = [weights[at] for at in self._parameters]
        key = tuple(map(id, parameters))
        if (instance := self._instances.get(key)) is None:
            instance = self._instances[key] = _Instance(weights, self._prepared)
            instance.owners = [weakref.ref(each, lambda _: self._instances.pop(key, None)) for each in parameters]
        return instance

    def _prepared(self, constants: dict[int, torch.Tensor]) -> tuple[Executable, SharingStore]:
        assert self._model is not None
        inputs, store = self._model.load().graph.input, SharingStore(self._source.device)
        tensors = {inputs[at].name: _lazy(x, inputs[at].type.tensor_type.elem_type) for at, x in constants.items()}
        with quietly():
            _, placed, importer = placed_model(self._model, self._source, store.largest_binding, tensors)
            return Executable(placed, importer.constants, store, self._cached_shapes), store


class _Instance:
    """The graph with one module's weights. They are folded into it, so a change prepares it again.

    That is too slow for a weight that changes from call to call, so such a one becomes a resident feed.
    """

    def __init__(
        self,
        weights: Sequence[torch.Tensor],
        prepare: Callable[[dict[int, torch.Tensor]], tuple[Executable, SharingStore]],
    ) -> None:
        #: References that drop this instance when one of its parameters goes.
        self.owners: list[object] = []
        self._prepare, self._watch = prepare, Watch(weights)
        self._prepared: tuple[Executable, SharingStore] | None = None
        self._fed: dict[int, Tensor | None] = {}
        self._last_changed: set[int] = set()

    def current(self, weights: Sequence[torch.Tensor]) -> tuple[Executable, list[Any]]:
        """What runs these weights, and those of them that it must be fed."""
        changed = set(self._watch.changed(weights))
        outdated = None
        if changed - self._fed.keys():
            # It is held until the new one is ready, which takes over the weights that have not changed.
            outdated, self._prepared = self._prepared, None
        if changed:
            restless = changed & (self._last_changed | self._fed.keys())
            self._fed = dict(sorted((self._fed | dict.fromkeys(restless)).items()))
        self._last_changed = changed
        if self._prepared is None:
            self._prepared = self._prepare({at: each for at, each in enumerate(weights) if at not in self._fed})
        del outdated
        executable, store = self._prepared
        for at, resident in self._fed.items():
            if resident is None:
                self._fed[at] = store.upload(copy_of(weights[at]))
        return executable, list(self._fed.values())


def _lazy(weight: torch.Tensor, dtype: int) -> ir.TensorProtocol:
    """The prepared graph holds on to this, and must keep neither the weight nor a copy of it alive."""
    reference: Callable[[], Any] = weakref.ref(weight)
    return ir.LazyTensor(lambda: ir.Tensor(copy_of(reference())), ir.DataType(dtype), ir.Shape(weight.shape))


def _as_feed(value: Any) -> Array:
    if isinstance(value, torch.Tensor):
        return (value.detach().float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
    return np.array(value, np.float32 if type(value) is float else None)


def _finisher(example: Any) -> Callable[[Tensor | Array], Any]:
    """What turns a result into what eager torch gives: a number, or a tensor with its axes in the same order."""
    if not isinstance(example, torch.Tensor):
        return lambda result: np.asarray(result).item()
    strides = [_hint(stride) for stride in example.stride()]
    # An axis of one element has no place in memory, and neither has an expanded one.
    placed = [axis for axis, stride in enumerate(strides) if stride and _hint(example.shape[axis]) != 1]
    moved = dict(zip(placed, sorted(placed, key=lambda axis: -strides[axis]), strict=True))
    order = [moved.get(axis, axis) for axis in range(example.ndim)]
    return partial(_as_tensor, example.dtype, None if order == sorted(order) else order)


def _hint(number: Any) -> int:
    """Its value in the call that was captured. Any extent will do for one that depends on data."""
    if isinstance(number, int):
        return number
    expression = number.node.expr.xreplace(number.node.shape_env.backed_var_to_val)
    return int(expression.xreplace(dict.fromkeys(expression.free_symbols, 2)))


def _as_tensor(dtype: torch.dtype, order: list[int] | None, result: Tensor | Array) -> torch.Tensor:
    tensor = torch.from_numpy(np.asarray(result))
    if dtype.is_complex:
        tensor = torch.view_as_complex(tensor)
    if order:
        return torch.empty_permuted(tensor.shape, order, dtype=dtype).copy_(tensor)
    return tensor if tensor.dtype is dtype else tensor.to(dtype)
