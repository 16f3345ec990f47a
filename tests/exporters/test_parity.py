"""Under each `OTEL_EXPORTER_OTLP_*` variable, a backend sees from us what it sees from the stock exporter."""

import re
import ssl
import threading
from pathlib import Path

import grpc
import pytest
import trustme
from backends import Backend, Counted, grpc_backend, spans
from opentelemetry.sdk import environment_variables
from opentelemetry.sdk._configuration import _get_exporter_entry_point

from evaltrace._records import Log
from evaltrace.exporters._base import Batch, Delivered
from evaltrace.exporters._destinations import resolve
from evaltrace.exporters._protobuf import encode
from evaltrace.exporters._settings import plug_in
from evaltrace.exporters._stock import to_readable_log, to_readable_span

TESTED = [
    "ENDPOINT",
    "HEADERS",
    "TIMEOUT",
    "COMPRESSION",
    "CERTIFICATE",
    "CLIENT_CERTIFICATE",
    "CLIENT_KEY",
    "INSECURE",
    "PROTOCOL",
]


def test_no_variable_is_left_untested():
    known = [re.fullmatch("OTEL_EXPORTER_OTLP_(?:TRACES_|LOGS_)?(.*)", name) for name in dir(environment_variables)]
    assert {found[1] for found in known if found and not found[1].startswith("METRICS")} == set(TESTED)


class Senders:
    """Sets variables in their general or their per-signal form, then sends one record by each exporter."""

    def __init__(self, monkeypatch, signal, own):
        self.monkeypatch, self.signal, self.own = monkeypatch, signal, own
        self.chosen = False
        self.record = spans(1, text="x" * 5000)[0] if signal == "traces" else Log(body="x" * 5000)

    def set(self, name, value, overridden=None):
        self.chosen |= name == "PROTOCOL"
        prefix = f"{self.signal.upper()}_" if self.own else ""
        self.monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{prefix}{name}", str(value))
        if self.own and overridden:
            self.monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", overridden)

    def use_grpc(self, endpoint):
        self.set("PROTOCOL", "grpc", "http/protobuf")
        self.set("ENDPOINT", endpoint)

    def stock(self):
        # The SDK's own start-up code reads PROTOCOL. With none it would take gRPC, and we take HTTP.
        name = _get_exporter_entry_point("otlp" if self.chosen else "otlp_proto_http", self.signal)
        exporter = plug_in(f"opentelemetry_{self.signal}_exporter", name)
        result = exporter.export([(to_readable_span if self.signal == "traces" else to_readable_log)(self.record)])
        exporter.shutdown()
        return result.name == "SUCCESS"

    def ours(self):
        (destination,) = (one for one in resolve(None) if one.signals == (self.signal,))
        outcome = destination.send(Batch(self.signal, encode([self.record]), 1), 600)
        destination.close(final=True)
        return outcome == Delivered()

    def send(self):
        return self.stock(), self.ours()


@pytest.fixture(params=["traces", "logs", "traces-own", "logs-own"])
def senders(request, monkeypatch):
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":  # The stock exporter lets these override its variable.
        monkeypatch.delenv(name, raising=False)
    return Senders(monkeypatch, request.param.removesuffix("-own"), request.param.endswith("-own"))


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pki"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, host in ("server", "127.0.0.1"), ("client", "client.example"):
        issued = authority.issue_cert(host)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


def seen(backend, *headers):
    stock, ours = ([p.path, p.content_type, *map(p.headers.get, headers)] for p in backend.payloads)
    assert stock == ours
    return ours


@pytest.mark.parametrize(("suffix", "compression"), [("", None), ("/", "gzip"), ("/otel", " Deflate")])
def test_http_protocol_endpoint_headers_and_compression(senders, suffix, compression):
    with Backend() as backend:
        senders.set("ENDPOINT", backend.url + suffix, f"{backend.url}/overridden")
        if suffix:
            senders.set("PROTOCOL", "http/protobuf", "grpc")
        senders.set("HEADERS", "Authorization=Basic%20YQ==, x-team = a b", "x-overridden=1")
        senders.set("COMPRESSION", compression or "none", "gzip")
        assert senders.send() == (True, True)
    path = (suffix or "/") if senders.own else f"{suffix.rstrip('/')}/v1/{senders.signal}"
    assert seen(backend, "authorization", "x-team", "x-overridden", "content-encoding") == [
        path, "application/x-protobuf", "Basic YQ==", "a b", None, compression and compression.strip().lower(),
    ]  # fmt: skip


