"""The graph core: places a graph's nodes, fuses them and runs them. It knows no op by name, and no file format.

A front end builds a `Graph`, whose nodes carry their own computations. `place` decides what runs where, or refuses the
graph, and needs no device. `Executable` then folds its constants, uploads its weights and runs it.
"""

from hfkernels._graph.context import Context, Store
from hfkernels._graph.control import Branch, Loop
from hfkernels._graph.executable import Executable
from hfkernels._graph.graph import TENSOR_TYPES, Compute, Fusion, Graph, HostCompute, Node, Use, Value, collector_paused
from hfkernels._graph.growth import reshaped_for_reading
from hfkernels._graph.journal import StepReport
from hfkernels._graph.placement import Obstacle, Placed, UnsupportedModelError, oversized_weight, place

__all__ = [
    "TENSOR_TYPES",
    "Branch",
    "Compute",
    "Context",
    "Executable",
    "Fusion",
    "Graph",
    "HostCompute",
    "Loop",
    "Node",
    "Obstacle",
    "Placed",
    "StepReport",
    "Store",
    "UnsupportedModelError",
    "Use",
    "Value",
    "collector_paused",
    "oversized_weight",
    "place",
    "reshaped_for_reading",
]
