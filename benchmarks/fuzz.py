"""Fuzzes the filter's decoders and parsers, and the trace readers with atheris, which is installed apart.

python benchmarks/fuzz.py filter -max_total_time=120
python benchmarks/fuzz.py readers -max_total_time=120
"""

import base64
import io
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["evaltrace"]):
    from evaltrace import InputError
    from evaltrace._records import Event, Span
    from evaltrace.contract import load
    from evaltrace.exporters._json import encode_line
    from evaltrace.exporters._protobuf import encode
    from evaltrace.grading._grader import Grader
    from evaltrace.ingest._assembly._assemble import assemble
    from evaltrace.ingest._formats._format import Copies
    from evaltrace.ingest._streams import read_pieces
    from evaltrace.redaction import Filter

LITERAL = "SYNTHETIC_CARD_SENTINEL"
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
        atheris.Setup([*sys.argv, folder], {"filter": fuzz_filter, "readers": fuzz_readers}[target])
        atheris.Fuzz()
