"""Secrets in the shapes of value that apps really pass, return and stream."""

import collections
import json

import pydantic
import pytest
from opentelemetry import trace
from sdk_support import CARD
from support import cli

import evaltrace
from evaltrace._records import Span
from evaltrace.exporters._json import encode_line

STREET = "12 Elm Street"
PIECES = [CARD[:6], CARD[6:12], CARD[12:]]
STREAMS = {
    "deltas": [{"choices": [{"delta": {"content": piece}}]} for piece in PIECES],
    "server-sent JSON": [f"event: delta\ndata: {json.dumps({'text': piece})}\n\n" for piece in PIECES],
    "server-sent text": [f"data: {piece}\n\n" for piece in PIECES],
    "JSON lines": [json.dumps({"text": piece}) + "\n" for piece in PIECES],
    "bytes": [piece.encode() for piece in PIECES],
    "text, then usage": [*PIECES, {"tokens": 3}],
}


@pytest.mark.parametrize("read", [3, 2])
@pytest.mark.parametrize("name", STREAMS)
def test_a_card_split_between_the_chunks_of_a_stream(app, name, read):
    @evaltrace.agent
    def talk():
        yield from STREAMS[name]

    app.configure()
    stream = talk()
    list(stream) if read == 3 else (next(stream), next(stream), stream.close())
    output = app.span("talk").attributes["evaltrace.output"]
    assert "[REDACTED:" in output
    assert "1111" not in output


Parcel = collections.namedtuple("Parcel", "name address")


class Aliased(pydantic.BaseModel):
    where: str = pydantic.Field(alias="address")


class Excluded(pydantic.BaseModel):
    address: str = pydantic.Field(exclude=True)


class Plain:
    def __init__(self, **state):
        vars(self).update(state)


VALUES = {
    "named tuple": lambda: Parcel("kim", STREET),
    "rows": lambda: [Parcel("kim", STREET)],
    "tuple of rows": lambda: (Parcel("kim", STREET),),
    "command": lambda: ["ship", "--address", STREET],
    "alias": lambda: Aliased(address=STREET),
    "excluded field": lambda: Excluded(address=STREET),
    "plain object": lambda: Plain(address=STREET),
    "handle": lambda: Plain(address=STREET, _socket=None),
    "pairs": lambda: [("Accept", "*/*"), ("Address", STREET)],
    "name and value": lambda: [{"name": "address", "value": STREET}],
    "too large": lambda: {"address": STREET, "photo": "x" * 2_000_000},
}


@pytest.mark.parametrize("content", ["redacted", "none"])
@pytest.mark.parametrize("name", VALUES)
def test_a_designated_field_goes_from_the_argument_and_the_error(app, name, content):
    @evaltrace.tool
    def ship(parcel):
        raise LookupError(f"unknown street {STREET}")

    app.configure({"redaction": {"content": content, "fields": ["address"], "keep_keys": ["exception.*"]}})
    with pytest.raises(LookupError):
        ship(VALUES[name]())
    assert app.span("ship").status_message == "LookupError: unknown street [REDACTED:field]"
    assert b"Elm" not in app.sent()


def test_a_field_on_the_request_above_the_run_is_removed_from_the_run(app):
    app.configure()
    with trace.get_tracer("http").start_as_current_span("request", attributes={"user.address": STREET}):
        evaltrace.agent(lambda: f"It went to {STREET}", name="bot")()
        assert app.span("bot").attributes["evaltrace.output"] == "It went to [REDACTED:field]"


def test_a_field_in_a_span_attribute_is_removed_from_the_content_that_reports_show(tmp_path):
    values = {
        "gen_ai.operation.name": "invoke_agent",
        "user.address": STREET,
        "evaltrace.output": f"It went to {STREET}",
    }
    (tmp_path / "t.jsonl").write_bytes(encode_line([Span("a" * 32, "b" * 16, "", "bot", 1, 2, values)]))
    (tmp_path / "c.yaml").write_text("feature: f\nredaction: {content: redacted, fields: [address]}\n")
    cli("grade", "t.jsonl", "-c", "c.yaml", "--html", "r.html")
    for shown in (cli("explain", "a" * 32, "t.jsonl", "-c", "c.yaml").stdout, (tmp_path / "r.html").read_text()):
        assert "It went to [REDACTED:field]" in shown
        assert "Elm" not in shown
