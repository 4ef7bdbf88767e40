"""Time text generation with the ONNX decoder MODEL, beside ONNX Runtime WebGPU and transformers on CUDA, in one run.

Every runtime keeps its cache on the GPU, is fed the same random tokens, and has its logits read back after each one.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import mean, median
from typing import Any

import card
import click
import numpy as np
import onnxruntime
from _decoding import Decoding, OrtSession

import hfkernels
import hfkernels.onnx
from hfkernels._gpu import gpu_seconds, open_device

#: A long context is filled in pieces, since a decoder returns the logits of every token that it is given.
PIECE = 512


def tokens(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(0, 100, (1, count))


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e3


def read(text: Any, ids: np.ndarray) -> np.ndarray:
    return np.asarray(text.append(ids))


class OrtOnWebGpu(OrtSession):
    def __init__(self, path: str) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        providers = ["WebGpuExecutionProvider"]
        super().__init__(onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=False))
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


def torch_model(config: str, dtype: str) -> Any:
    """With random weights, which take as long as trained ones."""
    import torch
    import transformers

    if not torch.cuda.is_available():
        raise click.ClickException("--transformers needs torch with CUDA")
    with torch.device("cuda"):
        settings = transformers.AutoConfig.from_pretrained(config)
        return transformers.AutoModelForCausalLM.from_config(settings, dtype=getattr(torch, dtype)).eval()


def first_tokens(begin: Callable[[], Any], prompt: int) -> str:
    text = begin()
    first, second, *_ = (milliseconds(partial(read, text, tokens(count))) for count in (prompt, 1, 1, 1))
    again = median(milliseconds(lambda: read(begin(), tokens(prompt))) for _ in range(3))
    other = median(milliseconds(lambda fewer=fewer: read(begin(), tokens(prompt - fewer))) for fewer in (1, 2, 3))
    return (
        f"After a prompt of {prompt}, the first token takes {first:,.0f} ms cold and the second {second:,.0f} ms. "
        f"Warm, the first takes {again:,.1f} ms, and {other:,.1f} ms for a prompt of a new length."
    )


def filled(begin: Callable[[], Any], context: int) -> Any:
    text = begin()
    for start in range(0, context, PIECE):
        logits = text.append(tokens(min(PIECE, context - start)))
    np.asarray(logits)
    return text


def token_times(text: Any, steps: int) -> list[float]:
    token = tokens(1)
    times = [milliseconds(partial(read, text, token)) for _ in range(steps)]
    card.note_clock()
    return times


def own_row(begin: Callable[[], Decoding], context: int, steps: int) -> float:
    text, device = filled(begin, context), open_device()
    compiled, before = device.pipelines_compiled, device._memory.total_bytes
    times = token_times(text, steps)
    compiled, after = device.pipelines_compiled - compiled, device._memory.total_bytes
    on_gpu = min(gpu_seconds(device, partial(text.append, tokens(1))) for _ in range(3)) * 1e3
    feeds = text.feeds(tokens(1))
    repeated = median(milliseconds(lambda: text.session.run(feeds)[0].numpy()) for _ in range(max(3, steps // 4)))
    cells = [
        f"{median(times):.2f} | {mean(times):.2f} | {max(times):.1f} | {repeated:.2f} | {on_gpu:.2f}",
        f"{text.session.explain(feeds).dispatches} | {compiled} | {before / 2**20:,.0f} to {after / 2**20:,.0f}",
    ]
    print(f"| {context:,} | {' | '.join(cells)} |", flush=True)
    return median(times)


def report_peer(name: str, begin: Callable[[], Any], prompt: int, own: dict[int, float], steps: int) -> None:
    print(f"\n{name}. {first_tokens(begin, prompt)}", flush=True)
    for context, ours in own.items():
        theirs = median(token_times(filled(begin, context), steps))
        print(f"At {context:,}, the median is {theirs:.2f} ms per token: {theirs / ours:.1f}x ours.", flush=True)


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.option("--context", "contexts", type=click.IntRange(1), multiple=True, default=(64, 4096), show_default=True)
@click.option("--steps", type=click.IntRange(1), default=64, show_default=True, help="Tokens timed at each context.")
@click.option("--prompt", type=click.IntRange(4), default=32, show_default=True, help="Tokens before the first one.")
@click.option("--head-size", type=int, default=64, show_default=True, help="For a model that does not declare it.")
@click.option("--ort/--no-ort", default=True, help="Time ONNX Runtime WebGPU, if it is installed.")
@click.option("--transformers", "config", metavar="REPO_OR_FOLDER", help="Time transformers with this model's config.")
def main(
    model: str, contexts: Sequence[int], steps: int, prompt: int, head_size: int, ort: bool, config: str | None
) -> None:
    print(f"{open_device().name}; {model}")
    started = time.perf_counter()
    session = hfkernels.onnx.prepare(model)
    hfkernels.synchronize()
    begin = partial(Decoding, session, head_size=head_size)
    print(f"prepare takes {time.perf_counter() - started:.2f} s. {first_tokens(begin, prompt)}\n")
    print(f"Milliseconds per token, over {steps} new lengths from each context, and for one length run again:\n")
    print("| Context | Median | Mean | Slowest | Repeated | GPU's share | Dispatches | Compiled | Buffers, MiB |")
    print("|---|---|---|---|---|---|---|---|---|")
    own = {context: own_row(begin, context, steps) for context in contexts}
    if config:
        peer = torch_model(config, begin().pasts[0].dtype)
        report_peer("transformers on CUDA", partial(TorchDecoding, peer), prompt, own, steps)
    if ort and "WebGpuExecutionProvider" in onnxruntime.get_available_providers():
        begin = partial(Decoding, OrtOnWebGpu(model), head_size=head_size)
        report_peer(f"ONNX Runtime WebGPU {onnxruntime.__version__}", begin, prompt, own, steps)
    elif ort:
        print("\nonnxruntime-webgpu is not installed.")
    print(f"\n{card.describe(card.take_readings())}")


if __name__ == "__main__":
    main()
