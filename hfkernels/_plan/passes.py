"""Turning the chosen variant's passes into dispatches: repeat groups are unrolled, and shaders rendered."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from hfkernels._contract.recipes import Recipe, RepeatGroup, ShaderPass, Uniform
from hfkernels._dtypes import STORED, Layout
from hfkernels._errors import DeviceError, InputError, KernelError, ManifestError
from hfkernels._plan import limits
from hfkernels._plan.bindings import bind, rebind
from hfkernels._plan.call import Call
from hfkernels._plan.formulas import ExpressionFailed, Scope, derive, evaluate_counts, leaves, names_in
from hfkernels._plan.messages import at_site, from_formula, in_context, show
from hfkernels._plan.shaders import render, source_map, template_of
from hfkernels._plan.source_map import SourceMap
from hfkernels._plan.values import Binding, Dispatch

#: Planning is limited to `MAX_PASS_WORK` units of work. One unit is copying this many scope entries, reusing this many
#: bindings and uniform fields from an earlier round, or hashing this many bytes to find a shader in the cache.
_ITEMS_PER_UNIT = 32
_KEPT_PER_UNIT = 4
_BYTES_PER_UNIT = 256


class _Changes(NamedTuple):
    """The parts of a pass that depend on a repeat group's counters. The rest is reused from the previous round."""

    grid: bool
    #: The template's text, or the type or length of a binding that it declares.
    shader: bool
    #: By the position of a uniform among the bindings, the positions of its fields that change.
    fields: dict[int, list[int]]


