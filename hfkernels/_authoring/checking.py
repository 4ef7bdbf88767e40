"""Finds all that is wrong with a kernel, short of running it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hfkernels._artifact import MANIFEST, SIDECAR
from hfkernels._authoring import check_manifest
from hfkernels._authoring.cases import BENCH, TESTS, Case, parse_cases
from hfkernels._authoring.check_files import Draft, read_draft
from hfkernels._authoring.check_templates import shader_problems, template_problems
from hfkernels._authoring.locating import Located
from hfkernels._authoring.problems import Problem, Severity, problems_in
from hfkernels._authoring.progress import Progress, silent, tracked
from hfkernels._authoring.reach import EVERY_VARIANT, GENEROUS_DEVICE, Refusal
from hfkernels._contract import Contract, Manifest, Sidecar, load_contract, rules
from hfkernels._contract.documents import convert, parse_json
from hfkernels._errors import DeviceError, KernelError, ManifestError
from hfkernels._gpu import open_device

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device


@dataclass(slots=True)
class Report:
    problems: list[Problem] = field(default_factory=list)
    #: What compiled the shaders; None if nothing did.
    device: str | None = None
    shaders: int = 0
    #: How many cases reach each variant.
    variants: dict[str, int] = field(default_factory=dict)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


def check_kernel(located: Located, device: object = None, progress: Progress = silent) -> Report:
    """Without any adapter, shaders are rendered and read but not compiled, and a warning says so."""
    draft = read_draft(located)
    report = Report(draft.problems)
    if MANIFEST in draft.files:
        report.problems += _contract_problems(draft)
    cases = {file: _read_cases(draft, file, report) for file in (TESTS, BENCH)}
    has_errors = bool(report.errors)
    try:
        # The real loader has the last word, so that what passes here always loads.
        contract = load_contract(draft.files, draft.manifest_spec) if has_errors else located.contract
    except KernelError as error:
        report.problems += [] if has_errors else problems_in(MANIFEST, error)
    else:
        _Calls(contract, _device(device, report), report).check(cases, progress)
    report.problems = sorted(dict.fromkeys(report.problems), key=lambda problem: problem.severity)
    return report


def _contract_problems(draft: Draft) -> Iterator[Problem]:
    is_current = draft.manifest_spec.startswith("2.")
    try:
        if not is_current:
            manifest = load_contract(draft.files, draft.manifest_spec).manifest
        elif faults := list(check_manifest.form_problems(document := parse_json(MANIFEST, draft.files[MANIFEST]))):
            yield from faults
            return
        else:
            manifest = convert(MANIFEST, document, Manifest)
    except ManifestError as error:
        yield from problems_in(MANIFEST, error)
        return
    named = (replace(each, id=each.id or f"variant_{at}") for at, each in enumerate(manifest.variants))
    manifest = replace(manifest, variants=tuple(named))
    if is_current:
        yield from check_manifest.rule_problems(manifest)
        yield from check_manifest.expression_problems(manifest)
    steps = (item for variant in manifest.variants for _, item in check_manifest.passes_of(variant.passes))
    shaders = list(dict.fromkeys(item.shader for item in steps if item.shader))
    yield from template_problems(draft, shaders)
    if SIDECAR in draft.files:
        try:
            sidecar = convert(SIDECAR, parse_json(SIDECAR, draft.files[SIDECAR]), Sidecar)
        except ManifestError as error:
            yield from problems_in(SIDECAR, error)
            return
        yield from (Problem(SIDECAR, "", problem) for problem in rules.sidecar_problems(sidecar, manifest, shaders))
        yield from check_manifest.sidecar_expression_problems(sidecar, manifest)


def _read_cases(draft: Draft, file: str, report: Report) -> list[Case]:
    if file not in draft.files:
        return []
    try:
        parsed = parse_cases(draft.files[file], file)
    except ManifestError as error:
        report.problems += problems_in(file, error)
        return []
    report.problems += [Problem(file, f"case {name!r}", fault) for name, fault in parsed.faults]
    names = Counter(case.name for case in parsed.cases)
    for case in parsed.cases:
        place = f"case {case.name!r}"
        if names[case.name] > 1:
            report.problems.append(Problem(file, place, "several cases have this name", "warning"))
        if unknown := case.unknown_generator:
            report.problems.append(Problem(file, place, f"{unknown!r} is no known generator: skipped", "warning"))
        values = [metric.value for metric in case.bench.metrics]
        report.problems += check_manifest.formula_problems(file, f"{place}, metrics", values)
    return parsed.cases


def _device(spec: object, report: Report) -> "Device | None":
    try:
        device = open_device(spec)
    except DeviceError as error:
        if spec is not None:
            raise
        report.problems.append(Problem("shaders", "", f"none was compiled, since {error}", "warning"))
        return None
    report.device = device.name
    return device


class _Calls:
    """Plans each case on each variant that it reaches, and compiles the shaders."""

    def __init__(self, contract: Contract, device: "Device | None", report: Report) -> None:
        self._contract, self._device, self._report = contract, device, report
        self._seen: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._reported = {problem.message for problem in report.problems}
        report.variants = dict.fromkeys(contract.recipes, 0)

    def check(self, cases: dict[str, list[Case]], progress: Progress) -> None:
        for file, listed in cases.items():
            for case in tracked("checking", listed, progress):
                self._check_case(file, case)
        self._report.shaders = len(self._seen)
        if self._report.errors and not any(self._report.variants.values()):
            return
        for variant in (variant for variant, count in self._report.variants.items() if not count):
            why = f". In {self._reasons[variant]}" if variant in self._reasons else ""
            message = f"no case reaches it, so its shaders are unchecked{why}"
            self._report.problems.append(Problem(MANIFEST, f"variant {variant!r}", message, "warning"))

    def _check_case(self, file: str, case: Case) -> None:
        capabilities = self._device.capabilities if self._device else GENEROUS_DEVICE
        reach = EVERY_VARIANT.reach(self._contract, case, capabilities)
        self._reasons = {name: f"case {case.name!r}, {why}" for name, why in reach.reasons.items()} | self._reasons
        for variant, plan in reach.plans.items():
            if isinstance(plan, Refusal):
                severity: Severity = "warning" if plan.is_device_limit else "error"
                self._add(Problem(file, f"case {case.name!r}", plan.reason, severity))
                continue
            self._report.variants[plan.variant] += bool(plan.dispatches)
            for dispatch in plan.dispatches:
                if dispatch.wgsl not in self._seen:
                    self._seen.add(dispatch.wgsl)
                    for place, message in shader_problems(dispatch, self._device):
                        where = f"{place} for case {case.name!r}, variant {variant!r}, pass {dispatch.id!r}"
                        self._add(Problem(dispatch.template, where, message))

    def _add(self, problem: Problem) -> None:
        """One fault usually shows in many cases, and a fault that was found in the text shows again in calls."""
        if not any(problem.message.endswith(message) for message in self._reported):
            self._reported.add(problem.message)
            self._report.problems.append(problem)
