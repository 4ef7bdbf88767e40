"""What a shader declares, and which declaration each name refers to."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from hfkernels._wgsl.source import Source, Span, is_name

_NOTHING = range(0)
#: After these, a name is never looked up: it is a member, an attribute, or what is being declared.
_NOT_BEFORE_A_USE = frozenset({".", "@", "var", "let", "const", "override", "alias", "struct", "fn"})


@dataclass(slots=True, eq=False)
class Declaration:
    #: Its keyword, or "parameter" or "member".
    kind: str
    name: str
    #: The token that holds the name.
    at: int
    #: From the keyword to the closing `;` or `}`.
    span: Span
    #: Each attribute's name, and the token that holds it.
    attributes: dict[str, int] = field(default_factory=dict)
    address_space: str = ""
    #: The written type; for a function, the one that it returns.
    type: Span = _NOTHING
    #: The initialiser; for a function, its body with the braces.
    value: Span = _NOTHING
    #: Parameters or members.
    parts: list["Declaration"] = field(default_factory=list)
    #: Where a local name can be seen; `None` at module scope.
    scope: Span | None = None


class Module:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.globals: dict[str, Declaration] = {}
        self.functions: list[Declaration] = []
        self.locals: list[Declaration] = []
        self.directives: list[Span] = []
        self._locals_named: dict[str, list[Declaration]] = defaultdict(list)
        self._uses: dict[Declaration, list[Declaration]] = {}
        index = 0
        while index < source.count:
            index = self._read_global(index)
        self.entry_points = [function for function in self.functions if "compute" in function.attributes]

    def read_attributes(self, index: int) -> tuple[dict[str, int], int]:
        """The attributes that start at `index`, and the first token after them."""
        attributes = {}
        while self.source.words[index] == "@":
            attributes[self.source.words[index + 1]] = index + 1
            index = self.source.partner[index + 2] + 1 if self.source.opens(index + 2, "(") else index + 2
        return attributes, index

    def attribute(self, declaration: Declaration, name: str) -> list[Span]:
        """The arguments of one attribute; none if it is absent."""
        at = declaration.attributes.get(name)
        return self.source.items(at + 1) if at is not None and self.source.opens(at + 1, "(") else []

    def _read_global(self, index: int) -> int:
        source = self.source
        attributes, index = self.read_attributes(index)
        keyword = source.words[index]
        if keyword in (";", "const_assert", "enable", "requires", "diagnostic"):
            stop = source.find(index, ";") + 1
            if keyword not in (";", "const_assert"):
                self.directives.append(range(index, stop))
            return stop
        if keyword in ("var", "const", "override", "alias"):
            declaration = self._read_value(index)
        elif keyword == "struct" and source.opens(index + 2, "{"):
            span = range(index, source.partner[index + 2] + 1)
            declaration = Declaration("struct", self._name(index + 1), index + 1, span)
            declaration.parts = [self._read_part("member", item) for item in source.items(index + 2)]
        elif keyword == "fn" and source.opens(index + 2, "("):
            declaration = self._read_function(index)
        else:
            raise source.error(index, f"expected a declaration, found `{keyword[:40]}`")
        if self.globals.setdefault(declaration.name, declaration) is not declaration:
            raise source.error(declaration.at, f"`{declaration.name}` is declared twice")
        declaration.attributes = attributes
        return declaration.span.stop

    def _name(self, index: int) -> str:
        if not is_name(self.source.words[index]):
            raise self.source.error(index, f"expected a name, found `{self.source.words[index][:40]}`")
        return self.source.words[index]

    def _read_value(self, index: int) -> Declaration:
        source = self.source
        has_space = source.opens(index + 1, "<")
        at = source.partner[index + 1] + 1 if has_space else index + 1
        end = source.find(at, ";")
        equals = source.find(at, ";", "=")
        return Declaration(
            source.words[index],
            self._name(at),
            at,
            range(index, end + 1),
            address_space=source.words[index + 2] if has_space else "",
            type=range(at + 2, equals) if source.words[at + 1] == ":" else _NOTHING,
            value=range(equals + 1, end),
        )

    def _read_part(self, kind: str, span: Span) -> Declaration:
        attributes, at = self.read_attributes(span.start)
        if self.source.words[at + 1] != ":" or at + 2 >= span.stop:
            raise self.source.error(at, f"a {kind} is written `name: type`")
        return Declaration(kind, self._name(at), at, span, attributes, type=range(at + 2, span.stop))

    def _read_function(self, index: int) -> Declaration:
        source = self.source
        after = source.partner[index + 2] + 1
        brace = source.find(after, "{")
        body = range(brace, source.partner[brace] + 1)
        function = Declaration("fn", self._name(index + 1), index + 1, range(index, body.stop), value=body)
        if source.words[after] == "->":
            start = self.read_attributes(after + 1)[1]
            function.type = range(start, source.find(start, "{", "@"))
        function.parts = [self._read_part("parameter", item) for item in source.items(index + 2)]
        for parameter in function.parts:
            parameter.scope = body
            self._locals_named[parameter.name].append(parameter)
        self.functions.append(function)
        self._read_locals(body)
        return function

    def _read_locals(self, body: Span) -> None:
        source = self.source
        scope_ends: list[int] = []
        for index in body:
            word = source.words[index]
            if word == "{":
                scope_ends.append(source.partner[index])
            elif word == "}":
                scope_ends.pop()
            elif word in ("var", "let", "const"):
                local = self._read_value(index)
                in_header = source.words[index - 2] == "for" and source.words[index - 1] == "("
                end = source.partner[source.find(index - 1, "{")] if in_header else scope_ends[-1]
                local.scope = range(local.span.stop, end)
                self.locals.append(local)
                self._locals_named[local.name].append(local)

    def lookup(self, name: str, index: int) -> Declaration | None:
        """What `name` would mean at a token; `None` if it is predeclared or unknown."""
        candidates = self._locals_named.get(name, [])
        for position in reversed(range(bisect_right(candidates, index, key=lambda local: local.at))):
            if index in (candidates[position].scope or _NOTHING):
                return candidates[position]
        return self.globals.get(name)

    def is_use(self, index: int) -> bool:
        words = self.source.words
        if words[index - 1] in _NOT_BEFORE_A_USE or (words[index - 1] == "(" and words[index - 2] == "builtin"):
            return False
        if words[index - 1] == ">" and words[self.source.partner.get(index - 1, 0) - 1] == "var":
            return False
        return words[index + 1] != ":" or words[index + 2] in ("{", "@")

    def resolve(self, index: int) -> Declaration | None:
        """The declaration that a token refers to, if any."""
        word = self.source.words[index]
        if (word in self.globals or word in self._locals_named) and self.is_use(index):
            return self.lookup(word, index)
        return None

    def references(self, declaration: Declaration) -> list[int]:
        return [index for index in self.source.places(declaration.name) if self.resolve(index) is declaration]

    def predeclared(self, *names: str) -> Iterator[int]:
        """The tokens that use one of WGSL's own functions or types, as against a declaration of the same name."""
        return (index for index in self.source.places(*names) if self.is_use(index) and not self.resolve(index))

    def uses(self, declaration: Declaration) -> list[Declaration]:
        """The module-scope declarations that this one names itself."""
        if declaration not in self._uses:
            words, known = self.source.words, self.globals
            found = (self.resolve(index) for index in declaration.span if words[index] in known)
            self._uses[declaration] = [used for used in dict.fromkeys(found) if used and used.scope is None]
        return self._uses[declaration]

    def reachable(self, start: Declaration) -> list[Declaration]:
        """Every module-scope declaration that `start` needs, directly or not."""
        found, seen = [start], {start}
        for declaration in found:
            fresh = [used for used in self.uses(declaration) if used not in seen]
            seen.update(fresh)
            found += fresh
        return found[1:]

    def function_at(self, index: int) -> Declaration | None:
        position = bisect_right(self.functions, index, key=lambda function: function.span.start) - 1
        return self.functions[position] if position >= 0 and index in self.functions[position].value else None
