"""What the Collector really sends, spans that come late, and a rule that is slow."""

import json
import socket
import zlib
from pathlib import Path

import cramjam
import pytest
from h2.connection import H2Connection
from serving import JSON, run, serving
from support import eventually

from evaltrace.exporters._json import encode_line
from evaltrace.exporters._protobuf import encode

CODECS = [
    ("zstd", cramjam.zstd.compress),
    ("snappy", cramjam.snappy.compress_raw),
    ("snappy", cramjam.snappy.compress),
    ("x-snappy-framed", cramjam.snappy.compress),
]


def test_every_compression_and_text_that_is_not_utf8():
    with serving("--no-forward", "--max-request-mb", "1") as server:
        for name, compress in CODECS:
            body = bytes(compress(encode(run("lookup"))))
            assert server.post(body, Content_Encoding=name).status_code == 200
            assert server.post(body[:-9], Content_Encoding=name).status_code == 400
            assert server.post(bytes(compress(bytes(5 << 20))), Content_Encoding=name).status_code == 413
        for write, kind in (encode, "application/x-protobuf"), (encode_line, JSON):
            body = write([*run("lookup", note="cafXX"), *run("lookup")]).replace(b"cafXX", b"caf\xe9\xff")
            assert server.post(body, kind).status_code == 200
        eventually(lambda: server.count("runs_total", verdict="pass") == 8)


def over_grpc(server, encoding, message, *, missing=0):
    """The call's status. No gRPC client for Python sends these encodings, so it is made of HTTP/2 frames."""
    host, port = server.grpc_url.removeprefix("http://").split(":")
    path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": host, "te": "trailers"}
    peer = H2Connection()
    peer.initiate_connection()
    peer.send_headers(1, [*headers.items(), ("content-type", "application/grpc"), ("grpc-encoding", encoding)])
    peer.send_data(1, b"\1" + (len(message) + missing).to_bytes(4) + message, end_stream=True)
    with socket.create_connection((host, int(port)), timeout=30) as line:
        line.sendall(peer.data_to_send())
        while data := line.recv(65536):
            for event in peer.receive_data(data):
                if status := dict(getattr(event, "headers", ())).get(b"grpc-status"):
                    return int(status)
    return None


def test_the_collectors_compressions_over_grpc():
    codecs = {"zstd": cramjam.zstd.compress, "snappy": cramjam.snappy.compress, "deflate": zlib.compress}
    with serving("--no-forward", "--max-request-mb", "1") as server:
        for name, compress in codecs.items():
            message = bytes(compress(encode(run("lookup"))))
            assert over_grpc(server, name, message) == 0
            assert over_grpc(server, name, message[:-9]) == over_grpc(server, name, message, missing=9) == 3
        assert over_grpc(server, "zstd", bytes(cramjam.zstd.compress(bytes(5 << 20)))) == 8
        eventually(lambda: server.count("runs_total", verdict="pass") == 3)


@pytest.mark.parametrize("late", ["step", "root"])
def test_a_run_counts_once_whatever_comes_late(late):
    lookup, refund, root = run("lookup", "refund")
    first, second = ([lookup, root], [refund]) if late == "step" else ([lookup, refund], [root])
    with serving("--no-forward", "--idle-seconds", "0.2") as server:
        server.post(first)
        eventually(lambda: server.count("runs_total") == 1)
        server.post(second)
        eventually(lambda: server.count("rule_verdicts_total", rule="no_refund", verdict="fail") == 1)
        assert "Runs graded: 1." in server.stop()


@pytest.mark.parametrize("seconds", [0.3, 600])
def test_a_slow_rule_needs_review_and_holds_up_nothing(seconds):
    Path("slow.py").write_text(f"import time\ndef rule(run):\n    time.sleep({seconds})\n    return True\n")
    contract = json.dumps({"feature": "shop", "rubric": {"slow": {"python": "slow:rule"}}})
    with serving("--no-forward", contract=contract) as server:
        server.post([span for _ in range(500) for span in run("lookup")])
        eventually(lambda: server.count("runs_total") == 500)
        assert server.count("runs_total", verdict="needs_review") > 400
        server.stop()
