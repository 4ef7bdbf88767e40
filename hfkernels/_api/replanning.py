"""Plans for an operator's calls. One that differs from earlier ones only in its integers is not planned again.

Those are its extents, its integer args, and the values of the integer inputs that decide shapes. The rest is its kind.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from hfkernels._api.arrays import Array
from hfkernels._api.calls import CallType
from hfkernels._contract import Contract
from hfkernels._dtypes import TensorType
from hfkernels._plan import Plan, Request, plan_call
from hfkernels._plan.replanner import Integers, Replanner

_MAX_KINDS = 128

#: The name, dtype, shape and bytes of each host input that shape inference may read.
Contents = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]


class Plans:
    """The planner for one contract, with a `Replanner` for each recent kind of call."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self.replanner = lru_cache(_MAX_KINDS)(lambda kind: Replanner())

    def plan(self, call: CallType, contents: Contents | None, rejected: Mapping[str, str]) -> Plan:
        """As `plan_call`."""
        kind, integers = split(call, contents)
        replanner = self.replanner((kind, *rejected))
        if plan := replanner.quick_plan(integers):
            return plan
        request, arrays = call.request(self._contract), arrays_of(contents)

        def planner(given: Sequence[int]) -> Plan:
            asked, values = (request, arrays) if given is integers else _joined(request, arrays, iter(given))
            return plan_call(self._contract, asked, call.device.capabilities, values=values, rejected=rejected)

        return replanner.full_plan(integers, planner)


def arrays_of(contents: Contents | None) -> dict[str, Array] | None:
    return None if contents is None else {n: np.frombuffer(b, d).reshape(shape) for n, d, shape, b in contents}


def split(call: CallType, contents: Contents | None) -> tuple[tuple[object, ...], Integers]:
    """A call's kind, and its integers."""
    settings, integers = _split_settings(call.settings)
    kind: list[object] = [call.device, settings, call.variant, call.aliases, len(call.inputs), contents is None]
    for name, tensor in call.inputs + call.outputs:
        if tensor is None:
            kind.append(name)
        else:
            kind.append((name, len(tensor.shape), tensor[1:]))
            integers += tensor.shape
    for name, dtype, shape, data in contents or ():
        if dtype.kind in "iu":
            kind.append((name, dtype, shape))
            integers += tuple(np.frombuffer(data, dtype).tolist())
        else:
            kind.append((name, dtype, shape, data))
    return tuple(kind), integers


@lru_cache(maxsize=1024)
def _split_settings(settings: str) -> tuple[str, Integers]:
    args, *others = json.loads(settings)
    integers = {name: value for name, value in args.items() if type(value) is int}
    return repr([list(integers), args | dict.fromkeys(integers), others]), tuple(integers.values())


def _joined(
    request: Request, arrays: Mapping[str, Array] | None, integers: Iterator[int]
) -> tuple[Request, dict[str, Array] | None]:
    """The call with other integers, which come in the order of `split`."""

    def resized(tensor: TensorType) -> TensorType:
        return TensorType(tuple(islice(integers, len(tensor.shape))), tensor.dtype)

    def refilled(array: Array) -> Array:
        return np.fromiter(integers, object, array.size).reshape(array.shape) if array.dtype.kind in "iu" else array

    args = {name: next(integers) if type(value) is int else value for name, value in request.args.items()}
    inputs = {name: resized(each) for name, each in request.inputs.items()}
    outputs = {name: each and resized(each) for name, each in request.outputs.items()}
    values = None if arrays is None else {name: refilled(array) for name, array in arrays.items()}
    return replace(request, args=args, inputs=inputs, outputs=outputs), values
