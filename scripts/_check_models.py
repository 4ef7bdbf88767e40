"""Runs models here and in ONNX Runtime on the CPU, and prints a table of the differences.

An error is the largest difference in an output, divided by that output's largest value. One above 1e-3 fails the run.
docs/models.md has the bounds for Kokoro and for quantised files. For text generation, see `decoders --help`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import hfkernels.onnx

ROOT = Path(__file__).parents[1]
BOUND = 1e-3
EXPORTERS = ("dynamo", "torchscript")
LEVELS = onnxruntime.GraphOptimizationLevel

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER_VOICES = {
    "piper-ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "piper-john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "piper-cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}


def oracle(model, level=LEVELS.ORT_DISABLE_ALL, save_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(save_to)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def error_of(actual, expected):
    """Infinite for a NaN or another shape."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return np.inf
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def model_error(path, all_feeds):
    ours, theirs = hfkernels.onnx.prepare(path), oracle(path)
    # An exporter leaves out the inputs that it finds unused.
    used = [{each.name: feeds[each.name] for each in ours.inputs} for feeds in all_feeds]
    return max(error_of(*pair) for feeds in used for pair in zip(ours.run(feeds), theirs.run(None, feeds), strict=True))


def optimised_error(path, all_feeds):
    """The error of the file that ONNX Runtime's optimiser makes of the model."""
    with tempfile.TemporaryDirectory() as folder:
        optimised = Path(folder) / "optimised.onnx"
        # Given a path, the optimiser would refer to the model's external data, which is in another folder.
        oracle(onnx.load(path).SerializeToString(), LEVELS.ORT_ENABLE_EXTENDED, optimised)
        return model_error(optimised, all_feeds)


def sentence_feeds():
    mask = np.int64(np.arange(12) < [[12], [7]])
    ids = np.random.default_rng(0).integers(1000, 30000, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def piper_feeds():
    """The phonemes of "hello". Both noises are scaled to 0, since no two runtimes draw the same numbers."""
    ids = np.int64([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    return {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}


def kokoro_errors():
    """The errors of the inner spectrum and of the waveform given our phase; then how alike the whole runs sound.

    The vocoder reads the phase of bins that hold only rounding noise, so two runs that differ at all part ways there.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256))
    feeds = {
        "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 0]]),
        "style": np.float32(style),
        "speed": np.float32([1.5]),
    }
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    (atan,) = (node for node in model.graph.node if node.op_type == "Atan")
    (turn,) = (node for node in model.graph.node if node.op_type == "Where" and atan.output[0] in node.input)
    phase = onnx.helper.make_tensor_value_info(turn.output[0], onnx.TensorProto.FLOAT, None)
    model.graph.output.extend([onnx.helper.make_empty_tensor_value_info(stft.output[0]), phase])
    waveform, spectrum, our_phase = hfkernels.onnx.prepare(model).run(feeds)

    theirs = oracle(model.SerializeToString())
    whole, their_spectrum, _ = theirs.run(None, feeds)
    nudged = theirs.run(None, feeds | {"style": np.float32(style * (1 + 1e-6))})[0]
    model.graph.node.remove(turn)
    model.graph.input.append(phase)
    given_phase = oracle(model.SerializeToString()).run(None, feeds | {phase.name: our_phase})[0]
    errors = error_of(spectrum, their_spectrum), error_of(waveform, given_phase)
    return errors, [np.corrcoef(log_spectrogram(whole), log_spectrogram(each))[0, 1] for each in (waveform, nudged)]


def log_spectrogram(waveform):
    frames = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), 1024)[::256]
    return np.log(np.abs(np.fft.rfft(frames * np.hanning(1024)))).ravel()


def download_errors(name):
    """As downloaded, and optimised."""
    if name in PIPER_VOICES:
        path, feeds = hf_hub_download("rhasspy/piper-voices", PIPER_VOICES[name]), piper_feeds()
    else:
        file = "onnx/model.onnx" if name == "minilm" else "onnx/model_quantized.onnx"
        path, feeds = hf_hub_download(MINILM, file), sentence_feeds()
    return [model_error(path, [feeds]), optimised_error(path, [feeds])]


def quantisation_noise():
    """The error of the quantised MiniLM against the float32 one, both in ONNX Runtime."""
    files = "onnx/model_quantized.onnx", "onnx/model.onnx"
    return error_of(*(oracle(hf_hub_download(MINILM, file)).run(None, sentence_feeds())[0] for file in files))


def run_with_transformers(*arguments):
    """Run Python with the packages that `setup_exporters` in scripts/_setup installs, and return what it prints."""
    packages = os.environ.get("HFKERNELS_TEST_EXPORTERS", str(ROOT / ".env" / "exporters"))
    path = os.pathsep.join(filter(None, [packages, os.environ.get("PYTHONPATH")]))
    command, environ = [sys.executable, "-W", "ignore", *arguments], os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, env=environ, stdout=subprocess.PIPE, text=True, check=True).stdout


def export(folder, names, pretrained=False, script="_export_models.py", options=()):
    """Fill the folder, and return the names of the models: all that there are if `names` is empty."""
    arguments = [folder, *names, *["--pretrained"] * pretrained, *options]
    return run_with_transformers(ROOT / "scripts" / script, *arguments).splitlines()[-1].split()


def export_errors(folder, name, shapes=2):
    """For each exporter: as exported, and optimised."""
    feeds = [dict(np.load(folder / f"{name}.{at}.npz")) for at in range(shapes)]
    paths = [folder / f"{name}.{exporter}.onnx" for exporter in EXPORTERS]
    return [error for path in paths for error in (model_error(path, feeds), optimised_error(path, feeds[:1]))]


def is_within(name, errors, bound=BOUND, note=""):
    print(f"| {name} | {' | '.join(f'{error:.0e}' for error in errors)} |{note}", flush=True)
    return max(errors) <= bound


def check_download(name):
    if name == "kokoro":
        (spectrum, waveform), (ours, nudged) = kokoro_errors()
        note = f" spectrograms correlate by {ours:.3f}; nudged ones by {nudged:.3f}"
        # The spectrum is that of sines of thousands of radians, where one rounding is already 2e-4.
        return is_within(name, [spectrum, waveform], 10 * BOUND, note) and waveform <= BOUND and ours > 0.95
    if name == "minilm-quantised":
        noise = quantisation_noise()
        return is_within(name, download_errors(name), noise / 4, f" quantising changes it by {noise:.0e}")
    return is_within(name, download_errors(name))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["downloads", "pretrained", "small"], help="the last two are exported by torch")
    parser.add_argument("names", nargs="*", metavar="name", help="as in docs/models.md (default: all)")
    parser.add_argument("--folder", type=Path, default=ROOT / ".env" / "exports", help="where exports are kept")
    given = parser.parse_args()
    if given.kind == "downloads":
        known = ["minilm", "minilm-quantised", *PIPER_VOICES, "kokoro"]
        if unknown := set(given.names) - set(known):
            parser.error(f"the downloads are {', '.join(known)}, not {', '.join(sorted(unknown))}")
        passed = list(map(check_download, given.names or known))
    else:
        folder, is_pretrained = given.folder / given.kind, given.kind == "pretrained"
        names = export(folder, given.names, is_pretrained)
        passed = [is_within(name, export_errors(folder, name, 1 if is_pretrained else 2)) for name in names]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
