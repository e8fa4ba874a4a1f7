"""Fixtures that all tests may use."""

import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import autoflow as af
from autoflow.compiler import execution

_PACKAGE_PARENT = Path(af.__file__).parent.parent

execution._TRUSTED = 0  # so that every test meets the interpreter, and then the plan, whatever ran before it


class Interpreter:
    """Runs code in a new Python process. Keyword arguments set environment variables."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, code, **variables):
        script = self.folder / f"script_{len(self.started)}.py"
        script.write_text(textwrap.dedent(code), "utf-8")
        environment = os.environ | {
            name: str(value) for name, value in ({"PYTHONPATH": _PACKAGE_PARENT} | variables).items()
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen([sys.executable, script], cwd=self.folder, env=environment, **pipes))
        return self.started[-1]

    def finish(self, process):
        """What the process printed. It must exit cleanly, with nothing on standard error."""
        printed, complaints = process.communicate(timeout=600)
        assert (process.returncode, complaints) == (0, ""), complaints
        return printed.strip()

    def __call__(self, code, **variables):
        return self.finish(self.start(code, **variables))


@pytest.fixture
def python(tmp_path):
    interpreter = Interpreter(tmp_path)
    yield interpreter
    for process in interpreter.started:
        with process:
            process.kill()


@pytest.fixture(params=["eager", "jit"])
def either_way(request):
    """A decorator that calls a function at once: plainly, or under `jit` until it has run as a compiled plan."""

    def run(function):
        for call in [function] if request.param == "eager" else [af.jit(function)] * 3:
            call()

    return run


@pytest.fixture
def no_cycle_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = af.get_num_threads()
    yield af.set_num_threads
    af.set_num_threads(before)
