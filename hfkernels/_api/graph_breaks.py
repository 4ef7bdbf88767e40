"""Keeping `torch.compile` out of our code, without importing torch and at no cost to a call.

`torch.compiler.disable` does two things, through a wrapper. This module does both to the function itself: an attribute
stops the tracer from following a call, and a flag on the code stops it from starting anew in that frame or below.
"""

import sys
from contextlib import suppress
from types import CodeType, FunctionType
from typing import TypeVar

_Marked = TypeVar("_Marked")
_TRACER = "torch._dynamo"
_ADVICE = "hfkernels runs outside torch's graphs, unless a kernel is wrapped with hfkernels.torch.op(kernel)"

_unflagged: list[CodeType] = []


def breaks_torch_graphs(marked: _Marked) -> _Marked:
    """Decorates a function, or a class for all its methods and properties."""
    for member in vars(marked).values() if isinstance(marked, type) else [marked]:
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if isinstance(function, FunctionType):
            vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=_ADVICE)
            _unflagged.append(function.__code__)
    if _TRACER in sys.modules:
        _flag_code()
    return marked


def _flag_code() -> None:
    # These names are private to torch. With a release that lacks them, importing it must still work.
    with suppress(AttributeError, KeyError, TypeError):
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        while _unflagged:
            frames.set_code_exec_strategy(_unflagged.pop(), frames._FrameExecStrategy(skip, skip))


class _TracerWatch:
    """An import finder that finds nothing. It only notices when torch loads its tracer."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == _TRACER:
            _flag_code()


sys.meta_path.insert(0, _TracerWatch())
