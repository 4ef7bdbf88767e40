"""Chains of elementwise nodes as one dispatch, or as the end of the product or convolution that feeds them."""

import logging
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from hfkernels._api.kernel import operator_of
from hfkernels._api.loading import get_local_kernel
from hfkernels._api.operators import Arguments, Operator
from hfkernels._artifact.folders import builtin_family
from hfkernels._contract import Contract
from hfkernels._dtypes import Shape
from hfkernels._errors import InputError
from hfkernels._graph import Compute, Context, Value
from hfkernels._plan import chains
from hfkernels._plan.chains import Chain, Link
from hfkernels._plan.limits import DEFAULT_DEVICE_LIMITS
from hfkernels.onnx._reading import attributes_of, dtype_of
from hfkernels.onnx._shortcuts import transposed_view

_logger = logging.getLogger("hfkernels.onnx")

_OP_ID = "org.hfkernels.Chain"
#: One binding is the result's.
_MAX_INPUTS = DEFAULT_DEVICE_LIMITS["maxStorageBuffersPerShaderStage"] - 1
_MAX_LINKS = 16
#: A product's shader holds up to 128 copies of its epilogue, so a long one takes too long to compile.
_MAX_EPILOGUE_CHARACTERS = 3000
#: A larger tensor is transposed in tiles first, since neighbouring invocations would read far apart.
_MAX_READ_TRANSPOSED = 1 << 18


@dataclass(eq=False)
class Unit:
    """One call of a built-in kernel, which stands for a node or for a group that a rule matched."""

    nodes: set[ir.Node]
    operator: Operator
    #: By port.
    inputs: Mapping[str, ir.Value]
    attrs: Mapping[str, object]
    result: ir.Value

    @property
    def link(self) -> Link | None:
        dtypes = {port: dtype_of(value) or "" for port, value in self.inputs.items()}
        found = chains.link_of(self.operator.contract, dtypes, self.attrs) if all(dtypes.values()) else None
        return found if found and found.dtype == dtype_of(self.result) else None

    @property
    def takes_epilogue(self) -> bool:
        # A tuning file's winners were timed without one.
        is_known = dtype_of(self.result) is not None and self.operator.tuning is None
        return is_known and chains.takes_epilogue(self.operator.contract)


class Chained(NamedTuple):
    """Units of which only the last one's result is read elsewhere."""

    product: Unit | None
    #: Each comes after those that it reads.
    links: list[Unit]
    #: The Transpose nodes that make its operands.
    transposes: frozenset[ir.Node] = frozenset()

    @property
    def units(self) -> list[Unit]:
        return [self.product, *self.links] if self.product else self.links

    @property
    def nodes(self) -> set[ir.Node]:
        return {node for unit in self.units for node in unit.nodes} | self.transposes

    @property
    def operands(self) -> list[ir.Value]:
        made = {unit.result for unit in self.units}
        return list(dict.fromkeys(value for unit in self.links for value in unit.inputs.values() if value not in made))

    @property
    def fits(self) -> bool:
        """Whether one shader can bind and hold all of it."""
        if len(self.links) > _MAX_LINKS:
            return False
        if self.product is None:
            return len(self.operands) <= _MAX_INPUTS
        links = [link for unit in self.links if (link := unit.link)]
        is_short = sum(len(link.wgsl) for link in links) <= _MAX_EPILOGUE_CHARACTERS and links[-1].dtype != "int64"
        return is_short and len(self.operands) + len(self.product.inputs) <= _MAX_INPUTS


def find_chains(
    units: Sequence[Unit], transposes: Collection[ir.Node], is_read_outside: Callable[[ir.Value, set[ir.Node]], bool]
) -> Iterator[Chained]:
    """`units` come in the graph's order. Each chain grows backwards from its result, for as long as it fits."""
    free = {unit.result: unit for unit in units}
    order = {unit: at for at, unit in enumerate(units)}

    def is_closed(group: Chained) -> bool:
        nodes = group.nodes
        inner = [value for node in nodes for value in node.outputs if value is not group.links[-1].result]
        return not any(is_read_outside(value, nodes) for value in inner)

    def larger(group: Chained) -> Iterator[Chained]:
        """With one more unit each. What a product reads must be in memory, so it cannot be a link."""
        makers = sorted(filter(None, map(free.get, group.operands)), key=order.__getitem__, reverse=True)
        for unit in makers:
            if unit.link and not (group.product and unit.result in group.product.inputs.values()):
                yield group._replace(links=sorted([unit, *group.links], key=order.__getitem__))
        if group.product is None:
            yield from (group._replace(product=unit) for unit in makers if unit.takes_epilogue)

    def with_transposes(group: Chained) -> Chained:
        for node in filter(None, (value.producer() for value in group.operands if group.product is None)):
            # What another Transpose reads must be in memory.
            if node in transposes and not any(each in transposes for each in node.successors()):
                grown = group._replace(transposes=group.transposes | {node})
                group = grown if is_closed(grown) else group
        return group

    for last in reversed(units):
        has_maker = any(value in free or value.producer() in transposes for value in last.inputs.values())
        if free.pop(last.result, None) and has_maker and last.link:
            group = Chained(None, [last])
            while grown := next((each for each in larger(group) if each.fits and is_closed(each)), None):
                group = grown
            if (group := with_transposes(group)).nodes != last.nodes:
                for unit in group.units[:-1]:
                    del free[unit.result]
                yield group


