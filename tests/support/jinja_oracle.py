"""npm's `@huggingface/jinja`, the engine that renders templates in the browser, and seeded sources to give it."""

import json
import random
import subprocess
from pathlib import Path

from support.node import node_modules

VERSION = "0.5.10"

#: Two ports share one shape tuple, as they do in real calls.
_SHAPE = (2, 3, 4)
SCOPE = {
    "i": 3,
    "j": -7,
    "zero": 0,
    "whole": 4.0,
    "f": 2.5,
    "tiny": 1e-7,
    "big": 3.4028234663852886e38,
    "edge": 2**53,
    "s": "ab Cd",
    "digits": "12",
    "yes": True,
    "nil": None,
    "empty": [],
    "xs": [3, 1.0, 2.5, 1],
    "words": ["b", "A", "a", "é"],
    "pairs": [["a", 1], ["b", 2.0]],
    "rows": [{"k": "x", "n": 2}, {"k": "Y", "n": 1}, {"n": 0}],
    "shapes": {"a": _SHAPE, "b": _SHAPE},
    "m": {"b": 1, "A": 2.0, "values": [1, 2], "deep": {"z": None}},
}


def render_in_node(sources, scope=SCOPE):
    """For each source: `text` or `error`, and `glitch` if JavaScript itself showed through the engine."""
    modules = node_modules()
    assert json.loads((modules / "@huggingface/jinja/package.json").read_text())["version"] == VERSION
    command = ["node", Path(__file__).with_suffix(".cjs"), modules]
    request = json.dumps({"scope": scope, "sources": sources})
    return json.loads(subprocess.run(command, input=request.encode(), stdout=subprocess.PIPE, check=True).stdout)


_NUMBERS = "0 1 2 3 7 007 255 4294967296 9007199254740993 0.0 0.5 2.0 0.1 0.000001 123456789.125 -1 -0 -0.0 -2.5"
_NUMBERS += " 1000000000000000000000 100000000000000000000.0 i j zero whole f tiny big edge xs[1] shapes.a[-1] m.A"
_STRINGS = ['""', '"a"', "'B c'", '" 1.5e1x "', '"0x1f"', '"1"', r'"l1\n\nl2"', r"'q\'\"\\'", '"a" "b"', "s", "digits"]
_LISTS = "[] [1] [0] xs words pairs rows empty shapes.a shapes.b m.values (1,2)"
_OTHERS = "true false True none None yes nil missing m shapes m.deep m.nope missing.x {} rows[0] a b"
_TESTS = "defined undefined none boolean true false number integer string mapping iterable sequence callable odd even"
_TESTS += " lower upper nonsense"
_STRING_SUFFIXES = (
    "|upper |lower |title |capitalize |trim |indent |indent(2,true) |indent(width=1,blank=true) |string |safe |join "
    "|join('-') |replace('a','xx') |replace('','.',2) |replace('b','',count=1) |tojson |tojson(ensure_ascii=true) "
    ".upper() .title() .strip() .lstrip() .rstrip() .replace('l','L') [1:] [::-1] [:-1] [0] [-1]"
)
_LIST_SUFFIXES = (
    "|list |reverse |sort |sort(true) |sort(case_sensitive=true) |sort(attribute='n') |sort(attribute=1,reverse=true) "
    "|unique |map(attribute='k') |map(attribute='k',default=0) |selectattr('n') |rejectattr('k','defined') "
    "|selectattr('k','eq','x') [1:] [:2] [::-1] [::2] [-2:] [2:-1:-1] [-9:9] [:-9:-2] [::0]"
)
_ANY_SUFFIXES = (
    "|length |first |last |abs |int |float |bool |int(5) |float(1) |default(9) |default(9,true) |default |length() "
    "|items |keys |values |dictsort |dictsort(by='value') |dictsort(true,reverse=true) |tojson(indent=2) "
    "|tojson(sort_keys=true,separators=[';','=']) |nonsense .length .0 ['b'] .get('b') .get('q',1) .items() .keys() "
    ".split() .split('b') .split(none,1) .startswith('a') .endswith(['d','c']) .__class__"
)
_TEXT = ["x", " ", "  ", "\n", "\n\n", "\t", "\n  ", " y \n", "}", "{ ", "-}\n", "%}\n", "\n {-", "#}", "<&>", "é"]


