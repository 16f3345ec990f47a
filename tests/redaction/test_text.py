import base64
import json
import logging
import random
import unicodedata
import urllib.parse
import uuid
from typing import get_args
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sdk_support import CARD, LITERAL
from support import ROOT

from evaltrace import ContractError
from evaltrace.contract import load
from evaltrace.redaction import Filter, Policy, _decoding, _scanner
from evaltrace.redaction._policy import DetectorName, OptionalName
from evaltrace.redaction._shapes import DETECTORS, OPTIONAL_DETECTORS
from evaltrace.run import RunRef

POLICY = Policy(literals=[LITERAL, "Zoë Ångström"], fields=["address", "card_number"], patterns={"member": r"M-\d{8}"})
FILTER = Filter(POLICY)
CORPUS = [json.loads(line) for line in (ROOT / "redaction/corpus.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", [case for case in CORPUS if not case.get("known_miss")], ids=lambda case: case["id"])
def test_the_corpus(case):
    text = "".join(part if isinstance(part, str) else "".join(part["text"]) for part in case["parts"])
    expected = "".join(part if isinstance(part, str) else f"[REDACTED:{part['label']}]" for part in case["parts"])
    assert Filter().text(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("member M-12345678 called", "member [REDACTED:member] called"),
        ("synthetic_card_sentinel!", "[REDACTED:literal]!"),
        ("for ZOË ÅNGSTRÖM, Zoe\u0308 A\u030angstro\u0308m", "for [REDACTED:literal], [REDACTED:literal]"),
        ("q=Zo%C3%AB+%C3%85ngstr%C3%B6m&x=1", "q=[REDACTED:literal]&x=1"),
        (base64.b64encode(f"card {CARD}".encode("utf-16")).decode(), "[REDACTED:card]"),
        (LITERAL.encode().hex(), "[REDACTED:literal]"),
        (r"line\nada@example.com\nnext", r"line\n[REDACTED:email]\nnext"),
        (r"x = 1\n@pytest.fixture", r"x = 1\n@pytest.fixture"),
        (f"LIKE '%{CARD}%'", "LIKE '[REDACTED:card]%'"),
        ("to%20ada%40example.com%20now", "to%20[REDACTED:email]%20now"),
        ("address: 12 Elm Street, Leeds\nqty: 2", "address: [REDACTED:field]\nqty: 2"),
        ("address=12 Elm Street qty=2", "address=[REDACTED:field] qty=2"),
        ("Order(address=Address(street='12 Elm (rear)'), qty=2)", "Order(address=[REDACTED:field], qty=2)"),
        ("{'cardNumber': '9911', 'qty': 2}", "{'cardNumber': '[REDACTED:field]', 'qty': 2}"),
        ("<address>12 Elm</address>", "<address>[REDACTED:field]</address>"),
        ('{"ip_address": "x", "address": null}', '{"ip_address": "x", "address": null}'),
        ('{"address": "12 Elm', '{"address": "[REDACTED:field]'),
        ("the address is wrong", "the address is wrong"),
    ],
)
def test_only_the_secret_goes(text, expected):
    assert FILTER.text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "r1_b17575fd63de9874df3473d670aa1a19_64909737b307b7aa_mjqxgzlmnfxgkaa",
        "r1_bf4c4bb2fc2aee5432398934c336139a_76e620feab4281eb_onugczdpo4ahg2dbmrxxo",
        f"r1_8df118cd8f40c3dcdb235035221bd33e_{CARD}_onugczdpo4ahg2dbmrxxo",
        f"00-8df118cd8f40c3dcdb235035221bd33e-{CARD}-01",
    ],
)
def test_an_id_that_has_a_checksum_by_luck_survives(text):
    assert FILTER.text(text) == text


def test_random_ids_survive():
    draw = random.Random(0).getrandbits
    for _ in range(40):
        ids = [
            [str(RunRef(f"{draw(128):032x}", f"{draw(64):016x}", "canary", "25")), str(uuid.UUID(int=draw(128)))]
            + [f"{draw(bits):0{bits // 4}x}" for bits in (128, 160, 256)]
            for _ in range(2500)
        ]
        assert FILTER.findings(json.dumps(ids)) == []


