"""Fuzzes the decoders and parsers of the filter, of `verify` and of traces with atheris, which is installed apart.

python benchmarks/fuzz.py filter -max_total_time=120
python benchmarks/fuzz.py memory -max_total_time=120
python benchmarks/fuzz.py verify -max_total_time=120
python benchmarks/fuzz.py readers -max_total_time=120
"""

import base64
import gzip
import io
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["evaltrace"]):
    from evaltrace import InputError
    from evaltrace._records import Event, Scope, Span
    from evaltrace._verify._findings import SecretFindings
    from evaltrace._verify._scan import SecretSearch
    from evaltrace._verify._values import KnownValues
    from evaltrace.contract import load
    from evaltrace.exporters._json import encode_line
    from evaltrace.exporters._protobuf import encode
    from evaltrace.grading._grader import Grader
    from evaltrace.ingest._assembly._assemble import assemble
    from evaltrace.ingest._formats._format import Copies
    from evaltrace.ingest._streams import read_pieces
    from evaltrace.redaction import Filter
    from evaltrace.sdk._collect._designated import designated

LITERAL, STREET = "SYNTHETIC_CARD_SENTINEL", "12 Larkspur Row"
CONTRACT = load(
    {
        "feature": "fuzz",
        "redaction": {
            "content": "redacted",
            "literals": [LITERAL],
            "fields": ["address", "*_name", "date_of_birth"],
            "enable": ["ip", "br_cpf"],
            "markers": "pseudonym",
        },
        "rubric": {"once": {"retry": {"max": 0}}, "consent": {"approval": "pay"}, "small": {"budget": {"tokens": 9}}},
    }
)
FILTER, GRADER = Filter(CONTRACT.redaction), Grader(CONTRACT)
WITHOUT_CONTENT = Filter(CONTRACT.redaction.model_copy(update={"content": "none"}))
KNOWN = KnownValues(dict.fromkeys([STREET, "Mia", "1984-03-09"], "field"))
SEARCH = SecretSearch(CONTRACT.redaction, SecretFindings(), values=KNOWN)


def is_json(text: str) -> bool:
    try:
        json.dumps(json.loads(text), ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return False
    return text.lstrip().startswith(("{", "["))


def fuzz_filter(data: bytes) -> None:
    assert "filter_error" not in FILTER.findings(data)
    text = data.decode(errors="replace").replace("$", LITERAL)
    findings, clean = FILTER.findings(text), FILTER.text(text)
    assert "filter_error" not in findings
    assert LITERAL not in clean
    assert is_json(clean) or not is_json(text) or "too_deep" in findings


def fuzz_memory(data: bytes) -> None:
    """A designated value, and a history that is long enough to be filtered a message at a time."""
    value, _, text = data.decode(errors="replace").partition("|")
    said = [{"address": value}, {"content": f"{text} {STREET.upper()} {value}"}, {"padding": "a b " * 250}]
    given = {"gen_ai.input.messages": json.dumps([*said, {"address": STREET}]), "raw": f"[{{{text}{' ' * 1000}}}]"}
    spans = [Span("a" * 32, "b" * 16, "", text, 1, 2, given, 2, value, scope=Scope("crewai"))]
    for redactor in (FILTER, WITHOUT_CONTENT):
        first, again = (redactor.records(spans)[0] for _ in range(2))
        assert first == again
        assert "filter_error" not in repr(first) or "filter_error" in repr(spans)
        history = first.attributes.get("gen_ai.input.messages", "[]")
        assert history.startswith("[REDACTED") or is_json(history)
        assert STREET.upper() not in history


def fuzz_verify(data: bytes) -> None:
    SEARCH.file(io.BytesIO(data), "file")
    assert KNOWN.kinds_in([data, gzip.compress(f" {STREET} ".encode())]) == {"field"}
    text = data.decode(errors="replace")
    values = list(designated({"address": text, "other": text}, ["address", "*_name"]))
    KnownValues(dict.fromkeys(values[:3], "field")).kinds_in([data])


def fuzz_readers(data: bytes) -> None:
    try:
        for records, _ in read_pieces(io.BytesIO(data), Copies(), lambda _: None, lambda _: None):
            spans = [record for record in records if isinstance(record, Span)]
            for trace_id in {span.trace_id for span in spans}:
                list(GRADER.grade_all(assemble([span for span in spans if span.trace_id == trace_id], CONTRACT)))
            assert b"filter_error" not in encode(FILTER.records(spans)) or b"filter_error" in data
    except InputError:
        pass


def seeds(target: str) -> list[bytes]:
    if target == "verify":
        texts = [*seeds("filter")[:2], *seeds("readers"), "é a@b.co".encode("utf-16"), b"{'a': ['\\ud83d', 1e9]} &#65;"]
        return [*texts, *map(gzip.compress, texts)]
    if target == "memory":
        return [
            text.encode()
            for text in ("1984-03-09|9 März 1984 3/9/84", "Müller|MUELLER İı", "Li|li_3", "{'a': 'x y'}|%41")
        ]
    if target == "filter":
        text = json.dumps({"address": {"a": "12 Elm"}, "n": 4111111111111111, "b": '{"pwd": "x$"}\n%41&#66;\u200b'})
        others = [
            "+1 415 555 0132 DE89370400440532013000 a@b.co ://u:p@h Basic dTpw",
            "<address>x</address> token is 1a",
        ]
        cases = (Path(__file__).parents[1] / "redaction/cases.jsonl").read_text().splitlines()
        others += [json.loads(case)["text"] for case in cases]
        others += [
            "data:image/png;base64,iVBORw0KGg" + "A" * 70,
            '"date_of_birth": "1984-03-09" 9 März 1984 ::1 10.0.0.1',
        ]
        return [text.encode(), base64.b64encode(text.encode()), *map(str.encode, others)]
    values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "pay", "gen_ai.usage.input_tokens": 3}
    spans = [Span("a" * 32, "b" * 16, "", "pay", 1, 2, values | {"m": {"k": [b"x"]}}, events=(Event("exception"),))]
    call = {"id": "1", "function": {"name": "pay", "arguments": "{}"}}
    chat = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "Error"}]
    return [encode(spans), encode_line(spans), json.dumps([{"traj": chat, "reward": 1}]).encode()]


if __name__ == "__main__":
    target = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds(target)):
            Path(folder, str(number)).write_bytes(seed)
        targets = {"filter": fuzz_filter, "memory": fuzz_memory, "verify": fuzz_verify, "readers": fuzz_readers}
        atheris.Setup([*sys.argv, folder], targets[target])
        atheris.Fuzz()
