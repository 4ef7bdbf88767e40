"""What the planner sees of expressions and templates: values, names, explanations and errors."""

import pickle
import re
from pathlib import Path
from types import MappingProxyType

import pytest
from support.jinja_oracle import SCOPE, Generator

from hfkernels._dialect import (
    UNDEFINED,
    DialectError,
    NameSet,
    TemplateRaised,
    UnknownNameError,
    builtin_functions,
    compile_expression,
    compile_template,
)

DEVICE = {"features": NameSet(["subgroups"]), "limits": MappingProxyType({"size": 256})}
CALL = {**builtin_functions(True), "shapes": {"x": (2, 3)}, "attrs": {"axis": 5}, "device": DEVICE}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("8 / 4", 2),
        ("{'a': (8 / 4, 0.5), 'b': shapes.x}", {"a": [2, 0.5], "b": [2, 3]}),
        ("attrs.missing.more", UNDEFINED),
        (
            "[device.features.has('subgroups'), device.features.has('f16'), device.features.has([])]",
            [True, False, False],
        ),
        ("device.limits.size if 'size' in device.limits", 256),
        ("unheard is defined or unheard is not undefined", False),
        ("1 +\n 2", 3),
    ],
)
def test_values_are_plain(source, expected):
    assert repr(compile_expression(source).evaluate(CALL)) == repr(expected)


def test_ports_that_share_a_shape_object_are_still_different_lists():
    assert compile_expression("[shapes.a == shapes.b, shapes.a == shapes.a]").evaluate(SCOPE) == [False, True]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("1 if true else unheard", "unheard"),
        ("unheard is defined and unheard > 1", "unheard"),
        ("rank(shapes.x)", "rank"),
        ("range(3)", "range"),
        ("1.5|round", "round"),
        ("1 is prime", "prime"),
    ],
)
def test_unknown_names_are_named_with_the_way_out(source, name):
    with pytest.raises(UnknownNameError, match=rf"'{name}'.*upgrade hfkernels or pin an earlier revision"):
        compile_expression(source).evaluate(CALL)


@pytest.mark.parametrize("source", ["", "1 }} {{ 2", "1 }}", "1 2", "(1", "a.", "1 if"])
def test_an_expression_is_exactly_one_expression(source):
    with pytest.raises(DialectError, match="syntax error"):
        compile_expression(source)


def test_free_names():
    expression = compile_expression("f(a.b, key=c[d])|default(e) if g is defined else true")
    assert expression.names == set("facdeg")
    assert expression.required_names == set("facde")


def test_describe_shows_each_part_once_and_skips_those_that_fail():
    guard = compile_expression("attrs.axis < dim(shapes.x, -1) * 2 and attrs.axis > numel(shapes.y) and q is defined")
    assert guard.describe(CALL) == (
        "attrs.axis = 5, dim(shapes.x, -1) = 3, shapes.x = [2, 3], shapes.y = undefined, q = undefined"
    )


def test_describe_stays_short():
    assert len(compile_expression("fill(fill(7, 300), 300)|length > 1").describe(CALL)) < 400


def test_templates_see_the_device_and_treat_unknown_flags_as_false():
    source = "{% if env.device.features.has('subgroups') and not flag %}{{ ceilDiv(shapes.x[1], 2) }}u{% endif %}"
    assert compile_template(source, "t").render({**CALL, "env": {"device": DEVICE}}) == "2u"


def test_names_cover_all_that_rendering_reads():
    generator, rendered = Generator(4), 0
    scope = {**SCOPE, "a": "outer a", "b": "outer b", "x": "outer x", "loop": {"index0": 9}, "varargs": 1}

    class Watched(dict):
        def __getitem__(self, name):
            assert name in template.names
            return super().__getitem__(name)

    for _ in range(100):
        template = compile_template(generator.template(), "t")
        try:
            text = template.render(Watched(scope))
        except DialectError:
            continue
        rendered += 1
        assert template.render({name: value for name, value in scope.items() if name in template.names}) == text
    assert rendered > 50


