import base64
import gzip
import json
import re
from pathlib import Path

import pytest
from grading_support import agent, contract_of, path, tool, trace, write
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from support import cli

from evaltrace._errors import InputError
from evaltrace.exporters._json import encode_line
from evaltrace.exporters._protobuf import encode
from evaltrace.ingest import _by_trace, _streams, read_runs
from evaltrace.ingest._files import Skipped
from evaltrace.ingest._formats._otlp import decode_json, decode_protobuf

ANY = contract_of()
SPANS = trace(agent(tool("look", args={"q": "café"}, error=True), tool("pay"), attributes={"evaltrace.steps": 2}))
DOCUMENT = encode_line(SPANS).decode().strip()
LINES = "".join(encode_line([span]).decode().strip() + "\n" for span in SPANS)
PRETTY = json.dumps(json.loads(DOCUMENT), indent=2, ensure_ascii=False)
PROTOBUF = encode(SPANS)


def read(data, name="input", **options):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return list(read_runs(name, ANY, **options))


def as_base64(text):
    return re.sub(r'(Id": ?")([0-9a-f]+)"', lambda m: f'{m[1]}{base64.b64encode(bytes.fromhex(m[2])).decode()}"', text)


FORMS = {
    "pretty": PRETTY,
    "lines": LINES,
    "no last line end": LINES.rstrip(),
    "crlf": LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "blank lines": "\n \n" + LINES.replace("\n", "\n\t\n\n"),
    "bom": "\ufeff" + PRETTY,
    "a bom on each line": "".join("\ufeff" + line for line in LINES.splitlines(True)),
    "utf-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": PRETTY.encode("utf-16-be"),
    "utf-32": LINES.encode("utf-32"),
    "gzip": gzip.compress(LINES.encode()),
    "gzip of utf-16": gzip.compress(PRETTY.encode("utf-16")),
    "joined gzips": b"".join(gzip.compress(line.encode(), mtime=0) for line in LINES.splitlines(True)),
    "pretty documents in a row": "".join(json.dumps(json.loads(line), indent=1) for line in LINES.splitlines()),
    "a list of requests": f"[{','.join(LINES.splitlines())}]",
    "twice": LINES * 2,
    "with metrics": LINES + '{"resourceMetrics": []}\n{}\n',
    "protobuf": PROTOBUF,
    "gzip of protobuf": gzip.compress(PROTOBUF),
    "protobuf behind lengths": b"".join(len(one := encode([span])).to_bytes(4) + one for span in SPANS),
    "upper-case ids": re.sub(r'(Id": ")(\w+)', lambda m: m[1] + m[2].upper(), PRETTY),
    "times as numbers": re.sub(r'(UnixNano": )"(\d+)"', r"\1\2", PRETTY),
    "nulls and NaN": PRETTY.replace('"name"', '"links": null, "extra": NaN, "half": "\\ud83d", "name"'),
    "tempo": as_base64(PRETTY)
    .replace("resourceSpans", "batches")
    .replace("scopeSpans", "instrumentationLibrarySpans")
    .replace('"code": 2', '"code": "STATUS_CODE_ERROR"'),
    "tempo's second api": f'{{"trace": {as_base64(DOCUMENT)}}}',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_run(form):
    (run,) = read(FORMS[form])
    assert [run] == read(DOCUMENT)
    assert (path(run), run.completeness, run.trace_id) == (["look:error", "pay"], "verified", SPANS[0].trace_id)


def test_jaeger():
    def tags(span):
        return [{"key": k, "value": v} for k, v in (span.attributes | {"error": span.status == 2}).items()]

    spans = [
        {
            "traceID": span.trace_id.lstrip("0"),
            "spanID": span.span_id,
            "operationName": span.name,
            "references": [{"traceID": span.trace_id, "spanID": span.parent_id}] if span.parent_id else None,
            "startTime": span.start_ns // 1000,
            "duration": (span.end_ns - span.start_ns) // 1000,
            "tags": tags(span),
        }
        for span in SPANS
    ]
    assert read(json.dumps({"data": [{"traceID": "1", "spans": spans}]})) == read(DOCUMENT)


def test_what_the_console_exporter_prints():
    provider = TracerProvider()
    with Path("console").open("w") as out:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        start = provider.get_tracer("app").start_as_current_span
        with start("invoke_agent support"), pytest.raises(KeyError), start("execute_tool look"):
            raise KeyError
    (run,) = read_runs("console", ANY)
    assert (run.name, path(run), run.steps[0].error) == ("support", ["look:error"], "KeyError")


@pytest.mark.parametrize(
    "data", ["", " \n\n", "\ufeff", "[]", "{}", '{"resourceSpans": []}', gzip.compress(b"", mtime=0)]
)
def test_an_empty_file_has_no_runs(data):
    assert read(data) == []


@pytest.mark.parametrize("cut", [2, 30, len(LINES.splitlines()[-1])])
def test_a_cut_off_last_line_is_reported_and_the_rest_graded(cut):
    problems = []
    (run,) = read(LINES[:-cut], on_problem=problems.append)
    assert (path(run), run.completeness) == (["look:error", "pay"], "incomplete")
    assert [str(problem).splitlines()[0] for problem in problems] == ["input:3: the last line is cut off."]


def test_a_line_may_be_cut_at_any_byte():
    last = b'{"resourceSpans": [], "x": [true, false, null, -1.5e+3, "\\ud83d\\ude00 \\n caf\xc3\xa9"]}'
    for length in range(1, len(last)):
        for padding in (b"", b"\n", b"\0\0\0\0")[: 1 if length > len(last) - 12 or b"\\" in last[:length] else 3]:
            problems = []
            assert len(read(LINES.encode() + last[:length] + padding, on_problem=problems.append)) == 1
            assert len(problems) == 1


NESTED = '{"arrayValue":{"values":[' * 120 + "]}}" * 120


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DOCUMENT[:-40], "input:1: the JSON is cut off"),
        (PRETTY[:900], r"input:\d\d: the JSON is cut off"),
        (gzip.compress(LINES.encode(), mtime=0)[:-20], "gzip data is cut off"),
        (PROTOBUF[:-9], "protobuf is cut off"),
        (LINES.encode("utf-16")[:-1], "text is cut off"),
        (LINES.replace("\n", "\n{oops}\n", 1), "input:2: not valid JSON at column 2"),
        (LINES + '{"hello": 1}\n', "input:4: this JSON holds no traces"),
        (PRETTY.replace("caf\\\\u00e9", "café").encode("cp1252"), r"input:\d+: this is not UTF-8"),
        ("name,status\nlook,ok\n", "neither JSON nor OTLP protobuf"),
        (b"PK\x03\x04...", "this is a zip file"),
        (f"```json\n{PRETTY}\n```", "Markdown fence"),
        (LINES[:-2] + ",}\n", "input:3: not valid JSON"),
        ("[1, 2]", "holds no traces"),
        ('{"resourceSpans": [{"scopeSpans": [{"spans": 3}]}]}', r"resourceSpans\[0\].scopeSpans\[0\].spans: not valid"),
        (DOCUMENT.replace(SPANS[0].trace_id, "xyz"), "a trace id is missing or malformed"),
        (re.sub(r'UnixNano":"', 'UnixNano":"-', DOCUMENT), "out of range"),
        ("[" * 200_000, "nested over 100 levels"),
        (re.sub(r'\{"intValue":[^}]*\}', NESTED, DOCUMENT), "nested over 100 levels"),
        ('[{"traj": []}, {"traj": [{"role": "user"}, "SECRET"]}]', "run 2, message 2: this is not a message"),
        ('[{"role": "assistant", "tool_calls": [{"id": "SECRET"}]}]', "message 1: a tool call has no name"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_file_place_cause_and_fix(data, message):
    with pytest.raises(InputError, match=message) as caught:
        read(data)
    assert caught.value.file == "input"
    assert caught.value.fix
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("start", [b"[", b"[\n", b"\n\x01"])
def test_a_gzip_bomb_stops_at_the_limit(monkeypatch, start):
    monkeypatch.setattr(_streams, "MAX_DOCUMENT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        read(gzip.compress(start + b" " * (8 << 20)))


def test_a_folder_is_read_whole_and_what_is_not_a_trace_is_named():
    Path("runs/day").mkdir(parents=True)
    write(SPANS[:1], "runs/a.jsonl")
    write(SPANS[1:], "runs/day/b.JSONL.1")
    others = {
        "notes.txt": "hi",
        ".journal.jsonl": "{",
        "manifest.json": '{"format": "evaltrace.manifest"}',
        "x.json": '{"a": 1}',
    }
    for name, text in others.items():
        Path("runs", name).write_text(text)
    problems = []
    (run,) = read_runs(["runs", "runs/a.jsonl"], ANY, on_problem=problems.append)
    assert run.completeness == "verified"
    assert [(type(problem), Path(problem.file).name) for problem in problems] == [(Skipped, "x.json")]
    with pytest.raises(InputError, match="holds no traces"):
        list(read_runs(["runs", "runs/x.json"], ANY, on_problem=problems.append))
    with pytest.raises(InputError, match="absent: cannot read it"):
        list(read_runs("absent", ANY))


def test_standard_input():
    Path("contract.yaml").write_text("feature: x\nrubric: {no_pay: {never: pay}}\n")
    done = cli("grade", "-", "-c", "contract.yaml", "--json", input=FORMS["gzip of utf-16"], text=False)
    assert (done.returncode, json.loads(done.stdout)["runs"][0]["rules"]["no_pay"]["verdict"]) == (1, "fail")


def test_spilling_to_disk_changes_nothing_and_progress_reaches_the_end(monkeypatch):
    traces = [trace(agent(tool("look"), tool("pay")), start=100 - number) for number in range(100)]
    file = write([span for spans in zip(*traces, strict=True) for span in spans])
    in_memory, progress = list(read_runs(file, ANY)), []
    monkeypatch.setattr(_by_trace, "MAX_HELD_BYTES", 20_000)
    assert list(read_runs(file, ANY, on_progress=lambda *now: progress.append(now))) == in_memory
    assert [path(run) for run in in_memory] == [["look", "pay"]] * 100
    assert progress == sorted(progress)
    assert progress[0][0] < progress[-1][0] == progress[-1][1] == Path(file).stat().st_size


def test_every_kind_of_value_survives_both_encodings():
    values = {
        "s": "",
        "i": -(2**63),
        "f": 0.5,
        "inf": float("inf"),
        "b": False,
        "raw": b"\xff\0",
        "l": [1, ["x"]],
        "m": {"k": None},
    }
    (span,) = trace(tool("look", attributes=values))
    for (decoded,) in (decode_json(encode_line([span])), decode_protobuf(encode([span]))):
        assert repr(decoded.attributes) == repr(span.attributes)


def test_an_unreadable_trace_file_in_a_folder_is_a_loss_and_not_a_skip():
    Path("runs").mkdir()
    damaged = f"starting up\n{LINES}".encode()
    files = {"a.jsonl": damaged, "b.jsonl.2.gz": gzip.compress(damaged), "c.tar.gz": gzip.compress(b"notes")}
    for name, data in files.items():
        Path("runs", name).write_bytes(data)
    problems = []
    assert not list(read_runs("runs", ANY, on_problem=problems.append))
    assert [isinstance(problem, Skipped) for problem in problems] == [False, False, True]
