"""What the recorders and the tests run evaltrace with. It uses public names only, so it works on any release."""

import contextlib
import importlib.metadata
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

import evaltrace

HERE = Path(__file__).parent
CHECKOUT = Path(evaltrace.__file__).parent.parent  # Of the release under study, which may not be this one.
MAIN = importlib.metadata.entry_points(group="console_scripts")["evaltrace"].load()
CONTRACT = ("-c", "contract.yaml")
PROMOTE = (
    "--residual-issue", "Holidays were not tried.", "--reviewer", "first reader", "--decision", "approve",
    "--rationale", "It gives the hours.", "--artifact", "answer.json", "--verification", "tests.xml",
)  # fmt: skip


def release():
    return subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=CHECKOUT, text=True).strip()


@contextlib.contextmanager
def desk():
    """Works in a copy of desk/, with none of the machine's settings, and gives the app."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "EVALTRACE_", "SHOPFLOW_")):
            del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(HERE / "desk", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        Path("answer.json").write_text('{"opens": "10:00"}\n')
        Path("tests.xml").write_text('<testsuite name="desk"><testcase name="test_hours"/></testsuite>\n')
        yield SimpleNamespace(**runpy.run_path("app.py"))


def command(*arguments):
    """Runs a command in this process, and gives its stdout."""
    done = CliRunner().invoke(MAIN, arguments, catch_exceptions=False)
    assert done.exit_code != 2, f"evaltrace {' '.join(arguments)}\n{done.stderr}"
    return done.stdout


@contextlib.contextmanager
def server(*arguments, addresses=1, env=None):
    """Runs a command that listens, and gives the addresses that it announced."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-m", "evaltrace", *arguments], env=os.environ | (env or {}), **pipes) as it:
        try:
            said = ""
            while len(found := re.findall(r"\w+://127\.0\.0\.1:\d+\S*", said)) < addresses:
                line = it.stdout.readline()
                assert line, said
                said += line
            yield found
        finally:
            it.kill()


class _Stub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": {"result": []}})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/chat/completions"):
            verdict = {"reason": "Made up.", "score": 4, "confidence": 0.3 if b"never possible" in body else 0.9}
            self.reply(200, {"model": "judge-model", "choices": [{"message": {"content": json.dumps(verdict)}}]})
        else:
            self.server.received.append(body)
            self.reply(self.server.status, None)

    def reply(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode() if document else b"")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def stub(status=200):
    """A scripted judge, an empty Prometheus, and an OTLP backend that answers with `status`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Stub) as it:
        it.status, it.received, it.url = status, [], f"http://127.0.0.1:{it.server_port}"
        threading.Thread(target=it.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield it
        finally:
            it.shutdown()


def spans_in(text):
    """The spans in OTLP JSON lines."""
    resources = (one for line in text.splitlines() for one in json.loads(line).get("resourceSpans", ()))
    return [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]
