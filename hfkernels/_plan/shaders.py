"""Rendering a pass's WGSL, at most once for the values that its template reads."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection

from hfkernels._contract import Contract
from hfkernels._dialect import UNDEFINED, DialectError, Symbol, Template, TemplateRaised, compile_template
from hfkernels._errors import DeviceError, InputError
from hfkernels._plan.call import Call, device_view
from hfkernels._plan.formulas import Scope
from hfkernels._plan.messages import clipped
from hfkernels._plan.source_map import SourceMap
from hfkernels._plan.values import Capabilities

_CACHE_CHARACTERS = 32 << 20
#: Added to the size of each entry, so that the cache also holds a bounded number of tiny shaders.
_ENTRY_CHARACTERS = 1024
_TOKEN_BYTES = 32

#: A quick test for a name or literal that ends in h, such as `vec4h` or `1.0h`. Most shaders then skip `_USES_F16`.
_MAY_END_A_HALF = re.compile(r"h(?<=[\d.]h)\b")
_USES_F16 = re.compile(r"\bf16\b|\b(?:vec[234]|mat[234]x[234])h\b|(?<![\w.])(?:\d[\w.]*+|\.\d\w*+)(?<=h)")
_ENABLES_F16 = re.compile(r"\benable\s+(?:\w+\s*,\s*){0,16}f16\b")


class _TextCache:
    """Forgets the least recently used texts once they pass a total size."""

    def __init__(self) -> None:
        self._entries: OrderedDict[object, tuple[str, int]] = OrderedDict()
        self._characters = 0
        self._lock = threading.Lock()

    def get(self, key: object) -> str | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: object, text: str, key_characters: int) -> str:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = text, len(text) + key_characters + _ENTRY_CHARACTERS
                self._characters += self._entries[key][1]
            text = self._entries[key][0]
            while self._characters > _CACHE_CHARACTERS:
                self._characters -= self._entries.popitem(last=False)[1][1]
            return text


_cache = _TextCache()


def template_of(contract: Contract, name: str) -> Template:
    try:
        return compile_template(contract.templates[name], name)
    except DialectError as error:
        raise _placed(error, contract, name) from None


def _placed(error: DialectError, contract: Contract, name: str) -> DialectError:
    if error.line:
        error.origin = contract.source_line(name, error.line)
        error.place = str(error.origin)
    return error


def source_map(name: str, declarations: str, call: Call, scope: Scope, wgsl: str) -> SourceMap:
    return SourceMap(call.contract, name, _variables(declarations, call, scope), wgsl)


def _variables(declarations: str, call: Call, scope: Scope) -> Scope:
    return {"env": {"wgsl": {"resourceDeclarations": declarations}, "device": device_view(call.capabilities)}} | scope


def render(name: str, declarations: str, call: Call, scope: Scope, charge: Callable[[int], None]) -> str:
    """Render a template, or find the result in the cache. `charge` is called with the size of the cache key."""
    source = call.contract.templates[name]
    template = template_of(call.contract, name)
    device = device_view(call.capabilities)
    values: list[object] = []
    size = _flatten(
        [None if (value := scope.get(read, UNDEFINED)) is device else value for read in template.names], values
    )
    charge(size + len(declarations))
    key = (template, call.capabilities, declarations, tuple(values))
    # A key would pin each symbol. Rendering pins only those that decide the text.
    has_symbols = Symbol in values
    if has_symbols or (wgsl := _cache.get(key)) is None:
        try:
            text = template.render(_variables(declarations, call, scope))
        except TemplateRaised as error:
            raise InputError(clipped(str(error))) from error
        except DialectError as error:
            raise _placed(error, call.contract, name) from None
        wgsl, uses_f16 = _with_f16_enabled(text)
        if uses_f16 and "shader-f16" not in call.capabilities.features and call.has_float16:
            raise no_float16(call.capabilities)
        if not has_symbols:
            wgsl = _cache.put(key, _cache.put(wgsl, wgsl, 0), len(source) + len(declarations) + size)
    return wgsl


def no_float16(capabilities: Capabilities) -> DeviceError:
    problem = "this device lacks the feature shader-f16, so it cannot work on float16"
    advice = filter(None, ("cast to float32, or use another device", capabilities.float16_advice))
    return DeviceError(f"{problem}: {'. '.join(advice)}")


def _flatten(items: Collection[object], tokens: list[object]) -> int:
    """Append a cache key for `items` to `tokens`, and return its rough size in bytes. Equal keys render alike."""
    size = _TOKEN_BYTES * len(items)
    for item in items:
        if type(item) is int:
            tokens.append(item)
        elif isinstance(item, str):
            tokens.append(item)
            size += len(item)
        elif isinstance(item, list | tuple):
            tokens.append((list, len(item)))
            size += _flatten(item, tokens)
        elif isinstance(item, dict):
            tokens.append((dict, len(item)))
            size += _flatten(item, tokens) + _flatten(item.values(), tokens)
        elif type(item) is Symbol:
            tokens.append(Symbol)
        else:
            # True equals 1 and -0.0 equals 0, yet they print differently; and NaN equals nothing.
            tokens.append((type(item), item.hex() if isinstance(item, float) else item))
    return size


def _with_f16_enabled(wgsl: str) -> tuple[str, bool]:
    from hfkernels._wgsl.source import blank_comments  # Imported late, to keep `import hfkernels` quick.

    code = blank_comments(wgsl) if "f16" in wgsl or _MAY_END_A_HALF.search(wgsl) else ""
    if not _USES_F16.search(code):
        return wgsl, False
    return wgsl if _ENABLES_F16.search(code) else f"enable f16;\n{wgsl}", True
