"""The one step from a manifestSpec 1.0 manifest to the 2.x form. Unknown keys meant nothing in 1.0, and are dropped."""

import json
from typing import Any

from hfkernels._contract.recipes import FOLD_WIDTH
from hfkernels._errors import ManifestError

Json = dict[str, Any]


#: Binding sets and constants are copied into each pass that uses them, so a small file could swell without bound.
_MAX_COPIED_BYTES = 8 << 20


def upgrade_manifest(old: Json) -> tuple[Json, dict[str, str]]:
    """The 2.x manifest, and the second name by which 1.0 expressions know each port."""
    try:
        return _Upgrade(old).manifest(), _port_aliases(old)
    except KeyError as error:
        raise ManifestError(f"manifest.json (manifestSpec 1.0): {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ManifestError(f"manifest.json (manifestSpec 1.0): a value has the wrong JSON type ({error})") from error


def _keep(source: Json, keys: str) -> Json:
    return {key: source[key] for key in keys.split() if key in source}


def _defaults(values: Json) -> Json:
    return {name: {"default": value} for name, value in values.items()}


def _tensor_args(old: Json) -> Json:
    return {name: arg for name, arg in old.get("args", {}).items() if arg.get("kind") == "tensor"}


def _port_aliases(old: Json) -> dict[str, str]:
    tensors = _tensor_args(old)
    return {name: arg["semantic"] for name, arg in tensors.items() if isinstance(arg.get("semantic"), str)}


def _guards(when: Any) -> Any:
    if isinstance(when, bool):
        return [] if when else ["false"]
    if isinstance(when, list):
        return [json.dumps(guard) if isinstance(guard, bool) else guard for guard in when]
    return [when]


def _requires(old: Json) -> Json:
    new = {key: value for key, value in old.items() if key != "subgroupSize"}
    if "subgroupSize" in old:
        new["features"] = [*old.get("features", []), "subgroup-size-control"]
    return new


def _grid(old: Json) -> Json:
    if "gridStride" in old:
        return {"x": f"min(ceilDiv(({old['gridStride']}), ({old.get('workgroupSize', 1)})), {FOLD_WIDTH})"}
    return _keep(old, "x y z threads workgroupSize" if "threads" in old else "x y z workgroups")


def _binding(old: Json, scratch: set[str]) -> Json:
    name = old.get("name") or old["semantic"]
    if "readOnlyWhen" in old["buffer"]:
        raise ManifestError(f"manifest.json: binding {name!r} uses `readOnlyWhen`, which hfkernels does not support")
    new = {"name": name, "buffer": old["buffer"]["type"]}
    if "struct" in old:
        fields = [_keep(field, "name type value default required internal") for field in old["struct"]["fields"]]
        return new | {"structName": old["struct"].get("name", "Params"), "struct": fields}
    bound = next((key for key in (old.get("semantic"), name) if key in scratch), None)
    return new | ({"scratch": bound} if bound else {"arg": old.get("arg", name)}) | _keep(old, "elementType length")


class _Upgrade:
    def __init__(self, old: Json) -> None:
        self._old = old
        self._copied_bytes = 0

    def manifest(self) -> Json:
        old = self._old
        if old.get("variantFamilies"):
            raise ManifestError("manifest.json uses `variantFamilies`, which hfkernels does not support")
        tensors = _tensor_args(old)
        declared = [*old.get("attributeNames", []), *old.get("attributeDescriptions", {})]
        attributes = _defaults(old.get("attributes", {}))
        return _keep(old, "domain name sinceVersion conformance description typeConstraints derive") | {
            "inputs": self._ports(old["inputs"], tensors, "output"),
            "outputs": self._ports(old["outputs"], tensors, "input"),
            "args": {
                name: _keep(arg, "kind required oneOf description") | {"onnx": arg.get("semantic")}
                for name, arg in old.get("args", {}).items()
                if name not in tensors
            },
            "attributes": attributes | {name: {} for name in declared if name not in attributes},
            "attributeConstraints": {
                name: {key: value for key, value in rule.items() if key != "comparison"}
                for name, rule in old.get("attributeConstraints", {}).items()
            },
            "tunables": _defaults(old.get("tunables", {})),
            "variants": [self._variant(variant) for variant in old["variants"]],
        }

    @staticmethod
    def _ports(listed: list[Json], tensors: Json, other_side: str) -> Json:
        by_role: dict[Any, str] = {
            arg.get("semantic"): name for name, arg in tensors.items() if arg.get("role") != other_side
        }
        ports: Json = {}
        for port in listed:
            name = by_role.get(port["role"]) or port["role"]
            arg = tensors.get(name, {})
            ports[name] = _keep(port, "dtype rank shape description") | {
                "onnx": port["role"],
                "optional": bool(port.get("optional")) or arg.get("required") is False,
                "storage": arg.get("dtype"),
                "narrowing": arg.get("narrowing"),
            }
        return ports

    def _variant(self, old: Json) -> Json:
        intermediates = [_keep(item, "id dtype shape") | {"zeroInit": True} for item in old.get("intermediates", [])]
        scratch = {item["id"] for item in old.get("intermediates", [])}
        return _keep(old, "id priority supersededBy derive description") | {
            "when": _guards(old.get("when", True)),
            "demoteWhen": _guards(old.get("demoteWhen", [])),
            "requires": _requires(old.get("requires", {})),
            "tunables": _defaults(old.get("tunables", {})),
            "intermediates": intermediates,
            "passes": [self._pass(item, old, scratch) for item in old["passes"]],
        }

    def _pass(self, old: Json, variant: Json, scratch: set[str]) -> Json:
        if "repeat" in old:
            passes = [self._pass(item, variant, scratch) for item in old["passes"]]
            return _keep(old, "id") | {"repeat": _keep(old["repeat"], "count index"), "passes": passes}
        source = old.get("source", {})
        shader = source.get("shader") or old["shader"]
        if old.get("shader", shader) != shader:
            raise ManifestError(f"manifest.json: a pass names two shaders, {shader!r} and {old['shader']!r}")
        bindings = old["bindings"] if "bindings" in old else variant["bindings"]
        if isinstance(bindings, str):
            bindings = self._old["bindingSets"][bindings]
        constants = self._old.get("constants", {}) | variant.get("constants", {}) | old.get("constants", {})
        types = {name: f"dtypes[{json.dumps(name)}]" for name in self._old.get("typeConstraints", {})}
        self._copied_bytes += len(json.dumps([bindings, constants, types]))
        if self._copied_bytes > _MAX_COPIED_BYTES:
            raise ManifestError(f"manifest.json: shared bindings and constants pass {_MAX_COPIED_BYTES:,} bytes in all")
        # An object is evaluated before any of its members is stored, so constants stay blind to one another.
        derive = {"constants": types | constants}
        derive |= {name: f"constants[{json.dumps(name)}]" for name in constants if name != "constants"}
        return _keep(old, "id name submitAfter") | {
            "shader": shader,
            "derive": derive | {"source": source.get("inputs", {})},
            "bindings": [_binding(entry, scratch) for entry in bindings],
            "dispatch": _grid(old["dispatch"]),
            "viewAlias": [_keep(alias, "input output") for alias in old.get("viewAlias", [])],
        }
