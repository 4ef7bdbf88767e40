"""Contracts that apply several elementwise kernels at once: by themselves, or to each result of a product.

A kernel joins a chain as a *link*: the function that its own shader calls for each element. The chain reaches the
template of the kernel that carries it as the value `linked`, so it is never read as a template itself.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as changed
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from msgspec.structs import replace

from hfkernels._contract import Contract
from hfkernels._contract.manifest import Attribute, BindingEntry, Manifest, Pass, Port, UniformField
from hfkernels._contract.recipes import make_recipe
from hfkernels._dtypes import STORED, Shape, TensorType
from hfkernels._errors import InputError
from hfkernels._plan.call import WGSL_ELEMENTS
from hfkernels._plan.planner import plan_call
from hfkernels._plan.shaders import template_of
from hfkernels._plan.values import Capabilities, Plan, Request

#: The templates that only call one function for each element, and its name.
_CALLEES = {"elementwise.wgsl.jinja": "apply", "variadic.wgsl.jinja": "fold"}
#: The extents of so many last axes are uniforms.
_UNIFORM_AXES = 8
_ANY_DEVICE = Capabilities(frozenset({"shader-f16"}), frozenset(), {}, {})
#: A compiler must not simplify across links, where `(a + b) - b` would lose its rounding and `a - a` its NaN. So floats
#: pass through an exclusive or with a uniform, of which only the host knows that it is 0.
_ZEROS = BindingEntry(
    name="zeros", struct=(UniformField("a", "u32", 0), UniformField("b", "u32", 0)), struct_name="Zeros"
)


class Link(NamedTuple):
    """One elementwise kernel, for given dtypes and attributes."""

    contract: Contract
    #: As JSON.
    attrs: str
    #: The dtype of each input port, in the order of the function's parameters.
    ports: tuple[tuple[str, str], ...]
    dtype: str
    function: str
    wgsl: str
    #: If not, the kernel has rules of its own for the shapes of its inputs.
    broadcasts: bool

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        """That of its result. It raises the kernel's own error if the kernel refuses the inputs."""
        (result,) = _planned(self.contract, self.attrs, self.ports, inputs).outputs.values()
        return result.shape


class Chain(NamedTuple):
    """Its values are numbered: first the operands, then each link's result. The last is the chain's own."""

    dtypes: tuple[str, ...]
    #: Each link, and the values that it reads.
    links: tuple[tuple[Link, tuple[int, ...]], ...]

    @property
    def dtype(self) -> str:
        return self.links[-1][0].dtype


def link_of(contract: Contract, dtypes: Mapping[str, str], attrs: Mapping[str, Any]) -> Link | None:
    """None unless the call is one function of one element of each input."""
    if not any(name in contract.templates for name in _CALLEES):
        return None
    return _link(contract, json.dumps(attrs), tuple(dtypes.items()))


@lru_cache(maxsize=512)
def _link(contract: Contract, attrs: str, ports: tuple[tuple[str, str], ...]) -> Link | None:
    from hfkernels._wgsl.extraction import extract  # Imported late, to keep `import hfkernels` quick.

    try:
        plan = _planned(contract, attrs, ports, [(1,)] * len(ports))
    except InputError:
        return None
    layouts = [*plan.inputs.values(), *plan.outputs.values()]
    is_plain = all(each.stored == STORED[each.dtype] for each in layouts) and len(layouts) == len(ports) + 1
    if not is_plain or len(plan.dispatches) != 1 or (dispatch := plan.dispatches[0]).template not in _CALLEES:
        return None
    uniform = b"".join(binding.uniform for binding in dispatch.bindings)
    suffix = "_" + hashlib.sha256(dispatch.wgsl.encode() + uniform).hexdigest()[:12]
    found = extract(dispatch.wgsl, _CALLEES[dispatch.template], uniform, suffix)
    read = [binding.resource for binding in dispatch.bindings if binding.access == "read-only-storage"]
    ordered = tuple((port, plan.inputs[port].dtype) for port in read)
    if found is None or found.parameters != len(ports) or set(ordered) != set(ports):
        return None
    return Link(
        contract, attrs, ordered, layouts[-1].dtype, found.name, found.text, _broadcasts(contract, attrs, ports)
    )


