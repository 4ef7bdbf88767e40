"""A call that is planned and compiled once, then run on any tensors of its type."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from hfkernels._api import integers
from hfkernels._api.arguments import Arguments, CallType
from hfkernels._api.arrays import Array, as_carrier
from hfkernels._api.tensor import Tensor, allocation_of, download, wrap
from hfkernels._contract import Contract
from hfkernels._dtypes import INTEGERS, Layout, TensorType
from hfkernels._errors import DeviceError, InputError
from hfkernels._gpu import CompileError
from hfkernels._plan import Explanation, NeedsValues, explain_call, plan_call
from hfkernels._plan.values import Plan

if TYPE_CHECKING:
    from hfkernels._gpu.memory import Allocation
    from hfkernels._gpu.program import Program

_MOST_PREPARED_CALLS = 512

#: The name, dtype, shape and bytes of each host input that shape inference may read.
_Values = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]


class PreparedCall:
    """A plan, with what brings the caller's tensors into the form that its ports want, and back."""

    def __init__(self, contract: Contract, call: CallType, plan: Plan) -> None:
        self.device = call.device
        self.plan = plan
        sources, targets = dict(call.inputs), {name: each for name, each in call.outputs if isinstance(each, Layout)}
        self._resident = bool(targets) or any(isinstance(each, Layout) for each in sources.values())
        self._ranges = {rule.port: rule for rule in plan.index_ranges}
        self._clamped = {name for name in sources if contract.manifest.inputs[name].narrowing == "saturating"}
        self._narrowed = {
            name: dtype for name, each in sources.items() if (dtype := _narrowed(each, plan.inputs[name]))
        }
        self._to_port = {
            name: self.device.prepare_conversion(each, plan.inputs[name], clamp=name in self._clamped)
            for name, each in sources.items()
            if isinstance(each, Layout) and _differ(each, plan.inputs[name])
        }
        self._from_port = {
            name: self._conversion_back(name, each)
            for name, each in targets.items()
            if _differ(plan.outputs[name], each)
        }
        #: A target that the passes write only in part must show its other values to them.
        self._from_target = {
            name: self.device.prepare_conversion(targets[name], plan.outputs[name])
            for name in self._from_port.keys() & plan.zeroed
        }
        #: The input whose memory an output takes over.
        self._in_place = {output: name for name, output in call.aliases if name not in plan.copied}
        self._in_place |= {name: name for name in plan.outputs if name in plan.inputs}
        self._given = [name for name in plan.outputs if name in targets or name in self._in_place]
        self.program = self.device.prepare(plan, self._given)
        #: Whether `program` alone does the call, on resident inputs as they are.
        self.is_direct = not (self._given or self._to_port) and all(isinstance(s, Layout) for s in sources.values())

    def run(self, arguments: Arguments, check_indices: bool) -> dict[str, Any]:
        plan, device, targets = self.plan, self.device, arguments.targets
        if not self._resident and device.is_tracing:
            raise InputError("inside record(), a kernel needs at least one Tensor: nothing can be read back yet")
        # All checks come before any upload, so that a bad index costs nothing.
        checked = {name: self._checked(name, arguments.inputs[name], check_indices) for name in plan.inputs}
        inputs = {name: self._on_device(name, value) for name, value in checked.items()}
        outputs = {name: self._output_memory(name, inputs, targets) for name in self._given}
        new = device.run(self.program, [*inputs.values(), *outputs.values()])
        outputs.update(zip((name for name in plan.outputs if name not in outputs), new, strict=True))
        for name, target in targets.items():
            if name in self._from_port:
                device.run(self._from_port[name], [outputs[name], allocation_of(target)])
            else:
                device.copy(outputs[name], allocation_of(target), plan.outputs[name])
        if not self._resident:
            return {name: download(outputs[name], layout, device) for name, layout in plan.outputs.items()}
        return {
            name: targets[name] if name in targets else wrap(outputs[name], (layout, device))
            for name, layout in plan.outputs.items()
        }

    def _checked(self, name: str, value: Tensor | Array, check_indices: bool) -> Tensor | Array:
        if isinstance(value, Tensor):
            return value
        rule = self._ranges.get(name)
        if rule is not None and check_indices:
            integers.check_indices(value, rule)
        if name in self._narrowed:
            saturate = name in self._clamped
            return integers.fit(value, self._narrowed[name], name, saturate=saturate, is_index=rule is not None)
        return value

    def _on_device(self, name: str, value: Tensor | Array) -> Allocation:
        layout = self.plan.inputs[name]
        if not isinstance(value, Tensor):
            # Integers that change type are cast by value; anything else goes by its bits.
            by_value = layout.dtype in INTEGERS and value.dtype != layout.dtype
            into = self.device.allocate(layout) if name in self.plan.outputs else None
            return self.device.upload(value if by_value else as_carrier(value), layout, into)
        if name in self._to_port:
            return self.device.run(self._to_port[name], [allocation_of(value, name)])[0]
        return allocation_of(value, name)

    def _output_memory(self, name: str, inputs: Mapping[str, Allocation], targets: Mapping[str, Tensor]) -> Allocation:
        if name in self._in_place:
            return inputs[self._in_place[name]]
        if name in self._from_target:
            return self.device.run(self._from_target[name], [allocation_of(targets[name], name)])[0]
        if name in self._from_port:
            return self.device.allocate(self.plan.outputs[name])
        return allocation_of(targets[name], name)

    def _conversion_back(self, name: str, target: Layout) -> Program:
        made = self.plan.outputs[name]
        if target.dtype != made.dtype or not np.can_cast(made.stored, target.stored):
            raise InputError(
                f"the tensor for {name} is stored as {target.stored}, which cannot hold the kernel's {made.stored}: "
                f"give one made by zeros({target.shape}, {made.dtype!r})"
            )
        return self.device.prepare_conversion(made, target, into=True)


