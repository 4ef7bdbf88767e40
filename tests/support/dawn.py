"""Dawn, Chrome's WebGPU, as the oracle for what a browser accepts and computes. Each call is one Node process.

The device has its adapter's full limits, and f16 and subgroups where the adapter has them.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from support.node import node_modules


def compile_errors(shaders: list[str]) -> list[str | None]:
    """For each shader, why Dawn cannot make a compute pipeline of it, or `None` if it can."""
    return _ask([{"wgsl": wgsl} for wgsl in shaders])


def run_shaders(jobs: list[tuple[str, list[int], tuple[int, ...]]]) -> list[list[int] | str]:
    """Run each `(wgsl, words, workgroups)` on one read-write buffer of u32 words: the words after, or the error."""
    return _ask([{"wgsl": wgsl, "words": words, "workgroups": workgroups} for wgsl, words, workgroups in jobs])


def _ask(jobs):
    command = ["node", Path(__file__).with_suffix(".mjs"), node_modules()]
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "jobs.json")
        exchange.write_text(json.dumps(jobs), encoding="utf-8")
        done = subprocess.run([*command, exchange], capture_output=True, encoding="utf-8", errors="replace")
        assert done.returncode == 0, f"Dawn exited with {done.returncode}:\n{done.stderr[-2000:]}"
        return json.loads(exchange.read_text(encoding="utf-8"))
