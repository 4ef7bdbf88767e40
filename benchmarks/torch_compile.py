"""The models that are timed under torch.compile(backend="hfkernels"), beside eager torch on the CPU.

The models are built from their configs, with random weights. Inputs start on the host, and outputs end there.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn

import hfkernels.torch

#: The largest difference from eager torch that passes, as a share of its largest output.
BOUND = 1e-3


class GraphNetwork(nn.Module):
    """Four rounds in which each node takes the mean of its neighbours' messages."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.messages = nn.ModuleList(nn.Linear(width, width) for _ in range(4))
        self.updates = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(4))

    def forward(self, nodes: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        sources, targets = edges
        degrees = nodes.new_zeros(len(nodes)).index_add_(0, targets, nodes.new_ones(len(targets))).clamp(min=1)
        for message, update in zip(self.messages, self.updates, strict=True):
            sent = message(nodes)[sources]
            received = torch.zeros_like(nodes).scatter_add_(0, targets[:, None].expand_as(sent), sent)
            nodes = nodes + update(torch.cat([nodes, received / degrees[:, None]], 1)).relu()
        return nodes


def images(batch: int) -> tuple[torch.Tensor, ...]:
    return (torch.randn(batch, 3, 224, 224),)


def sentences(batch: int) -> tuple[torch.Tensor, ...]:
    """128 tokens each, some of which are padding."""
    return torch.randint(30_000, (batch, 128)), (torch.arange(128) < torch.randint(64, 128, (batch, 1))).long()


def graphs(batch: int) -> tuple[torch.Tensor, ...]:
    """2,000 nodes and 16,000 edges each."""
    edges = [torch.randint(2000, (2, 16_000)) + 2000 * at for at in range(batch)]
    return torch.randn(2000 * batch, 128), torch.cat(edges, 1)


MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], tuple[torch.Tensor, ...]]]] = {
    "resnet-50": (lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig()), images),
    "distilbert": (lambda: transformers.DistilBertModel(transformers.DistilBertConfig()), sentences),
    "vit": (lambda: transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)), images),
    "graph-network": (GraphNetwork, graphs),
}


class Case(NamedTuple):
    name: str
    batch: int
    first_seconds: float
    compiled: Callable[[], torch.Tensor]
    eager: Callable[[], torch.Tensor]


def compiled_cases(name: str, batches: tuple[int, ...]) -> list[Case]:
    """The first batch size is compiled with fixed shapes, and the second again with the batch as a symbol."""
    torch.manual_seed(0)
    build, make_inputs = MODELS[name]
    model = build().eval()
    compiled = torch.compile(model, backend=hfkernels.torch.backend, fullgraph=True)

    def case(batch: int) -> Case:
        inputs = make_inputs(batch)

        def call(module: Any) -> torch.Tensor:
            with torch.no_grad():
                outputs = module(*inputs)
            return outputs if isinstance(outputs, torch.Tensor) else outputs[0]

        started = time.perf_counter()
        call(compiled)
        return Case(name, batch, time.perf_counter() - started, lambda: call(compiled), lambda: call(model))

    return list(map(case, batches))
