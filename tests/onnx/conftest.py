import pytest

from hfkernels._gpu.device import Device


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call of a method of Device, from now on."""

    def calls(name):
        seen, method = [], getattr(Device, name)
        monkeypatch.setattr(Device, name, lambda *given, **named: seen.append(given[1:]) or method(*given, **named))
        return seen

    return calls
