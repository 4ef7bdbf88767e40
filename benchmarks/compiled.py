"""Models under torch.compile(backend="hfkernels"), beside eager torch on the CPU."""

from collections.abc import Iterator
from functools import partial

import torch
import torch_compile
from measuring import OURS, Job, Options, Row, median_microseconds, require


def _rows(name: str, batches: tuple[int, ...]) -> Iterator[Row]:
    torch.compiler.reset()
    for case in torch_compile.compiled_cases(name, batches):
        row, expected = Row("torch.compile", f"{name}, batch {case.batch}"), case.eager()
        with row.attempt(OURS):
            error = float((case.compiled() - expected).abs().max() / expected.abs().max())
            require(error <= torch_compile.BOUND, f"the error is {error:.1e}")
            row.microseconds[OURS] = median_microseconds(case.compiled)
            row.microseconds["torch on the CPU"] = median_microseconds(case.eager)
            row.facts = {"First call, s": case.first_seconds, "Error": error}
        yield row


def jobs(options: Options) -> list[Job]:
    batches = (1, 16) if options.shrink == 1 else (1,)
    return [Job(name, partial(_rows, name, batches)) for name in torch_compile.MODELS]