class ChainCompute:
    """The computation of a chain, which reads its values by name."""

    def __init__(
        self, group: Chained, name_of: Callable[[ir.Value], str], transposes: Mapping[ir.Node, Compute], device: object
    ) -> None:
        product = group.product
        operands = [product.result, *group.operands] if product else group.operands
        numbers = {value: at for at, value in enumerate([*operands, *(unit.result for unit in group.links)])}
        links = [
            (link, tuple(numbers[unit.inputs[port]] for port, _ in link.ports))
            for unit in group.links
            if (link := unit.link)
        ]
        self._chain = Chain(tuple(dtype_of(value) or "" for value in operands), tuple(links))
        self._operands = list(map(name_of, group.operands))
        #: By the position of an operand, the `perm` of its Transpose node and how that runs by itself.
        self._transposes: dict[int, tuple[Sequence[int] | None, Compute]] = {}
        for at, node in enumerate(value.producer() for value in group.operands):
            if node is not None and node in group.transposes and (source := node.inputs[0]):
                self._operands[at] = name_of(source)
                self._transposes[at] = attributes_of(node).get("perm"), transposes[node]
        self._device, self._tunables = device, group.links[-1].operator.tunables
        self._product = product and product.operator
        self._attrs = product.attrs if product else {}
        self._factors = {port: name_of(value) for port, value in product.inputs.items()} if product else {}
        self.op_id = product.operator.contract.op_id if product else _OP_ID

    def signature(self, read: Sequence[str]) -> Hashable:
        """`read` has the inputs of the chain's nodes."""
        positions = map(read.index, [*self._operands, *self._factors.values()])
        return self._chain, self._product, repr(self._attrs), *self._factors, *positions

    def __call__(self, context: Context, values: Mapping[str, Value]) -> list[Value]:
        operands = [values[name] for name in self._operands]
        factors = {port: values[name] for port, name in self._factors.items()}
        if not all(hasattr(each, "shape") for each in (*operands, *factors.values())):
            raise InputError("an input is not a tensor")
        if self._product:
            try:
                return [self._as_epilogue(self._product, context, factors, operands)]
            except InputError as error:
                _logger.info("a chain runs apart from %s: %s", self.op_id, error)
            operands[:0] = context.call(self._product, Arguments(factors, attrs=self._attrs)).values()
        perms = self._transpose(context, operands)
        shapes = [each.shape for each in operands]
        self._check(shapes)
        operator = _operator(chains.alone, _family(), self._chain).on_device(self._device).bind(self._tunables)
        inputs = {chains.operand_port(at): each for at, each in enumerate(operands)}
        return list(context.call(operator, Arguments(inputs, attrs=chains.outlines(shapes, perms))).values())

    def _transpose(self, context: Context, operands: list[Value]) -> dict[int, Sequence[int]]:
        """Give each transposed operand its new shape. For those whose elements have not moved, return how they must."""
        perms = {}
        for at, (given, compute) in self._transposes.items():
            shape = operands[at].shape
            perm = range(len(shape))[::-1] if given is None else given
            is_small = math.prod(shape) <= _MAX_READ_TRANSPOSED and sorted(perm) == list(range(len(shape)))
            if is_small and transposed_view(operands[at], perm=perm) is None:
                operands[at], perms[at] = operands[at].reshape([shape[axis] for axis in perm]), perm
            else:
                (operands[at],) = compute(context, [operands[at]])
        return perms

    def _as_epilogue(
        self, product: Operator, context: Context, factors: dict[str, Value], operands: list[Value]
    ) -> Value:
        operator = _operator(chains.after, product.contract, self._chain).on_device(self._device).bind(product.tunables)
        inputs = factors | {chains.operand_port(at): each for at, each in enumerate(operands, 1)}
        shapes = [each.shape for each in operands]
        (result,) = context.call(operator, Arguments(inputs, attrs={**self._attrs, **chains.spans(shapes)})).values()
        self._check([result.shape, *shapes])
        return result

    def _check(self, operands: Sequence[Shape]) -> None:
        """Raises unless each link gives the shape that its inputs broadcast to."""
        shapes = list(operands)
        for link, reads in self._chain.links:
            given = [shapes[at] for at in reads]
            shapes.append(_broadcast(given))
            if not link.broadcasts and link.shape(given) != shapes[-1]:
                raise InputError(f"{link.contract.op_id} does not broadcast its inputs")


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"the shapes {', '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


@lru_cache(maxsize=256)
def _operator(compose: Callable[[Contract, Chain], Contract], base: Contract, chain: Chain) -> Operator:
    """Equal chains share their plans, within a model and between models."""
    return Operator(compose(base, chain), None)


@cache
def _family() -> Contract:
    return operator_of(get_local_kernel(builtin_family("chain"))).contract
