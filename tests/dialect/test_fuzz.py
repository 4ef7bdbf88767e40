"""Mutated sources give a result or a `DialectError`."""

from collections import Counter

import pytest
from support.fuzzing import FUZZ_SCALE
from support.jinja_oracle import SCOPE, Generator

from hfkernels._dialect import DialectError, NameSet, builtin_functions, compile_expression, compile_template, limits

FUNCTIONS = builtin_functions(False)
ODD_VALUES = {"nan": float("nan"), "inf": float("inf"), "huge": 10**400, "low": -(10**400), "features": NameSet("a")}
FULL_SCOPE = {**SCOPE, **FUNCTIONS, **ODD_VALUES, "missing": None, "a": [float("nan"), 10**400], "b": -0.0}


def expression(generator):
    """An expression, or a call of any function with any arguments, with awkward values in place of some numbers."""
    source = generator.expression(2)
    if generator.random.random() < 0.5:
        kinds = [generator.number, generator.list, generator.expression, lambda _: generator.pick([*ODD_VALUES, "a"])]
        args = [generator.pick(kinds)(generator.pick([0, 0, 1])) for _ in range(generator.pick([1, 2, 2, 2, 3, 4, 5]))]
        source = f"{generator.pick([*FUNCTIONS, 'range', 'namespace'])}({', '.join(args)})"
    source = source.replace(generator.pick("1 2 zero"), generator.pick([*ODD_VALUES, "(1//0)", "(0%0)", "numel"]), 1)
    return generator.mutated(source) if generator.random.random() < 0.5 else source


def evaluate(source):
    compiled = compile_expression(source)
    compiled.describe(FULL_SCOPE)
    compiled.evaluate(FULL_SCOPE)


def render(source):
    compile_template(source, "t").render(FULL_SCOPE)


@pytest.mark.parametrize("seed", range(FUZZ_SCALE))
@pytest.mark.parametrize(
    ("run", "make", "count"),
    [
        (evaluate, expression, 3000),
        (render, lambda generator: f"{{{{ {expression(generator)} }}}}", 3000),
        (render, lambda generator: generator.mutated(generator.template()), 400),
    ],
    ids=["expressions", "printed", "templates"],
)
def test_a_result_or_our_error(run, make, count, seed, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 200_000)
    generator, outcomes = Generator(seed), Counter()
    for _ in range(count):
        source = make(generator)
        try:
            run(source)
            outcomes["result"] += 1
        except DialectError:
            outcomes["error"] += 1
        except Exception as error:
            error.add_note(f"source: {source!a}")
            raise
    assert min(outcomes["result"], outcomes["error"]) > count / 20