def _broadcasts(contract: Contract, attrs: str, ports: Sequence[tuple[str, str]]) -> bool:
    """Whether the kernel takes inputs that each have an axis of their own."""
    try:
        return len(ports) == 1 or bool(_planned(contract, attrs, ports, [(2, *[1] * at) for at in range(len(ports))]))
    except InputError:
        return False


def _planned(contract: Contract, attrs: str, ports: Sequence[tuple[str, str]], shapes: Sequence[Shape]) -> Plan:
    inputs = {port: TensorType(shape, dtype) for (port, dtype), shape in zip(ports, shapes, strict=True)}
    return plan_call(contract, Request(inputs, attrs=json.loads(attrs)), _ANY_DEVICE)


def takes_epilogue(contract: Contract) -> bool:
    """Whether the kernel can pass each element of its result through a chain, before it stores it."""
    marked = [name for name, text in contract.templates.items() if "linked" in text]
    return len(contract.manifest.outputs) == 1 and any("linked" in template_of(contract, name).names for name in marked)


def operand_port(position: int) -> str:
    return f"operand{position}"


def alone(base: Contract, chain: Chain) -> Contract:
    """The family `chain` with a port for each operand. A call needs `outlines`."""
    manifest, ports = base.manifest, list(map(operand_port, range(len(chain.dtypes))))
    derive = {"resultShape": reduce(lambda shape, port: f"broadcastShape({shape}, shapes.{port})", ports, "[]")}
    derive |= {name: formula for name, formula in manifest.derive.items() if name not in ("resultShape", "operands")}
    operands = []
    for at, (port, element) in enumerate(zip(ports, map(_element, chain.dtypes), strict=True)):
        outline, order = f"attrs.outlines[{at}]", f"attrs.orders[{at}]"
        has_quads = f"width == 4 and not {order} and numel(shapes.{port}[-quadAxes:]) == quadSpan"
        derive[f"{port}Unit"] = f"'vec4<{element}>' if {has_quads} else '{element}'"
        operands.append({"name": f"'{port}'", "outline": outline, "order": order, "unit": f"{port}Unit"})
    variables = {f"T{at}": (dtype,) for at, dtype in enumerate(chain.dtypes)}
    manifest = replace(
        manifest,
        inputs={port: Port(variable) for port, variable in zip(ports, variables, strict=True)},
        type_constraints=variables | {"U": (chain.dtype,)},
        attributes={"outlines": Attribute(), "orders": Attribute()},
        derive=derive | {"operands": operands},
    )
    return _carrying(base, manifest, chain, [BindingEntry(port, element_type=f"${port}Unit") for port in ports])


