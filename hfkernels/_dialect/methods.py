"""The methods of strings and maps. Each takes its owner, then the positional and keyword arguments."""

import re
from collections.abc import Callable
from operator import itemgetter

from hfkernels._dialect.errors import DialectError
from hfkernels._dialect.limits import SLOW, spend, spend_items, spend_text
from hfkernels._dialect.operators import spend_search
from hfkernels._dialect.sorting import sort
from hfkernels._dialect.values import LISTS, UNDEFINED, Scope, Value, argument, expect, position

Method = Callable[[Value, list[Value], Scope], Value]
_WORD_START = re.compile(r"\b[a-z]", re.ASCII)


def _rewriting(rewrite: Callable[[str], str], steps_each: int = 1) -> Method:
    def method(text: str, args: list[Value], named: Scope) -> str:
        spend(SLOW + len(text) * steps_each)
        result = rewrite(text)
        spend_text(len(result))
        return result

    return method


def _matching(name: str, matches: Callable[[str, str], bool]) -> Method:
    def method(text: str, args: list[Value], named: Scope) -> bool:
        patterns = args[0] if args else UNDEFINED
        for pattern in patterns if isinstance(patterns, LISTS) else [patterns]:
            affix = expect(pattern, f"the pattern of {name}", "a string")
            spend_text(len(affix), 8)
            if matches(text, affix):
                return True
        return False

    return method


def _split(text: str, args: list[Value], named: Scope) -> list[str]:
    separator = expect(argument(args, named, 0, "", None), "the separator of split", "a string", "none")
    most = position(expect(argument(args, named, 1, "", -1), "the count of split", "an integer"))
    if separator == "":
        raise DialectError("the separator of split is empty")
    spend_search(text, separator or "")
    spend_text(len(text))
    spend_items(text.count(separator) + 1 if separator else len(text) // 2, SLOW)
    return text.split(separator, most)


def _replace(text: str, args: list[Value], named: Scope) -> str:
    old, new = (expect(argument(args, {}, i, "", UNDEFINED), "an argument of replace", "a string") for i in (0, 1))
    count = expect(argument(args, named, 2, "count", None), "the count of replace", "an integer", "none")
    spend_search(text, old)
    found = text.count(old)
    count = found if count is None or count < 0 else min(position(count), found)
    spend_text(len(text) + count * len(new))
    return text.replace(old, new, count)


def _get(members: Scope, args: list[Value], named: Scope) -> Value:
    key = expect(args[0] if args else UNDEFINED, "the key of get", "a string")
    spend_text(len(key), 64)
    return members.get(key, args[1] if len(args) > 1 else None)


def _listing(view: Callable[[Scope], list[Value]]) -> Method:
    def method(members: Scope, args: list[Value], named: Scope) -> list[Value]:
        spend_items(len(members), SLOW)
        return view(members)

    return method


_items = _listing(lambda members: [[key, value] for key, value in members.items()])


def _dictsort(members: Scope, args: list[Value], named: Scope) -> list[Value]:
    case_sensitive = expect(argument(args, named, 0, "case_sensitive", False), "case_sensitive", "a boolean")
    by = argument(args, named, 1, "by", "key")
    reverse = expect(argument(args, named, 2, "reverse", False), "reverse", "a boolean")
    if by not in ("key", "value"):
        raise DialectError('dictsort sorts by "key" or by "value"')
    return sort(_items(members, [], {}), itemgetter(int(by == "value")), reverse=reverse, case_sensitive=case_sensitive)


STRING_METHODS: dict[str, Method] = {
    "upper": _rewriting(str.upper),
    "lower": _rewriting(str.lower),
    "title": _rewriting(lambda text: _WORD_START.sub(lambda match: match[0].upper(), text), 8),
    "capitalize": _rewriting(lambda text: text[:1].upper() + text[1:]),
    "strip": _rewriting(str.strip),
    "lstrip": _rewriting(str.lstrip),
    "rstrip": _rewriting(str.rstrip),
    "startswith": _matching("startswith", str.startswith),
    "endswith": _matching("endswith", str.endswith),
    "split": _split,
    "replace": _replace,
}

MAP_METHODS: dict[str, Method] = {
    "get": _get,
    "items": _items,
    "keys": _listing(list),
    "values": _listing(lambda members: list(members.values())),
    "dictsort": _dictsort,
}
