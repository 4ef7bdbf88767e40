"""Expressions that must be evaluated before the outputs are known: a sidecar's checks, and output shapes."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from hfkernels._contract import Contract
from hfkernels._contract.manifest import Formula
from hfkernels._contract.sidecar import Check, OutputRule
from hfkernels._dialect import UnknownNameError, is_truthy
from hfkernels._dtypes import CARRIERS
from hfkernels._errors import InputError
from hfkernels._plan.adaptation import wrong_dtype
from hfkernels._plan.arguments import plain
from hfkernels._plan.call import Call
from hfkernels._plan.formulas import ExpressionFailed, Scope, evaluate, evaluate_counts, names_in
from hfkernels._plan.limits import MAX_RANK
from hfkernels._plan.messages import clipped, show


class EarlyScope:
    """The scope before outputs are inferred. It has only those of the manifest's derives that are needed by then."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._scope = call.scope()
        self._failures: dict[str, ExpressionFailed] = {}
        derived = self._scope["derive"]
        for name, formula in _reached_derives(call.contract).items():
            try:
                self._scope[name] = derived[name] = self.evaluate(formula)
            except ExpressionFailed as failure:
                self._failures[name] = failure

    def shape(self, formula: Formula) -> Any:
        return self.evaluate(formula, evaluate_counts)

    def evaluate(self, formula: Formula, by: Callable[[Formula, Scope], Any] = evaluate) -> Any:
        """Evaluate a formula. If it reads a derive that failed, raise that derive's error."""
        try:
            return by(formula, self._scope)
        except UnknownNameError:
            names = names_in(formula)
            for name, failure in self._failures.items():
                if name in names:
                    raise failure from None
            raise

    def run_checks(self) -> None:
        contract = self._call.contract
        for variable, condition in contract.sidecar.moved.items():
            name = self._call.first_ports.get(variable)
            if name and (dtype := self._call.tensors[name].dtype) in CARRIERS and not self._holds(condition):
                kind = "input" if name in contract.manifest.inputs else "output"
                raise wrong_dtype(kind, name, dtype, contract.allowed_dtypes(name), " with these attributes")
        self._check(of_contents=False)

    def read(self, arrays: Mapping[str, Any]) -> None:
        """Put the contents of the sidecar's `reads` in scope, and run the checks that waited for them."""
        self._scope["contents"] = {name: plain(f"input {name!r}", array.ravel()) for name, array in arrays.items()}
        self._check(of_contents=True)

    def shape_by_rule(self, rule: OutputRule) -> Any:
        if rule.rank is None:
            return self.shape(rule.shape)
        rank = self.shape(rule.rank)
        if rank.__class__ is not int or not 0 <= rank <= MAX_RANK:
            raise InputError(f"an output would have rank {show(rank)}; the limit is {MAX_RANK}")
        extents, outer = [], self._scope
        for axis in range(rank):
            self._scope = outer | {"outputAxis": axis}
            for name, formula in rule.derive.items():
                self._scope[name] = self.evaluate(formula)
            self._require(rule.checks)
            extents.append(self.shape(rule.extent))
        self._scope = outer
        return extents

    def _check(self, *, of_contents: bool) -> None:
        sidecar = self._call.contract.sidecar
        checks = sidecar.checks
        if sidecar.reads:
            checks = tuple(check for check in checks if ("contents" in names_in(check.require)) == of_contents)
        self._require(checks)

    def _require(self, checks: Iterable[Check]) -> None:
        for check in checks:
            if not self._holds(check.require):
                message = self.evaluate(check.message)
                raise InputError(clipped(message) if isinstance(message, str) else show(message))

    def _holds(self, condition: Formula) -> bool:
        try:
            return is_truthy(self.evaluate(condition))
        except ExpressionFailed:
            return False


@lru_cache(maxsize=256)
def _reached_derives(contract: Contract) -> dict[str, Formula]:
    manifest, sidecar = contract.manifest, contract.sidecar
    shapes = [port.shape for port in manifest.outputs.values()]
    rules = msgspec.json.decode(msgspec.json.encode(sidecar.outputs))
    wanted = names_in([shapes, rules, sidecar.moved, [[check.require, check.message] for check in sidecar.checks]])
    # A derive sees only earlier ones, so one pass from last to first finds all that are needed.
    reached = set()
    for name, formula in reversed(manifest.derive.items()):
        if name in wanted or "derive" in wanted:
            reached.add(name)
            wanted |= names_in(formula)
    return {name: formula for name, formula in manifest.derive.items() if name in reached}
