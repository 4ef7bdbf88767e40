"""Logical dtypes, and the form that each takes in GPU memory. Both go by NumPy's names."""

from typing import NamedTuple

#: The kernel format lacks these dtypes. A kernel that only moves data can treat each as its carrier, of the same width.
CARRIERS = {"uint16": "int16", "bfloat16": "int16", "uint64": "int64", "float64": "int64"}

#: The element that holds one value on the GPU, unless a port narrows or packs it.
STORED = {
    "float32": "float32",
    "float16": "float16",
    "int32": "int32",
    "uint32": "uint32",
    "int16": "int32",
    "int8": "int32",
    "uint8": "uint32",
    "bool": "uint32",
    "int64": "int64",
}
STORED |= {dtype: STORED[carrier] for dtype, carrier in CARRIERS.items()}

#: Bytes of each stored element. `uint8` is stored only by ports that pack four bytes into a word.
STORED_BYTES = {"float32": 4, "float16": 2, "int32": 4, "uint32": 4, "int64": 8, "uint8": 1}

#: ONNX's number for each dtype of the format.
ONNX_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "uint32": 12,
}

#: The attributes by which ONNX ops choose their output's dtype.
OUTPUT_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")

INTEGERS = frozenset({"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"})

Shape = tuple[int, ...]


class TensorType(NamedTuple):
    """A tensor as its user sees it."""

    shape: Shape
    dtype: str


class Layout(NamedTuple):
    """A tensor as it lies on the GPU: dense, row-major, one `stored` element per value."""

    shape: Shape
    dtype: str
    stored: str
