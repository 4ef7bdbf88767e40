"""A plan that comes from a ledger is the planner's own, and so is every error."""

import json
import math
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import add, floordiv, mod, mul, sub
from typing import NamedTuple

import numpy as np
import pytest
from support.builtins import DEFAULT_DEVICE, NATIVE_DEVICE, cases, kernel
from support.contracts import DECLARATIONS, StubbedFiles, contract, of, step, variant

from hfkernels import KernelError
from hfkernels._api import replanning
from hfkernels._api.calls import CallType
from hfkernels._api.kernel import operator_of
from hfkernels._api.operators import Arguments, Operator
from hfkernels._api.replanning import Plans, arrays_of
from hfkernels._api.tuning import Entry, SizeClass, Tuning
from hfkernels._artifact import builtin_ids
from hfkernels._contract import load_contract
from hfkernels._dialect.symbols import Ledger, Symbol, calculated
from hfkernels._dtypes import TensorType
from hfkernels._gpu import open_device
from hfkernels._plan import Capabilities, Request, plan_call
from hfkernels._plan.replanner import contents_of

EMPTY_SHADER = DECLARATIONS + "@compute @workgroup_size(1) fn main() {}"


class Device(NamedTuple):
    capabilities: Capabilities


def call_type(request, capabilities=NATIVE_DEVICE):
    settings = json.dumps([request.args, request.attrs, request.tunables])
    sides = (tuple(side.items()) for side in (request.inputs, request.outputs))
    return CallType(Device(capabilities), *sides, settings, request.variant, request.aliases)


def outcome(plan, *args, **named):
    try:
        return contents_of(plan(*args, **named))
    except KernelError as error:
        return type(error), str(error)


class Comparison:
    """Plans each call both ways, and counts those that a ledger served."""

    def __init__(self, contract, capabilities=NATIVE_DEVICE):
        self.contract, self.capabilities, self.plans, self.served = contract, capabilities, Plans(contract), 0

    def check(self, request, values=None, rejected=None):
        call, rejected = call_type(request, self.capabilities), rejected or {}
        contents = values and tuple((name, a.dtype, a.shape, a.tobytes()) for name, a in values.items())
        replanner = self.plans.replanner((replanning.split(call, contents)[0], *rejected))
        before = replanner.served
        found = outcome(self.plans.plan, call, contents, rejected)
        asked = self.contract, call.request(self.contract), self.capabilities
        assert found == outcome(plan_call, *asked, values=arrays_of(contents), rejected=rejected), (request, values)
        self.served += replanner.served - before
        return found


def another(number, rng):
    near = [number + rng.randint(-2, 8), number * rng.randint(2, 5), 4 * rng.randint(1, 40), rng.randint(2, 300)]
    return rng.choice([*near * 4, rng.randint(-1, 1), 2 ** rng.randint(5, 33) + rng.randint(-1, 1)])


def perturbed(contract, case, rng, count):
    """Calls in which a few of the case's numbers change: mostly wherever they occur, so that the call stays valid."""
    request = case.request()
    reads = [name for name in contract.sidecar.reads if name in case.inputs]
    arrays = {name: array for name, array in case.arrays().items() if name in reads} if reads else {}
    numbers = [extent for each in request.inputs.values() for extent in each.shape]
    numbers += [each for array in arrays.values() if array.dtype.kind == "i" for each in array.ravel().tolist()]
    numbers = [each for each in numbers if abs(each) < 2**31]
    numbers = sorted({*numbers, *(each for each in request.args.values() if type(each) is int)})
    changing = rng.sample(numbers, min(len(numbers), rng.choice([1, 1, 2])))
    describes_outputs = rng.random() < 0.3
    for _ in range(count):
        new, slips = {each: another(each, rng) for each in changing}, rng.random() < 0.1

        def changed(number, new=new, slips=slips):
            return number if type(number) is not int or (slips and rng.random() < 0.3) else new.get(number, number)

        def resized(tensor):
            return TensorType(tuple(map(changed, tensor.shape)), tensor.dtype)

        inputs = {name: each if name in arrays else resized(each) for name, each in request.inputs.items()}
        outputs = {name: resized(each) if describes_outputs else None for name, each in request.outputs.items()}
        values = {
            name: np.reshape([*map(changed, array.ravel().tolist())], array.shape).astype(array.dtype)
            for name, array in arrays.items()
        }
        args = {name: changed(each) for name, each in request.args.items()}
        yield replace(request, inputs=inputs, outputs=outputs, args=args), values or None


