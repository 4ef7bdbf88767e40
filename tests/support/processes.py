"""Running a program in a new process, for what could abort this one or must not share its state."""

import os
import subprocess
import sys
import textwrap


def run_python(source, *arguments, env=None, timeout=120):
    """The program's output. It must end with status 0."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
