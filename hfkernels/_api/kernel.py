"""A loaded kernel, and the ways to call it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hfkernels._api.arguments import as_mapping, parse_arguments, sort_names
from hfkernels._api.arrays import Array, advise_cast
from hfkernels._api.calls import PreparedCall
from hfkernels._api.graph_breaks import breaks_torch_graphs
from hfkernels._api.help_text import dtypes_of, help_text, python_signature, signature_of
from hfkernels._api.operators import Arguments, Operator
from hfkernels._api.outputs import named_outputs
from hfkernels._api.tensor import DeviceLayout, Tensor, allocation_of, wrap
from hfkernels._api.tuning import tuning_for
from hfkernels._artifact import KernelFiles
from hfkernels._contract import load_contract
from hfkernels._errors import InputError, ManifestError

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device
    from hfkernels._gpu.memory import Allocation
    from hfkernels._gpu.task import Task
    from hfkernels._hub import Pin
    from hfkernels._plan import Explanation

_MAX_SHORTCUTS = 512
_MAX_KEYED_LIST = 16
_NUMBERS = frozenset({int, float, bool})
_Key = tuple[object, ...]


class _Shortcut(NamedTuple):
    """All that a repeated call on resident tensors needs."""

    device: Device
    task: Task
    #: For each port, which of the caller's tensors it takes. Empty if they come in the order of the ports.
    order: list[int]
    output_name: str
    output: DeviceLayout


class _MixedCall(NamedTuple):
    """All that a repeated call needs if it has arrays or lists too."""

    prepared: PreparedCall
    #: The position of each port's value among the caller's.
    positions: dict[str, int]
    #: The inputs that were given as Python numbers or lists. The key holds their values.
    literals: dict[str, Tensor | Array]
    #: Their copies on the GPU, from the second call on. None if the call has arrays, which each call uploads.
    uploaded: dict[str, Allocation] | None


@breaks_torch_graphs
class Kernel:
    """A kernel, as the `get_kernel` functions return it. Call it like a function; threads may share it.

    Example:
        >>> import hfkernels
        >>> add = hfkernels.get_builtin_kernel("ai.onnx.Add")
        >>> add([1.0, 2.0], 10)
        array([11., 12.], dtype=float32)
    """

    def __init__(self, files: KernelFiles, pin: Pin | None = None, device: object = None) -> None:
        self._files = files
        self._pin = pin
        self._contract = load_contract(files.files, files.metadata.manifest_spec)
        if self._contract.op_id != files.metadata.name:
            raise ManifestError(f"manifest.json is for {self._contract.op_id}, metadata.json for {files.metadata.name}")
        self._operator = Operator(self._contract, device)
        self._check_indices = True
        self._shortcuts: dict[_Key, _Shortcut] = {}
        self._mixed_calls: dict[_Key, _MixedCall] = {}
        self._required = tuple(name for name, port in self._contract.manifest.outputs.items() if not port.optional)
        self.__doc__ = help_text(self._contract)
        self.__signature__ = python_signature(self._contract)

    @property
    def repo_id(self) -> str | None:
        """The Hub repo that this kernel came from; None for a local or built-in one."""
        return self._pin.repo_id if self._pin else None

    @property
    def revision(self) -> str | None:
        """The commit that it resolved to. Pass it as `revision` to get the same bytes again."""
        return self._pin.commit if self._pin else None

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Inputs by position or name, args and attributes by name. Returns the required outputs.

        Example:
            >>> import hfkernels
            >>> gather = hfkernels.get_builtin_kernel("ai.onnx.Gather")
            >>> gather([[1.0, 2.0], [3.0, 4.0]], indices=1, axis=1)
            array([2., 4.], dtype=float32)
        """
        # A repeated call on resident tensors skips parsing: their layouts and the attributes find its prepared call.
        key: _Key | None
        try:
            parts: list[object] = [each._device_layout for each in inputs]
            allocations = [each._allocation for each in inputs]
            shortcut = self._shortcuts.get(key := _key(parts, named, allocations) if named else tuple(parts))
        except (AttributeError, TypeError):
            key = shortcut = None
        if shortcut is None:
            return self._call(inputs, named, key)
        device, task, order, _, output = shortcut
        return wrap(device.run(task, [allocations[at] for at in order] if order else allocations)[0], output)

    def run(
        self,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: Mapping[str, Any] | None = None,
        tunables: Mapping[str, Any] | None = None,
        variant: str | None = None,
        check_indices: bool | None = None,
    ) -> dict[str, Any]:
        """The explicit form of a call. Returns every output by name.

        Args:
            inputs: Tensors and scalar args by name.
            attrs: Attributes by name.
            outputs: For each name, `(shape, dtype)`, a `Tensor` to write into, or None to ask for an optional output.
            tunables: Overrides of the manifest's tunables.
            variant: The id of the one variant that may run.
            check_indices: Whether an out-of-range index in host data is an error. True unless `bind` said otherwise.

        Example:
            >>> import hfkernels
            >>> gather = hfkernels.get_builtin_kernel("ai.onnx.Gather")
            >>> target = hfkernels.zeros(2)
            >>> results = gather.run({"data": [5.0, 6.0], "indices": [1, 0]}, {"axis": 0}, outputs={"output": target})
            >>> results["output"] is target, target.numpy()
            (True, array([6., 5.], dtype=float32))
        """
        key = shortcut = None
        if outputs is None and tunables is None and variant is None and check_indices is None and type(inputs) is dict:
            allocations: list[Allocation] = []
            try:
                key = _key([None], inputs, allocations)
                if attrs is not None:
                    key += (None, *dict.items(attrs), *map(type, attrs.values()))  # type: ignore[arg-type]
                shortcut = self._shortcuts.get(key)
            except (AttributeError, TypeError):
                key = None
            if shortcut is not None:
                device, task, order, name, output = shortcut
                made = device.run(task, [allocations[at] for at in order] if order else allocations)
                return {name: wrap(made[0], output)}
        arguments = parse_arguments(self._contract, inputs, attrs, outputs, tunables, variant)
        checking = self._check_indices if check_indices is None else _flag(check_indices)
        prepared = self._prepare(arguments, inputs)
        results = prepared.run(arguments.inputs, arguments.outputs, checking)
        self._keep_shortcut(key, prepared, inputs, arguments.attrs)
        return results

    def explain(
        self,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: Mapping[str, Any] | None = None,
        tunables: Mapping[str, Any] | None = None,
        variant: str | None = None,
        check_indices: bool | None = None,
    ) -> Explanation:
        """What `run` would do: print it to see the variant, why each other lost, and the passes. Runs nothing.

        Example:
            >>> import hfkernels
            >>> gather = hfkernels.get_builtin_kernel("ai.onnx.Gather")
            >>> explanation = gather.explain({"data": [5.0, 6.0], "indices": [1, 0, 1]})
            >>> explanation.plan.outputs["output"].shape
            (3,)
        """
        arguments = parse_arguments(self._contract, inputs, attrs, outputs, tunables, variant)
        try:
            return self._operator.explain(arguments)
        except InputError as error:
            self._advise_cast(error, inputs)
            raise

    def bind(
        self,
        *,
        tunables: Mapping[str, Any] | None = None,
        variant: str | None = None,
        check_indices: bool | None = None,
    ) -> Kernel:
        """The same kernel, with these as its defaults.

        Example:
            >>> import hfkernels
            >>> gather = hfkernels.get_builtin_kernel("ai.onnx.Gather")
            >>> gather.bind(check_indices=False)([5.0, 6.0], [1, 99])
            array([6., 0.], dtype=float32)
        """
        bound = object.__new__(Kernel)
        bound.__dict__.update(
            self.__dict__,
            _operator=self._operator.bind(as_mapping(tunables, "tunables"), variant),
            _check_indices=self._check_indices if check_indices is None else _flag(check_indices),
            _shortcuts={},
            _mixed_calls={},
        )
        return bound

    def __copy__(self) -> Kernel:
        return self.bind()

    def __deepcopy__(self, memo: object) -> Kernel:
        return self.bind()

    def __repr__(self) -> str:
        origin = [f"from {self.repo_id}@{self.revision}"] if self._pin else []
        return f"<Kernel {'; '.join([signature_of(self._contract), *dtypes_of(self._contract), *origin])}>"

    def _call(self, positional: tuple[Any, ...], named: dict[str, Any], key: _Key | None) -> Any:
        if not self._required:
            raise InputError(f"every output of {self._contract.op_id} is optional: name some in run(outputs=...)")
        values = [*positional, *named.values()]
        mixed_key = _mixed_key(values, named)
        if mixed_key and (found := self._mixed_calls.get(mixed_key)):
            prepared, positions, literals, uploaded = found
            device, output = prepared.device, prepared.direct_output
            if uploaded is not None and output and not device.is_tracing:
                if len(uploaded) < len(literals):
                    uploaded.update(prepared.upload(literals))
                ports = prepared.plan.inputs
                memory = [uploaded.get(port) or allocation_of(values[positions[port]], port) for port in ports]
                return wrap(device.run(prepared.task, memory)[0], output)
            given = {port: values[at] for port, at in positions.items()}
            results = prepared.run(given | literals if literals else given, None, self._check_indices)
        else:
            inputs, attrs = sort_names(self._contract, positional, named)
            arguments = parse_arguments(self._contract, inputs, attrs)
            prepared = self._prepare(arguments, inputs)
            results = prepared.run(arguments.inputs, None, self._check_indices)
            if len(self._required) == 1:
                self._keep_shortcut(key, prepared, inputs, attrs)
            if key not in self._shortcuts:
                self._keep_mixed_call(mixed_key, prepared, values, arguments.inputs)
        if len(self._required) > 1:
            return named_outputs(self._required, *(results[name] for name in self._required))
        return results[self._required[0]]

    def _prepare(self, arguments: Arguments[Tensor | Array], given: Mapping[str, Any]) -> PreparedCall:
        try:
            return self._operator.prepare(arguments)
        except InputError as error:
            self._advise_cast(error, given)
            raise

    def _advise_cast(self, error: InputError, given: Mapping[str, Any]) -> None:
        advise_cast(error, {self._contract.input_name(name): each for name, each in given.items()})

    def _keep_mixed_call(
        self, key: _Key | None, prepared: PreparedCall, values: list[Any], inputs: Mapping[str, Any]
    ) -> None:
        """Only if each array and tensor is one port's input as it is, and nothing but its type was looked at."""
        has_arrays = np.ndarray in map(type, values)
        if key is None or (has_arrays and prepared.reads_contents) or self._contract.sidecar.measures:
            return
        places = {id(each): at for at, each in enumerate(values) if type(each) in (Tensor, np.ndarray)}
        positions = {port: places[id(each)] for port, each in inputs.items() if id(each) in places}
        is_apart = len(places) == len(positions) == sum(type(each) in (Tensor, np.ndarray) for each in values)
        if is_apart and inputs.keys().isdisjoint(prepared.outputs):
            literals = {port: each for port, each in inputs.items() if port not in positions}
            if len(self._mixed_calls) >= _MAX_SHORTCUTS:
                self._mixed_calls = {}
            self._mixed_calls[key] = _MixedCall(prepared, positions, literals, None if has_arrays else {})

    def _keep_shortcut(
        self,
        key: _Key | None,
        prepared: PreparedCall,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any],
    ) -> None:
        """Let the next call with this key skip parsing, if the key decides all that the call does."""
        if key is None or prepared.direct_output is None or self._contract.sidecar.measures:
            return
        ports = [self._contract.input_name(name) for name, each in inputs.items() if type(each) is Tensor]
        settings = [each for each in inputs.values() if type(each) is not Tensor] + list(attrs.values())
        if ports and len(ports) == len(prepared.plan.inputs) and all(map(_equal_only_to_itself, settings)):
            if len(self._shortcuts) >= _MAX_SHORTCUTS:
                self._shortcuts = {}
            order = [ports.index(port) for port in prepared.plan.inputs]
            order = order if order != sorted(order) else []
            (name,) = prepared.outputs
            self._shortcuts[key] = _Shortcut(prepared.device, prepared.task, order, name, prepared.direct_output)