def served_of_cases(contract, some_cases, seed, count):
    rng, served = random.Random(seed), 0
    for case in some_cases:
        comparison = Comparison(contract, rng.choice([DEFAULT_DEVICE, NATIVE_DEVICE]))
        for request, values in perturbed(contract, case, rng, count):
            comparison.check(request, values)
        served += comparison.served
    return served


@pytest.mark.parametrize("name", ["Attention", "Concat", "Expand", "Gather", "MatMul", "ScatterND", "Slice", "Where"])
def test_built_in_kernels_get_the_planners_plans(name):
    some_cases = random.Random(name).choices(cases(kernel(name)), k=4)
    assert served_of_cases(kernel(name)._contract, some_cases, name, 20)


def published_cases(shared):
    """Each published manifest, with the cases of the built-in kernel that stands in for it."""
    for path in sorted(shared.glob("upstream/*/build/webgpu/manifest.json")):
        published = load_contract(StubbedFiles({"manifest.json": path.read_bytes()}), "2.1")
        if published.op_id in builtin_ids():
            yield published, cases(kernel(published.op_id))


def test_published_manifests_get_the_planners_plans(shared):
    assert sum(served_of_cases(each, found[:1], 0, 20) for each, found in published_cases(shared)) > 20


def with_uniform(formula, kind="f32", **keys):
    params = {"name": "params", "struct": [{"name": "value", "type": kind, "value": formula}]}
    return contract(variant("only", step(bindings=["x", "y", params])), **keys)


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["shapes.x[0]", "shapes.x[1]", "args.n", "numel(shapes.x)", "0", "1", "4", "-3", "2.5", "64"])
    a, b, c = (random_formula(rng, rng.randrange(depth)) for _ in "abc")
    arithmetic = [f"({a} {symbol} {b})" for symbol in ("+", "-", "*", "/", "//", "%", "or", "and")]
    arithmetic += [f"{name}({a}, {b})" for name in ("min", "max", "ceilDiv", "pow")]
    others = [f"{name}({a})" for name in ("floor", "ceil", "pow2ceil", "log2ceil", "-")]
    others += [f"({a} if {b} {symbol} {c} else {c})" for symbol in ("<", "<=", "==", "!=", ">")]
    others += [f"({a})|{name}" for name in ("abs", "int", "float", "string|length", "tojson|length")]
    others += [f"({b} if ({a}) is {name} else {c})" for name in ("integer", "number", "odd")]
    others += [f"({b} if {a} in [{b}, {c}] else 7)", f"([{a}, {b}, {c}]|sort)[0]", f"[{a}, {b}]|unique|length"]
    others += [f"pick([[{a}, {b}]], {c})", f"inner([1, {a}, {b}], 0)", f"({a} ** 2)", f"dim([{a}, {b}], {c})"]
    return rng.choice(rng.choice([arithmetic, others]))


def served_of_formulas(seed, count):
    rng, served = random.Random(seed), 0
    for _ in range(count):
        comparison = Comparison(with_uniform(random_formula(rng, 3), args={"n": {"kind": "i32"}}))
        for _ in range(25):
            inputs = {"x": of(another(4, rng), rng.choice([1, 4, 6, 8]))}
            comparison.check(Request(inputs, {"n": rng.randint(-9, 9)}))
        served += comparison.served
    return served


def test_any_formula_gives_the_planners_value():
    assert served_of_formulas(0, 60) > 100


