"""A call that is planned and compiled once, then run on any tensors of its type."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hfkernels._api import indices
from hfkernels._api.arrays import Array, as_carrier, fit_integers
from hfkernels._api.tensor import DeviceLayout, Tensor, allocation_of, download, wrap
from hfkernels._contract import Contract
from hfkernels._dtypes import INTEGERS, Layout, TensorType
from hfkernels._errors import InputError
from hfkernels._plan import Plan, Request
from hfkernels._plan.adaptation import input_dtypes, narrowed_dtype, needs_conversion

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device
    from hfkernels._gpu.memory import Allocation
    from hfkernels._gpu.task import Task


class CallType(NamedTuple):
    """All that a plan depends on, as a cache key. A resident tensor is a `Layout`, and an array a `TensorType`."""

    device: Device
    inputs: tuple[tuple[str, Layout | TensorType], ...]
    outputs: tuple[tuple[str, Layout | TensorType | None], ...]
    #: Args, attributes and tunables as JSON, because a tuple would treat 1 as True and 0.0 as -0.0.
    settings: str
    variant: str | None
    aliases: frozenset[tuple[str, str]]

    def request(self, contract: Contract) -> Request:
        resident = [name for name, each in self.inputs if isinstance(each, Layout)]
        dtypes = input_dtypes(contract, {name: each.dtype for name, each in self.inputs}, resident)
        inputs = {name: TensorType(each.shape, dtypes[name]) for name, each in self.inputs}
        outputs = {name: each and TensorType(each.shape, each.dtype) for name, each in self.outputs}
        args, attrs, tunables = json.loads(self.settings)
        return Request(inputs, args, attrs, outputs, tunables, self.variant, self.aliases)


def _with_packed_inputs(call: CallType, plan: Plan) -> Plan:
    """Bytes that lie four to a word are read where they lie, if that is possible, and not widened for each call."""
    for name, each in call.inputs:
        if isinstance(each, Layout) and each.stored == "uint8" and each != plan.inputs[name] and not call.aliases:
            from hfkernels._gpu.convert import with_packed_input

            plan = with_packed_input(plan, name, each)
    return plan


class PreparedCall:
    """A compiled plan, with the conversions between the caller's tensors and the layouts that its ports need.

    A target is a resident tensor that an output is written into.
    """

    def __init__(self, contract: Contract, call: CallType, plan: Plan) -> None:
        self.device = call.device
        self.plan = plan = _with_packed_inputs(call, plan)
        #: Whether it suits only the contents of the host inputs that it was prepared for.
        self.reads_contents = False
        self.outputs = {name: DeviceLayout(layout, call.device) for name, layout in plan.outputs.items()}
        #: The values that each index input may hold. `run` checks only those that it is given on the host.
        self.index_ranges = {rule.port: rule for rule in plan.index_ranges}
        targets = {name: each for name, each in call.outputs if isinstance(each, Layout)}
        self._targets = list(targets)
        self._clamped: set[str] = set()
        self._narrowed: dict[str, str] = {}
        self._to_port: dict[str, Task] = {}
        on_host = 0
        for name, each in call.inputs:
            if each != plan.inputs[name]:
                on_host += not isinstance(each, Layout)
                self._adapt(name, each, clamp=contract.manifest.inputs[name].narrowing == "saturating")
        self._resident = bool(targets) or on_host < len(call.inputs)
        self._from_port: dict[str, Task] = {}
        #: If the passes may write only part of a target, its old values are converted first, so that they survive.
        self._from_target: dict[str, Task] = {}
        for name, target in targets.items():
            if needs_conversion(plan.outputs[name], target):
                self._from_port[name] = self._conversion_back(name, target)
                if name in plan.zeroed:
                    self._from_target[name] = self.device.prepare_conversion(target, plan.outputs[name])
        #: For each output that is written in place, the input whose memory it uses.
        self._in_place = {output: name for name, output in call.aliases if name not in plan.copied}
        self._given = []
        for name in plan.outputs:
            if name in plan.inputs:
                self._in_place[name] = name
            if name in targets or name in self._in_place:
                self._given.append(name)
        self.task = self.device.prepare(plan, self._given)
        #: Inputs that the GPU never reads, such as one that only gives an output's shape.
        self._unread = plan.inputs.keys() - self._in_place.values() - plan.copied
        self._unread -= {binding.resource for dispatch in plan.dispatches for binding in dispatch.bindings}
        is_direct = not (self._given or self._to_port)
        #: The only output, if running `task` on the inputs, once they are resident, is the whole call.
        self.direct_output = next(iter(self.outputs.values())) if is_direct and len(self.outputs) == 1 else None

    def _adapt(self, name: str, source: Layout | TensorType, *, clamp: bool) -> None:
        """Note what must happen to an input that is not in its port's layout."""
        port = self.plan.inputs[name]
        if clamp:
            self._clamped.add(name)
        if dtype := narrowed_dtype(source, port):
            self._narrowed[name] = dtype
        elif isinstance(source, Layout) and needs_conversion(source, port):
            self._to_port[name] = self.device.prepare_conversion(source, port, clamp=clamp)

    def run(
        self,
        values: Mapping[str, Tensor | Array],
        into: Mapping[str, Any] | None = None,
        check_indices: bool = True,
        resident: bool = False,
    ) -> dict[str, Any]:
        """Every output by name. `values` holds the inputs, and `into` the outputs that were given as resident.

        They must have the types that the call was prepared for, which is not checked again. With `resident`, the
        outputs are `Tensor`s even if no input is one.
        """
        resident = resident or self._resident
        plan, device = self.plan, self.device
        targets: dict[str, Any] = {
            name: (values if name in plan.inputs else into or {})[name] for name in self._targets
        }
        if not resident and device.is_tracing:
            raise InputError("inside record(), a kernel needs at least one Tensor: nothing can be read back yet")
        # All checks come before any upload, so that a bad index costs nothing.
        checked = {name: self._checked(name, values[name], check_indices) for name in plan.inputs}
        inputs = {
            name: device.allocate(plan.inputs[name])
            if name in self._unread and not isinstance(value, Tensor)
            else self._on_device(name, value)
            for name, value in checked.items()
        }
        outputs = {name: self._output_memory(name, inputs, targets) for name in self._given}
        new = device.run(self.task, [*inputs.values(), *outputs.values()])
        outputs.update(zip((name for name in plan.outputs if name not in outputs), new, strict=True))
        for name, target in targets.items():
            if name in self._from_port:
                device.run(self._from_port[name], [outputs[name], allocation_of(target)])
            else:
                device.copy(outputs[name], allocation_of(target), plan.outputs[name])
        if not resident:
            return {name: download(outputs[name], layout, device) for name, layout in plan.outputs.items()}
        return {
            name: targets[name] if name in targets else wrap(outputs[name], where)
            for name, where in self.outputs.items()
        }

    def upload(self, values: Mapping[str, Tensor | Array]) -> dict[str, Allocation]:
        """The inputs as their ports store them, for a caller that runs the passes itself. Indices are not checked."""
        names = [name for name in self.plan.inputs if name in values]
        return {name: self._on_device(name, self._checked(name, values[name], False)) for name in names}

    def _checked(self, name: str, value: Tensor | Array, check_indices: bool) -> Tensor | Array:
        if isinstance(value, Tensor):
            return value
        rule = self.index_ranges.get(name)
        if rule is not None and check_indices:
            indices.check_indices(value, rule)
        if name in self._narrowed:
            saturate = name in self._clamped
            return fit_integers(value, self._narrowed[name], name, saturate=saturate, is_index=rule is not None)
        return value

    def _on_device(self, name: str, value: Tensor | Array) -> Allocation:
        layout = self.plan.inputs[name]
        if not isinstance(value, Tensor):
            # Integers of another dtype than the port's are cast. Any other array is uploaded bit for bit.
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

    def _conversion_back(self, name: str, target: Layout) -> Task:
        made = self.plan.outputs[name]
        if target.dtype != made.dtype or not np.can_cast(made.stored, target.stored):
            raise InputError(
                f"the tensor for {name} is stored as {target.stored}, which cannot hold the kernel's {made.stored}: "
                f"give one made by zeros({target.shape}, {made.dtype!r})"
            )
        return self.device.prepare_conversion(made, target, into=True)
