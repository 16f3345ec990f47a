import base64
import gzip
import json
import sys
import tarfile
import zipfile

import pytest
from sdk_support import CARD, LITERAL
from support import cli

from evaltrace._records import Event, Span
from evaltrace._verify._findings import CHUNK_BYTES, in_bytes
from evaltrace.exporters._json import encode_line
from evaltrace.exporters._protobuf import encode
from evaltrace.redaction import Filter

SDK = f"""
import evaltrace
evaltrace.configure("c.yaml", **OPTIONS)
@evaltrace.tool
def look(note): ...
look(NOTE)
SECRET = "{LITERAL}"
"""
STOCK = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
other = TracerProvider()
other.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
"""


@pytest.fixture(autouse=True)
def contract(tmp_path):
    (tmp_path / "c.yaml").write_text(f"feature: f\nredaction: {{literals: [{LITERAL}], fields: [address]}}\n")


def sdk(note=LITERAL, **options):
    return f"NOTE, OPTIONS = {note!r}, {options!r}\n{SDK}"


@pytest.fixture
def verify(tmp_path):
    def verify(program, *options):
        (tmp_path / "app.py").write_text(program)
        done = cli("verify", "-c", "c.yaml", *options, "--", sys.executable, "app.py", LITERAL)
        saved = (tmp_path / "evaltrace-receipt.json").read_text()
        assert LITERAL not in done.stdout + done.stderr + saved
        receipt = json.loads(saved)
        assert done.returncode == {"pass": 0, "fail": 1, "undecided": 3}[receipt["verdict"]]
        return receipt

    return verify


@pytest.mark.parametrize(("program", "options"), [(sdk(), []), (sdk(exporters=["own.jsonl"]), []), (sdk(), ["--grpc"])])
def test_a_clean_app_passes_with_a_receipt(verify, program, options):
    receipt = verify(program, *options)
    assert (receipt["verdict"], receipt["records"], receipt["markers_in"], receipt["findings"]) == ("pass", 1, 1, [])
    assert receipt["app_policy_hashes"] == [receipt["policy_hash"]]
    assert receipt["destinations"]
    assert receipt["bytes"]["otlp"] > 0 < receipt["bytes"]["metrics"]


@pytest.mark.parametrize(
    ("program", "source", "detector"),
    [
        (sdk() + "print(SECRET)", "stdout", "literal"),
        (sdk() + "import base64, sys; sys.exit(base64.b64encode(SECRET.encode()).decode())", "stderr", "literal"),
        (sdk() + "open('app.log', 'w').write(SECRET)", "app.log", "literal"),
        (STOCK + f"other.get_tracer('x').start_span('pay', attributes={{'n': {CARD}}}).end()", "what arrived", "card"),
        (
            STOCK + "other.get_tracer('x').start_span('a', attributes={'input.value': 'hi'}).end()",
            "what arrived",
            "content",
        ),
    ],
)
def test_a_leak_fails_and_is_placed(verify, tmp_path, program, source, detector):
    (tmp_path / "app.log").touch()
    receipt = verify(program, "--file", "app.log")
    assert receipt["verdict"] == "fail"
    assert [(finding["source"], finding["detector"]) for finding in receipt["findings"]] == [(source, detector)]


def test_an_exporter_that_bypasses_the_filter_fails_even_with_nothing_sent(verify):
    receipt = verify(sdk() + STOCK)
    assert (receipt["verdict"], receipt["unguarded"]) == ("fail", ["OTLPSpanExporter"])


@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        ("pass", [], "nothing arrived"),
        (sdk("harmless"), [], "no marker went in"),
        (sdk() + "raise SystemExit(4)", [], "exited with 4"),
        (sdk() + STOCK + "evaltrace.flush(); import posix; posix._exit(0)", [], "without its exit handlers"),
        (
            sdk("another").replace('"c.yaml"', "{'feature': 'f', 'redaction': {'literals': ['another']}}"),
            [],
            "another redaction policy",
        ),
        (sdk(), ["--file", "missing.log"], "not searched: missing.log"),
    ],
)
def test_no_evidence_is_no_pass(verify, program, options, reason):
    receipt = verify(program, *options)
    assert receipt["verdict"] == "undecided"
    assert reason in receipt["reasons"][0]


def test_a_server_behind_a_shell_is_stopped_and_flushes_when_verify_is_told_to_stop(tmp_path):
    (tmp_path / "app.py").write_text(sdk() + "import os, sys, time; os.kill(int(sys.argv[1]), 15); time.sleep(60)")
    done = cli("verify", "-c", "c.yaml", "--json", "--", "sh", "-c", '"$0" app.py $PPID; true', sys.executable)
    receipt = json.loads(done.stdout)
    assert (receipt["verdict"], receipt["records"], receipt["exit_code"]) == ("pass", 1, 0)


def test_the_receipt_holds_no_secret_option_of_the_command():
    done = cli(
        "verify", "-c", "c.yaml", "--json", "--", "true", "--db-password", "hunter2", "--address", "Elm", "-p", "80"
    )
    shown = ["true", "--db-password", "[REDACTED:secret_field]", "--address", "[REDACTED:field]", "-p", "80"]
    assert json.loads(done.stdout)["command"] == shown


def test_a_command_that_does_not_exist_is_bad_input():
    done = cli("verify", "-c", "c.yaml", "--", "no-such-program")
    assert (done.returncode, "no-such-program: cannot run it" in done.stderr) == (2, True)


def scan(*paths, **options):
    done = cli("scan", "-c", "c.yaml", "--json", *paths, **options)
    assert LITERAL not in done.stdout
    return done.returncode, [(f["source"], f["place"], f["detector"]) for f in json.loads(done.stdout)["findings"]]


def test_scan_reads_files_as_people_save_them(tmp_path):
    text = f"first\r\nsee {LITERAL}\r\n"
    hidden = b"first\n" + base64.b64encode(text.encode())
    files = {
        "a.txt": text.encode("utf-8-sig"),
        "b.txt": text.encode("utf-16"),
        "c.gz": gzip.compress(text.encode()),
        "d": hidden,
        "e.txt": text.encode("utf-16-be"),
        "f.bin": b"\x01\0" + text.encode(),
    }
    (tmp_path / "logs").mkdir()
    for name, data in files.items():
        (tmp_path / "logs" / name).write_bytes(data)
    assert scan(".") == (1, [(f"logs/{name}", "line 2", "literal") for name in files])
    assert scan("-", input=text) == (1, [("standard input", "line 2", "literal")])


@pytest.mark.parametrize("encoder", [encode, encode_line])
def test_scan_reads_otlp_as_spans_and_redact_leaves_nothing_for_it(tmp_path, encoder):
    events = tuple(Event("chunk", 1, {"text": part}) for part in (CARD[:8], CARD[8:]))
    (tmp_path / "t").write_bytes(
        encoder([Span("a" * 32, "b" * 16, "", "ship", 1, 2, {"address": "12 Elm"}, events=events)])
    )
    code, findings = scan("t")
    assert (code, findings[0]) == (1, ("t", 'span "ship": attributes address', "field"))
    assert findings[1][2] == "card"
    assert scan("-", input=cli("redact", "t", "-c", "c.yaml").stdout) == (0, [])


def test_scan_passes_clean_attributes_whose_keys_look_secret(tmp_path):
    def line(attributes):
        return encode_line([Span("a" * 32, "b" * 16, "", "ship", 1, 2, attributes)])

    (tmp_path / "t").write_bytes(line({"server.address": "db", "token": "the"}))
    (tmp_path / "app.log").write_bytes(b"sent " + line({"address": "[REDACTED:field]"}))
    assert scan("t", "app.log") == (0, [])


def test_scan_does_not_pass_what_it_could_not_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", LITERAL * 9)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"fine " * 999)[:-9])
    (tmp_path / "empty").touch()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "a.zip")
    assert [scan(name)[0] for name in ("a.zip", "a.tar", "cut.gz", "empty")] == [3, 3, 3, 3]
    assert cli("scan", "missing").returncode == 2


def test_scan_does_not_pass_a_linked_folder_that_it_did_not_enter(tmp_path):
    for name in ("logs", "volume"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.log").write_text("fine")
    (tmp_path / "logs" / "current").symlink_to(tmp_path / "volume")
    assert [scan("logs")[0], scan("logs", "volume")[0]] == [3, 0]


def test_scan_does_not_take_a_transcript_after_a_blank_line_for_protobuf(tmp_path):
    (tmp_path / "t").write_text("\n" + json.dumps({"messages": [{"role": "user", "content": "ada@example.com"}]}))
    assert scan("t") == (1, [("t", "line 2", "email")])


@pytest.mark.parametrize("offset", [-20_000, -16_390, -16_384, -8, 0, 8])
def test_a_secret_at_the_seam_of_two_chunks_is_found_once(offset):
    data = b"\n" * (CHUNK_BYTES + offset) + CARD.encode() + b"\n" * 50_000
    chunks = (data[start : start + 4096] for start in range(0, len(data), 4096))
    assert list(in_bytes(chunks, Filter().scanner)) == [(f"line {CHUNK_BYTES + offset + 1}", "card")]


def test_redact_refuses_what_is_not_a_trace_and_is_undecided_on_nothing(tmp_path):
    (tmp_path / "notes").write_text(f"hello {LITERAL}")
    (tmp_path / "empty").touch()
    done = cli("redact", "notes", "-c", "c.yaml")
    assert (done.returncode, done.stdout, LITERAL in done.stderr) == (2, "", False)
    assert cli("redact", "empty", "-c", "c.yaml").returncode == 3