def test_what_is_known_of_a_symbol_holds_for_its_value():
    rng = random.Random(0)
    for _ in range(400):
        values = [rng.randint(-5, 40), rng.randint(1, 2**15)]
        constants = [(each, each) for each in (-3, 0, 1, 2, 4, 6, 64)]
        made = list(zip(Ledger().inputs(values), values, strict=True))
        for _ in range(8):
            (left, a), (right, b) = rng.sample([rng.choice(made), rng.choice(made + constants)], 2)
            assert (left < right, left == right) == (a < b, a == b)
            operation = rng.choice([add, sub, mul, min, max, *[floordiv, mod] * (b != 0)])
            result, value = calculated(operation, left, right), operation(a, b)
            if type(result) is Symbol:
                assert result.low <= value <= result.high
                assert math.gcd(value, result.multiple) == result.multiple
                made.append((result, value))
            else:
                assert result == value


def test_a_growing_extent_is_planned_a_few_times(monkeypatch):
    planned, operator = [], operator_of(kernel("Concat"))
    monkeypatch.setattr(replanning, "plan_call", lambda *args, **named: planned.append(1) or plan_call(*args, **named))
    for length in range(1000, 1100):
        call = operator.prepare(Arguments({"a": of(2, length, 4), "b": of(2, 1, 4)}, attrs={"axis": 1}))
    assert len(planned) < 10
    arrays = {"a": np.random.default_rng(0).random((2, 1099, 4), np.float32), "b": np.ones((2, 1, 4), np.float32)}
    np.testing.assert_array_equal(call.run(arrays)["c"], np.concatenate(list(arrays.values()), 1))


def test_what_a_template_prints_or_tests_decides_the_shader():
    text = DECLARATIONS + "// {{ shapes.x[0] % 3 }} {% if shapes.x[0] > 20 %}long{% endif %}"
    comparison = Comparison(contract(template=text))
    for length in range(2, 40):
        (dispatch,) = comparison.check(Request({"x": of(length)}))[6]
        assert dispatch.wgsl.endswith(f"// {length % 3} {'long' * (length > 20)}")
    assert comparison.served > 20


def test_repeat_groups_and_rejected_variants_are_followed():
    params = {"name": "params", "struct": [{"name": "left", "type": "i32", "value": "shapes.x[0] - 30 * repeat.i"}]}
    group = {"id": "g", "repeat": {"count": "ceilDiv(shapes.x[0], 16)", "index": "i"}}
    group["passes"] = [step(bindings=["x", "y", params])]
    comparison = Comparison(contract(variant("first"), variant("second", group)))
    for length in range(1, 50):
        assert comparison.check(Request({"x": of(length)}))[0] == "first"
        dispatches = comparison.check(Request({"x": of(length)}), rejected={"first": "it does not compile"})[6]
        words = [struct.unpack_from("<i", each.bindings[2].uniform)[0] for each in dispatches]
        assert words == [length - 30 * at for at in range(-(-length // 16))]
    assert comparison.served > 70


def test_a_tuning_applies_to_its_size_class_alone(tmp_path):
    operator = Operator(contract(variant("first"), variant("second"), template=EMPTY_SHADER), None)
    calls = SizeClass({"x": "float32[32]", "y": "float32[32]"}, "first")
    operator.tuning = Tuning(tmp_path, [Entry(open_device().name, "", "", calls, "second", {}, "", 2.0)])
    variants = [operator.prepare(Arguments({"x": of(length)})).plan.variant for length in range(1, 50)]
    assert variants == ["second" if 16 < length <= 32 else "first" for length in range(1, 50)]


def test_ledgers_that_serve_no_call_are_given_up_and_not_hoarded(monkeypatch):
    monkeypatch.setattr("hfkernels._plan.replanner._MAX_LEDGERS", 4)
    plans = Plans(with_uniform("shapes.x[0]|string|length"))
    for length in range(1, 200):
        plans.plan(call := call_type(Request({"x": of(length)})), None, {})
    replanner = plans.replanner((replanning.split(call, None)[0],))
    assert replanner.tried < 20
    assert replanner._program.ledgers <= 4


def test_threads_share_the_ledgers():
    plans = Plans(with_uniform("shapes.x[0] * 3 if shapes.x[0] % 4 else shapes.x[1]", "u32"))

    def word(length):
        plan = plans.plan(call_type(Request({"x": of(length, length // 100 + 1)})), None, {})
        return struct.unpack_from("<I", plan.dispatches[0].bindings[2].uniform)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(word, range(1, 600))) == [n * 3 if n % 4 else n // 100 + 1 for n in range(1, 600)]
