import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaltrace import InputError
from evaltrace._csv import read_table
from evaltrace.datasets import read_cases
from evaltrace.datasets._csv import to_csv
from evaltrace.datasets._read import dataset_hash

WANTED = [
    {
        "id": "a",
        "input": "Café, s'il vous plaît",
        "context": {"days": 30, "price": 1234.5, "worn": False, "order": "007"},
        "prohibited": ["refund", "credit"],
        "stratum": "critical",
        "updated": "2026-03-14",
    },
    {"id": "b", "turns": [{"input": "one"}, {"input": "two"}], "method": "field_replay", "slices": {"plan": "1.10"}},
]
CSV = """\
id,input,turns,context.days,context.price,context.worn,context.order,prohibited,stratum,method,slices.plan,updated
a,"Café, s'il vous plaît",,30,1234.5,false,007,refund|credit,critical,,,2026-03-14
b,,one|two,,,,,,,field_replay,1.10,
"""
SHEET = """\ufeffOur "cases;;;\r
;;;\r
Case ID;Question;TURNS;Context.Days;\
CONTEXT.PRICE;context.worn;context.order;Prohibited;Stratum;Method;slices.plan;Updated;_x;\r
a; Café, s'il vous plaît ;;30;1.234,5;FALSE;007;refund | credit;Critical;;;14.03.2026;ignored;\r
;;;;;;;;;;;;;\r
b;;one|two;;;;;;;Field replay;1.10\r
"""
YAML = """version: 1
defaults: {context: {}}
cases:
  - id: a
    input: Café, s'il vous plaît
    context: {days: 30, price: 1234.5, worn: false, order: 007}
    prohibited: [refund, credit]
    stratum: critical
    updated: 2026-03-14
  - {id: b, turns: [one, two], method: field_replay, slices: {plan: 1.10}}
"""


@pytest.fixture
def read(tmp_path):
    def read(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_cases(name)

    return read


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("c.csv", CSV, "utf-8"),
        ("c.CSV", SHEET, "utf-8"),
        ("c.tsv", SHEET.replace(";", "\t").lstrip("\ufeff"), "utf-16"),
        ("c.yaml", YAML, "utf-8"),
        ("c.jsonl", "\n\n".join(map(json.dumps, WANTED)), "utf-8-sig"),
        ("c.json", json.dumps(WANTED, indent=2), "utf-8"),
    ],
)
def test_every_format_gives_the_same_cases(read, name, text, encoding):
    cases = read(name, text, encoding)
    assert [case.plain() for case in cases] == WANTED
    assert dataset_hash(cases) == dataset_hash(read("plain.csv", CSV)[::-1])


