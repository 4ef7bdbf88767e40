"""Plans for calls that differ only in some integers, without planning each.

The planner runs once more with symbols in place of the integers that vary. Its ledger then holds all that depends on
them: the arithmetic, and the outcome of each test. For new integers, the same outcomes mean the same plan with new
numbers in it. A step with another outcome forks to the rest of another ledger, or leaves the call to the planner.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from operator import itemgetter
from typing import Any

from hfkernels._dialect import Symbol
from hfkernels._dialect.symbols import Ledger, outcome_of
from hfkernels._plan.bindings import Words
from hfkernels._plan.values import Dispatch, IndexRange, Plan

Integers = tuple[int, ...]
#: Plans the call that has these integers, some of which may be symbols.
Planner = Callable[[Sequence[int]], Plan]

#: A ledger costs a few plans, so it is made only for a kind of call that was planned this often.
_PLANS_BEFORE_A_LEDGER = 3
#: Ledgers beyond this many must be earned by calls that they served.
_LEDGERS_ON_TRUST = 12
_MAX_LEDGERS = 64
_MAX_DISPATCHES = 64


class _Path:
    """A ledger from one of its steps on, and how to build its plan from the registers."""

    def __init__(self, ledger: Ledger, plan: Plan) -> None:
        self.builds: list[tuple[Callable[[Any], Any], Callable[[Any], Any], int]] = []
        self.forks: dict[tuple[int, object], _Path] = {}
        built = self._build(plan, ledger, {})
        self.plan = ledger.new_register(plan) if built is None else built
        # Plain tuples unpack faster than named ones.
        self.steps: list[tuple[Any, ...]] = [tuple(step) for step in ledger.steps]
        self.registers = ledger.registers

    def _build(self, value: Any, ledger: Ledger, known: dict[object, int]) -> int | None:
        """The register in which the value will be built, or None if it holds no symbol."""
        if type(value) is Symbol:
            return ledger.register_of(value)
        if (taken := _taken_apart(value)) is None:
            return None
        make, parts = taken
        found = [self._build(part, ledger, known) for part in parts]
        if all(each is None for each in found):
            return None
        # Equal layouts and bindings are common. Others would have to be compared by more than their parts.
        is_shared = not isinstance(value, (dict, Dispatch, Plan))
        key = is_shared and (type(value), tuple(found), *[p for p, at in zip(parts, found, strict=True) if at is None])
        if not is_shared or key not in known:
            sources = [ledger.new_register(part) if at is None else at for part, at in zip(parts, found, strict=True)]
            fetch = itemgetter(*sources) if len(sources) > 1 else itemgetter(slice(sources[0], sources[0] + 1))
            known[key] = ledger.new_register()
            self.builds.append((make, fetch, known[key]))
        return known[key]

    def run(self, inputs: Sequence[int]) -> Plan | None:
        path: _Path | None = self
        registers: list[Any] = [*inputs, *self.registers[len(inputs) :]]
        while path is not None:
            for operation, left, right, result, expected in path.steps:
                value = registers[result] = operation(registers[left], registers[right])
                if value is not expected and type(value) is not expected and (found := outcome_of(value)) != expected:
                    if path := path.forks.get((result, found)):
                        registers[result + 1 :] = path.registers[result + 1 :]
                    break
            else:
                for make, fetch, result in path.builds:
                    registers[result] = make(fetch(registers))
                plan: Plan = registers[path.plan]
                return plan
        return None

    def graft(self, other: _Path) -> None:
        """Add a whole ledger at the first step where its outcome is a new one."""
        path, steps = self, other.steps
        while True:
            at = next(at for at, (ours, theirs) in enumerate(zip(path.steps, steps, strict=False)) if ours != theirs)
            *operation, result, outcome = steps[at]
            if (*operation, result) != path.steps[at][:-1] or other.registers[:result] != path.registers[:result]:
                raise ValueError("the planner took another path, though no outcome differed")
            steps = steps[at + 1 :]
            if (result, outcome) not in path.forks:
                other.steps = steps
                path.forks[result, outcome] = other
                return
            path = path.forks[result, outcome]


def _taken_apart(value: Any) -> tuple[Callable[[Any], Any], Sequence[Any]] | None:
    """A function that makes such a value from its parts, and those parts."""
    kind = type(value)
    if kind is Words:
        pack = struct.Struct(f"<{len(value)}I").pack
        return lambda words: pack(*words), value
    if isinstance(value, tuple):
        return tuple if kind is tuple else partial(tuple.__new__, kind), value
    if kind is dict:
        names = list(value)
        return lambda parts: dict(zip(names, parts)), list(value.values())  # noqa: B905
    if kind in (Dispatch, IndexRange, Plan):
        return lambda parts: kind(*parts), [getattr(value, each.name) for each in fields(value)]
    return None


class _Program:
    """The ledgers for one choice of which integers are constant, and which always equal another."""

    def __init__(self, first: Integers, sources: list[int]) -> None:
        #: For each integer, where its value is in the call's integers followed by `first`.
        self.first, self.sources = first, sources
        self.inputs = [at for at, source in enumerate(sources) if source == at]
        self.root: _Path | None = None
        self.ledgers = 0
        self._fetch = itemgetter(*sources) if len(sources) > 1 else lambda both: tuple(both[at] for at in sources)

    def admits(self, integers: Integers) -> bool:
        return bool(self._fetch(integers + self.first) == integers)

    def widened(self, integers: Integers) -> _Program:
        """A program without ledgers, which admits these integers too."""
        count, firsts, sources = len(integers), dict[object, int](), []
        for at, (source, before, value) in enumerate(zip(self.sources, self.first, integers, strict=True)):
            is_constant = source >= count
            if is_constant and value == before:
                sources.append(source)
            else:
                sources.append(firsts.setdefault((None if is_constant else source, before, value), at))
        return _Program(self.first, sources)

    def add_ledger(self, integers: Integers, planner: Planner, expected: Plan) -> None:
        ledger, inputs = Ledger(), [integers[at] for at in self.inputs]
        both: list[Any] = [*integers, *self.first]
        for at, symbol in zip(self.inputs, ledger.inputs(inputs), strict=True):
            both[at] = symbol
        plan = planner([both[source] for source in self.sources])
        pairs = zip(plan.dispatches, expected.dispatches, strict=True)
        dispatches = tuple(replace(ours, wgsl=theirs.wgsl, source_map=theirs.source_map) for ours, theirs in pairs)
        path = _Path(ledger, replace(plan, dispatches=dispatches))
        is_same_text = [each.wgsl for each in plan.dispatches] == [each.wgsl for each in expected.dispatches]
        if not is_same_text or contents_of(path.run(inputs)) != contents_of(expected):
            raise ValueError("some code told a symbol from a number")
        if self.root is None:
            self.root = path
        else:
            self.root.graft(path)
        self.ledgers += 1


def contents_of(plan: Plan | None) -> list[object]:
    """Plans compare by identity, and these by value."""
    return [getattr(plan, each.name) for each in fields(plan)] if plan else []


class Replanner:
    """Plans one kind of call: those that agree in all but a fixed number of integers. Threads may share it."""

    def __init__(self) -> None:
        self._program: _Program | None = None
        self._lock = threading.Lock()
        self._shaders: set[int] = set()
        #: How many calls the planner planned, for how many a ledger was tried, and how many the ledgers served.
        self.planned = self.tried = self.served = 0

    def quick_plan(self, integers: Integers) -> Plan | None:
        """The plan, if a ledger fits these integers."""
        program = self._program
        if program is None or program.root is None or not program.admits(integers):
            return None
        try:
            plan = program.root.run([integers[at] for at in program.inputs])
        except Exception:  # The planner meets the same error, and knows what to make of it.
            return None
        self.served += plan is not None
        return plan

    def full_plan(self, integers: Integers, planner: Planner) -> Plan:
        """The planner's plan or error. If more calls like this one are likely, it also makes a ledger."""
        plan = planner(integers)
        # A thread that finds another at work goes on without a ledger.
        if self._lock.acquire(blocking=False):
            try:
                self._learn(integers, planner, plan)
            finally:
                self._lock.release()
        return plan

    def _learn(self, integers: Integers, planner: Planner, plan: Plan) -> None:
        self.planned += 1
        program = self._program or _Program(integers, [len(integers) + at for at in range(len(integers))])
        if program.ledgers >= _MAX_LEDGERS or not program.admits(integers):
            program = program.widened(integers)
        self._program = program

        # A kernel that writes an extent into its shader would need a ledger for each.
        shaders = hash(tuple(dispatch.wgsl for dispatch in plan.dispatches))
        is_familiar = shaders in self._shaders
        self._shaders = {shaders} if len(self._shaders) >= _MAX_LEDGERS else self._shaders | {shaders}
        is_earned = self.tried < _LEDGERS_ON_TRUST + self.served // 2 or self.planned.bit_count() == 1
        is_small = len(plan.dispatches) <= _MAX_DISPATCHES
        if program.inputs and is_familiar and is_earned and is_small and self.planned >= _PLANS_BEFORE_A_LEDGER:
            self.tried += 1
            # Whatever keeps a ledger from being made, the call has its plan.
            with suppress(Exception):
                program.add_ledger(integers, planner, plan)