def test_json_stays_valid_at_every_level():
    inner = {"n": int(CARD), "address": {"city": "Leeds"}, "password": 'a"b\\', "keep": [1.5, None, "é"]}
    outer = json.loads(FILTER.text(json.dumps({"body": json.dumps(inner), "error": "cannot ship to Leeds"})))
    assert outer["error"] == "cannot ship to [REDACTED:field]"
    assert json.loads(outer["body"]) == {
        "n": "[REDACTED:card]", "address": "[REDACTED:field]", "password": "[REDACTED:secret_field]",
        "keep": [1.5, None, "é"],
    }  # fmt: skip


def test_a_secret_under_a_duplicate_key_goes():
    assert CARD not in FILTER.text(f'{{"a": {CARD}, "a": 1}}')


def test_keys_that_redact_alike_keep_both_values():
    assert sorted(FILTER.value({"a@example.com": 1, "b@example.com": 2}).values()) == [1, 2]


def test_a_remembered_value_is_removed_as_a_whole_word_only():
    clean = FILTER.value({"address": {"street": "Main"}, "note": "remaining items go to Main"})
    assert clean["note"] == "remaining items go to [REDACTED:field]"


def test_the_allowlist_spares_detected_values_but_no_literal():
    allowing = Filter(
        Policy(allow=["Help@shop.example", LITERAL], allow_patterns=[r".*@staff\.example"], literals=[LITERAL])
    )
    text = f"help@shop.example kim@staff.example ada@example.com {LITERAL}"
    assert allowing.text(text) == "help@shop.example kim@staff.example [REDACTED:email] [REDACTED:literal]"


def test_a_detector_can_be_switched_off():
    assert Filter(Policy(disable=["email"])).text(f"ada@example.com {CARD}") == "ada@example.com [REDACTED:card]"


def test_a_pattern_does_not_eat_our_markers():
    shouting = Filter(Policy(patterns={"code": "[A-Z]{8}"}))
    assert shouting.text(shouting.text("ABCDEFGH ada@example.com")) == "[REDACTED:code] [REDACTED:email]"


def test_a_marker_is_no_hiding_place():
    assert CARD not in FILTER.text(f"[REDACTED:{CARD}]") + str(FILTER.value({"address": f"[REDACTED:x] {CARD}"}))


def test_a_report_keeps_its_ids_numbers_and_keys():
    report = {"spans": [CARD], "address": {"count": int(CARD)}, "reason": f"saw {CARD}"}
    assert FILTER.document(report) == report | {"reason": "saw [REDACTED:card]"}


def nested(depth):
    value = "fine"
    for _ in range(depth):
        value = [value]
    return value


def test_what_passes_a_limit_is_replaced():
    assert FILTER.text("a" * (_scanner.MAX_BYTES + 1)) == "[REDACTED:too_large]"
    assert FILTER.text("%" + "25" * 20 + "41") == "[REDACTED:too_deep]"
    assert "fine" not in str(FILTER.value(nested(100)))
    assert FILTER.value(nested(30)) == nested(30)
    many = {"address": [f"street {n}" for n in range(2100)], "error": "street 2099 is unknown"}
    assert "2099" not in str(FILTER.value(many))


def test_a_crashing_detector_drops_the_content_and_does_not_quote_it(monkeypatch, caplog):
    def crash(self, data, memory=None):
        raise RuntimeError(data)

    monkeypatch.setattr(_scanner.Scanner, "scan", crash)
    with caplog.at_level(logging.WARNING):
        assert Filter().text("private words") == "[REDACTED:filter_error]"
    assert "RuntimeError" in caplog.text
    assert "private words" not in caplog.text


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("patterns: {a: '(?=x)'}", "not an RE2 pattern"),
        ("patterns: {a: 'x*'}", "matches empty text"),
        ("literals: [abc]", "4 characters or more"),
        ("disable: [emial]", 'Did you mean "email"'),
        ("content_sample: 2", "less than or equal to 1"),
    ],
)
def test_a_bad_policy_names_its_line(tmp_path, section, cause):
    (tmp_path / "c.yaml").write_text(f"feature: f\nredaction:\n  {section}\n")
    with pytest.raises(ContractError, match=f"(?s)c.yaml:3: .*{cause}"):
        load(tmp_path / "c.yaml")


def test_a_literal_that_yaml_reads_as_a_number_keeps_its_zeros(tmp_path):
    (tmp_path / "c.yaml").write_text("feature: f\nredaction: {literals: [0012345]}\n")
    assert load(tmp_path / "c.yaml").redaction.literals == ("0012345",)


