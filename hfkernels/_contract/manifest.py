"""The form of `manifest.json` under manifestSpec 2.x. These types also give editors their JSON Schema."""

from collections.abc import Container
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, field

Dtype = Literal["float32", "float16", "int32", "uint32", "int16", "int8", "uint8", "bool", "int64"]
DTYPES: tuple[str, ...] = get_args(Dtype)
Access = Literal["read-only-storage", "storage", "uniform"]

Scalar = bool | int | float | str
#: An expression, or the number itself.
Count = int | float | str
#: JSON in which every string is an expression.
Formula = Any
Guards = tuple[str, ...]
Name = Annotated[str, Meta(min_length=1, max_length=256)]


class Node(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """An object in a manifest or a sidecar."""


class Port(Node, frozen=True):
    """An input or output tensor."""

    dtype: Name | None = None
    optional: bool = False
    onnx: str | None = None
    storage: Dtype | None = None
    narrowing: Literal["checked", "saturating"] | None = None
    layout: Literal["packed"] | None = None
    rank: int | str | None = None
    shape: str | list[Count] | None = None
    description: str = ""

    @property
    def variable(self) -> str | None:
        """The type variable that gives this port its dtype, if one does."""
        return None if self.dtype in DTYPES else self.dtype


class Arg(Node, frozen=True):
    """A scalar that is passed beside the tensors."""

    kind: Literal["u32", "i32", "f32", "bool", "string"]
    required: bool = True
    onnx: str | None = None
    one_of: tuple[str, ...] | None = None
    description: str = ""


class Attribute(Node, frozen=True):
    """A setting of the op. Without a default it is absent unless the caller gives it."""

    stated_default: Any = field(default=UNSET, name="default")
    description: str = ""

    @property
    def has_default(self) -> bool:
        """True for a default of null too, which expressions tell from an absent attribute."""
        return self.stated_default is not UNSET

    @property
    def default(self) -> Any:
        return self.stated_default if self.has_default else None


class AttributeConstraint(Node, frozen=True):
    """What a call must give for an attribute."""

    required: bool = False
    values: tuple[Any, ...] | None = None


class Tunable(Node, frozen=True):
    """A knob that callers may override."""

    default: Scalar
    description: str = ""


class Requirements(Node, frozen=True):
    """What a variant needs of the device."""

    features: tuple[str, ...] = ()
    limits: dict[str, int | float] = field(default_factory=dict)
    subgroup_min_size: int | None = None
    subgroup_matrix_configs: tuple[dict[str, Scalar], ...] = ()


class UniformField(Node, frozen=True):
    """One word of a uniform struct."""

    name: Name
    type: Literal["u32", "i32", "f32"]
    value: Count | None = None
    default: Count | None = None
    required: bool | None = None
    internal: bool = False


class BindingEntry(Node, frozen=True):
    """A buffer or a uniform struct that a shader declares."""

    name: Name | None = None
    arg: Name | None = None
    scratch: Name | None = None
    buffer: Access | None = None
    element_type: Name | None = None
    length: Annotated[int, Meta(ge=1)] | Name | None = None
    struct: Annotated[tuple[UniformField, ...], Meta(min_length=1, max_length=1024)] | None = None
    struct_name: Name = "Params"


class Grid(Node, frozen=True):
    """Workgroup counts: `x`, `y` and `z`, or a total that is folded over two of them."""

    x: Count | None = None
    y: Count | None = None
    z: Count | None = None
    workgroups: Count | None = None
    threads: Count | None = None
    workgroup_size: Count | None = None


class ViewAlias(Node, frozen=True):
    """Two bindings between which the pass only copies."""

    input: Name
    output: Name


class Repeat(Node, frozen=True):
    """How often a group of passes runs, and the name of its counter."""

    count: Count
    index: Name = "index"


class Pass(Node, frozen=True):
    """One dispatch of a shader; or, with `repeat` and `passes`, a group that is unrolled."""

    id: Name | None = None
    name: str | None = None
    shader: Name | None = None
    derive: dict[str, Formula] = field(default_factory=dict)
    bindings: Annotated[tuple[Name | BindingEntry, ...], Meta(max_length=64)] = ()
    dispatch: Grid | None = None
    view_alias: Annotated[tuple[ViewAlias, ...], Meta(max_length=64)] = ()
    submit_after: bool = False
    profile: Any = None
    subgroup_collectives_width: int | str | None = None
    repeat: Repeat | None = None
    passes: tuple["Pass", ...] = ()


class Intermediate(Node, frozen=True):
    """A scratch tensor that lives for one call."""

    id: Name
    dtype: Literal["float32", "float16", "int32", "uint32", "int16", "int8", "uint8", "bool"]
    shape: Count | list[Count]
    zero_init: bool = False


class Variant(Node, frozen=True):
    """One way to compute the op, and when it applies."""

    passes: Annotated[tuple[Pass, ...], Meta(min_length=1)]
    id: Annotated[str, Meta(max_length=256)] = ""
    priority: int | float = 0
    when: Guards = ()
    demote_when: Guards = ()
    superseded_by: tuple[str, ...] = ()
    requires: Requirements = field(default_factory=Requirements)
    tunables: dict[str, Tunable] = field(default_factory=dict)
    derive: dict[str, Formula] = field(default_factory=dict)
    intermediates: Annotated[tuple[Intermediate, ...], Meta(max_length=256)] = ()
    description: str = ""


class Manifest(Node, frozen=True):
    """An op's interface, and the variants that implement it."""

    name: Name
    inputs: Annotated[dict[str, Port], Meta(max_length=256)]
    outputs: Annotated[dict[str, Port], Meta(min_length=1, max_length=256)]
    variants: Annotated[tuple[Variant, ...], Meta(min_length=1, max_length=2048)]
    domain: Name = "ai.onnx"
    since_version: int | None = None
    conformance: str | None = None
    args: Annotated[dict[str, Arg], Meta(max_length=256)] = field(default_factory=dict)
    attributes: Annotated[dict[str, Attribute], Meta(max_length=256)] = field(default_factory=dict)
    attribute_constraints: dict[str, AttributeConstraint] = field(default_factory=dict)
    type_constraints: dict[str, Annotated[tuple[Dtype, ...], Meta(min_length=1, max_length=32)]] = field(
        default_factory=dict
    )
    tunables: dict[str, Tunable] = field(default_factory=dict)
    derive: dict[str, Formula] = field(default_factory=dict)
    when: Guards = ()
    requires: Requirements = field(default_factory=Requirements)
    bindings: dict[str, BindingEntry] = field(default_factory=dict)
    description: str = ""
    onnx: Any = None
    schema: str | None = field(default=None, name="$schema")

    @property
    def type_variables(self) -> set[str]:
        """Those that a port uses."""
        return {port.variable for port in (self.inputs | self.outputs).values() if port.variable}

    def output_names(self, inputs: Container[str], asked: Container[str]) -> list[str]:
        """The outputs of a call that gives these inputs, and asks for these optional outputs."""
        return [
            name
            for name, port in self.outputs.items()
            if (name in inputs if name in self.inputs else name in asked or not port.optional)
        ]

    def is_ambiguous(self, name: str) -> bool:
        """Whether it names an attribute and also an input or arg, and so cannot be a keyword of a call."""
        return name in self.attributes and (name in self.inputs or name in self.args)