def _differ(source: Layout, port: Layout) -> bool:
    """Whether the same values have other bits in the two layouts."""
    changes_sign = source.dtype != port.dtype and source.dtype in ("uint16", "uint64")
    return source.stored != port.stored or changes_sign


def _narrowed(source: Layout | TensorType, port: Layout) -> str | None:
    """The integer type that a host input must fit, if some of its dtype's values would not."""
    if isinstance(source, Layout) or source.dtype not in INTEGERS:
        return None
    bound = port.stored if port.dtype == "int64" else port.dtype
    return None if np.can_cast(source.dtype, bound) else bound


class Calls:
    """One contract's prepared calls, the most recently used ones kept."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._cached = lru_cache(_MOST_PREPARED_CALLS)(self._prepare)

    def prepare(self, arguments: Arguments) -> PreparedCall:
        prepared = self._cached(arguments.type, None)
        if prepared is None:
            values = tuple((name, a.dtype, a.shape, a.tobytes()) for name, a in arguments.shape_values().items())
            prepared = self._cached(arguments.type, values)
        assert prepared is not None
        return prepared

    def explain(self, arguments: Arguments) -> Explanation:
        request, capabilities = arguments.type.request(self._contract), arguments.type.device.capabilities
        return explain_call(self._contract, request, capabilities, values=arguments.shape_values())

    def _prepare(self, call: CallType, values: _Values | None) -> PreparedCall | None:
        """None if the plan depends on input values, and `values` is None."""
        request = call.request(self._contract)
        arrays = None if values is None else {n: np.frombuffer(b, d).reshape(shape) for n, d, shape, b in values}

        def plan(rejected: Mapping[str, str]) -> Plan:
            return plan_call(self._contract, request, call.device.capabilities, values=arrays, rejected=rejected)

        try:
            return self._first_that_compiles(call, plan)
        except NeedsValues:
            if values is not None:
                raise
            return None

    def _first_that_compiles(self, call: CallType, next_plan: Callable[[Mapping[str, str]], Plan]) -> PreparedCall:
        rejected: dict[str, str] = {}
        plan = next_plan(rejected)
        while True:
            try:
                prepared = PreparedCall(self._contract, call, plan)
                break
            except CompileError as error:
                rejected[plan.variant] = f"variant {plan.variant} does not compile on {call.device.name}: {error}"
                failures = f"{self._contract.op_id}: " + "\n".join(rejected.values())
                try:
                    plan = next_plan(rejected)
                except InputError:
                    raise DeviceError(failures) from error
        if rejected:
            warnings.warn(f"{failures}\nUsing variant {plan.variant} instead.", RuntimeWarning, stacklevel=6)
        return prepared
