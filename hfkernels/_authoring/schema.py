"""The JSON Schema of `manifest.json`, for editors, made from the types that validate it."""

from typing import Any

import msgspec

from hfkernels._contract import Manifest


def manifest_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(Manifest)
    for definition in schema["$defs"].values():
        for each in (definition, *definition["properties"].values()):
            # The loader drops a `$comment` from any object before it validates.
            if each.get("type") == "object" and "additionalProperties" in each:
                each["properties"] = {**each.get("properties", {}), "$comment": {"type": "string"}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
