"""Media, pseudonyms, wildcards, optional detectors, the user's own, and a stricter destination."""

import base64
import json
import random
import re

import pytest
from sdk_support import CARD
from support import cli

import evaltrace
from evaltrace import ContractError, InputError, _digest
from evaltrace.contract import load
from evaltrace.exporters import Files, Otlp
from evaltrace.redaction import Filter, Policy
from evaltrace.redaction._shapes import OPTIONAL_DETECTORS

NOISE = random.Random(0).randbytes(30_000)
PNG = b"\x89PNG\r\n\x1a\n" + NOISE + b" ada@example.com "
DROP, KEEP, NAMES = Filter(), Filter(Policy(media="keep")), Filter(Policy(markers="pseudonym", fields=["address"]))


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize(
    ("start", "media_type"),
    [
        (PNG[:8], "image/png"), (b"\xff\xd8\xff\xe0", "image/jpeg"), (b"GIF89a", "image/gif"),
        (b"RIFF\1\2\3\0WEBP", "image/webp"), (b"RIFF\1\2\3\0WAVE", "audio/wav"), (b"ID3\4\0\0", "audio/mpeg"),
        (b"OggS\0\2", "audio/ogg"), (b"\0\0\0\x18ftypmp42", "video/mp4"), (b"%PDF-1.7", "application/pdf"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("size", [300, 30_000])
def test_media_becomes_a_marker_with_its_type_and_size(start, media_type, size):
    data, marker = (start + NOISE)[:size], f"[REDACTED:media:{media_type}:{size}]"
    assert DROP.value(data) == marker.encode()
    for text in (encoded(data), base64.encodebytes(data).decode().strip()):
        message = json.dumps({"to": "ada@example.com", "data": text, "card": CARD})
        clean = DROP.text(message)
        assert json.loads(clean) == {"to": "[REDACTED:email]", "data": marker, "card": "[REDACTED:card]"}
        assert DROP.findings(clean) == []
        assert json.loads(KEEP.text(message)) == json.loads(clean) | {"data": text}


def test_media_is_known_by_its_declared_type_and_past_the_size_limit():
    assert (
        DROP.text(f"data:audio/pcm;base64,{encoded(NOISE)}") == "data:audio/pcm;base64,[REDACTED:media:audio/pcm:30000]"
    )
    assert "media:audio/pcm" in DROP.text(json.dumps({"mime_type": "audio/pcm", "data": encoded(NOISE)}))
    assert DROP.text("see " + encoded(PNG[:8] + bytes(5_999_992))) == "see [REDACTED:media:image/png:6000000]"


def test_kept_media_shelters_nothing_beside_it():
    assert KEEP.text(f"{encoded(PNG[:3000])}\n{CARD}") == f"{encoded(PNG[:3000])}\n[REDACTED:card]"
    assert KEEP.value({"password": encoded(PNG)}) == {"password": "[REDACTED:secret_field]"}


def test_one_value_has_one_pseudonym():
    clean = NAMES.text("ada@example.com ADA%40example.com kim@example.com 4111111111111111 4111-1111-1111-1111")
    ada, again, kim, card, grouped = clean.split()
    assert re.fullmatch(r"\[REDACTED:email:[0-9a-f]{6}\]", ada)
    assert (ada, card) == (again, grouped)
    assert ada != kim
    both = NAMES.value({"address": "14 Larkspur Row", "note": "14 LARKSPUR ROW", "password": "Zq8vT2mKx91Lw"})
    assert both["address"] == both["note"]
    assert NAMES.findings([both, json.dumps(both), clean]) == []


def test_a_pseudonym_depends_on_the_key_alone(monkeypatch):
    markers = []
    for key in ("one", "two", "one"):
        monkeypatch.setenv("EVALTRACE_DIGEST_KEY", key)
        _digest.reload_key()
        markers.append(Filter(Policy(markers="pseudonym")).text("ada@example.com"))
    monkeypatch.undo()
    _digest.reload_key()
    assert markers[0] == markers[2] != markers[1]


@pytest.mark.parametrize("written", [dict, json.dumps, lambda d: "\n".join(f"{k}: {v}" for k, v in d.items())])
def test_a_star_in_a_field_stands_for_any_letters(written):
    redactor = Filter(Policy(fields=["*address", "passport*", "home*code"]))
    secret = {"billingAddress": "Elm Row", "address": "Oak Row", "passport_no": "X1234", "home_zip_code": "LS1 4AP"}
    others = {"address_count": "two", "old_passport": "lost"}
    assert redactor.value(written(secret | others)) == written(dict.fromkeys(secret, "[REDACTED:field]") | others)


@pytest.mark.parametrize(
    ("name", "value", "other"),
    [
        ("ip", "203.0.113.7", "127.0.0.1 1.2.3.4.5 300.1.1.1"), ("ip", "2001:db8::8a2e:370:7334", "std::abs 10:30:15"),
        ("br_cpf", "390.533.447-05", "390.533.447-06"), ("es_dni", "54362315K", "54362315Z"),
        ("cn_ric", "360426199101010071", "360426199101010072"), ("in_aadhaar", "234123412346", "234123412347"),
        ("it_fiscal_code", "RCCMNL83S18D969H", "RCCMNL83S18D969A"), ("nl_bsn", "111222333", "111252333"),
    ],
)  # fmt: skip
def test_an_optional_detector_is_off_until_it_is_enabled(name, value, other):
    assert DROP.text(value) == value
    assert Filter(Policy(enable=[name])).text(f"{value}, {other}") == f"[REDACTED:{name}], {other}"


def test_every_optional_detector_has_its_library():
    for detector in OPTIONAL_DETECTORS:
        assert list(detector.check(b"1", 0, 1)) == []


def test_a_function_detects_by_value_or_by_bounds_and_through_encodings():
    own = {
        "pet": lambda text: re.findall("Rex", text),
        "room": lambda text: [m.span() for m in re.finditer(r"R\d+", text)],
    }
    redactor = Filter(Policy(detectors=own))
    assert redactor.text("é Rex é R12 %52ex") == "é [REDACTED:pet] é [REDACTED:room] [REDACTED:pet]"


@pytest.mark.parametrize(
    "function", [lambda text: 1 / 0, lambda text: [(0, 99)], lambda text: ["absent"], lambda text: True]
)
def test_a_function_that_fails_costs_the_text(function):
    assert Filter(Policy(detectors={"own": function})).text("private words") == "[REDACTED:filter_error]"


def test_a_contract_names_a_function_beside_it(tmp_path):
    (folder := tmp_path / "app").mkdir()
    (folder / "pet_names.py").write_text("def find(text):\n    return ['Rex'] if 'Rex' in text else []\n")
    (folder / "c.yaml").write_text("feature: f\nredaction:\n  detectors: {pet: 'pet_names:find'}\n")
    assert Filter(load(folder / "c.yaml").redaction).text("Rex barks") == "[REDACTED:pet] barks"
    (folder / "c.yaml").write_text("feature: f\nredaction:\n  detectors: {pet: 'pet_names:lost'}\n")
    with pytest.raises(ContractError, match=r"c\.yaml:3: cannot load pet_names:lost"):
        Filter(load(folder / "c.yaml").redaction)


def test_one_destination_can_be_stricter_and_grades_the_same(app, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "feature: f\nredaction: {content: redacted, markers: pseudonym}\n"
        "rubric:\n  asked: {require: {node: look, args: {topic: teapot}}}\n"
    )
    strict = [Otlp(app.receiver.url, content="none"), Files("bare.jsonl", content="none")]
    evaltrace.configure("c.yaml", exporters=["full.jsonl", *strict])
    look = evaltrace.tool(name="look")(lambda topic: "ada@example.com")
    evaltrace.agent(name="support")(lambda: look(topic="teapot"))()
    assert evaltrace.flush()
    assert "teapot" in (tmp_path / "full.jsonl").read_text()
    for sent in (app.receiver.raw(), (tmp_path / "bare.jsonl").read_bytes()):
        assert b"look" in sent
        assert b"teapot" not in sent
    for name in ("full.jsonl", "bare.jsonl"):
        assert cli("grade", name, "-c", "c.yaml").returncode == 0
        assert cli("scan", name, "-c", "c.yaml").returncode == 0


@pytest.mark.parametrize("make", [Files, lambda **options: Otlp("http://127.0.0.1:1", **options)])
def test_a_destination_cannot_be_looser(make):
    with pytest.raises(InputError, match="only be stricter"):
        make(content="redacted")