def test_names_include_those_read_before_a_set_and_inside_macros():
    template = compile_template("{% set n = n + 1 %}{% macro f(a=b) %}{{ c }}{% endmacro %}{{ f() }}", "t")
    assert template.names >= {"n", "b", "c"}


def test_rendering_leaves_the_scope_alone():
    scope = {"n": 1, "m": {"a": 1}}
    source = "{% set n = n + 1 %}{% set ns = namespace(m) %}{% set ns.a = 5 %}{{ n }}{{ m.a }}"
    assert [compile_template(source, "t").render(scope) for _ in range(2)] == ["21", "21"]
    assert scope == {"n": 1, "m": {"a": 1}}


def test_a_bom_and_crlf_change_nothing():
    source = "{% for i in range(2) %}\n  {# note #}\n  a{{ i }}\n  {% endfor %}\nend\n"
    for saved in (source, "\ufeff" + source.replace("\n", "\r\n")):
        assert compile_template(saved, "t").render({}) == "  a0\n  a1\nend"


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("{{ 1 + }}", DialectError, "syntax error"),
        ("{{ 1e-5 }}", DialectError, "syntax error: write 1e-5 in plain decimal digits"),
        ("{{ missing + 1 }}", DialectError, r"cannot apply '\+' to undefined and an integer"),
        ("{{ unheard(1) }}", UnknownNameError, "unknown function 'unheard'"),
        ("{% for x in missing %}{% endfor %}", DialectError, "what a for loop runs over must be"),
        ("{{ raise_exception('rank ' ~ 9) }}", TemplateRaised, "rank 9$"),
    ],
)
def test_template_errors_give_the_file_and_its_own_line(line, error, message):
    source = f"{{# a #}}\n{{% macro f() -%}}\n\n  {{% if true %}}\n{line}\n{{% endif %}}{{% endmacro %}}\n{{{{ f() }}}}"
    with pytest.raises(error, match=rf"^a\.wgsl\.jinja, line 5: {message}") as caught:
        compile_template(source, "a.wgsl.jinja").render({})
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_unknown_filter_in_a_dead_branch_does_no_harm():
    assert compile_template("{% if false %}{{ 1|round is prime }}{% endif %}ok", "t").render({}) == "ok"


@pytest.mark.parametrize("owner", ["''", "[]", "{}", "1.5", "none", "numel", "range", "namespace()", "f", "features"])
def test_no_python_attribute_is_reachable(owner):
    names = "__class__ __globals__ __init__ __dict__ __call__ format append pop real run members names value"
    probes = "".join(
        f"{{{{ [({owner}).{name}, ({owner})['{name}'], ([{{'o': {owner}}}]|map(attribute='o.{name}'))[0]] }}}}"
        for name in names.split()
    )
    text = compile_template("{% macro f() %}{% endmacro %}" + probes, "t").render({**CALL, **DEVICE})
    assert text == "[undefined, undefined, undefined]" * len(names.split())


def test_the_examples_in_the_manual_print_what_it_says():
    manual = (Path(__file__).parents[2] / "docs/templates.md").read_text(encoding="utf-8")
    examples = dict(re.findall(r"^\| `(\{\{ .* \}\})` \| `(.*?)` \|", manual, re.MULTILINE))
    assert len(examples) > 10
    assert {source: compile_template(source, "t").render({}) for source in examples} == examples
    assert [name for name in builtin_functions(True) if f"`{name}(" not in manual] == []


@pytest.mark.parametrize("use", ["features|length", "features|dictsort", "namespace(features)", "max(**features)"])
def test_a_set_of_names_is_not_taken_for_a_map(use):
    with pytest.raises(DialectError, match="not a set of names"):
        compile_template(f"{{{{ {use} }}}}", "t").render({**CALL, **DEVICE})


def test_undefined_joins_as_no_text():
    assert compile_template("{{ 'a' ~ missing }}|{{ missing ~ 1 }}", "t").render({}) == "a|1"
    for source in ("{{ 'a' ~ none }}", "{{ 'a' + missing }}"):
        with pytest.raises(DialectError, match="cannot join"):
            compile_template(source, "t").render({})