def test_http_timeout(senders):
    done = threading.Event()
    with Backend(lambda payload: done.wait(60) and None) as backend:
        senders.set("ENDPOINT", backend.url)
        senders.set("TIMEOUT", "0.1", "60")
        assert senders.send() == (False, False)
        done.set()


def test_http_tls_and_client_certificate(senders, pki):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki / "ca.pem")
    tls.load_cert_chain(pki / "server.pem", pki / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    with Backend(tls=tls) as backend:
        senders.set("ENDPOINT", backend.url)
        senders.set("CERTIFICATE", pki / "ca.pem", "absent.pem")
        assert not senders.ours()
        senders.set("CLIENT_CERTIFICATE", pki / "client.pem", "absent.pem")
        senders.set("CLIENT_KEY", pki / "client.key", "absent.pem")
        assert senders.send() == (True, True)
        senders.set("CERTIFICATE", "")
        senders.monkeypatch.delenv("OTEL_EXPORTER_OTLP_CERTIFICATE")
        assert not senders.ours()  # The server is not trusted.
    assert len(backend.payloads) == 2


@pytest.mark.parametrize(("scheme", "insecure"), [("http://", None), ("", "True")])
def test_grpc_endpoint_insecure_headers_and_timeout(senders, scheme, insecure):
    deadlines = []
    with grpc_backend(lambda body, context: deadlines.append(context.time_remaining())) as backend:
        senders.use_grpc(f"{scheme}127.0.0.1:{backend.port}")
        senders.set("HEADERS", "X-Key=a%2Cb", "x-overridden=1")
        senders.set("TIMEOUT", "300", "30")
        if insecure:
            senders.set("INSECURE", insecure, "false")
        assert senders.send() == (True, True)
    assert seen(backend, "x-key", "x-overridden")[::2] == [f"/v1/{senders.signal}", "a,b"]
    assert deadlines == pytest.approx([300, 300], abs=60)


def test_grpc_compression(senders):
    # A server that has gzip switched off shows whether it was used.
    with grpc_backend(options=[("grpc.compression_enabled_algorithms_bitset", 1)]) as backend:
        senders.use_grpc(f"http://127.0.0.1:{backend.port}")
        assert senders.send() == (True, True)
        senders.set("COMPRESSION", "gzip")
        assert senders.send() == (False, False)


@pytest.mark.parametrize("scheme", ["https://", ""])
def test_grpc_tls_and_client_certificate(senders, pki, scheme):
    key, chain, roots = (Path(pki, name).read_bytes() for name in ("server.key", "server.pem", "ca.pem"))
    with grpc_backend(credentials=grpc.ssl_server_credentials([(key, chain)], roots, True)) as backend:
        senders.use_grpc(f"{scheme}127.0.0.1:{backend.port}")
        senders.set("CERTIFICATE", pki / "ca.pem")
        assert not senders.ours()
        senders.set("CLIENT_CERTIFICATE", pki / "client.pem")
        senders.set("CLIENT_KEY", pki / "client.key")
        assert senders.send() == (True, True)
    assert len(backend.payloads) == 2


def test_http_json_which_the_stock_exporter_lacks(senders):
    with Backend() as backend:
        senders.set("ENDPOINT", f"{backend.url}/v1/{senders.signal}" if senders.own else backend.url)
        senders.set("PROTOCOL", "http/json", "grpc")
        with Counted(None) as outbox:
            outbox.submit([senders.record])
            assert outbox.flush(60)
    assert [(payload.content_type, len(payload.records())) for payload in backend.payloads] == [("application/json", 1)]


def test_a_credential_provider(senders):
    Path("signer.py").write_text("import requests\ndef make():\n s = requests.Session(); s.auth = 'a', 'b'; return s")
    Path("signer-1.dist-info").mkdir()
    Path("signer-1.dist-info/METADATA").write_text("Name: signer\nVersion: 1\n")
    Path("signer-1.dist-info/entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\nsign = signer:make"
    )
    senders.monkeypatch.syspath_prepend(Path.cwd())
    own = f"{senders.signal.upper()}_" if senders.own else ""
    senders.monkeypatch.setenv(f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{own}CREDENTIAL_PROVIDER", "sign")
    with Backend() as backend:
        senders.set("ENDPOINT", backend.url)
        assert senders.ours()
    assert backend.payloads[0].headers["authorization"] == "Basic YTpi"
