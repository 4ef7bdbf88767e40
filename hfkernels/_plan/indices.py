"""The ranges that a sidecar gives for index inputs, evaluated for one call."""

from hfkernels._contract.sidecar import IndexRule
from hfkernels._dtypes import Shape
from hfkernels._errors import InputError
from hfkernels._plan.call import Call
from hfkernels._plan.formulas import Scope, evaluate_counts, is_missing
from hfkernels._plan.limits import MAX_MASK_PERIOD
from hfkernels._plan.messages import show
from hfkernels._plan.values import IndexRange


def index_ranges(call: Call, scope: Scope) -> tuple[IndexRange, ...]:
    rules = call.contract.sidecar.indices
    return tuple(_range(name, rules[name], call.tensors[name].shape, scope) for name in rules if name in call.tensors)


def _range(port: str, rule: IndexRule, shape: Shape, scope: Scope) -> IndexRange:
    def whole(key: str, value: object, least: int = -(2**63), most: int = 2**63 - 1) -> int:
        if value.__class__ is not int or not least <= value <= most:
            raise InputError(f"indices.{port}.{key} comes to {show(value)}, not an integer from {least} to {most}")
        return value

    def per_position(key: str, value: object) -> tuple[int, ...]:
        items = value if isinstance(value, list) else [value] * width
        if len(items) != width:
            raise InputError(f"indices.{port}.{key} has {len(items)} items, for tuples of {width}")
        return tuple(whole(key, item) for item in items)

    low, high, extent, axis = (evaluate_counts(part, scope) for part in (rule.low, rule.high, rule.extent, rule.axis))
    width = next((len(part) for part in (low, high, extent, axis) if isinstance(part, list)), 1)
    if width != 1 and shape[-1:] != (width,):
        raise InputError(f"{port!r} has shape {list(shape)}, but its last axis must hold tuples of {width}")
    if rule.extent is not None:
        extents = per_position("extent", extent)
        low, high = [-size for size in extents], [size - 1 for size in extents]
    if not (is_missing(axis) or isinstance(axis, list)):
        axis = [whole("axis", axis) + position for position in range(width)]

    count, words, mask = evaluate_counts(rule.count, scope), evaluate_counts(rule.mask, scope), []
    if not is_missing(words):
        listed = words if isinstance(words, list) else [words]
        bits = [whole("mask", word, 0, 2**32 - 1) for word in listed]
        period = evaluate_counts(rule.mask_period, scope)
        period = whole("maskPeriod", 32 * len(bits) if is_missing(period) else period, 0, MAX_MASK_PERIOD)
        mask = [at // 32 < len(bits) and bool(bits[at // 32] >> at % 32 & 1) for at in range(period)]
    return IndexRange(
        port,
        per_position("low", low),
        per_position("high", high),
        (None,) * width if is_missing(axis) else per_position("axis", axis),
        whole("multipleOf", evaluate_counts(rule.multiple_of, scope), 1),
        None if is_missing(count) else whole("count", count, 0),
        tuple(mask),
    )