def outlines(shapes: Sequence[Shape], perms: Mapping[int, Sequence[int]]) -> dict[str, Any]:
    """The attributes that say which axes of each operand are longer than 1, and in what order they lie in memory.

    An operand in `perms` has the shape of its transpose, and its own elements.
    """
    rank = max(_UNIFORM_AXES, *map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    orders: list[list[int] | None] = [None] * len(shapes)
    for at, perm in perms.items():
        axes = (rank - len(perm) + perm.index(stored) for stored in range(len(perm)))
        orders[at] = [axis for axis in axes if padded[at][axis] != 1]
    outlined = [[*each[:-_UNIFORM_AXES], *(min(n or 1, 2) for n in each[-_UNIFORM_AXES:])] for each in padded]
    return {"outlines": outlined, "orders": orders}


def after(product: Contract, chain: Chain) -> Contract:
    """The kernel with the chain as its epilogue, and its own result as operand 0. A call needs `spans`.

    Each other operand must have the result's extents on one run of axes, and 1 on the rest.
    """
    manifest, ports = product.manifest, list(map(operand_port, range(1, len(chain.dtypes))))
    ((output, described),) = manifest.outputs.items()
    result = f"shapes.{output}"
    guards, fields, offsets = [], [], []
    for at, port in enumerate(ports):
        size = f"numel(shapes.{port})"
        reach, inner = (f"numel(suffix({result}, ranks.{output} - attrs.spans[{at}][{end}]))" for end in (0, 1))
        guards += [f"broadcastable(shapes.{port}, {result})", f"{size} * {inner} == {reach}"]
        fields += [UniformField(f"{port}_size", "u32", size), UniformField(f"{port}_inner", "u32", inner)]
        along = f"('at / spans.{port}_inner' if attrs.spans[{at}][1] else 'at') ~ ' % spans.{port}_size'"
        offsets.append(f"'{port}[' ~ ('0' if {size} == 1 else 'at' if {size} == numel({result}) else {along}) ~ ']'")
    derive = {"yElement": f"'{_element(chain.dtype)}'", "productElement": f"'{_element(chain.dtypes[0])}'"}
    manifest = replace(
        manifest,
        inputs=manifest.inputs | {port: Port(dtype) for port, dtype in zip(ports, chain.dtypes[1:], strict=True)},
        outputs={output: replace(described, dtype=chain.dtype)},
        attributes=manifest.attributes | {"spans": Attribute()},
        derive=manifest.derive | derive | {"linkedOperands": offsets},
        when=(*guards, *manifest.when),
    )
    spans = [BindingEntry("spans", struct=tuple(fields), struct_name="Spans")] if fields else []
    return _carrying(product, manifest, chain, [*map(BindingEntry, ports), *spans])


def spans(shapes: Sequence[Shape]) -> dict[str, Any]:
    """The attribute that says where the longer axes of each operand start and end, counted from the last axis."""
    longer = [[len(shape) - axis for axis, extent in enumerate(shape) if extent != 1] for shape in shapes]
    return {"spans": [[axes[0], axes[-1] - 1] if axes else [0, 0] for axes in longer]}


def _carrying(contract: Contract, manifest: Manifest, chain: Chain, added: Sequence[BindingEntry]) -> Contract:
    """The contract with the chain's text, and with more bindings in each pass that writes the result."""

    def writes_result(entry: str | BindingEntry) -> bool:
        found = manifest.bindings.get(entry, BindingEntry(entry)) if isinstance(entry, str) else entry
        return (found.arg or found.name or entry) in manifest.outputs

    def extended(step: Pass) -> Pass:
        bindings = (*step.bindings, *added, _ZEROS) if any(map(writes_result, step.bindings)) else step.bindings
        return replace(step, bindings=bindings, passes=tuple(map(extended, step.passes)))

    variants = [
        replace(each.variant, passes=tuple(map(extended, each.variant.passes))) for each in contract.recipes.values()
    ]
    manifest = replace(
        manifest,
        attributes=manifest.attributes | {"linked": Attribute("\n".join(_lines(chain)))},
        derive=manifest.derive | {"linked": "attrs.linked"},
        variants=tuple(variants),
    )
    uniforms: dict[str, Any] = {}
    return changed(contract, manifest=manifest, recipes={v.id: make_recipe(manifest, v, uniforms) for v in variants})


def _lines(chain: Chain) -> Iterator[str]:
    """The WGSL of `fn chain`, which takes one element of each operand."""
    yield from dict.fromkeys(link.wgsl for link, _ in chain.links)
    dtypes = [*chain.dtypes, *(link.dtype for link, _ in chain.links)]
    parameters = ", ".join(f"v{at}: {_element(dtype)}" for at, dtype in enumerate(chain.dtypes))
    yield f"fn chain({parameters}) -> {_element(chain.dtype)} {{"
    for number, (link, reads) in enumerate(chain.links, len(chain.dtypes)):
        arguments = [
            _sealed(f"v{value}", dtypes[value], "ab"[at % 2])
            if value >= len(chain.dtypes) or value in reads[:at]
            else f"v{value}"
            for at, value in enumerate(reads)
        ]
        yield f"  let v{number} = {link.function}({', '.join(arguments)});"
    yield f"  return v{len(dtypes) - 1};\n}}"


def _sealed(value: str, dtype: str, zero: str) -> str:
    is_float = dtype in ("float16", "float32")
    return f"{_element(dtype)}(bitcast<f32>(bitcast<u32>(f32({value})) ^ zeros.{zero}))" if is_float else value


def _element(dtype: str) -> str:
    return WGSL_ELEMENTS[STORED[dtype]]
