"""`verify` sees what the filter never did: the app's files, metrics, output and connections."""

import base64
import gzip
import hmac
import json
import re
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli

from evaltrace._verify._receiver import Receiver
from evaltrace._verify._terminal import receipt_report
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


GONE = """
import bz2, io, logging.handlers, multiprocessing, os, pathlib, pickle, shutil, sqlite3, subprocess, tempfile, zlib
DATA = ADDRESS.encode()
open("removed", "w").write(ADDRESS); subprocess.run(["rm", "removed"])
pathlib.Path("rewritten").write_text(ADDRESS); pathlib.Path("rewritten").write_text("clean")
with open("cut", "wb", buffering=0) as file: file.write(DATA); file.truncate(0)
with open("covered", "w+") as file: file.write(ADDRESS); file.seek(0); file.write("x" * 40)
log = logging.getLogger("rotating"); log.addHandler(logging.handlers.RotatingFileHandler("log", "a", 30, 1))
for line in (ADDRESS, *["a harmless line of some length"] * 3): log.error(line)
descriptor = os.open("raw", os.O_CREAT | os.O_WRONLY); os.write(descriptor, DATA); os.ftruncate(descriptor, 0)
os.mkdir("nameless")
with tempfile.TemporaryFile(dir="nameless") as file: pickle.dump({"to": ADDRESS}, file)
with gzip.open("packed", "wt") as file: file.write(ADDRESS)
os.remove("packed")
pathlib.Path("deflated").write_bytes(b"v1" + zlib.compress(DATA * 3))
pathlib.Path("wide").write_text("Ship to " + ADDRESS, "utf-16"); pathlib.Path("latin").write_text(ADDRESS, "latin-1")
with sqlite3.connect("rows") as db:
    db.executescript("pragma secure_delete = on; create table t (a)")
    db.execute("insert into t values (?)", [DATA]); db.commit(); db.execute("delete from t")
os.mkdir("tree"); file = io.FileIO("tree/native", "w"); file.write(DATA); file.close(); shutil.rmtree("tree")
shutil.copyfile("latin", "copied"); open("copied", "w").close()
def write(): os.closerange(3, 500); open("forked", "w").write(ADDRESS); os.remove("forked")
child = multiprocessing.get_context("fork").Process(target=write); child.start(); child.join()
subprocess.run(f"{sys.executable} -c 'print(input())' > child; rm child", shell=True, input=DATA)
open("draft", "w").write(ADDRESS); os.replace("draft", "orders.db")
open("harmless", "w").write("nothing"); os.remove("harmless")
from prometheus_client import CollectorRegistry, Counter
parcels = Counter("parcels", "", ["to"], registry=CollectorRegistry()); parcels.labels(ADDRESS).inc(); parcels.clear()
"""


def test_a_file_is_searched_although_it_no_longer_holds_the_value():
    receipt = verify(GONE, "--ignore", "orders.db")
    assert receipt["exit_code"] == 0
    assert {re.split("[./]", found["source"])[0] for found in receipt["findings"]} == {
        "removed", "rewritten", "cut", "covered", "log", "raw", "nameless", "packed", "deflated", "wide", "latin",
        "rows", "tree", "copied", "forked", "child", "metrics",
    }  # fmt: skip
    assert "harmless" in receipt["files_written"]


def test_a_file_that_could_not_be_read_is_no_pass():
    code = """
import ctypes, os, zipfile
os.close(os.open("gone", os.O_CREAT | os.O_WRONLY)); ctypes.CDLL(None).unlink(b"gone")
with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive: archive.writestr("a", ADDRESS * 9)
os.remove("a.zip")
"""
    receipt = verify(code)
    assert receipt["verdict"] == "undecided"
    assert [reason.split(": ")[1] for reason in receipt["reasons"]] == ["a.zip", "gone"]


UNSEEN = """
import grpc, subprocess
subprocess.run(["cat"], input=ADDRESS.encode(), stdout=subprocess.DEVNULL)
subprocess.run([sys.executable, "-c", ""], env={})
"""


@pytest.mark.parametrize(
    ("options", "verdict"),
    [([], "pass"), (["--strict"], "undecided"), (["--strict", "--allow=grpc", "--allow=cat", "--allow=py*"], "pass")],
    ids=["named", "strict", "allowed"],
)
def test_what_cannot_be_watched_is_named_in_the_verdict(options, verdict):
    receipt = verify(UNSEEN, *options)
    last_line = list(receipt_report(receipt, ""))[-1]
    assert last_line.startswith({"pass": "PASS, with limits:", "undecided": "UNDECIDED:"}[verdict])
    assert all(name in last_line for name in ("library grpc", "program cat", "program python"))


def test_a_file_that_native_code_made_is_named():
    receipt = verify('import ctypes; ctypes.CDLL(None).creat(b"native.bin", 0o600)')
    assert [reason.partition(",")[0] for reason in receipt["reasons"]] == ["not checked: native.bin"]


def test_nothing_limits_the_pass_of_an_app_that_was_seen_whole():
    receipt = verify('import tempfile; tempfile.TemporaryFile().write(b"nothing")', "--strict")
    assert (receipt["verdict"], receipt["reasons"]) == ("pass", [])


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


CLIENTS = """
import httpx, os, socket, ssl, threading
with httpx.Client(verify=ssl.create_default_context(cafile="cert.pem")) as client:
    client.post(URL, content=b"\\0\\1")
    client.post(URL, json={"to": "ada@example.com"})
    client.post(URL, content=b"anything", headers={"Content-Encoding": "zstd"})
for send in (lambda line: line.dup().sendall(DATA), lambda line: os.write(line.fileno(), DATA)):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as line:
        send(line)
        server.accept()[0].sendall(b"an answer for bob@example.com")
"""


def test_each_way_of_sending_is_seen_or_named(provider):
    receipt = verify(f"URL, DATA = {provider!r}, ADDRESS.encode()\n{CLIENTS}")
    assert [host["found"] for host in receipt["hosts"]] == [["field"], ["field"], ["email"]]
    assert any(reason.startswith("not checked: compressed bodies sent to localhost") for reason in receipt["reasons"])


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
     (b"to Mark.", True), (b"a marker", False), (b"born March 9, 1984", True), (b"born March 8, 1984", False),
     (b"Hello, Mia!", True), (b"to Miami", False), (b"\xff\x01mia\x02", False),
     (repr("12 Ümit Street".encode()).encode(), True), ("请给李明发货".encode("utf-16-be"), True),
     (base64.encodebytes(b"x" * 50 + "12 Ümit Street".encode()), True),
     (base64.b64encode(gzip.compress(b"Dear Mark, Dear Mark", mtime=0)), True)],
)  # fmt: skip
def test_values_are_found_in_other_spellings(data, found):
    values = KnownValues(dict.fromkeys(["12 Ümit Street", "Mark", "Mia", "1984-03-09", "李明"], "field"))
    assert bool(values.kinds_in([data])) == found


def test_gzip_is_read_across_chunks_and_after_many_members():
    data = gzip.compress(b"nothing") * 1100 + gzip.compress(b"Dear Mark, Dear Mark")
    assert KnownValues({"Mark": "field"}).kinds_in([data[:-30], data[-30:-29], data[-29:]]) == {"field"}
