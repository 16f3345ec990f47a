"""`evaltrace serve` as a process, and runs to send it."""

import contextlib
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path

import grpc
import requests
from prometheus_client.parser import text_string_to_metric_families

from evaltrace import _names
from evaltrace._records import Span
from evaltrace.exporters._base import GRPC_SERVICES
from evaltrace.exporters._protobuf import encode

PROTOBUF, JSON = "application/x-protobuf", "application/json"
CONTRACT = """
feature: shop
redaction: {content: redacted, literals: [SYNTHETIC_CARD_SENTINEL], fields: [address]}
graph:
  nodes: {lookup: {tier: read}}
rubric:
  no_refund: {never: refund, hard: true}
  looked_up: {require: lookup}
"""


def run(*tools, **attributes):
    """A run as another language's SDK would send it, root last."""
    trace, root = secrets.token_hex(16), secrets.token_hex(8)
    steps = [
        Span(trace, secrets.token_hex(8), root, f"execute_tool {name}", 10 * n, 10 * n + 5,
             {_names.OPERATION: "execute_tool", _names.TOOL_NAME: name, **attributes})
        for n, name in enumerate(tools, 1)
    ]  # fmt: skip
    return [*steps, Span(trace, root, "", "invoke_agent shop", 1, 1000, {_names.OPERATION: "invoke_agent"})]


class Server:
    def __init__(self, process):
        self.process, self.banner, self.session = process, "", requests.Session()
        while "Sending" not in self.banner:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            self.banner += line
        self.url, self.grpc_url = re.findall(r"OTLP/\w+ +(\S+)", self.banner)

    def post(self, body, content_type=PROTOBUF, path="/v1/traces", **headers):
        headers = {"Content-Type": content_type} | {k.replace("_", "-"): v for k, v in headers.items()}
        return self.session.post(self.url + path, encode(body) if isinstance(body, list) else body, headers=headers)

    def get(self, path):
        return self.session.get(self.url + path)

    def call(self, body, **options):
        """The error of a gRPC export, or None."""
        with grpc.insecure_channel(self.grpc_url.partition("//")[2]) as channel:
            try:
                channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")(body, timeout=60, **options)
            except grpc.RpcError as error:
                return error
        return None

    def samples(self):
        return [one for family in text_string_to_metric_families(self.get("/metrics").text) for one in family.samples]

    def count(self, name, **labels):
        return sum(
            s.value for s in self.samples() if s.name == f"evaltrace_{name}" and labels.items() <= s.labels.items()
        )

    def stop(self):
        self.process.terminate()
        out, err = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, err
        assert "Traceback" not in err
        assert "internal error" not in err
        return out + err


@contextlib.contextmanager
def serving(*flags, folder=Path(), env=None, contract=CONTRACT):
    (folder / "contract.yaml").write_text(contract)
    command = [sys.executable, "-m", "evaltrace", "serve", "-c", "contract.yaml", "--port", "0", "--grpc-port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, "--settle-seconds", "0.1", *flags], cwd=folder, env=os.environ | (env or {}), **pipes
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
