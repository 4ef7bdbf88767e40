"""A call's inputs and outputs as NumPy files."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hfkernels._api.arrays import Array
from hfkernels._artifact import replace_file
from hfkernels._contract import Contract
from hfkernels._errors import InputError


def read_inputs(contract: Contract, arguments: Sequence[str], out: Path) -> dict[str, Array]:
    """Each argument is `NAME=FILE.npy`, an `.npz` of named arrays, or an `.npy`.

    A bare `.npy` goes to the input that it is named after, or else to the first one that is still free. None may be
    `out`, the file for the results.
    """
    named: list[tuple[str, Array]] = []
    unnamed: list[tuple[str, Array]] = []
    for argument in arguments:
        name, equals, file = argument.partition("=")
        if not equals or Path(argument).exists():
            name, file = "", argument
        contents = _load(Path(file))
        if out.exists() and out.samefile(file):
            raise InputError(f"{out} is an input, and saving the outputs would replace it: name another file")
        if isinstance(contents, dict):
            if name and len(contents) != 1:
                raise InputError(f"{file} holds {len(contents)} arrays, so it cannot be the one input {name!r}")
            named += [(name or key, array) for key, array in contents.items()]
        elif name or contract.input_name(Path(file).stem):
            named.append((name or Path(file).stem, contents))
        else:
            unnamed.append((file, contents))
    inputs: dict[str, Array] = {}
    for name, array in named:
        if inputs.setdefault(contract.input_name(name) or name, array) is not array:
            raise InputError(f"the input {name!r} is given twice")
    free = [name for name in contract.manifest.inputs if name not in inputs]
    if len(unnamed) > len(free):
        ports = ", ".join(contract.manifest.inputs) or "none"
        raise InputError(f"no input is left for {unnamed[len(free)][0]} (the inputs are: {ports})")
    return inputs | {name: array for name, (_, array) in zip(free, unnamed, strict=False)}


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """An `.npz` takes them all, by name, and an `.npy` the only one."""
    data = io.BytesIO()
    if path.suffix.lower() == ".npy":
        if len(outputs) != 1:
            raise InputError(f"an .npy file holds one array, and the outputs are {', '.join(outputs)}: name an .npz")
        np.save(data, next(iter(outputs.values())))
    else:
        # Not `np.savez`, which would take an output named `file` for its own argument.
        with zipfile.ZipFile(data, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    replace_file(path, data.getvalue())


def _load(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # A damaged file fails in NumPy, zipfile, zlib or the tokenizer, each in its own way.
        cause = "pickled objects are never loaded" if "pickle" in str(error) else str(error)
        raise InputError(f"{path} is not an .npy or .npz file of numbers, or is damaged ({cause})") from error
