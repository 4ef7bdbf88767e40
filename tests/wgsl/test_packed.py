"""Which shaders can be made to read bytes four to a word. tests/onnx/test_weights.py checks their results."""

import pytest

from hfkernels._wgsl.packed import reading_packed

SHADER = """@group(0) @binding(0) var<storage, read> w: array<{}>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(1) fn main() {{ {} }}"""


@pytest.mark.parametrize(
    ("element", "body"),
    [
        ("u32", "y[0] = arrayLength(&w);"),
        ("u32", "let p = &w[0]; y[0] = *p;"),
        ("u32", "let p = &(w[0]); y[0] = *p;"),
        ("u32", "y[0] = (w)[0];"),
        ("u32, 4u", "y[0] = w[0];"),
        ("vec3<u32>", "y[0] = w[0].x;"),
        ("f32", "y[0] = bitcast<u32>(w[0]);"),
        ("u32", "y[0] = w[0"),
    ],
)
def test_a_shader_that_does_more_than_index_integers_is_left_alone(element, body):
    assert reading_packed(SHADER.format(element, body), 0, False) is None


def test_only_uses_of_the_binding_are_rewritten():
    rewritten = reading_packed(SHADER.format("u32", "y[0] = 1u & w[w[0]]; let w = array(5u); y[1] = w[0];"), 0, False)
    body = rewritten.splitlines()[2]
    assert body.count("unpack") == 2 and body.endswith("y[1] = w[0]; }")
