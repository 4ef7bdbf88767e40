"""Loading a model as one `ModelProto` that holds all its data, whatever form it was given in."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import numpy_helper

from hfkernels._errors import InputError

Model = onnx.ModelProto | bytes | bytearray | memoryview | str | os.PathLike[str]

#: Protobuf's limit on a file. It also holds for a tensor that a few bytes declare, such as a sparse one.
MAX_BYTES = 2**31


class UnreadableFileError(InputError):
    """A file is missing, closed to us or too large for our memory, so nothing is known of the model in it."""


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        detail = f": {error}" if str(error) else ""
        raise UnreadableFileError(f"the model does not fit in this process's memory{detail}") from None


class ModelFiles:
    """A model as the caller gave it. One that came from files is read again on demand, so it takes no memory."""

    def __init__(self, model: object) -> None:
        self._path: Path | None = None
        self._proto: onnx.ModelProto | None = None
        #: The size and time of each file when it was first read.
        self._stamps: dict[Path, tuple[int, int]] = {}
        if isinstance(model, (str, os.PathLike)):
            self._path = Path(model).absolute()
        elif isinstance(model, onnx.ModelProto):
            own = onnx.ModelProto()
            own.CopyFrom(model)
            self._proto = self._completed(own)
        elif isinstance(model, (bytes, bytearray, memoryview)):
            self._proto = self._completed(_parsed(bytes(model)))
        else:
            raise InputError(f"expected an onnx.ModelProto, its bytes or a path, not {type(model).__name__}")

    def load(self) -> onnx.ModelProto:
        """The model, with external and sparse tensors made plain ones. It must not be changed."""
        if self._proto is not None:
            return self._proto
        assert self._path is not None
        try:
            if self._path.exists() and not self._path.is_file():
                raise ValueError(f"{self._path} is not a file")
            if (size := self._path.stat().st_size) >= MAX_BYTES:
                raise ValueError(f"it has {size:,} bytes, and from 2 GiB on, weights must be saved as external data")
            contents = self._read(self._path)
        except (OSError, ValueError) as error:
            raise UnreadableFileError(f"cannot read the model: {error}") from error
        return self._completed(_parsed(contents))

    def __reduce__(self) -> tuple[object, ...]:
        # A worker may not see our files. The weights go one by one, since protobuf refuses a message over 2 GiB.
        skeleton = onnx.ModelProto()
        skeleton.CopyFrom(self.load())
        weights = [each.SerializeToString() for each in skeleton.graph.initializer]
        del skeleton.graph.initializer[:]
        return _unpickled, (skeleton.SerializeToString(), weights)

    def _read(self, path: Path, offset: int = 0, length: int = -1) -> bytes:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            stamp = status.st_size, status.st_mtime_ns
            if self._stamps.setdefault(path, stamp) != stamp:
                raise ValueError(f"{path} has changed since the model was prepared")
            if offset < 0 or offset + length > status.st_size:
                raise ValueError(f"{path} has {status.st_size:,} bytes, and it needs {length:,} from byte {offset:,}")
            file.seek(offset)
            return file.read(length)

    def _completed(self, model: onnx.ModelProto) -> onnx.ModelProto:
        for owner in (model, *model.functions):
            for opset in owner.opset_import:
                opset.domain = _domain(opset.domain)
        for graph in (each for top in (model.graph, *model.functions) for each in _with_bodies(top)):
            for node in graph.node:
                node.domain = _domain(node.domain)
                for attribute in node.attribute:
                    if attribute.type == onnx.AttributeProto.TENSOR:
                        self._inline(attribute.t)
                    elif attribute.name == "sparse_value" and attribute.HasField("sparse_tensor"):
                        attribute.CopyFrom(onnx.helper.make_attribute("value", self._dense(attribute.sparse_tensor)))
            if isinstance(graph, onnx.GraphProto):
                graph.initializer.extend(map(self._dense, graph.sparse_initializer))
                del graph.sparse_initializer[:]
                for tensor in graph.initializer:
                    self._inline(tensor)
        return model

    def _inline(self, tensor: onnx.TensorProto) -> None:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            length = (math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth + 7) // 8
            if min(tensor.dims, default=0) < 0 or int(entries.get("length", length)) != length:
                raise ValueError(f"its length does not suit its shape, {list(tensor.dims)}")
            path = self._beside_the_model(entries.get("location", ""))
            tensor.raw_data = self._read(path, int(entries.get("offset", 0)), length)
        except (OSError, TypeError, ValueError) as error:
            kind = UnreadableFileError if isinstance(error, OSError) else InputError
            raise kind(f"cannot read the model's tensor {tensor.name!r}: {error}") from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]

    def _beside_the_model(self, location: str) -> Path:
        """A model may name only files in its own folder. In the Hub's cache, both are links into one other folder."""
        if self._path is None:
            raise ValueError(f"it is in the file {location!r}, so pass the model's path")
        found = Path(os.path.realpath(self._path.parent / PurePosixPath(location)))
        if not (found.is_relative_to(self._path.parent.resolve()) or found.parent == self._path.resolve().parent):
            raise ValueError(f"{location!r} is outside the model's folder")
        if found.exists() and not found.is_file():
            raise ValueError(f"{location!r} is not a file")
        return found

    def _dense(self, sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
        self._inline(sparse.values)
        self._inline(sparse.indices)
        try:
            values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
            if math.prod(sparse.dims) * values.itemsize >= MAX_BYTES:
                raise ValueError(f"its shape, {list(sparse.dims)}, takes 2 GiB or more")
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            position = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)
            dense.flat[np.ravel_multi_index(position, dense.shape)] = values.reshape(len(indices))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"cannot read the model's tensor {sparse.values.name!r}: {error}") from error
        return numpy_helper.from_array(dense, sparse.values.name)


def _unpickled(skeleton: bytes, weights: list[bytes]) -> ModelFiles:
    files = ModelFiles(skeleton)
    for weight in weights:
        files.load().graph.initializer.add().ParseFromString(weight)
    return files


def _parsed(contents: bytes) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(contents)
    except DecodeError as error:
        raise InputError(f"cannot read the model: {error}") from error


def _domain(name: str | bytes) -> str:
    # Protobuf gives bytes for a text that is not UTF-8.
    if isinstance(name, bytes):
        raise InputError(f"cannot read the model: the domain {name!r} is not text")
    return "" if name == "ai.onnx" else name


def _with_bodies(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _with_bodies(attribute.g)
