"""Manifests that are small to write and would be vast to plan. Each is a function that must raise a KernelError."""

from support.contracts import StubbedFiles, contract, legacy_manifest, load, plan, step, variant

from hfkernels._contract import load_contract

#: Many references to one long string: cheap to make, ten gigabytes to print.
VAST = f"fill('{'x' * 100_000}', 100000)"
WIDE_STRUCT = {"struct": [{"name": f"f{i}", "type": "u32", "value": i} for i in range(1024)]}


def repeated(count, *passes):
    return {"repeat": {"count": count}, "passes": list(passes)}


def nested(levels, wrap, inner):
    for _ in range(levels):
        inner = wrap(inner)
    return inner


def planning(*passes, **keys):
    return lambda: plan(contract(variant("v", *passes), **keys))


def with_shape(shape):
    return planning(outputs={"y": {"dtype": "T", "shape": shape}})


def with_scratch(count, shape):
    scratch = [{"id": f"s{i}", "dtype": "uint32", "shape": shape} for i in range(count)]
    return lambda: plan(
        contract(variant("v", *[step(bindings=[each["id"]]) for each in scratch], intermediates=scratch))
    )


def loading(data):
    return lambda: load_contract(StubbedFiles({"manifest.json": data}), "2.1")


def swollen_legacy():
    old = legacy_manifest() | {"constants": {f"c{i}": "1" for i in range(10_000)}}
    old["variants"][1]["passes"] *= 2000
    load(old, spec="1.0")


def many_variants(**keys):
    return lambda: plan(contract(*[variant(f"v{i}", when=["no"]) for i in range(2048)], **keys))


#: Each case, and words that its error must have.
CASES = {
    "huge shape": (with_shape("[65536, 65536, 65536]"), "limit"),
    "huge empty shape": (with_shape("[0] + fill(pow(2, 60), 4)"), "limit"),
    "huge rank": (with_shape("fill(1, 1000000)"), "limit"),
    "vast shape": (with_shape(f"[{VAST}]"), "extents"),
    "huge scratch": (with_scratch(1, "pow(2, 31)"), "maxStorageBufferBindingSize"),
    "much scratch": (with_scratch(200, "pow(2, 28)"), "limit"),
    "huge grid": (planning(step(dispatch={"x": 1e30})), "maxComputeWorkgroupsPerDimension"),
    "huge fold": (planning(step(dispatch={"workgroups": 1e12})), "maxComputeWorkgroupsPerDimension"),
    "vast grid": (planning(step(dispatch={"x": VAST})), "grid"),
    "huge length": (planning(step(bindings=[{"arg": "x", "length": 2**50}])), "too small"),
    "huge repeat": (planning(repeated(10**9, step())), "limits"),
    "nested repeats": (planning(nested(6, lambda inner: repeated(65535, inner), step())), "limit"),
    "repeats of nothing": (planning(repeated(65535, repeated(65535, repeated(0, step())))), "limit"),
    "repeats of wide uniforms": (planning(repeated(65535, step(bindings=["p"])), bindings={"p": WIDE_STRUCT}), "limit"),
    "a shader per repeat": (planning(repeated(2000, step()), template="{{ repeat.index }}"), "different shaders"),
    "much WGSL": (planning(repeated(999, step()), template="{{ repeat.index }}" + " " * 10**6), "limit"),
    "vast template input": (planning(derive={"a": VAST}, template="{{ a | length }}"), "limit"),
    "vast guard": (planning(when=[VAST]), "no variant fits"),
    "vast value in a guard": (planning(derive={"a": VAST}, when=["a is none"]), "no variant fits"),
    "vast message": (planning(sidecar={"checks": [{"require": "false", "message": VAST}]}), "xxx"),
    "huge mask": (planning(sidecar={"indices": {"x": {"extent": 1, "mask": [1], "maskPeriod": 2**40}}}), "maskPeriod"),
    "doubling derives": (
        planning(derive={"d0": "fill(1, 100000)"} | {f"d{i + 1}": [f"d{i}"] * 2 for i in range(60)}),
        "limit",
    ),
    "nesting derives": (planning(derive={"d0": 1} | {f"d{i + 1}": [f"d{i}"] for i in range(5000)}), "limit"),
    "one long reason for many variants": (
        many_variants(derive={"no": " or ".join(["ranks.x == 9"] * 5000)}),
        "no variant",
    ),
    "deep JSON": (loading(b"[" * 10**6), "limit"),
    "deep groups": (planning(nested(40, lambda inner: repeated(1, inner), step())), "limit"),
    "long number": (loading(b'{"sinceVersion": ' + b"9" * 10**6 + b"}"), "manifest.json"),
    "huge file": (loading(b" " * 10**7), "limit"),
    "swollen 1.0 manifest": (swollen_legacy, "bytes in all"),
}
