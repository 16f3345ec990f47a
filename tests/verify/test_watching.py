"""`verify` sees what the filter never did: the app's files, metrics, output and connections."""

import hmac
import json
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli

from evaltrace._verify._receiver import Receiver
from evaltrace._verify._values import KnownValues

APP = """
import base64, gzip, logging, sys, evaltrace
evaltrace.configure("c.yaml")
@evaltrace.tool
def look(note): return {"address": ADDRESS}
ADDRESS = "12 Ümit Street"
look("SYNTHETIC_MARKER")
"""
METRIC = """
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
MeterProvider([InMemoryMetricReader()]).get_meter("app").create_counter("parcels").add(1, {"to": ADDRESS})
"""


def verify(code, *options, python=()):
    Path("c.yaml").write_text(
        "feature: f\nredaction: {literals: [SYNTHETIC_MARKER], fields: [address], disable: [iban]}"
    )
    Path("app.py").write_text(APP + code)
    done = cli("verify", "-c", "c.yaml", *options, "--", sys.executable, *python, "app.py")
    saved = Path("evaltrace-receipt.json").read_text()
    assert "mit Street" not in done.stdout + saved
    assert "SYNTHETIC_MARKER" not in done.stdout + saved
    return json.loads(saved)


def test_a_value_away_from_its_key_fails_wherever_it_goes():
    leaks = """
print("Shipping to", ADDRESS.upper())
logging.basicConfig(filename="app.log"); logging.warning("sent to %s", ADDRESS)
gzip.open("old.log.gz", "wb").write(base64.b64encode(ADDRESS.encode()))
open("orders.db", "w").write(ADDRESS)
"""
    receipt = verify(leaks + METRIC, "--ignore", "orders.db")
    assert receipt["verdict"] == "fail"
    assert {found["source"] for found in receipt["findings"]} == {"stdout", "app.log", "old.log.gz", "metrics"}


@pytest.fixture
def provider():
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 1"
    names = "-addext subjectAltName=DNS:localhost -out cert.pem -keyout key.pem"
    subprocess.run(f"{make} {names}".split(), check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("cert.pem", "key.pem")
    with Receiver(tls=tls) as receiver:
        yield receiver.url.replace("127.0.0.1", "localhost") + "/v1/metrics"


SYNC = 'import requests; requests.post(URL, json={"prompt": TEXT}, verify="cert.pem", headers={"Authorization": KEY})'
ASYNC = """
import aiohttp, asyncio, ssl
async def ask():
    async with aiohttp.ClientSession() as session:
        await session.post(URL, data=gzip.compress(TEXT.encode()), ssl=ssl.create_default_context(cafile="cert.pem"))
asyncio.run(ask())
"""


@pytest.mark.parametrize(
    ("client", "text", "options", "verdict"),
    [
        (SYNC, "ADDRESS", [], "pass"),
        (ASYNC, "ADDRESS", ["--strict"], "fail"),
        (SYNC, "ADDRESS", ["--strict", "--allow", "localhost"], "pass"),
        (SYNC, "'hello'", ["--strict"], "pass"),
    ],
    ids=["named", "strict", "allowed", "harmless"],
)
def test_a_secret_sent_over_tls_is_named_and_fails_when_strict(provider, client, text, options, verdict):
    receipt = verify(f"URL, TEXT, KEY = {provider!r}, {text}, 'Bearer sk-' + 'a1B2' * 12\n{client}", *options)
    assert receipt["verdict"] == verdict
    assert any("field went to localhost" in reason for reason in receipt["reasons"]) == (text == "ADDRESS")


def test_the_receipt_is_readable_and_signed(monkeypatch):
    monkeypatch.setenv("EVALTRACE_RECEIPT_KEY", "auditor")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "https://user:word@otel.example.test:4318")
    subprocess.run(
        "git init -q && git -c user.name=t -c user.email=t commit -qm t --allow-empty", shell=True, check=True
    )
    receipt = verify(
        'import os, subprocess; assert "EVALTRACE_RECEIPT_KEY" not in os.environ; subprocess.run(["true"])'
    )
    signature = receipt.pop("signature")
    text = json.dumps(receipt, sort_keys=True, separators=(",", ":"))
    assert signature == "hmac-sha256:" + hmac.digest(b"auditor", text.encode(), "sha256").hex()
    assert (receipt["verdict"], receipt["policy"]["fields"], receipt["policy"]["literals"]) == ("pass", ["address"], 1)
    assert (receipt["disabled_detectors"], receipt["real_destinations"]) == (
        ["iban"],
        ["https://otel.example.test:4318"],
    )
    assert receipt["commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert any("true" in what for what in receipt["not_checked"])


def test_a_process_that_cannot_be_watched_is_no_pass():
    assert verify("", python=["-I"])["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("data", "found"),
    [(b"12+%C3%9Cmit+Street", True), (rb"12 \u00dcmit\nstreet", True), (b"12 &Uuml;mit-Street", True),
     (b"to Mark.", True),
     ("12 Ümit Street".encode("utf-16-le").replace(b"\xdc\0", "Ü".encode()), True), (b"a marker", False)],
)  # fmt: skip
def test_values_are_found_in_other_spellings(data, found):
    assert bool(KnownValues({"12 Ümit Street": "field", "Mark": "field"}).kinds_in([data])) == found
