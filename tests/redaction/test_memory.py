import datetime
import json

import pytest

from evaltrace import _names
from evaltrace._records import Span
from evaltrace.redaction import Filter, Memory, Policy

FILTER = Filter(Policy(fields=["address", "last_name", "date_of_birth"]))


def test_what_was_learnt_can_be_restored():
    first, second = Memory(), Memory()
    for value in ({"address": "14 Larkspur Row"}, {"password": "Zq8vT2mKx91Lw"}, {"address": "14 LARKSPUR ROW"}):
        FILTER.value(value, first)
    assert first.values() == [(b"14 larkspur row", "field"), (b"zq8vt2mkx91lw", "secret_field")]
    for value, detector in first.values():
        second.add(value, detector)
    assert second.values() == first.values()
    assert FILTER.value("q=14+Larkspur+Row Zq8vT2mKx91Lw", second) == "q=[REDACTED:field] [REDACTED:secret_field]"


def recalled(shown, text):
    FILTER.value(shown, memory := Memory())
    return FILTER.value(text, memory)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("Müller", "MÜLLER"), ("Müller", "Mu\u0308ller"), ("Müller", "Mueller"), ("Müller", "muller"),
        ("Strauß", "STRAUSS"), ("Иванов", "ИВАНОВ"), ("Παπαδόπουλος", "ΠΑΠΑΔΟΠΟΥΛΟΣ"), ("Yıldız", "YILDIZ"),
        ("İnce", "ince"), ("山田", "山田"), ("김민준", "김민준"), ("van der Berg", "VAN  DER\nBERG"),
    ],
)  # fmt: skip
def test_a_value_is_known_in_any_case_and_script(name, spelling):
    assert recalled({"last_name": name}, f"ẞ İ ﬁ  é: {spelling}, ß") == "ẞ İ ﬁ  é: [REDACTED:field], ß"


def test_a_short_value_takes_no_bite_out_of_a_word_in_any_alphabet():
    assert recalled({"last_name": "Иван"}, "диван Иван") == "диван [REDACTED:field]"


@pytest.mark.parametrize("shown", ["1984-03-09", "1984-03-09T00:00:00Z", "9 March 1984", datetime.date(1984, 3, 9)])
@pytest.mark.parametrize(
    "spelling",
    [
        "1984-03-09", "03/09/1984", "9.3.1984", "3/9/84", "March 9, 1984", "Mar. 9th 1984", "9th of March, 1984",
        "09MAR1984", "19840309", "9. März 1984", "9 de marzo de 1984", "1984年3月9日", "1984년 3월 9일", "9 марта 1984",
    ],
)  # fmt: skip
def test_a_date_is_known_in_its_usual_spellings(shown, spelling):
    others = "not March 19, 1984 nor 1984-03-10"
    assert recalled({"date_of_birth": shown}, f"born {spelling}; {others}") == f"born [REDACTED:field]; {others}"


SCHEMA = {"properties": {"address": {"type": "string", "description": "Where it goes", "default": "Main Street"}}}
ADDRESS = {
    "address": {"street": "14 Larkspur Row", "type": "holiday", "for": "shipping", "checked": "yes", "city": "Home"}
}


@pytest.mark.parametrize("written", [dict, json.dumps, repr])
def test_schemas_and_everyday_words_teach_nothing(written):
    FILTER.value(written(SCHEMA), memory := Memory())
    FILTER.value(written({"address": "string", "last_name": "N/A"}), memory)
    assert memory.values() == []
    FILTER.value(written(ADDRESS), memory)
    assert [value for value, _ in memory.values()] == [b"14 larkspur row", b"home"]


def test_a_tools_definition_teaches_nothing():
    attributes = {"gen_ai.tool.definitions": json.dumps([{"examples": [{"address": "1 Sample Street"}]}])}
    FILTER.records([Span("a" * 32, "b" * 16, "", "chat", 1, 2, attributes)], memory := Memory())
    assert memory.values() == []


def test_every_value_is_found_while_more_are_learnt_and_each_counts_once():
    memory = Memory()
    for n in range(2000):
        memory.add(b"flat %d of the house on larkspur row" % n, "field")
        assert len(list(memory.find(b"to Flat %d of the house on Larkspur Row." % (n * 7 // 11)))) == 1
    assert not memory.full
    memory.add(b"one more", "field")
    assert memory.full


LISTED = [{"note": "lorem ipsum " * 100}, {"to": "14 Larkspur Row"}]
SHOWN = {
    "a long list under a request's key": {"input.value": json.dumps({"contents": LISTED})},
    "chunks": {_names.RESULT: json.dumps(['{"address": "14 Lark', 'spur Row"}']), _names.STREAMED: True},
}


@pytest.mark.parametrize("content", ["redacted", "none"])
@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize("form", SHOWN)
def test_a_value_is_learnt_however_its_span_is_read(form, ahead, content):
    clean, memory = Filter(Policy(content=content, fields=["address", "contents"])), Memory()
    said = {"http.route": "here is 14 Larkspur Row"}
    spans = [Span("1" * 32, "2" * 16, "", "step", 1, 2, one) for one in (SHOWN[form], said)]
    if ahead:
        clean.learn_records(spans, memory)
    assert clean.records(spans, memory, _learnt=ahead)[1].attributes == {"http.route": "here is [REDACTED:field]"}


def test_a_designated_number_is_not_taken_for_the_flag_that_it_equals():
    clean = Filter(Policy(content="redacted", fields=["children"]))
    spans = [Span("1" * 32, "2" * 16, "", "step", 1, 2, {"children": value}) for value in (True, 1)]
    assert [span.attributes["children"] for span in clean.records(spans)] == [True, "[REDACTED:field]"]


def test_values_that_overlap_both_go():
    shown = {"address": ["14 Larkspur Row", "Row House Dunmore", *(f"filler {n}" for n in range(40))]}
    assert recalled(shown, "at 14 Larkspur Row House Dunmore.") == "at [REDACTED:field]."
