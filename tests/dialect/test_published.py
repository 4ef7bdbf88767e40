"""Every expression of the published manifests parses, and calls only functions that we have."""

import json
import re

from support.jinja_oracle import render_in_node

from hfkernels._dialect import builtin_functions, compile_expression


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, dict)):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)


def test_all_strings_that_the_engine_parses_parse_here(shared):
    manifests = [json.loads(path.read_text()) for path in shared.glob("upstream/*/build/webgpu/manifest.json")]
    candidates = sorted(set(strings(manifests)))
    outcomes = render_in_node([f"{{% if false %}}{{{{ {source} }}}}{{% endif %}}" for source in candidates])
    expressions = [source for source, outcome in zip(candidates, outcomes, strict=True) if "text" in outcome]
    assert len(expressions) > 500

    called = set()
    for source in expressions:
        called |= compile_expression(source).names & set(re.findall(r"(?<![.\w])(\w+)\(", source))
    assert {"ceilDiv", "numel"} <= called <= builtin_functions(True).keys()
