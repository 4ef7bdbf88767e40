"""A kernel as a custom op of torch's."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_scalar

from hfkernels._api.arguments import as_mapping, inputs_by_port, sort_names
from hfkernels._api.arrays import Array, as_array
from hfkernels._api.graph_breaks import breaks_torch_graphs
from hfkernels._api.kernel import Kernel, identity_of, operator_of
from hfkernels._api.operators import to_json
from hfkernels._api.outputs import outputs_type
from hfkernels._api.tensor import Tensor
from hfkernels._errors import InputError, KernelError
from hfkernels.torch._shapes import fake_outputs

_LIBRARY = torch.library.Library("hfkernels", "FRAGMENT")
#: In an op's settings, an object with this one key stands for the integer at that position.
_INTEGER = "$integer"

#: By name. torch's graphs name their ops, so none is ever dropped.
_ops: dict[str, "Op"] = {}
_lock = threading.Lock()
_allow_in_graph: Callable[[Callable[..., Any]], Callable[..., Any]] = torch.compiler.allow_in_graph


@breaks_torch_graphs
def op(kernel: Kernel) -> "Op":
    """The kernel as a torch custom op, which `torch.compile` and `torch.export` keep in their graphs.

    It is called like the kernel, and takes and returns torch tensors on the CPU. It has no gradient.

    Example:
        >>> import torch, hfkernels.torch
        >>> gather = hfkernels.torch.op(hfkernels.get_builtin_kernel("ai.onnx.Gather"))
        >>> picked = torch.compile(lambda x: gather(x, [2, 0]) + 1, backend="eager", fullgraph=True)
        >>> picked(torch.tensor([5.0, 6.0, 7.0]))
        tensor([8., 6.])
    """
    if not isinstance(kernel, Kernel):
        raise InputError(f"op() takes a Kernel, as get_kernel() returns it, not a {type(kernel).__name__}")
    words = re.findall("[A-Za-z0-9]+", operator_of(kernel).contract.op_id)
    name = "_".join(["op", *words, hashlib.sha256(identity_of(kernel)).hexdigest()[:16]])
    with _lock:
        if name not in _ops:
            _ops[name] = Op(kernel, name)
        return _ops[name]


class Op:
    """What `op` returns. `overload` is the op as torch knows it, and `arguments` gives that one's arguments."""

    def __init__(self, kernel: Kernel, name: str) -> None:
        self.kernel, self._name, self._contract = kernel, name, operator_of(kernel).contract
        self.__doc__, self.__signature__ = kernel.__doc__, kernel.__signature__
        manifest = self._contract.manifest
        self._names = tuple(manifest.outputs)
        self._required = tuple(name for name, port in manifest.outputs.items() if not port.optional)
        self._outputs = outputs_type(self._required)
        # A manifest gives attributes no types, so all but tensors and symbolic integers travels as JSON.
        schema = f"{name}(Tensor?[] inputs, SymInt[] integers, str settings) -> Tensor[]"
        _LIBRARY.define(schema, tags=(torch.Tag.nondeterministic_seeded,) if self._contract.sidecar.fresh else ())
        self.overload = getattr(torch.ops.hfkernels, name).default
        _LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, self._run_tracked, "Autograd")
        torch.library.register_fake(self.overload, self._run_fake, lib=_LIBRARY)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        results = _call(self._name, inputs, named)
        return results[0] if len(self._required) == 1 else self._outputs(*results)

    def run(
        self,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: Mapping[str, Any] | None = None,
    ) -> dict[str, torch.Tensor]:
        """As `Kernel.run`, but an output is only asked for or described, and never written into a given tensor."""
        results = _run(self._name, inputs, attrs, outputs)
        return {name: results[at] for at, name in enumerate(self._names) if results[at] is not None}

    @breaks_torch_graphs
    def arguments(
        self,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: Mapping[str, Any] | None = None,
    ) -> tuple[list[torch.Tensor | None], list[Any], str]:
        """What `run` passes to `overload`, as `torch.library.opcheck` wants it."""
        given = inputs_by_port(self._contract, as_mapping(inputs, "inputs"))
        wanted = as_mapping(outputs, "outputs")
        if any(isinstance(each, Tensor) for each in given.values()):
            raise InputError("a torch op takes torch tensors: call the kernel itself, or torch.from_dlpack(the Tensor)")
        if not all(each is None or (isinstance(each, tuple | list) and len(each) == 2) for each in wanted.values()):
            raise InputError("a torch op makes its own outputs, so each entry of outputs is (shape, dtype) or None")
        ports = self._contract.manifest.inputs
        tensors = [_as_input(given.pop(name), name) if hasattr(given.get(name), "dtype") else None for name in ports]
        if self._contract.sidecar.fresh:
            # torch merges calls that have the same arguments, and never takes two empty tensors for the same.
            tensors.append(torch.empty(0))
        integers: list[Any] = []

        def without_symbols(value: Any) -> Any:
            if isinstance(value, torch.SymInt):
                integers.append(value)
                return {_INTEGER: len(integers) - 1}
            if isinstance(value, Mapping):
                return {name: without_symbols(each) for name, each in value.items()}
            if isinstance(value, list | tuple):
                return list(map(without_symbols, value))
            return guard_scalar(value) if isinstance(value, torch.SymFloat | torch.SymBool) else value

        return tensors, integers, to_json(without_symbols([given, as_mapping(attrs, "attrs"), wanted]))

    def __reduce__(self) -> tuple[object, ...]:
        return op, (self.kernel,)

    def __repr__(self) -> str:
        return f"hfkernels.torch.op({self.kernel!r})"

    def _unpacked(self, tensors: Sequence[Any], integers: Sequence[Any], settings: str) -> tuple[Any, Any, Any]:
        """The inverse of `arguments`."""
        given, attrs, outputs = json.loads(
            settings, object_hook=lambda found: integers[found[_INTEGER]] if _INTEGER in found else found
        )
        ports = zip(self._contract.manifest.inputs, tensors, strict=False)
        return given | {name: each for name, each in ports if each is not None}, attrs, outputs

    @breaks_torch_graphs
    def _run(self, tensors: Sequence[Any], integers: Sequence[int], settings: str) -> list[torch.Tensor]:
        detached = [each if each is None else each.detach().resolve_neg() for each in tensors]
        inputs, attrs, outputs = self._unpacked(detached, integers, settings)
        return list(map(_as_tensor, self.kernel.run(inputs, attrs, outputs=outputs).values()))

    def _run_fake(self, *arguments: Any) -> list[torch.Tensor]:
        return fake_outputs(operator_of(self.kernel), *self._unpacked(*arguments))

    @breaks_torch_graphs
    def _run_tracked(self, tensors: Sequence[Any], *others: Any) -> Sequence[torch.Tensor]:
        given = [each for each in tensors if each is not None]
        is_tracked = torch.is_grad_enabled() and any(each.requires_grad for each in given)
        # Forward mode and torch.func ask at once. torch's own wrapper of custom ops would answer the first with zeros.
        has_tangent = any(forward_ad.unpack_dual(each).tangent is not None for each in given)
        if has_tangent or (is_tracked and torch._C._are_functorch_transforms_active()):
            raise _no_gradient(self._contract.op_id)

        def run() -> Sequence[torch.Tensor]:
            with torch._C._AutoDispatchBelowAutograd():
                return tuple(self.overload(tensors, *others))

        if not is_tracked:
            return list(run())
        return list(_NoBackward.apply(self._contract.op_id, run, *given))  # type: ignore[no-untyped-call]


