"""Small shaders over one buffer of words, `o`, for the tests of the WGSL stage."""

from hfkernels._wgsl import LANGUAGE_FEATURES, adapt

FEATURES = frozenset({"shader-f16", "subgroups"})
LIMITS = {
    "maxComputeWorkgroupStorageSize": 16384,
    "maxComputeInvocationsPerWorkgroup": 256,
    "maxComputeWorkgroupSizeX": 256,
    "maxComputeWorkgroupSizeY": 256,
    "maxComputeWorkgroupSizeZ": 64,
}
#: The line of `shader` that holds `top`, and the one that holds `body`.
TOP, BODY = 1, 4


def shader(body, top="", inputs="", size="1"):
    return (
        f"{top}\n"
        "@group(0) @binding(0) var<storage, read_write> o: array<u32>;\n"
        f"@compute @workgroup_size({size}) fn main({inputs}) {{\n"
        f"{body}\n"
        "}\n"
    )


def adapted(wgsl, **changes):
    settings = {"features": FEATURES, "language_features": LANGUAGE_FEATURES, "limits": LIMITS}
    return adapt(wgsl, **{"zero_workgroup_memory": True, **settings, **changes})
