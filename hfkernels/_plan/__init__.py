"""Planning: pure functions from a contract, a request and a device's capabilities to passes."""

from hfkernels._plan.planner import explain_call, plan_call
from hfkernels._plan.values import (
    Binding,
    Capabilities,
    Dispatch,
    Explanation,
    IndexRange,
    NeedsValues,
    Plan,
    Request,
)

__all__ = [
    "Binding",
    "Capabilities",
    "Dispatch",
    "Explanation",
    "IndexRange",
    "NeedsValues",
    "Plan",
    "Request",
    "explain_call",
    "plan_call",
]
