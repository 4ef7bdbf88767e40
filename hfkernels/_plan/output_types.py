"""The types of a call's outputs alone, for a tracer that gives symbols as extents and has no tensor's contents."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from hfkernels._contract import Contract
from hfkernels._dtypes import Shape, TensorType
from hfkernels._errors import InputError
from hfkernels._plan.call import Call
from hfkernels._plan.early_scope import EarlyScope
from hfkernels._plan.formulas import names_in
from hfkernels._plan.outputs import infer_outputs
from hfkernels._plan.planner import planning
from hfkernels._plan.values import Capabilities, NeedsValues, Request


class _TracedCall(Call):
    """Limits are left to the real call, so that a trace holds for all sizes."""

    names_extents = True

    @staticmethod
    def checked_shape(name: str, shape: Any) -> Shape:
        return tuple(shape) if isinstance(shape, list | tuple) else Call.checked_shape(name, shape)


def output_types(
    contract: Contract, request: Request, capabilities: Capabilities, values: Mapping[str, Any], *, checks: bool
) -> tuple[dict[str, TensorType], set[str]]:
    """Each output's type, and the outputs of which only the rank holds, since they need contents not in `values`.

    Without `checks`, a call that breaks the kernel's rules may get any types.
    """

    def infer(contents: Mapping[str, Any] | None, *, checks: bool = checks) -> dict[str, TensorType]:
        call = Call(contract, request, capabilities) if checks else _TracedCall(_lax(contract), request, capabilities)
        early = EarlyScope(call)
        early.run_checks()
        infer_outputs(call, early, contents)
        return {name: TensorType(call.tensors[name].shape, call.tensors[name].dtype) for name in call.output_names}

    with planning(contract):
        try:
            return infer(None), set()
        except NeedsValues as need:
            unread = [name for name in need.ports if name not in values]
        try:
            return infer(values), set()
        except InputError:
            if not unread:
                raise
        for guesses in _guesses({name: request.inputs[name] for name in unread}):
            try:
                types = infer({**values, **guesses}, checks=False)
            except InputError:
                continue
            return types, {name for name in types if not request.outputs.get(name) and _reads(contract, name)}
        raise InputError(
            f"an output's rank depends on what {' and '.join(map(repr, unread))} hold, and a trace cannot read a "
            "tensor: pass a list, or state the output's shape in run(outputs=...)"
        )


def _guesses(inputs: Mapping[str, TensorType]) -> Iterator[dict[str, Any]]:
    """Contents that suit most ops, as extents or as axes."""
    sizes = {name: tuple(map(int, shape)) for name, (shape, _) in inputs.items()}
    yield {name: np.ones(shape, np.int64) for name, shape in sizes.items()}
    yield {name: np.arange(np.prod(shape, dtype=int)).reshape(shape) for name, shape in sizes.items()}


def _reads(contract: Contract, output: str) -> bool:
    """Whether the output's shape may depend on the contents of an input."""
    if output in contract.manifest.inputs or contract.manifest.outputs[output].shape is not None:
        return False
    rule = contract.sidecar.outputs.get(output)
    if rule is None or not (rule.shape or rule.rank):
        return True
    return "contents" in names_in([rule.shape, rule.rank, rule.extent, list(rule.derive.values())])


@lru_cache(maxsize=256)
def _lax(contract: Contract) -> Contract:
    """The contract without its sidecar's checks."""
    outputs = {name: msgspec.structs.replace(rule, checks=()) for name, rule in contract.sidecar.outputs.items()}
    return replace(contract, sidecar=msgspec.structs.replace(contract.sidecar, checks=(), outputs=outputs))
