"""Helpers that tests of every part share."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
_PORTS = iter(range(12_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 64 * 300, 32_000))


def _lacking(reason, variable):
    (pytest.fail if os.environ.get(variable) else pytest.skip)(reason)


def shared(relative):
    """A file of other people's recorded data, which is kept beside the project. In CI a missing one fails the test."""
    if not (SHARED / relative).exists():
        _lacking(f"needs the recorded data ../shared/{relative}", "EVALTRACE_TEST_REQUIRE_SHARED")
    return SHARED / relative


def program(*names):
    """The first of these programs on PATH. In CI a missing one fails the test."""
    for name in names:
        if found := shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/bin'}"):
            return found
    _lacking(f"needs {names[0]} on PATH", "EVALTRACE_TEST_REQUIRE_PROGRAMS")
    return None


def run_python(*arguments, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": 120, "check": False} | options
    return subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | (env or {}), **options)


def cli(*arguments, **options):
    """Runs the real command in a process of its own."""
    done = run_python("-m", "evaltrace", *arguments, **options)
    assert "Traceback" not in str(done.stderr), done.stderr
    return done


def free_port():
    """Below the range that the kernel hands out, and from this process's own block, so nothing else takes it."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no free port")


def eventually(condition, timeout_seconds=30):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_seconds} s"
        time.sleep(0.02)
    return value
