"""From a contract, a request and a device's capabilities to a plan."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hfkernels._contract import Contract
from hfkernels._contract.recipes import Recipe
from hfkernels._dialect import DialectError, budget
from hfkernels._errors import InputError, KernelError, ManifestError
from hfkernels._plan.call import Call
from hfkernels._plan.early_scope import EarlyScope
from hfkernels._plan.formulas import ExpressionFailed, Scope, derive
from hfkernels._plan.indices import index_ranges
from hfkernels._plan.limits import check_fits
from hfkernels._plan.messages import at_site, explain_name, in_context
from hfkernels._plan.outputs import infer_outputs
from hfkernels._plan.passes import Schedule
from hfkernels._plan.selection import Selection
from hfkernels._plan.shaders import no_float16
from hfkernels._plan.values import Capabilities, Explanation, Plan, Request


def plan_call(
    contract: Contract,
    request: Request,
    capabilities: Capabilities,
    *,
    values: Mapping[str, Any] | None = None,
    rejected: Mapping[str, str] | None = None,
) -> Plan:
    """Decide everything that one call does.

    `values` holds small host inputs as NumPy arrays, for a call that raised `NeedsValues` without them.
    `rejected` maps the id of each variant that did not compile to why.
    """
    with planning(contract):
        call, scope = _prepare(contract, request, capabilities, values)
        selection = Selection(call, scope, rejected or {})
        recipe = selection.choose()
        if recipe is None:
            raise _nothing_fits(call, selection)
        return _plan(call, recipe, scope)


def explain_call(
    contract: Contract, request: Request, capabilities: Capabilities, *, values: Mapping[str, Any] | None = None
) -> Explanation:
    """As `plan_call`, with a reason for each variant that lost. If none fits, that is reported and not raised."""
    with planning(contract):
        call, scope = _prepare(contract, request, capabilities, values)
        selection = Selection(call, scope, {})
        recipe = selection.choose()
        plan = _plan(call, recipe, scope) if recipe else None
        return Explanation(plan.variant if plan else None, selection.reasons(recipe), plan)


@contextmanager
def planning(contract: Contract) -> Iterator[None]:
    """Bounds the work inside, and names the op in its errors."""
    with budget():
        try:
            yield
        except (KernelError, ExpressionFailed) as error:
            if isinstance(error, DialectError) and error.culprit:
                explain_name(error, contract)
            raise in_context(contract.op_id, error) from error.__cause__
        except RecursionError:
            raise ManifestError(f"{contract.op_id}: its derived values are nested past the limit") from None


def _prepare(
    contract: Contract, request: Request, capabilities: Capabilities, values: Mapping[str, Any] | None
) -> tuple[Call, Scope]:
    call = Call(contract, request, capabilities)
    early = EarlyScope(call)
    early.run_checks()
    infer_outputs(call, early, values)
    for name, layout in call.tensors.items():
        check_fits(name, layout, capabilities, "maxBufferSize")
    call.check_aliases()
    return call, derive(contract.manifest.derive, call.scope())


def _plan(call: Call, recipe: Recipe, scope: Scope) -> Plan:
    variant, manifest = recipe.variant, call.contract.manifest
    inputs = {name: call.tensors[name] for name in manifest.inputs if name in call.tensors}
    outputs = {name: call.tensors[name] for name in call.output_names}
    ranges = index_ranges(call, scope)
    if outputs and all(0 in layout.shape for layout in outputs.values()):
        return Plan(variant.id, inputs, outputs, {}, frozenset(), frozenset(), (), ranges)

    try:
        schedule = Schedule(call, recipe, scope)
    except ExpressionFailed as error:
        raise at_site(("variants", variant.id), in_context(f"variant {variant.id}", error)) from error.__cause__
    except KernelError as error:
        at_site(("variants", variant.id), error)
        raise
    for name, layout in schedule.intermediates.items():
        check_fits(name, layout, call.capabilities, "maxBufferSize")
    written_whole = schedule.written.intersection(call.contract.sidecar.writes_whole.get(variant.id, ()))
    written_whole -= {item.id for item in variant.intermediates if item.zero_init}
    zeroed = (outputs.keys() - inputs.keys() | schedule.intermediates.keys()) - written_whole
    shared = {
        source
        for source, target in call.request.aliases
        if source in schedule.bound or inputs[source].stored != outputs[target].stored
    }
    copied = (shared | schedule.written) & (inputs.keys() - outputs.keys())
    dispatches = tuple(schedule.dispatches)
    return Plan(
        variant.id, inputs, outputs, schedule.intermediates, frozenset(zeroed), frozenset(copied), dispatches, ranges
    )


def _nothing_fits(call: Call, selection: Selection) -> KernelError:
    """The error for a call that no variant takes. Lack of float16 or of memory explains more than failed guards do."""
    if call.has_float16 and "shader-f16" not in call.capabilities.features:
        return no_float16(call.capabilities)
    for name, layout in call.tensors.items():
        check_fits(name, layout, call.capabilities, "maxStorageBufferBindingSize")
    tensors = ", ".join(f"{name} {layout.dtype} {list(layout.shape)}" for name, layout in call.tensors.items())
    if (forced := call.request.variant) is not None:
        return InputError(f"the variant {forced} does not fit this call ({tensors}): {selection.reason(forced)}")
    by_reason: dict[str, list[str]] = {}
    for name, reason in selection.reasons(None).items():
        by_reason.setdefault(reason, []).append(name)
    lines = [f"\n  {', '.join(names)}: {reason}" for reason, names in by_reason.items()]
    return InputError(f"no variant fits this call ({tensors}):{''.join(lines)}")