@pytest.mark.parametrize("path", sorted((ROOT / "redaction").glob("*.yaml")), ids=lambda path: path.name)
def test_the_example_policies_load(path):
    assert load(path).redaction != Policy()


# Each encoding with its inverse, so that a test can read the output as a person with a decoder would.
ENCODINGS = {
    "percent": (lambda s: urllib.parse.quote(s, safe=""), urllib.parse.unquote),
    "percent, every byte": (lambda s: "".join(f"%{b:02x}" for b in s.encode()), urllib.parse.unquote),
    "json": (json.dumps, json.loads),
    "json object": (lambda s: json.dumps({"k": [s]}), lambda s: json.loads(s)["k"][0]),
    "base64": (lambda s: base64.b64encode(s.encode()).decode(), lambda s: base64.b64decode(s, validate=True).decode()),
    "base64, wrapped": (lambda s: base64.encodebytes(s.encode()).decode(), lambda s: base64.b64decode(s).decode()),
    "base64url": (
        lambda s: base64.urlsafe_b64encode(s.encode()).decode(),
        lambda s: base64.urlsafe_b64decode(s).decode(),
    ),
    "full-width": (
        lambda s: s.translate({n: n + 0xFEE0 for n in range(33, 127)}),
        lambda s: unicodedata.normalize("NFKC", s),
    ),
    "zero-width": ("\u200d".join, lambda s: s.replace("\u200d", "")),
}
SECRETS = [LITERAL, CARD, "4111 1111 1111 1111", "ada.lovelace@example.com", "M-12345678", "DE89370400440532013000"]
PROSE = st.text(st.sampled_from("abcdefgh XYZ,;:!?\n\t\"'{}[]é世"), max_size=40)


@settings(max_examples=1500)
@given(st.sampled_from(SECRETS), PROSE, PROSE, st.lists(st.sampled_from(list(ENCODINGS)), max_size=3))
def test_a_secret_under_any_stack_of_encodings_cannot_be_decoded_again(secret, before, after, layers):
    text = f"{before} {secret} {after}"
    for layer in layers:
        text = ENCODINGS[layer][0](text)
    text = FILTER.text(text)
    assert "[REDACTED:" in text
    for layer in reversed(layers):
        try:
            text = ENCODINGS[layer][1](text)
        except (ValueError, LookupError, TypeError):
            break
    assert secret[:10] not in text


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=20) | st.sampled_from([*SECRETS, int(CARD), "pwd=x1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "address", "password", CARD]) | st.text(max_size=5), inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)


@settings(max_examples=600)
@given(JSON_VALUES, st.booleans())
def test_json_in_is_json_out_with_no_secret_and_nothing_left_to_find(value, ascii_only):
    clean = FILTER.text(json.dumps([value], ensure_ascii=ascii_only))
    assert isinstance(json.loads(clean), list)
    assert not [secret for secret in SECRETS if secret in clean]
    assert FILTER.findings(clean) == []


@settings(max_examples=500)
@given(st.text(st.characters() | st.sampled_from("\\%&#;u0@=\"'")) | st.binary())
def test_the_filter_never_fails_on_odd_input(value):
    assert "filter_error" not in FILTER.findings(value)


ESCAPES = ["\\ud83d\\udcb3", "\\\\", "\\n", "\\", "%41", "%", "&#65;", "\u200b", "\uff21", "a", "u0041", "plain words "]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(ESCAPES), max_size=40), st.lists(st.sampled_from(ESCAPES), max_size=10))
def test_where_the_decoders_blocks_end_changes_nothing(before, after):
    text = "".join([*before, " ada%40ex\\u0061mple.com ", *after])
    whole = _decoding.Unescaped(text.encode()).data, FILTER.text(text)
    with mock.patch.object(_decoding, "_BLOCK_BYTES", 29):
        assert (_decoding.Unescaped(text.encode()).data, FILTER.text(text)) == whole


def test_a_contract_can_name_every_detector_and_no_other():
    # `secret_field` goes by a field's name, so it has no pattern among the others.
    assert set(get_args(DetectorName)) == {detector.name for detector in DETECTORS} | {"secret_field"}
    assert set(get_args(OptionalName)) == {detector.name for detector in OPTIONAL_DETECTORS}
