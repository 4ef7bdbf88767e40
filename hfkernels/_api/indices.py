"""Checking that indices on the host are within the range that the kernel's sidecar gives."""

import numpy as np

from hfkernels._api.arrays import Array, first_entry, value_range
from hfkernels._errors import InputError
from hfkernels._plan.values import IndexRange


def check_indices(indices: Array, rule: IndexRange, name: str = "") -> None:
    """An error calls the array `name`, or else by its port."""
    if indices.size == 0 or not rule.low:
        return
    if rule.multiple_of == 1 and _all_in_range(indices, rule):
        return
    low, high = (bounds[0] if len(bounds) == 1 else np.array(bounds) for bounds in (rule.low, rule.high))
    outside = np.asarray((indices < low) | (indices > high))
    bad = outside if rule.multiple_of == 1 else outside | (indices.astype(np.int64) % rule.multiple_of != 0)
    bad = bad.reshape(-1).copy()
    if rule.count is not None:
        bad[rule.count :] = False
    if rule.mask:
        bad &= np.resize(np.array(rule.mask), bad.size)
    if not bad.any():
        return
    entry, position = first_entry(indices, bad, name or rule.port)
    if not outside[position]:
        raise InputError(f"{entry} is not a multiple of {rule.multiple_of}")
    first, last, axis = (each[position[-1] if len(each) > 1 else 0] for each in (rule.low, rule.high, rule.axes))
    raise InputError(f"{entry} is outside [{first}, {last}]" + ("" if axis is None else f" on axis {axis}"))


def _all_in_range(indices: Array, rule: IndexRange) -> bool:
    """A quick test by minimum and maximum. It ignores the rule's mask and count, so False is not final."""
    if len(rule.low) == 1:
        least, greatest = value_range(indices)
        return rule.low[0] <= least and greatest <= rule.high[0]
    bounds = list(zip(rule.low, rule.high, strict=True))
    columns = [indices] if len(set(bounds)) == 1 else [indices[..., at] for at in range(len(bounds))]
    ranges = zip(bounds, map(value_range, columns), strict=False)
    return all(low <= least and greatest <= high for (low, high), (least, greatest) in ranges)