class Generator:
    """Mostly well-typed sources, so that most give text, with enough misfits to compare the errors too."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, options):
        return self.random.choice(options.split() if isinstance(options, str) else options)

    def _form(self, depth, leaves, forms):
        """Fills a form's holes: N a number, S a string, L a list, B a condition, E anything."""
        if depth <= 0 or self.random.random() < 0.2:
            return self.pick(leaves)
        if self.random.random() < 0.04:
            return self.expression(depth - 1)
        fill = {"N": self.number, "S": self.string, "L": self.list, "B": self.condition, "E": self.expression}
        head, *holes = self.pick(forms).split("$")
        text = head + "".join(fill[hole[0]](depth - 1) + hole[1:] for hole in holes)
        return f"({text})" if self.random.random() < 0.6 else text

    def number(self, depth):
        forms = [f"$N {symbol} $N" for symbol in ("+", "-", "*", "/", "//", "%")]
        forms += ["$N-$N", "-$N", "+$N", "$N|int", "$N|abs", "$N|float", "$L|length", "$S|int", "$S|float", "$L[$N]"]
        return self._form(depth, _NUMBERS, [*forms, "$N if $B else $N", "2 ** j", "i ** 2 ** 2", "f ** 2", "$B|int"])

    def string(self, depth):
        forms = ["$S ~ $E", "$N ~ $N", "$S + $E", "$L|join(', ')", "$E|string", "$E|tojson", "$S or $S"]
        return self._form(depth, _STRINGS, forms + ["$S" + self.pick(_STRING_SUFFIXES)] * 6)

    def list(self, depth):
        forms = ["[$E, $E]", "[$N, $N, $N,]", "[$S, $S]", "$L + $L", "range(i)", "range(j, 2, 3)", "range(8 / 4)"]
        forms += ["range(2, 0, -0.5)", "m.items()", "$S.split(' ')"]
        return self._form(depth, _LISTS, forms + ["$L" + self.pick(_LIST_SUFFIXES)] * 6)

    def condition(self, depth):
        forms = ["$E == $E", "$E != $E", "$L == $L", "$N == $S", "$N < $N", "$N >= $N", "$N > $N <= $N", "not $E"]
        forms += ["$E in $L", "$E not in $E", "$S in $S", "$S in m", "$B and $B", "$B or $B", "not $B and $B"]
        tests = [f"$E is {self.pick(['', 'not '])}{self.pick(_TESTS)}"] * 4
        return self._form(depth, "true false yes i zero missing empty", forms + tests)

    def expression(self, depth):
        if self.random.random() < 0.7:
            return self.pick([self.number, self.number, self.string, self.list, self.condition])(depth)
        forms = ["$E and $E", "$E or $E", "$E if $E", "$E if $B else $E", "{'k': $E, $S: $N }", "$E[$E]"]
        forms += [f"$E {self.pick('+ - * / // % < ~ in')} $E"]
        return self._form(depth, _OTHERS, forms + [f"${kind}" + self.pick(_ANY_SUFFIXES) for kind in "EEESL"])

    def _wrap(self, opening, inside, closing):
        return f"{opening}{self.pick(['', '', '', '-'])} {inside} {self.pick(['', '', '', '-'])}{closing}"

    def _tag(self, inside):
        return self._wrap("{%", inside, "%}")

    def _value(self):
        usual = "a b i x loop.index0 loop.last loop.revindex loop.previtem loop.nextitem ns.v varargs kwargs"
        return self.pick(usual) if self.random.random() < 0.7 else self.expression(1)

    def _block(self, depth, opening, *later):
        text = self._tag(opening)
        for tag in later:
            text += self._body(depth - 1) + self._tag(tag)
        return text

    def _statement(self, depth):
        otherwise = self.pick([[], ["else"]])
        simple = [
            lambda: self.pick(_TEXT) + self.pick(_TEXT),
            lambda: self.pick(_TEXT),
            lambda: self._wrap("{{", self._value(), "}}"),
            lambda: self._wrap("{{", self._value(), "}}"),
            lambda: self._wrap("{#", self.pick(["note", "{{ a\n%}"]), "#}"),
            lambda: self._tag(f"set {self.pick('a b i x')} = {self._value()}"),
            lambda: self._tag(self.pick(["set ns.v = ns.v ~ 1", "set a, b = b, a", "set a, x = pairs[0]"])),
            lambda: self._wrap("{{", self.pick("one(i) one() one(b=a) one(*pairs[0]) one(**{'a':f}) two(1,2)"), "}}"),
        ]
        if depth <= 0 or self.random.random() < 0.6:
            return self.pick(simple)()
        loop = self.pick(["x in xs", "a in range(2)", "a, b in pairs", "x in m", "x in empty", "x in xs if x > 1"])
        jump = self._tag(f"if {self._value()}") + self._tag(self.pick("break continue")) + self._tag("endif")
        nested = [
            lambda: self._block(depth, f"if {self._value()}", *otherwise, "endif"),
            lambda: self._block(depth, f"if {self.condition(1)}", f"elif {self._value()}", *otherwise, "endif"),
            lambda: self._block(depth, f"for {loop}", *otherwise, "endfor"),
            lambda: self._tag(f"for {loop}") + "<" + jump + self._block(depth, "set b = x", *otherwise, "endfor"),
            lambda: self._block(depth, f"set {self.pick('a b ns.v')}", "endset"),
            lambda: self._block(depth, f"filter {self.pick('upper trim length indent(2)')}", "endfilter"),
            lambda: self._block(depth, f"call{self.pick(['(x)', '(a, b=a)'])} wrap(i)", "endcall"),
        ]
        return self.pick(nested)()

    def _body(self, depth):
        return "".join(self._statement(depth) for _ in range(self.random.randint(0, 4)))

    def template(self):
        def macro(signature):
            # Macros call no macro here, so that rendering ends.
            body = self._body(1)
            return macro(signature) if "one(" in body or "two(" in body else f"{{% macro {signature} %}}{body}"

        head = self.pick(["", " ", "\t"]) + self._tag("set ns = namespace(v=1)")
        head += "{% macro wrap(n) %}{% set a = 'hidden' %}[{{ caller(n) }}]{% endmacro %}"
        head += macro("one(a, b=a)") + self._tag("endmacro")
        head += macro(self.pick(["two(x, y)", "two(x, i=2,)"])) + "{{ one(x) }}" + self._tag("endmacro")
        return head + self._body(3) + self._body(2)

    def mutated(self, source):
        """The source with a few pieces dropped, repeated or replaced."""
        scraps = "{{ }} {% %} {# #} ( ) [ ] { } , : . | = * ** - + ' \" \\ \x00 \ud800 é 1e5 0x1 _ if else not in is"
        for _ in range(self.random.randint(1, 3)):
            start = self.random.randint(0, len(source))
            end = start + self.pick([0, 0, 1, 1, 2, 5, 12])
            new = ["", source[start:end] * 2, self.pick(scraps), f" {self.expression(1)} ", self.pick(_ANY_SUFFIXES)]
            source = source[:start] + self.pick(new) + source[end:]
        return source
