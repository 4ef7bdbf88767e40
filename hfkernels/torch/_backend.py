"""The backend of `torch.compile`: its options, and what happens with gradients and with a graph that cannot run."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from hfkernels._errors import InputError, KernelError
from hfkernels._graph import UnsupportedModelError
from hfkernels.onnx._sources import parse_options
from hfkernels.torch._export import compile_functional
from hfkernels.torch._layers import keep_layers_in_graphs
from hfkernels.torch._runner import Runner

keep_layers_in_graphs()

_Function = Callable[..., Sequence[Any]]


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> _Function:
    """What `torch.compile(model, backend="hfkernels")` calls for each graph that it captures.

    Args:
        options: `device`, as in `get_kernel`; `fallback=True`, to run a graph that has obstacles in torch, with a
            warning; and any option of `hfkernels.onnx.prepare`.
        mode: Has no effect.
    """
    others = dict(options or {})
    device, fallback = others.pop("device", None), others.pop("fallback", False)
    if type(fallback) is not bool:
        raise InputError(f"fallback must be True or False, not {fallback!r}")
    settings = parse_options(others, also=("device", "fallback"))
    try:
        compiled = compile_functional(graph, example_inputs, partial(Runner, device=device, options=settings))
    except UnsupportedModelError as error:
        # torch would wrap an error raised here in one of its own, so the first call raises it.
        compiled = _refusing(error)
    compiled = _without_gradients(compiled, graph)
    return _with_fallback(compiled, graph) if fallback else compiled


def _refusing(error: UnsupportedModelError) -> _Function:
    def refuse(*args: Any) -> Sequence[Any]:
        raise UnsupportedModelError(error.obstacles) from error.__cause__

    return refuse


def _with_fallback(compiled: _Function, eager: _Function) -> _Function:
    def run(*args: Any) -> Sequence[Any]:
        nonlocal compiled
        try:
            return compiled(*args)
        except UnsupportedModelError as error:
            # Inputs are changed only after the GPU has run, so nothing happens twice.
            warnings.warn(f"hfkernels leaves a graph to torch, since {error}", RuntimeWarning, stacklevel=2)
        compiled = eager
        return eager(*args)

    return run


class _NoBackward(torch.autograd.Function):
    """Joins results to the inputs that they came from, so that a gradient through them is an error."""

    @staticmethod
    def forward(context: Any, results: Sequence[Any], changed: Sequence[int], *inputs: Any) -> tuple[Any, ...]:
        context.mark_dirty(*[inputs[at] for at in changed])
        return *[each.detach() for each in results], *[inputs[at] for at in changed]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> None:
        raise KernelError('torch.compile(backend="hfkernels") computes no gradients: train the uncompiled model')


def _without_gradients(compiled: _Function, graph: fx.GraphModule) -> _Function:
    def positions(nodes: Any, attribute: str) -> list[int]:
        examples = [getattr(node, "meta", {}).get("example_value") for node in nodes]
        return [at for at, example in enumerate(examples) if getattr(example, attribute, None)]

    tracked = positions(graph.graph.output_node().args[0], "requires_grad")
    # The examples show each input as the graph leaves it, so one that it fills from a parameter is among these.
    computed = positions(graph.graph.find_nodes(op="placeholder"), "grad_fn")
    if not (tracked or computed):
        return compiled

    def run(*args: Any) -> Sequence[Any]:
        is_recording, versions = torch.is_grad_enabled(), [args[at]._version for at in computed]
        results = list(compiled(*args))
        changed = [at for at, version in zip(computed, versions, strict=True) if args[at]._version != version]
        with torch.set_grad_enabled(is_recording):
            joined = _NoBackward.apply([results[at] for at in tracked], changed, *args)  # type: ignore[no-untyped-call]
        for at, result in zip(tracked, joined, strict=False):
            results[at] = result
        return results

    return run
