"""What goes into the planner and what comes out. Making these needs no device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hfkernels._artifact.includes import SourceLine
from hfkernels._contract.manifest import Access as Access
from hfkernels._dtypes import Layout, TensorType
from hfkernels._errors import InputError
from hfkernels._plan.source_map import SourceMap


class NeedsValues(InputError):
    """An output's shape depends on the contents of the inputs in `ports`: plan again with their `values`."""

    ports: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Capabilities:
    """A device as manifests see it, with every name in the browser's spelling."""

    features: frozenset[str]
    language_features: frozenset[str]
    limits: Mapping[str, int]
    adapter_info: Mapping[str, object]
    #: Why the device lacks float16 and how to get it, where that is known. Only errors show it.
    float16_advice: str = ""


@dataclass(frozen=True, slots=True)
class Request:
    """One call, without the contents of its tensors. Ports go by their manifest names."""

    inputs: Mapping[str, TensorType]
    args: Mapping[str, object] = field(default_factory=dict)
    attrs: Mapping[str, object] = field(default_factory=dict)
    #: Outputs that the caller described; `None` asks for an optional one and leaves it to be inferred.
    outputs: Mapping[str, TensorType | None] = field(default_factory=dict)
    tunables: Mapping[str, object] = field(default_factory=dict)
    variant: str | None = None
    #: `(input, output)` ports that are the very same tensor.
    aliases: frozenset[tuple[str, str]] = frozenset()


class Binding(NamedTuple):
    """One entry of bind group 0."""

    access: Access
    #: The port or intermediate that is bound; empty for a uniform.
    resource: str = ""
    #: Bytes to bind: the tensor's own, padded to a word and to at least one array element.
    size: int = 0
    uniform: bytes = b""
    #: The fields of a uniform that get random bits on every run: each one's name, and its offset in bytes.
    fresh: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Dispatch:
    """One compute pass, fully decided."""

    id: str
    template: str
    #: The source as a browser would get it, before it is rewritten for wgpu.
    wgsl: str
    bindings: tuple[Binding, ...]
    grid: tuple[int, int, int]
    #: False where the sidecar says that the shader sets up its own workgroup memory.
    needs_zeroed_workgroup_memory: bool = True
    source_map: SourceMap | None = field(default=None, compare=False, repr=False)

    def source_line(self, line: int, column: int | None = None) -> SourceLine:
        """The template's file and line that wrote a line of `wgsl`, or one column of it. Both count from 1."""
        found = self.source_map.source_lines(line, column) if self.source_map else []
        return found[0] if found else SourceLine(self.template, line)

    def place(self, line: int) -> str:
        """As `source_line`, for a message. It also names the macros and set-blocks that wrote part of the line."""
        found = self.source_map.source_lines(line) if self.source_map else []
        if not found:
            return f"{self.template}, line {line} as rendered"
        return f"{found[0]} (with text from {'; '.join(map(str, found[1:4]))})" if found[1:] else str(found[0])


@dataclass(frozen=True, slots=True)
class IndexRange:
    """The values that an index input may hold.

    `low`, `high` (inclusive) and `axes` have one item for all entries, or one per position on the last axis.
    """

    port: str
    low: tuple[int, ...]
    high: tuple[int, ...]
    axes: tuple[int | None, ...]
    multiple_of: int = 1
    #: Only this many leading entries, in row-major order, are used; `None` means all.
    count: int | None = None
    #: A pattern that repeats over the entries, and is false for those that are not used. Empty means all are used.
    mask: tuple[bool, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """Everything that one call does on the GPU."""

    variant: str
    #: The supplied ports, in manifest order. An in-place port is in both maps.
    inputs: Mapping[str, Layout]
    outputs: Mapping[str, Layout]
    intermediates: Mapping[str, Layout]
    #: Outputs and intermediates that must start as zeros when the runtime allocates them.
    zeroed: frozenset[str]
    #: Inputs that alias an output and that the passes cannot update in place: they must read a copy.
    copied: frozenset[str]
    #: Passes with an empty grid are left out, and so are those that would copy a tensor onto itself.
    dispatches: tuple[Dispatch, ...]
    index_ranges: tuple[IndexRange, ...] = ()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Explanation:
    """Which variant a call would run and why no other. Printing it shows the passes, grids and WGSL too."""

    #: `None` if no variant fits.
    variant: str | None
    #: For every other variant, why it lost.
    reasons: Mapping[str, str]
    plan: Plan | None
    #: What `HFKERNELS_TUNING` chose for this call, if it decided.
    tuning: str | None = None

    def __repr__(self) -> str:
        lines = [f"variant: {self.variant}" if self.variant else "no variant fits"]
        lines += [f"  tuned: {self.tuning}"] if self.tuning else []
        lines += [f"  not {variant}: {reason}" for variant, reason in self.reasons.items()]
        if plan := self.plan:
            for kind, tensors in (("input", plan.inputs), ("output", plan.outputs), ("scratch", plan.intermediates)):
                lines += [f"{kind} {name}: {layout.dtype} {list(layout.shape)}" for name, layout in tensors.items()]
            for dispatch in plan.dispatches:
                bound = ", ".join(binding.resource or "(uniform)" for binding in dispatch.bindings)
                lines.append(f"pass {dispatch.id}: {dispatch.template}, grid {dispatch.grid}, binds {bound}")
            for wgsl, dispatch in {dispatch.wgsl: dispatch for dispatch in plan.dispatches}.items():
                lines += ["", f"// pass {dispatch.id}: {dispatch.template}", wgsl]
        return "\n".join(lines)
