"""The one interface through which `Kernel` and every back end call a kernel.

operator = operator_of(kernel)
call = operator.prepare(Arguments({"x": TensorType((2, 3), "float32")}))  # Plans and compiles, once per type.
call.outputs, call.index_ranges, call.plan                                # Known before anything runs.
call.run({"x": array})
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from hfkernels._api.arrays import Array, dtype_name, host_type
from hfkernels._api.calls import CallType, PreparedCall
from hfkernels._api.replanning import Contents, Plans
from hfkernels._api.tensor import Tensor, allocation_of, layout_on
from hfkernels._api.tuning import Tuned, Tuning
from hfkernels._contract import Contract
from hfkernels._dtypes import Layout, TensorType
from hfkernels._errors import DeviceError, InputError
from hfkernels._gpu import CompileError, open_device
from hfkernels._plan import Capabilities, Explanation, NeedsValues, Plan, Request, explain_call, plan_call
from hfkernels._plan.onnx_inference import may_decide_shapes

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device

_MAX_PREPARED_CALLS = 512
_NO_SETTINGS = json.dumps([{}, {}, {}])
_NONE: Mapping[str, Any] = MappingProxyType({})

Input = TypeVar("Input", bound=Tensor | Array | Layout | TensorType, covariant=True)


class Arguments(NamedTuple, Generic[Input]):
    """A call, with everything under its manifest name.

    A type may replace any tensor: a `Layout` for a resident one, a `TensorType` for an array. Pass the value itself
    where its contents decide an output's shape, or where one tensor is both an input and an output.
    """

    inputs: Mapping[str, Input]
    args: Mapping[str, Any] = _NONE
    attrs: Mapping[str, Any] = _NONE
    #: A resident tensor to write into, the type of a new output, or None to ask for an optional one.
    outputs: Mapping[str, Tensor | Layout | TensorType | None] = _NONE
    tunables: Mapping[str, Any] = _NONE
    variant: str | None = None


class Operator:
    """A kernel's contract, device and defaults. It keeps the calls that were prepared most recently."""

    def __init__(self, contract: Contract, device: object) -> None:
        self.contract = contract
        #: Set it before the first call: it is consulted only when a call is planned.
        self.tuning: Tuning | None = None
        self.tunables: dict[str, Any] = {}
        self.variant: str | None = None
        self._device = device
        self._plans = Plans(contract)
        self._cached = lru_cache(_MAX_PREPARED_CALLS)(self._prepare)

    def bind(self, tunables: Mapping[str, Any], variant: str | None = None) -> Operator:
        """A copy with these defaults added. The two share their prepared calls."""
        bound = copy(self)
        bound.tunables = {**self.tunables, **tunables}
        bound.variant = self.variant if variant is None else variant
        return bound

    def on_device(self, device: object) -> Operator:
        """A copy that runs on `device`. The two share their prepared calls, whose types include the device."""
        moved = copy(self)
        vars(moved).update(_device=device)
        return moved

    @property
    def capabilities(self) -> Capabilities:
        return open_device(self._device).capabilities

    @property
    def identity(self) -> str:
        """Its device and defaults, as text that is the same in each process unless the device is an object."""
        device = self._device if isinstance(self._device, str | None) else id(self._device)
        return to_json([device, sorted(self.tunables.items()), self.variant])

    def prepare(self, arguments: Arguments[Input]) -> PreparedCall:
        """If the sidecar `measures` an output, this runs the kernel, and the result suits only inputs of that size."""
        if self.contract.sidecar.measures and (counts := self.unmeasured(arguments)):
            arguments = self._measured(arguments, counts)
        call = self._type_of(arguments)
        # What the sidecar `reads` is given at once: it also checks the outputs that the caller described.
        arrays = self._shape_inputs(arguments) if self.contract.sidecar.reads else None
        prepared = None if arrays else self._cached(call, None)
        if prepared is None:
            arrays = arrays or self._shape_inputs(arguments)
            contents = tuple([(name, a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()])
            prepared = self._cached(call, contents)
            assert prepared is not None
            prepared.reads_contents = True
        return prepared

    def explain(self, arguments: Arguments[Input]) -> Explanation:
        call = self._type_of(_counting(arguments, self.unmeasured(arguments)))
        request = call.request(self.contract)
        values = self._shape_inputs(arguments)
        explain = partial(explain_call, self.contract, capabilities=call.device.capabilities, values=values)
        default = explain(request)
        plan = partial(plan_call, self.contract, capabilities=call.device.capabilities, values=values)
        if default.plan and (tuned := self._tuned(call, default.plan, plan)):
            return replace(explain(tuned.request), tuning=tuned.note)
        return default

    def _shape_inputs(self, arguments: Arguments[Input]) -> dict[str, Array]:
        """The host inputs whose contents may decide an output's shape."""
        reads = self.contract.sidecar.reads
        return {
            name: value
            for name, value in arguments.inputs.items()
            if isinstance(value, np.ndarray) and may_decide_shapes(value.shape) and (name in reads or not reads)
        }

    def unmeasured(self, arguments: Arguments[Input]) -> dict[str, str]:
        """The sidecar's `measures` that this call needs: it neither gives the arg nor describes an output."""
        measures = self.contract.sidecar.measures
        if any(each is not None for name, each in arguments.outputs.items() if name not in measures.values()):
            return {}
        return {arg: output for arg, output in measures.items() if arguments.args.get(arg) is None}

    def _measured(self, arguments: Arguments[Input], counts: Mapping[str, str]) -> Arguments[Input]:
        """The arguments with these sizes. The kernel runs for its counts alone, and those are read back."""
        values = {name: each for name, each in arguments.inputs.items() if isinstance(each, (Tensor, np.ndarray))}
        if len(values) < len(arguments.inputs) or open_device(self._device).is_tracing:
            raise InputError(
                f"{self.contract.op_id}: the output's size depends on the data, which cannot be read here, as inside "
                f"record(): pass {' and '.join(map(repr, counts))}"
            )
        results = self.prepare(_counting(arguments, counts)).run(values)
        sizes = {arg: np.asarray(results[name]).tolist() for arg, name in counts.items()}
        return arguments._replace(args={**arguments.args, **sizes})

    def _type_of(self, arguments: Arguments[Input]) -> CallType:
        inputs, args, attrs, outputs, tunables, variant = arguments
        device = open_device(self._device)
        input_types = tuple([(name, _tensor_type(device, value, name)) for name, value in inputs.items()])
        for name in self.contract.manifest.outputs:
            # A port that is both an input and an output is updated in place.
            if name in inputs and isinstance(value := inputs[name], (Tensor, Layout)):
                outputs = {**outputs, name: value}
        output_types = tuple([(name, _tensor_type(device, v, f"the output {name}")) for name, v in outputs.items()])
        is_bare = not (args or attrs or tunables or self.tunables)
        settings = _NO_SETTINGS if is_bare else to_json([{**args}, {**attrs}, {**self.tunables, **tunables}])
        variant = self.variant if variant is None else variant
        return CallType(device, input_types, output_types, settings, variant, _aliases(inputs, outputs))

    def _prepare(self, call: CallType, contents: Contents | None) -> PreparedCall | None:
        """Returns None if the plan depends on the contents of inputs, and those were not given."""
        plan = partial(self._plans.plan, call, contents)
        try:
            if self.tuning and (tuned := self._tuned(call, plan({}), partial(self._plan_tuned, call, contents))):
                with suppress(CompileError):
                    return PreparedCall(self.contract, call, tuned.plan)
            return self._first_that_compiles(call, plan)
        except NeedsValues:
            if contents is not None:
                raise
            return None

    def _plan_tuned(self, call: CallType, contents: Contents | None, request: Request) -> Plan:
        settings = to_json([request.args, request.attrs, request.tunables])
        return self._plans.plan(call._replace(settings=settings, variant=request.variant), contents, {})

    def _tuned(self, call: CallType, default: Plan, plan: Callable[[Request], Plan]) -> Tuned | None:
        if self.tuning is None:
            return None
        return self.tuning.choose(self.contract, call.device.name, call.request(self.contract), default, plan)

    def _first_that_compiles(self, call: CallType, next_plan: Callable[[Mapping[str, str]], Plan]) -> PreparedCall:
        rejected: dict[str, str] = {}
        plan = next_plan(rejected)
        while True:
            try:
                prepared = PreparedCall(self.contract, call, plan)
                break
            except CompileError as error:
                rejected[plan.variant] = f"variant {plan.variant} does not compile on {call.device.name}: {error}"
                failures = f"{self.contract.op_id}: " + "\n".join(rejected.values())
                try:
                    plan = next_plan(rejected)
                except InputError:
                    raise DeviceError(failures) from error
        if rejected:
            warnings.warn(f"{failures}\nUsing variant {plan.variant} instead.", RuntimeWarning, stacklevel=7)
        return prepared


def _counting(arguments: Arguments[Input], counts: Mapping[str, str]) -> Arguments[Input]:
    """The call that asks for these counts, and leaves the outputs that they size empty."""
    outputs = {**arguments.outputs, **dict.fromkeys(counts.values())}
    return arguments._replace(args={**arguments.args, **dict.fromkeys(counts, 0)}, outputs=outputs)


def _tensor_type(device: Device, value: Any, name: str) -> Any:
    if isinstance(value, Tensor):
        return layout_on(device, value, name)
    return host_type(value) if isinstance(value, np.ndarray) else value


def _aliases(inputs: Mapping[str, object], outputs: Mapping[str, object]) -> frozenset[tuple[str, str]]:
    """Each `(input, output)` pair of different ports that share their memory."""
    if not outputs:
        return frozenset()
    targets = {name: value for name, value in outputs.items() if isinstance(value, Tensor)}
    written = {allocation_of(value, f"the output {name}"): name for name, value in targets.items()}
    if len(written) < len(targets):
        raise InputError(f"the outputs {', '.join(targets)} must be different tensors")
    return frozenset(
        (name, output)
        for name, value in inputs.items()
        if isinstance(value, Tensor) and (output := written.get(allocation_of(value, name), name)) != name
    )


def _plain(value: object) -> object:
    """What stands in JSON for a setting that is not JSON's own."""
    if isinstance(value, (type, np.dtype)) or type(value).__name__ == "dtype":
        return dtype_name(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"one is a {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain)


def to_json(settings: object) -> str:
    try:
        return _ENCODER.encode(settings)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"args, attributes and tunables must be numbers, strings or lists of them: {error}") from None