def _key(parts: list[object], named: Mapping[str, Any], allocations: list[Allocation]) -> _Key:
    """A shortcut's key: `parts`, then what is given by name. The memory of each tensor joins `allocations`."""
    for name, value in named.items():
        if type(value) is Tensor:
            parts += name, value._device_layout
            allocations.append(value._allocation)
        else:
            parts += name, value, type(value)
    return tuple(parts)


def _mixed_key(values: list[Any], named: Mapping[str, Any]) -> _Key | None:
    """The key of a call with arrays or lists among its values. None if another value cannot be part of a key."""
    parts: list[object] = [*named]
    for value in values:
        if type(value) is Tensor:
            parts.append(value._device_layout)
        elif type(value) is np.ndarray:
            parts.append((value.shape, value.dtype))
        elif _equal_only_to_itself(value):
            parts.append((type(value), value))
        elif type(value) is float or value is None:
            parts.append(repr(value))
        elif type(value) in (list, tuple) and len(value) <= _MAX_KEYED_LIST and _NUMBERS.issuperset(map(type, value)):
            parts.append((list, *[each if type(each) is int else repr(each) for each in value]))
        else:
            return None
    # Only a tensor says which device is meant.
    return tuple(parts) if Tensor in map(type, values) else None


def operator_of(kernel: Kernel) -> Operator:
    """What a back end calls in place of the kernel."""
    return kernel._operator


