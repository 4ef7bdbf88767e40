import pytest
from support.hub_kernels import TEMPLATE, built, source, write
from support.hub_mutations import mutants

from hfkernels._artifact import read_local
from hfkernels._errors import KernelError

SOURCE = source() | {"parts/part.wgsl": b"", TEMPLATE: b'{% include "part.wgsl" %} {% include "./parts/part.wgsl" %}'}
SOURCE["kernel.toml"] += b'include = ["parts"]\n'


@pytest.mark.parametrize(
    ("files", "name"),
    [(built(), "metadata.json"), (SOURCE, "kernel.toml"), (SOURCE, "manifest.json"), (SOURCE, TEMPLATE)],
)
def test_damaged_file_loads_or_is_a_kernel_error(tmp_path, files, name):
    write(tmp_path, files)
    outcomes = set()
    for mutant in mutants(files[name]):
        (tmp_path / name).unlink()  # Overwriting in place makes some file systems flush.
        (tmp_path / name).write_bytes(mutant)
        try:
            read_local(tmp_path)
            outcomes.add("loaded")
        except KernelError:
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
