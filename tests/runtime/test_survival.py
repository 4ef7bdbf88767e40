"""What would abort or hang wgpu must be an error. Each test is a process of its own."""

import sys
import textwrap

import pytest
from support.processes import run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's drivers, signals or limits")

PRELUDE = """
import os, sys
import numpy as np
from hfkernels import *

axpy = get_local_kernel(sys.argv[1])

def fails(call):
    try:
        call()
    except KernelError as error:
        print(type(error).__name__, str(error).replace("\\n", " "), flush=True)
    else:
        sys.exit("no error")
"""


@pytest.fixture
def run(axpy_folder):
    return lambda source, **env: run_python(PRELUDE + textwrap.dedent(source), axpy_folder, env=env).splitlines()


def test_importing_and_loading_open_nothing(run):
    assert run("print({'wgpu', 'huggingface_hub', 'onnx', 'click'} & set(sys.modules))") == ["set()"]


@linux_only
def test_no_adapter_says_what_to_install(run):
    hidden = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], "/absent.json")
    [line] = run("fails(lambda: axpy([1], [2]))", **hidden)
    assert line.startswith("DeviceError no GPU adapter was found")
    assert "mesa-vulkan-drivers" in line


def test_choosing_an_adapter(run):
    lines = run(
        """
        import warnings
        from hfkernels._gpu import open_device
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            device = open_device()
            zeros(1)
            assert open_device(device.name[1:].upper()) is device
        assert sum("software adapter" in str(each.message) for each in seen) == device.is_software
        if device.is_software:
            fails(lambda: zeros(1, device="hardware"))
        else:
            assert open_device("hardware") is device
        os.environ["HFKERNELS_DEVICE"] = "no such card"
        fails(lambda: zeros(1))
        """,
        HFKERNELS_DEVICE="",
    )
    assert "no adapter has 'no such card' in its name (found: " in lines[-1]


def test_a_destroyed_or_mapped_shared_buffer(run):
    *destroyed, mapped, result = run(
        """
        x, captured = tensor([1.0]), tensor([1.0])
        replay = record(lambda y: axpy(y, captured), x)
        axpy(x, x), replay(x)
        x.buffer.destroy(), captured.buffer.destroy()
        fails(lambda: axpy(x, x)), fails(x.numpy), fails(lambda: x.copy_from([2])), fails(lambda: tensor(x))
        fails(lambda: replay(zeros(1)))
        buffer = x.buffer._device.create_buffer(size=4, usage=x.buffer.usage, mapped_at_creation=True)
        fails(Tensor.from_buffer(buffer, 1, "float32").numpy)
        print(axpy([1], [2]))
        """
    )
    assert all("destroyed" in line for line in destroyed)
    assert ("unmap it" in mapped, result) == (True, "[3.]")


@pytest.mark.parametrize("first_use", ["synchronize", "x.numpy", "lambda: axpy([1], [2])", "lambda: zeros(999_999)"])
def test_a_lost_device_is_an_error_and_then_replaced(run, first_use):
    *errors, result = run(
        f"""
        native = zeros(1).buffer._device
        x = tensor([1.0])
        queued = [axpy(x, x), axpy(x, x)]
        native.destroy()
        fails({first_use})
        fails(queued[0].numpy), fails(lambda: axpy(x, x)), fails(lambda: axpy(x, x, alpha=2))
        print(axpy([1], [2]))
        """
    )
    assert all("lost" in line for line in errors), errors
    assert result == "[3.]"


@linux_only
def test_ctrl_c_at_any_moment_leaves_the_device_right(run):
    [line] = run(
        """
        import random, signal
        big = np.arange(1 << 20, dtype=np.float32)
        x, interrupts, rng = tensor(big), 0, random.Random(0)
        axpy(big, big), axpy(x, x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(60):
            y = None
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 0.02))
                y = axpy(axpy(x, x), x)
                for _ in range(5):
                    y.numpy(), axpy(big, big)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
            assert y is None or (y.numpy() == 3 * big).all()
            assert (axpy(big, big) == 2 * big).all()
        print(interrupts)
        """
    )
    assert int(line) > 0


@linux_only
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(run):
    *errors, result = run(
        """
        x = tensor([1.0])
        queued = [axpy(x, x), axpy(x, x)]
        if (child := os.fork()) == 0:
            fails(lambda: axpy(x, x)), fails(x.numpy), fails(lambda: zeros(1)), fails(lambda: axpy([1], [2]))
            sys.exit(0)
        print(os.waitpid(child, 0)[1], queued[1].numpy())
        """
    )
    assert ["spawn" in line for line in errors] == [True] * 4
    assert result == "0 [2.]"


def test_exit_with_work_in_flight_and_queued(run):
    assert run("x = zeros(1 << 22)\nfor _ in range(70): x = axpy(x, x)\nprint('done')") == ["done"]
