"""The models to time: finding the files, filling in missing weights, and making feeds from their description."""

import math
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import onnx
from measuring import Options, require
from onnx import helper

_DATA_FIELDS = "raw_data float_data int32_data int64_data double_data uint64_data string_data external_data".split()  # noqa: SIM905
_STATISTICS = re.compile(r"(?:^|\s)" + r"\s".join([r"(-?\d[\d.e+-]*)"] * 4) + "$")


class Description(msgspec.Struct, forbid_unknown_fields=True):
    """What the feeds file says of a model. Its keys are patterns of names, and all that match apply."""

    #: For each row, the extents that an input leaves open, in order. Any further ones are 1.
    extents: list[list[int]] = msgspec.field(default_factory=lambda: [[]])
    #: By input: its contents, or {"below": n} for random integers. Other floats are random, and other integers 1.
    values: dict[str, Any] = {}
    #: The largest error that passes, as a share of the largest output.
    bound: float = 2e-3
    #: The same for a peer, whose roundings the oracle does not follow. Four times `bound` by default.
    peer_bound: float | None = None
    #: Scales the floats that are filled in. A deep model whose random weights are as large as trained ones is chaotic.
    weight_scale: float = 1.0
    #: Whether to time a new process up to its first result.
    start_up: bool = False
    #: The config of the same architecture in transformers, for torch as a peer.
    transformers: dict[str, Any] | None = None
    #: For a decoder: the most tokens that it takes, and its head size if the file leaves that open.
    positions: int = 2**31
    head_size: int = 64


class Model(NamedTuple):
    name: str
    path: Path
    description: Description


def find_models(options: Options, *, decoders: bool) -> list[Model]:
    """A decoder has inputs named `past...`. A file called model.onnx takes its folder's name."""
    files = [file for path in options.models for file in (sorted(path.rglob("*.onnx")) if path.is_dir() else [path])]
    named = [(file.resolve().parent.name if file.stem == "model" else file.stem, file) for file in files]
    if not options.models and not decoders:
        from huggingface_hub import hf_hub_download

        named = [("minilm", Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")))]
    patterns, models = msgspec.json.decode(options.feeds.read_bytes(), type=dict[str, dict[str, Any]]), []
    for name, file in named:
        if _is_decoder(file) == decoders:
            matching = (entry for pattern, entry in patterns.items() if fnmatchcase(name.lower(), pattern.lower()))
            merged = {key: value for entry in matching for key, value in entry.items()}
            models.append(Model(name, file, msgspec.convert(merged, Description)))
    return models


def _is_decoder(file: Path) -> bool:
    try:
        return any(each.name.startswith("past") for each in onnx.load(file, load_external_data=False).graph.input)
    except Exception:  # It fails again in its own process, as one row of the report.
        return False


def with_weights(model: Model, folder: str) -> str:
    """The path of the file, or of a copy in `folder` if it has initializers without data, which get random values."""
    proto, rng = onnx.load(model.path, load_external_data=False), np.random.default_rng(0)
    empty = [t for t in proto.graph.initializer if math.prod(t.dims) and not any(getattr(t, f) for f in _DATA_FIELDS)]
    if not empty:
        return str(model.path)
    onnx.load_external_data_for_model(proto, str(model.path.parent))
    for tensor in empty:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        mean, deviation, least, greatest = _statistics(tensor, dtype)
        values = rng.standard_normal(math.prod(tensor.dims), np.float32) * deviation + mean
        scale = 1 if dtype.kind in "iu" else model.description.weight_scale
        tensor.raw_data = (values.clip(least, greatest) * scale).astype(dtype).tobytes()
    onnx.save(proto, path := str(Path(folder, "filled.onnx")))
    return path


def _statistics(tensor: onnx.TensorProto, dtype: np.dtype) -> tuple[float, ...]:
    """Mean, deviation, least and greatest value: the four numbers that end its `doc_string`, or else a guess."""
    if stated := _STATISTICS.search(tensor.doc_string):
        return tuple(map(float, stated.groups()))
    if dtype.kind in "iu":
        least, greatest = max(np.iinfo(dtype).min, -128), min(np.iinfo(dtype).max, 255)
        return (least + greatest) / 2, 16, least, greatest
    return 0, math.prod(tensor.dims[1:] or tensor.dims) ** -0.5, -1, 1


def make_feeds(inputs: Any, extents: list[int], values: dict[str, Any]) -> dict[str, np.ndarray]:
    rng, feeds = np.random.default_rng(0), {}
    for name, dtype, declared in inputs:
        given, value = iter(extents), values.get(name)
        shape = [extent if isinstance(extent, int) else next(given, 1) for extent in declared]
        if isinstance(value, dict):
            value = rng.integers(0, value["below"], shape)
        elif value is None:
            value = rng.standard_normal(shape, np.float32) if "float" in dtype else np.ones(shape)
        feeds[name] = np.asarray(value, dtype)
    return feeds


def checked_error(results: Any, expected: Any, bound: float) -> float:
    """The largest difference in any output, as a share of that output's largest value."""
    errors = [0.0]
    for result, wanted in zip(results, expected, strict=True):
        require(result.shape == wanted.shape, f"the shape is {result.shape}, not {wanted.shape}")
        wanted = np.float64(wanted)
        errors.append(np.abs(result - wanted).max(initial=0) / np.abs(wanted).max(initial=1e-30))
    require(np.max(errors) <= bound, f"the error is {np.max(errors):.1e}, and the bound {bound:.1e}")
    return float(np.max(errors))
