"""Secrets in Markdown, YAML, SQL, shell, forms, tables and other languages, and code that must stay as it is."""

import csv
import functools
import io
import json

import phonenumbers
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, run_python

from evaltrace.redaction import Filter, Policy

CASES = [json.loads(line) for line in (ROOT / "redaction/cases.jsonl").read_text().splitlines()]


@functools.cache
def under(*fields):
    return Filter(Policy(fields=fields))


@pytest.mark.parametrize("case", CASES, ids=[f"{case['kind']}-{line}" for line, case in enumerate(CASES, 1)])
def test_a_case_comes_out_right_alone_and_inside_json(case):
    redactor = under(*case.get("fields", ()))
    alone = redactor.text(case["text"])
    wrapped = json.loads(redactor.text(json.dumps({"n": 1, "content": case["text"], "after": "kept"})))
    assert wrapped["after"] == "kept"
    for clean in (alone, wrapped["content"]):
        assert [secret for secret in case["must_remove"] if secret in clean] == []
        assert [words for words in case["must_keep"] if words not in clean] == []
    assert redactor.text(alone) == alone


@settings(max_examples=150, derandomize=True)
@given(
    st.permutations(["id", "plan", "last_name"]),
    st.lists(st.text(' ,;"\néxy', max_size=6), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_csv_file_loses_its_designated_column_and_no_other(columns, noise, delimiter, quoting):
    rows = [{"id": str(n), "plan": f"gold{odd}z", "last_name": f"Bren{odd}necke"} for n, odd in enumerate(noise)]
    writer = csv.DictWriter(file := io.StringIO(), columns, delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    clean = csv.DictReader(io.StringIO(under("last_name").text(file.getvalue())), delimiter=delimiter)
    assert list(clean) == [row | {"last_name": "[REDACTED:field]"} for row in rows]


def test_a_table_of_python_values_loses_its_column():
    rows, clean = [(1, "Brennecke")], [(1, "[REDACTED:field]")]
    assert under("last_name").value([("id", "last_name"), *rows]) == [("id", "last_name"), *clean]
    assert under("last_name").value({"columns": ["id", "last_name"], "rows": rows})["rows"] == clean


def test_every_regions_example_number_goes():
    forms = phonenumbers.PhoneNumberFormat
    for region in phonenumbers.SUPPORTED_REGIONS:
        number = phonenumbers.example_number(region)
        assert (
            under().text(f"It is {phonenumbers.format_number(number, forms.INTERNATIONAL)}.")
            == "It is [REDACTED:phone]."
        )


def test_the_libraries_are_imported_only_for_a_candidate():
    code = """
import sys
from evaltrace.redaction import Filter
names = {"phonenumbers", "stdnum", "pydantic_extra_types", "ahocorasick_rs"}
Filter().text("Order 1801728040 left on 2026-05-15 at 10:30 for $1,204.50.")
assert not names & set(sys.modules)
assert Filter().findings("020 7946 0958, RO65BTRLRONCRT0123456789, 4111111111111111") == ["phone", "iban", "card"]
assert names - set(sys.modules) == {"ahocorasick_rs"}
print("done")
"""
    assert "done" in run_python("-c", code).stdout
