"""The dialect against the engine that browsers use: the same text, or an error on both sides."""

import pytest
from support.jinja_oracle import SCOPE, Generator, render_in_node

from hfkernels._dialect import DialectError, compile_template


def render(source):
    try:
        return compile_template(source, "t").render(SCOPE)
    except DialectError:
        return None


def compare(sources):
    """Requires the engine's outcome for each source, and returns how many gave text and how many an error."""
    outcomes = zip(sources, render_in_node(sources), strict=True)
    expected = {source: outcome.get("text") for source, outcome in outcomes if not outcome["glitch"]}
    assert [(source, render(source), text) for source, text in expected.items() if render(source) != text] == []
    errors = list(expected.values()).count(None)
    return len(expected) - errors, errors


def test_generated_expressions():
    generator = Generator(1)
    texts, errors = compare([f"{{{{ {generator.expression(3)} }}}}" for _ in range(6000)])
    assert texts > 2500
    assert errors > 500


def test_generated_templates():
    generator = Generator(2)
    texts, errors = compare([generator.template() for _ in range(300)])
    assert texts > 200
    assert errors > 20


def test_numbers_of_every_magnitude():
    generator = Generator(3)
    literals = [f"{generator.random.uniform(1, 10) * 10.0**exponent:.340f}" for exponent in range(-324, 308, 3)]
    literals += [f"{10.0**exponent:.30f}" for exponent in range(-9, 25)]
    sources = [f"{{% set x = {x} %}}{{{{ x }}}} {{{{ -x|int }}}} {{{{ [x] }}}} {{{{ x ~ '' }}}}" for x in literals]
    assert compare(sources) == (len(sources), 0)


def test_whitespace_around_every_pair_of_tags():
    tags = ["{% set a = 1 %}", "{%- set a = 1 -%}", "{{ i }}", "{{- i -}}", "{# c #}", "{#- c -#}", "{-", "-}", ""]
    gaps = ["", " ", "\n", "\n\t ", " \n\n"]
    sources = [gap + first + gap + second + end for first in tags for second in tags for gap in gaps for end in gaps]
    assert compare(sources) == (len(set(sources)), 0)


ACCEPTED = [
    "{% for x in xs %}{{ a }}{% set a = x %}{% endfor %}{{ a }}",
    "{% macro f() %}{{ x }}{{ loop.index }}{% endmacro %}{% for x in xs %}{{ f() }}{% endfor %}",
    "{% macro f() %}{% break %}{% endmacro %}{% for x in xs %}{{ x }}{{ f() if loop.last }}{% endfor %}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(30) }}",
    "{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, a=3, b=8 / 4) }}",
    "{% for x in xs %}a{% continue %}{% else %}none finished{% endfor %}",
    "{% set ns = namespace({'a': 1}, b=2) %}{% set ns.c = [missing] %}{{ ns }}{{ namespace(pairs) }}",
    "{% set a = xs %}{{ a == xs }}{{ shapes.a == shapes.b }}{{ [shapes.a, shapes.b, shapes.a]|unique }}",
    "{{ 1 / (0 * j) }} {{ 1 / (j % 7) }} {{ 1 // (1 // 0) }} {{ (1 % 0) is integer }} {{ edge + 1 }} {{ -edge - 3 }}",
    "{{+true}} {{ [1 2] }} {{ {'a': {'b': 1}} }}{{ i }}}",
    "{% if 0 if yes else 1 %}a{% else %}b{% endif %}",
    '{{ "a-}\n  {#" }}',
    "{{ 'x' if false }}|{{ 'a' if 0 else 'b' if 0 else 'c' }}|{{ [missing, none] ~ '' }}",
]

# Python's Jinja takes most of these, so a template written for it must not pass here and then fail in a browser.
REFUSED = [
    *(f"{{{{ {source} }}}}" for source in ("1e-5", "0x10", "1_000", "(1,)", "()", "1, 2", r"'\x41'", "é", "")),
    *(f"{{{{ {source} }}}}" for source in ("i is divisibleby(3)", "f|round", "xs.append(1)", "missing|default")),
    "{{ 3 > 2 > 1 }}",
    "{% raw %}a{% endraw %}",
    "{% with a = 1 %}{% endwith %}",
    "{% include 'a' %}",
    "{% print 1 %}",
    "{% if i: %}{% endif %}",
    "{%+ if i %}{% endif %}",
    "{% if i +%}{% endif %}",
    "{% for x in xs recursive %}{% endfor %}",
    "{% for x in s %}{% endfor %}",
    "{% set a | upper %}{% endset %}",
    "{% set m.b = 1 %}",
    "{% filter upper|trim %}{% endfilter %}",
    "{% macro f(a, a) %}{% endmacro %}",
    "{% macro f(a=1, b) %}{% endmacro %}",
    "{% macro f(a) %}{% endmacro %}{{ f(a=1, a=2) }}",
    "{% break %}",
    "a{#",
]


@pytest.mark.parametrize(("sources", "counts"), [(ACCEPTED, (len(ACCEPTED), 0)), (REFUSED, (0, len(REFUSED)))])
def test_corners(sources, counts):
    assert compare(sources) == counts
