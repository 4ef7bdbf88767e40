"""Expression trees, built on demand for the few places where tokens alone cannot tell."""

from dataclasses import dataclass

from hfkernels._wgsl.source import Source, Span, is_name

_LEVELS = ["||", "&&", "|", "^", "&", "== != < > <= >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}


@dataclass(frozen=True, slots=True)
class Node:
    #: One of literal, name, call, group, member, index, unary and binary.
    kind: str
    #: The literal, the name, the member or the operator.
    word: str
    span: Span
    operands: tuple["Node", ...] = ()


def parse(source: Source, span: Span) -> Node:
    node = _binary(source, span.start, span.stop, 0)
    if node.span.stop != span.stop:
        raise source.error(node.span.stop, f"`{source.words[node.span.stop][:40]}` does not belong in this expression")
    return node


def _binary(source: Source, start: int, stop: int, lowest: int) -> Node:
    left = parse_unary(source, start, stop)
    while (index := left.span.stop) < stop:
        operator, after = source.words[index], index + 1
        if source.continues_operator(after):
            operator, after = operator + source.words[after], after + 1
        if _PRECEDENCE.get(operator, -1) < lowest:
            break
        right = _binary(source, after, stop, _PRECEDENCE[operator] + 1)
        left = Node("binary", operator, range(start, right.span.stop), (left, right))
    return left


def parse_unary(source: Source, start: int, stop: int) -> Node:
    """The one operand that begins at `start`, with its prefixes and its members and indices."""
    word = source.words[start] if start < stop else ""
    if word in ("-", "!", "~", "*", "&"):
        operand = parse_unary(source, start + 1, stop)
        return Node("unary", word, range(start, operand.span.stop), (operand,))
    node = _primary(source, start, word)
    while (index := node.span.stop) < stop:
        if source.words[index] == "." and index + 1 < stop:
            node = Node("member", source.words[index + 1], range(start, index + 2), (node,))
        elif source.words[index] == "[":
            position = parse(source, source.inside(index))
            node = Node("index", "", range(start, source.partner[index] + 1), (node, position))
        else:
            break
    return node


def _primary(source: Source, start: int, word: str) -> Node:
    if word == "(":
        return Node("group", "", range(start, source.partner[start] + 1), (parse(source, source.inside(start)),))
    if word in ("true", "false") or word.lstrip(".")[:1].isdigit():
        return Node("literal", word, range(start, start + 1))
    if not is_name(word):
        raise source.error(start, f"expected an expression, found `{source.words[start]}`")
    after = source.partner[start + 1] + 1 if source.opens(start + 1, "<") else start + 1
    if source.words[after] != "(":
        return Node("name", word, range(start, after))
    arguments = tuple(parse(source, item) for item in source.items(after))
    return Node("call", word, range(start, source.partner[after] + 1), arguments)
