"""Text generation with ONNX decoders, beside ONNX Runtime WebGPU and transformers.

Every runtime keeps its cache on the GPU, is fed the same random tokens, and has its logits read back after each one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import card
import numpy as np
import ort
from _decoding import Decoding, OrtSession
from measuring import ORT, OURS, TORCH, Job, Options, Row, seconds
from model_files import Model, checked_error, find_models, with_weights
from processes import rows_of_new_process

import hfkernels.onnx
from hfkernels._gpu import open_device

#: A long context is filled in pieces, since a decoder returns the logits of every token that it is given.
PIECE = 512
PROMPT = 32
#: A peer may take 100 ms for a token, so it is timed on fewer.
PEER_STEPS = 12
Begin = Callable[[], Any]


def tokens(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(0, 100, (1, count))


def read(text: Any, ids: np.ndarray) -> np.ndarray:
    return np.asarray(text.append(ids))


class OrtOnWebGpu(OrtSession):
    def __init__(self, path: str) -> None:
        super().__init__(ort.on_webgpu(path))
        self.outputs = [each.name for each in self.session.get_outputs()]

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        binding = self.session.io_binding()
        for name, feed in feeds.items():
            (binding.bind_cpu_input if isinstance(feed, np.ndarray) else binding.bind_ortvalue_input)(name, feed)
        for at, name in enumerate(self.outputs):
            binding.bind_output(name, "webgpu" if at else "cpu")
        self.session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        return [logits.numpy(), *presents]


class TorchDecoding:
    def __init__(self, model: Any) -> None:
        self.model, self.cache = model, None

    def append(self, ids: np.ndarray) -> np.ndarray:
        import torch

        with torch.inference_mode():
            result = self.model(torch.from_numpy(ids).to(self.model.device), past_key_values=self.cache, use_cache=True)
        self.cache = result.past_key_values
        return result.logits.cpu().numpy()


def torch_model(config: dict[str, Any], dtype: str) -> Any:
    """Its random weights are not the file's, so its result is not checked."""
    import torch
    import transformers
    from cases import TORCH_DEVICE

    with torch.device(TORCH_DEVICE):
        settings = transformers.AutoConfig.for_model(**config)
        return transformers.AutoModelForCausalLM.from_config(settings, dtype=getattr(torch, dtype)).eval()


def opening(begin: Begin) -> list[np.ndarray]:
    """The logits of a prompt, and of enough further tokens that the last ones are replayed."""
    text = begin()
    return [read(text, tokens(count)) for count in (PROMPT, *[1] * 6)]


def prompt_microseconds(begin: Begin, lengths: list[int]) -> float:
    return median(seconds(lambda length=length: read(begin(), tokens(length))) for length in lengths) * 1e6


def token_microseconds(begin: Begin, context: int, steps: int) -> tuple[Any, list[float]]:
    text = begin()
    for start in range(0, context, PIECE):
        logits = text.append(tokens(min(PIECE, context - start)))
    np.asarray(logits)
    times = [seconds(partial(read, text, tokens(1))) * 1e6 for _ in range(steps)]
    card.note_clock()
    return text, times


def own_token_row(name: str, begin: Begin, context: int, steps: int) -> Row:
    row, device = Row("A generated token", f"{name}, a token after {context:,}"), open_device()
    with row.attempt(OURS):
        text, times = token_microseconds(begin, context, steps)
        row.microseconds[OURS] = median(times)
        row.facts = {
            "Slowest": max(times) / 1e3,
            "Buffers, MiB": device._memory.total_bytes / 2**20,
            "Dispatches": text.session.explain(text.feeds(tokens(1))).dispatches,
        }
    return row


def model_rows(model: Model, options: Options) -> Iterator[Row]:
    description, first = model.description, Row("A prompt", f"{model.name}, a prompt of {PROMPT}")
    decoding = partial(Decoding, head_size=description.head_size)
    contexts = [min(context, description.positions - options.steps - 4) for context in options.contexts]
    peers: dict[str, Begin] = {}
    with TemporaryDirectory() as folder:
        path = with_weights(model, folder)
        expected = opening(partial(decoding, OrtSession(ort.oracle(path))))
        ours = partial(decoding, hfkernels.onnx.prepare(path))
        first.facts["Cold"] = prompt_microseconds(ours, [PROMPT]) / 1e3
        first.facts["Error"] = checked_error(opening(ours), expected, description.bound)
        first.microseconds[OURS] = prompt_microseconds(ours, [PROMPT] * 3)
        first.facts["Of a new length"] = prompt_microseconds(ours, [PROMPT - 1, PROMPT - 2, PROMPT - 3]) / 1e3
        rows = [own_token_row(model.name, ours, context, options.steps) for context in contexts]
        with first.attempt(ORT):
            if ort.HAS_WEBGPU:
                begin = partial(decoding, OrtOnWebGpu(path))
                checked_error(opening(begin), expected, 4 * description.bound)
                peers[ORT] = begin
    with first.attempt(TORCH):
        if description.transformers:
            peers[TORCH] = partial(TorchDecoding, torch_model(description.transformers, ours().pasts[0].dtype))
    for name, begin in peers.items():
        with first.attempt(name):
            first.microseconds[name] = prompt_microseconds(begin, [PROMPT] * 3)
        for row, context in zip(rows, contexts, strict=True):
            with row.attempt(name):
                row.microseconds[name] = median(token_microseconds(begin, context, min(options.steps, PEER_STEPS))[1])
    yield from (first, *rows)


def jobs(options: Options) -> list[Job]:
    if not (models := find_models(options, decoders=True)):
        raise ValueError("name a decoder with --model: an ONNX file with inputs called past...")
    return [Job(model.name, partial(rows_of_new_process, model_rows, model, options)) for model in models]
