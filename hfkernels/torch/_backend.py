"""The backend of `torch.compile`."""

import torch


def backend(graph: torch.fx.GraphModule, example_inputs: list[object]) -> None:
    raise NotImplementedError