class Schedule:
    """The dispatches of one call, and the resources that they touch."""

    def __init__(self, call: Call, recipe: Recipe, scope: Scope) -> None:
        variant = recipe.variant
        self._call = call
        self._work = 0
        self._shaders: set[str] = set()
        self._source_maps: dict[tuple[str, str], SourceMap] = {}
        self._wgsl_characters = 0
        self._earlier: dict[ShaderPass, Dispatch] = {}
        self._changes: dict[ShaderPass, _Changes] = {}
        self.dispatches: list[Dispatch] = []
        self.bound: set[str] = set()
        self.written: set[str] = set()

        tunables = {
            name: tunable.default for name, tunable in (call.contract.manifest.tunables | variant.tunables).items()
        }
        scope = derive(variant.derive, scope | {"tunables": tunables | call.tunables})
        scratch = {
            item.id: _scratch(item.id, evaluate_counts(item.shape, scope), item.dtype) for item in variant.intermediates
        }
        self._tensors = call.tensors | scratch
        # Unrolling comes first, so that a variant of too many passes is refused before any is rendered.
        self._iterations = 0
        runs = list(self._unroll(recipe.body, scope.copy(), {}))
        scope = call.element_types() | scope
        for step, counters in runs:
            try:
                self._add(step, derive(step.derive, scope | {"repeat": counters}))
            except (KernelError, ExpressionFailed) as error:
                placed = in_context(f"variant {variant.id}, pass {step.id}", error)
                raise at_site(("variants", variant.id, "passes", step.id), placed) from error.__cause__
        self.intermediates = {name: layout for name, layout in scratch.items() if name in self.bound}
        if (total := sum(map(limits.byte_size, self.intermediates.values()))) > limits.MAX_SCRATCH_BYTES:
            raise InputError(f"its scratch tensors take {total:,} bytes; the limit is {limits.MAX_SCRATCH_BYTES:,}")

    def _unroll(
        self, body: tuple[ShaderPass | RepeatGroup, ...], scope: Scope, counters: Mapping[str, int]
    ) -> Iterator[tuple[ShaderPass, Mapping[str, int]]]:
        for item in body:
            if isinstance(item, ShaderPass):
                self._iterations += 1
                if self._iterations > limits.MAX_PASSES:
                    raise ManifestError(f"the variant unrolls to more than the limit of {limits.MAX_PASSES:,} passes")
                self._charge(_weight(item) + len(scope) // _ITEMS_PER_UNIT)
                yield item, counters
                continue
            scope["repeat"] = counters
            count, index = evaluate_counts(item.repeat.count, scope), item.repeat.index
            if count.__class__ is not int or not 0 <= count <= limits.MAX_REPEAT:
                raise InputError(
                    f"{item.id} would repeat {show(count)} times; the limits are 0 and {limits.MAX_REPEAT:,}"
                )
            self._charge(4 * (count + 1))
            for at in range(count):
                inner = {**counters, index: at, f"{index}_count": count, "index": at, "count": count}
                yield from self._unroll(item.body, scope, inner)

    def _charge(self, work: int) -> None:
        self._work += work
        if self._work > limits.MAX_PASS_WORK:
            raise ManifestError(f"the unrolled passes hold more than the limit of {limits.MAX_PASS_WORK:,} values")

    def _add(self, step: ShaderPass, scope: Scope) -> None:
        call = self._call
        is_needless_copy = step.copies and all(
            (source, target) in call.request.aliases
            and target not in self.written
            and call.tensors[source].stored == call.tensors[target].stored
            for source, target in step.copies
        )
        if is_needless_copy:
            return
        earlier = self._earlier.get(step)
        grid = earlier.grid if earlier and not self._changes_of(step).grid else self._grid(step, scope)
        if 0 in grid:
            return
        if earlier and not (changes := self._changes_of(step)).shader:
            self._charge(sum(map(len, changes.fields.values())))
            bindings, wgsl = rebind(step, earlier.bindings, changes.fields, call, scope), earlier.wgsl
        else:
            bindings, wgsl = self._bind_and_render(step, scope)
        needs_zeroing = step.shader not in call.contract.sidecar.own_workgroup_memory
        sources = self._source_maps[step.shader, wgsl]
        self._earlier[step] = Dispatch(step.id, step.shader, wgsl, bindings, grid, needs_zeroing, sources)
        self.dispatches.append(self._earlier[step])

    def _changes_of(self, step: ShaderPass) -> _Changes:
        if step not in self._changes:
            template = template_of(self._call.contract, step.shader)
            self._changes[step] = _find_changes(step, template.names)
        return self._changes[step]

    def _bind_and_render(self, step: ShaderPass, scope: Scope) -> tuple[tuple[Binding, ...], str]:
        call = self._call
        self._charge(_entries(step))
        bindings, declarations = bind(step, call, self._tensors, scope)
        wgsl = render(step.shader, declarations, call, scope, lambda size: self._charge(size // _BYTES_PER_UNIT))
        self._count_shader(wgsl)
        if (step.shader, wgsl) not in self._source_maps:
            self._source_maps[step.shader, wgsl] = source_map(step.shader, declarations, call, scope, wgsl)
        for buffer in step.buffers:
            self.bound.add(buffer.resource)
            if buffer.access == "storage":
                self.written.add(buffer.resource)
        return bindings, wgsl

    def _grid(self, step: ShaderPass, scope: Scope) -> tuple[int, int, int]:
        x, y, z = counts = evaluate_counts(list(step.grid), scope)
        for axis, count in enumerate(counts):
            if count.__class__ is not int or count < 0:
                problem = f"the grid comes to {show(counts)}; workgroup counts must be whole and not negative"
                raise from_formula(step.grid[axis], InputError(problem))
        limit = limits.device_limit(self._call.capabilities, "maxComputeWorkgroupsPerDimension")
        if max(counts) > limit:
            raise DeviceError(f"the grid comes to {counts}, and maxComputeWorkgroupsPerDimension is {limit:,}")
        return x, y, z

    def _count_shader(self, wgsl: str) -> None:
        if wgsl not in self._shaders:
            self._shaders.add(wgsl)
            self._wgsl_characters += len(wgsl)
            if len(self._shaders) > limits.MAX_SHADERS or self._wgsl_characters > limits.MAX_WGSL_CHARACTERS:
                raise ManifestError(
                    f"one call's WGSL is over the limit of {limits.MAX_SHADERS:,} different shaders "
                    f"or {limits.MAX_WGSL_CHARACTERS:,} characters"
                )


def _scratch(name: str, shape: object, dtype: str) -> Layout:
    return Layout(limits.shape_within_limits(name, shape if isinstance(shape, list) else [shape]), dtype, STORED[dtype])


def _entries(step: ShaderPass) -> int:
    return len(step.bindings) + sum(len(binding.fields) for binding in step.bindings if isinstance(binding, Uniform))


@lru_cache(maxsize=1024)
def _weight(step: ShaderPass) -> int:
    """The units of work in one round of a pass, if it reuses the previous round's bindings and shader."""
    return _entries(step) // _KEPT_PER_UNIT + sum(1 for _ in leaves(step.derive))


def _find_changes(step: ShaderPass, template_names: Collection[str]) -> _Changes:
    varying = {"repeat"}
    for name, formula in step.derive.items():
        if varying & names_in(formula):
            varying |= {name, "derive"}
    references = {part for buffer in step.buffers for part in (buffer.element_type, buffer.length)}
    fields = {
        index: [at for at, field in enumerate(entry.fields) if varying & names_in([field.value, field.default])]
        for index, entry in enumerate(step.bindings)
        if isinstance(entry, Uniform)
    }
    return _Changes(
        grid=bool(varying & names_in(list(step.grid))),
        shader=any(name in template_names or f"${name}" in references for name in varying),
        fields={index: positions for index, positions in fields.items() if positions},
    )