# torch.compile puts calls of these two in its graph unread. The tracers after it see only the op that they call.
@_allow_in_graph
def _call(name: str, positional: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    wrapped = _ops[name]
    if not wrapped._required:
        raise InputError(f"every output of {wrapped._contract.op_id} is optional: name some in run(outputs=...)")
    results = _run(name, *sort_names(wrapped._contract, positional, named), None)
    return tuple(results[wrapped._names.index(output)] for output in wrapped._required)


@_allow_in_graph
def _run(name: str, inputs: Any, attrs: Any, outputs: Any) -> tuple[Any, ...]:
    """An entry for each of the manifest's outputs."""
    wrapped = _ops[name]
    results = wrapped.overload(*wrapped.arguments(inputs, attrs, outputs=outputs))
    names = wrapped._contract.manifest.output_names(inputs_by_port(wrapped._contract, inputs), outputs or ())
    return tuple(map(dict(zip(names, results, strict=True)).get, wrapped._names))


def _as_input(value: Any, name: str) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else _as_tensor(as_array(value, name).copy())


def _as_tensor(array: Array) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _no_gradient(op_id: str) -> KernelError:
    return KernelError(f"{op_id} has no gradient: detach its inputs, or call it inside a torch.autograd.Function")


@torch.library.custom_op("hfkernels::no_gradient", mutates_args=())
def _refuse(gradients: list[torch.Tensor], shape: Sequence[int], dtype: torch.dtype, op_id: str) -> torch.Tensor:
    """An op itself, so that torch can compile a backward pass that nobody may ever run."""
    raise _no_gradient(op_id)


_refuse.register_fake(lambda gradients, shape, dtype, op_id: gradients[0].new_empty(shape, dtype=dtype))


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, op_id: str, run: Any, *inputs: torch.Tensor) -> Any:
        context.op_id, context.types = op_id, [(each.shape, each.dtype) for each in inputs]
        return run()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        refuse = partial(_refuse, list(gradients), op_id=context.op_id)
        needs = zip(context.needs_input_grad[2:], context.types, strict=True)
        return None, None, *[refuse(*each) if is_needed else None for is_needed, each in needs]