@pytest.mark.parametrize(
    ("cell", "value"),
    [("0,5", 0.5), ("\u22122", -2), ("1,234.5", 1234.5), ("1\u00a0234,5", 1234.5), ("1.200", 1.2), ("TRUE", True),
     ("192.168.100.200", "192.168.100.200"), ("555 123 456", "555 123 456"), ('"""1,200"""', "1,200"), ("NaN", "NaN")],
)  # fmt: skip
def test_a_context_cell_is_read_as_a_person_would(read, cell, value):
    assert read("c.csv", f"input;context.x\nq;{cell}\n")[0].context == {"x": value}


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("c.csv", "id,input,expcted\na,q,x", 'c.csv:1: unknown column "expcted".\n  Did you mean "expected"?'),
        ("c.csv", "id,input\na,one, two", "c.csv:2: this row has 3 cells"),
        ("c.csv", 'id,input\na,q\nb,"open\nc,q', "c.csv:3: a quoted cell"),
        ("c.csv", "id,input,Input\na,q,q", "repeats or overlaps"),
        ("c.csv", "id,text\na,q", "no header with `input` or `turns`"),
        ("c.csv", "input;context.n\nq;1,200", 'c.csv:2: column context.n: "1,200" can be read in two ways'),
        ("c.csv", "input;context.n\nq;1.200\nr;2,5", '"1.200" can be read in two ways'),
        ("c.csv", "input;context.n\nq;1\u202f200", "can be read in two ways"),
        ("c.csv", "input,expected\nq,#REF!", "spreadsheet error #REF!"),
        ("c.csv", "input,updated\nq,01/02/2026", "can be read in two ways"),
        ("c.csv", "input,context\nq,{days: 3}", "column context: this is not valid JSON"),
        ("c.csv", "id,input\na,q\na,r", 'c.csv:3: the id "a" is already used at c.csv:2'),
        ("c.jsonl", '{"input": "q"}\n{"input": "r", "stratum": "critcal"}', 'c.jsonl:2: `stratum` cannot be "critcal"'),
        ("c.jsonl", '{"input": "q"}\n{"input": "r\n', "c.jsonl:2: not valid JSON"),
        ("c.jsonl", '{"input": "q", "input": "r"}', "given twice"),
        ("c.jsonl", '{"input": NaN}', "not finite"),
        ("c.jsonl", '{"input": "\\ud800"}', "surrogate"),
        pytest.param("c.jsonl", '{"input": ' + "[" * 50 + "]" * 50 + "}", "nested over 40", id="deep"),
        pytest.param("c.jsonl", "[" * 100_000, "nested too deeply", id="deeper"),
        ("c.jsonl", "3", "not a list of cases"),
        ("c.yaml", "version: 2\nnew: 1", "c.yaml:1: this release reads case files of version 1 only"),
        ("c.yaml", "- input: q\n- id: b\n  input: r\n  splt: x", 'c.yaml:4: unknown key "splt"'),
        ("c.yaml", "- input: q\n  context:\n    faults: {t: {eror: X}}", 'c.yaml:3: unknown key "eror"'),
        ("c.yaml", "- {id: a}", "`input` is missing"),
        ("c.yaml", "- {input: q, method: metamorphic, pair: b}", '`pair` names "b"'),
        ("c.yaml", "- {input: q, node_set: router}", "needs `expected`"),
        ("c.yaml", "- {input: q, origin: production, consent: form}", "needs purpose, retention, redaction_check"),
        ("c.xlsx", "PK", "Save the sheet as CSV"),
    ],
)
def test_a_bad_file_is_refused_with_place_and_cause(read, name, text, said):
    with pytest.raises(InputError) as refused:
        read(name, text)
    assert said in str(refused.value)


def test_a_column_of_the_users_own_is_skipped_with_a_warning(read, caplog):
    assert read("c.csv", "question,answer,Reviewed by\nq,x,me")[0].expected == "x"
    assert "Reviewed by" in caplog.text


def test_an_id_that_is_left_out_survives_sorting(read):
    first, second = read("a.csv", "input\none\ntwo")
    assert [case.id for case in read("b.csv", "input\ntwo\none")] == [second.id, first.id]


def test_defaults_and_turns_merge_but_a_stub_is_replaced_whole(read):
    text = """
    defaults: {context: {order: {days: 1, worn: false}, stubs: {a: {x: 1}, b: 2}}}
    cases:
      - context: {order: {days: 9}}
        expected: last
        turns: [first, {input: second, context: {stubs: {a: {y: 2}}}}]
    """
    first, second = read("c.yaml", text)[0].conversation
    assert (first.expected, second.expected) == (None, "last")
    assert second.context == {"order": {"days": 9, "worn": False}, "stubs": {"a": {"y": 2}, "b": 2}}


@given(st.lists(st.sampled_from(["=1+1", "+", "-2", "@A1", "'", " ", "\t", "\r", "\n", '"', ";", "|", "x", "#N/A"])))
def test_written_csv_holds_no_formula_and_reads_back(tmp_path, pieces):
    text = "".join(pieces)
    rows = [{"id": "-a", "input": text, "expected": text, "prohibited": [text], "context": {"k": text}}]
    (tmp_path / "out.csv").write_text(written := to_csv(rows), newline="")
    assert [case.plain() for case in read_cases("out.csv")] == rows
    cells = [cell for row in csv.reader(written.splitlines(keepends=True)) for cell in row]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)


def test_a_repeated_header_and_a_comment_are_not_rows():
    rows = read_table("a,b\n1,2\n# note\na,b\n3", "t.csv", lambda cells: "a" in cells, "`a`")
    assert list(rows) == [(1, ["a", "b"]), (2, ["1", "2"]), (5, ["3", ""])]