def identity_of(kernel: Kernel) -> bytes:
    """Equal for kernels with the same files, device and defaults. The metadata holds each file's digest."""
    return kernel._files.metadata_bytes + f"{kernel._operator.identity} {kernel._check_indices}".encode()


def with_tuning(kernel: Kernel) -> Kernel:
    """Applies `HFKERNELS_TUNING` to a new kernel. Commands that judge a kernel leave this out, to see its defaults."""
    kernel._operator.tuning = tuning_for(kernel._files)
    return kernel


def state_of(kernel: Kernel) -> tuple[Pin | KernelFiles, dict[str, Any]]:
    """A Hub kernel's pin or any other's files, and the arguments of `bind`. Neither names a device or a token."""
    defaults = {"tunables": kernel._operator.tunables, "variant": kernel._operator.variant}
    return kernel._pin or kernel._files, defaults | {"check_indices": kernel._check_indices}


def _flag(check_indices: object) -> bool:
    if not isinstance(check_indices, int | np.bool_):
        raise InputError(f"check_indices must be True or False, not a {type(check_indices).__name__}")
    return bool(check_indices)


def _equal_only_to_itself(value: object) -> bool:
    """Whether the value is safe in a cache key. Zeros and tuples are not: -0.0 == 0.0, and (True,) == (1,)."""
    return type(value) in (int, str, bool) or (type(value) is float and value != 0)
