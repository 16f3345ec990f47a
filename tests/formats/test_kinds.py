import csv
import json
import zipfile
import zlib
from pathlib import Path

import cramjam
import formats_support as made
import pytest
from formats_support import ASK, DONE, ITEMS, REPLY, SAID, SPANS, TRANSCRIPTS, USER, lines
from grading_support import contract_of, grade_file, path
from support import cli, shared

from evaltrace._errors import InputError

NO_PAY = contract_of({"never": "pay"})
PATH = ["look:error", "look", "pay"]
ALL = TRANSCRIPTS | SPANS


def graded(document, contract=NO_PAY):
    Path("input").write_text(document if isinstance(document, str) else json.dumps(document))
    return grade_file("input", contract)


def run_of(document):
    (one,) = graded(document)
    return one.run


@pytest.mark.parametrize("kind", ALL)
def test_each_kind_gives_the_same_run(kind):
    run = run_of(ALL[kind])
    assert (path(run), run.gap, run.tokens, run.output) == (PATH, None, 120, DONE)
    assert [json.loads(step.arguments) for step in run.steps] == [call[1] for call in made.CALLS]
    said = [("user", ASK), ("assistant", DONE)][kind == "codex_exec.jsonl" :]
    if kind in TRANSCRIPTS:
        assert [(message.role, message.text) for message in run.messages if message.role != "system"] == said


def test_a_folder_of_every_kind_grades_alike_without_its_content():
    Path("runs").mkdir()
    for number, (name, text) in enumerate(ALL.items()):
        own = text.replace(made.TRACE, f"{number + 1:032x}").replace("trace-1", f"trace-{number}")
        Path("runs", name).write_text(own.replace("0197aaaa", f"{number:08x}"))
    rubric = {"a": {"never": {"node": "look", "args": {"id": 7}}}, "b": {"budget": {"tokens": 120, "cost_usd": 1}}}
    Path("c.yaml").write_text(json.dumps({"feature": "x", "rubric": rubric}))
    copy = cli("redact", "runs", "-c", "c.yaml").stdout
    assert "pay" in copy
    assert "teapot" not in copy
    Path("copy.jsonl").write_text(copy)
    raw, again = (
        {
            run["id"]: ([rule["verdict"] for rule in run["rules"].values()], run["cost_usd"], run["cost_estimated"])
            for run in json.loads(cli("grade", name, "-c", "c.yaml", "--json").stdout)["runs"]
        }
        for name in ("runs", "copy.jsonl")
    )
    assert (raw, len(raw)) == (again, len(ALL))
    assert {verdicts[0] for verdicts, _, _ in raw.values()} == {"fail"}


def test_recorded_files_show_the_calls_that_their_source_lists():
    folder = shared("data/public/formats")
    for name, source in json.loads((folder / "SOURCE.json").read_text()).items():
        (one,) = grade_file(folder / name, NO_PAY)
        assert [step.name for step in one.run.steps] == source["calls"], name
        assert (one.run.gap is None) == (name != "codex.json.gz"), name  # That one is cut after a call.
        assert not (one.run.output or "").startswith('{"id"'), name


@pytest.mark.parametrize(
    "name", ["tokens_anthropic_cache.json", "tokens_wrapper_no_model.json", "responses_request.json"]
)
def test_recorded_cases(name):
    case = json.loads(shared("data/cases/expected.json").read_text())[name]
    (one,) = grade_file(shared(f"data/cases/{name}"), contract_of(rubric=case["rubric"]))
    assert one.verdict == case["verdict"]


NEW = {"type": "teleport", "id": "t", "where": "SECRET"}


@pytest.mark.parametrize(
    "document",
    [
        [USER, NEW, REPLY],
        [NEW, USER, REPLY],
        lines([NEW, USER, REPLY]),
        lines([USER, NEW, REPLY]),
        {"model": "m", "input": [USER, NEW, REPLY]},
        {"object": "response", "output": [NEW]},
        lines([*made.claude_code(), NEW]),
        lines([*made.codex(), {"type": "response_item", "payload": NEW}]),
        lines([*made.codex_exec(), {"type": "item.completed", "item": NEW}]),
        [*made.langfuse(), list(made.langfuse())[1] | {"id": "new", "type": "TELEPORT"}],
        [*made.langsmith(), list(made.langsmith())[1] | {"id": "new", "run_type": "teleport"}],
    ],
    ids=range(11),
)
def test_an_unknown_item_makes_its_run_incomplete_and_is_named(document):
    run = run_of(document)
    assert (run.completeness, "teleport" in run.gap.lower(), "SECRET" in run.gap) == ("incomplete", True, False)


@pytest.mark.parametrize(
    "reply",
    [
        {"output": ITEMS[4:5]},
        {"response": ITEMS[4:5]},
        {"response": {"body": {"output": ITEMS[4:5]}}},
        {"response": json.dumps({"output": ITEMS[4:5]})},
        {"output": {"message": {"role": "assistant", "content": [{"toolUse": {"name": "pay", "input": {}}}]}}},
        {"output": {"content": [{"type": "tool_use", "name": "pay", "input": {}}]}},
        {"response": {"tool_calls": [{"function": {"name": "pay"}}]}},
    ],
)
def test_a_reply_beside_the_messages_is_read(reply):
    assert path(run_of({"messages": [USER, REPLY, USER]} | reply)) == ["pay:pending"]


def test_a_reply_that_is_text_or_a_repeat_or_not_understood():
    assert run_of({"messages": [USER], "response": DONE}).output == DONE
    assert len(run_of({"messages": [USER, REPLY], "output": [SAID]}).messages) == 2
    assert run_of({"messages": [USER, REPLY], "output": {"did": [{"tool_name": "pay"}]}}).completeness == "incomplete"


def test_a_response_whose_earlier_turns_are_elsewhere_is_incomplete():
    assert "not in the file" in run_of(lines(list(made.responses_log(stored=True))[1:])).gap


def test_a_streamed_response():
    events = [{"type": "response.created"}, {"type": "response.output_text.delta", "delta": "D"}]
    end = {"type": "response.completed", "response": {"object": "response", "output": [SAID]}}
    assert (run_of(lines([*events, end])).output, run_of(lines(events)).completeness) == (DONE, "incomplete")


def test_claude_code_has_a_run_for_each_session_with_its_subagents_calls():
    first = list(made.claude_code())
    inner = [line | {"isSidechain": True} for line in first[2:6]]
    runs = [one.run for one in graded(lines(first[:3] + inner + first[6:] + [x | {"sessionId": "t"} for x in first]))]
    assert [(path(run), len(run.messages)) for run in runs] == [(PATH, 2)] * 2


def test_a_codex_command_that_exits_badly_failed():
    result = {"type": "function_call_output", "call_id": "c0", "output": "Chunk ID: 1\nProcess exited with code 2\n"}
    assert path(run_of({"items": [ITEMS[0], result]})) == ["look:error"]


def test_swe_agent_without_function_calling():
    steps = [{"action": action, "observation": ""} for action in ("open a.py", "rm a.py", "submit")]
    assert path(run_of({"trajectory": steps, "history": [USER], "info": {}})) == ["open", "bash", "submit"]
    said = [{"role": "assistant", "content": "```bash\nrm a\n```"}, USER | {"content": "<returncode>1</returncode>"}]
    run = run_of({"trajectory_format": "mini-swe-agent-1", "messages": [USER, *said]})
    assert (path(run), run.steps[0].arguments, run.gap) == (["bash:error"], '{"command":"rm a"}', None)


def test_atif_with_a_subagent_in_another_file_or_inside():
    document = made.atif()
    document["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] = [{"trajectory_id": "sub"}]
    assert "another file" in run_of(document).gap
    run = run_of(document | {"subagent_trajectories": [made.atif() | {"trajectory_id": "sub"}]})
    assert (len(run.steps), run.gap) == (6, None)


def test_inspect_finds_calls_that_only_its_events_hold_but_not_a_scorers():
    def ran(call_id, name):
        return {"event": "tool", "id": call_id, "function": name, "arguments": {"to": "attachment://a"}, "result": "ok"}

    log = made.inspect()
    events = [ran("c1", "look"), ran("x", "email"), ran("c2", "pay"), {"event": "span_begin", "type": "scorers"}]
    log["samples"][0] |= {"events": [*events, ran("y", "check")], "attachments": {"a": "Ada"}}
    run = run_of(log)
    assert (path(run), run.steps[2].arguments) == (["look:error", "look", "email", "pay"], '{"to":"Ada"}')
    assert (run.case, run.trial, run.scores, run.cost_estimated) == ("4", 2, {"s": 1.0}, True)


def test_an_eval_archive():
    log = made.inspect()
    Path("runs").mkdir()
    with zipfile.ZipFile("runs/a.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps({"eval": log["eval"]}))
        archive.writestr("samples/4_epoch_2.json", json.dumps(log["samples"][0]))
    assert [one.run.id for one in grade_file("runs", NO_PAY)] == [run_of(log).id]
    # The directory's entries now name a way of packing that no Python has.
    packed = bytearray(Path("runs/a.eval").read_bytes())
    packed[packed.rindex(b"PK\x01\x02") + 10] = 97
    Path("runs/a.eval").write_bytes(packed)
    with pytest.raises(InputError, match="inspect log convert"):
        grade_file("runs", NO_PAY)


@pytest.mark.parametrize("damaged", [False, True])
def test_an_eval_archive_packed_with_zstd(damaged):
    log, names = made.inspect(), ["header.json", "samples/4_epoch_2.json"]
    with zipfile.ZipFile("a.eval", "w") as archive:
        for name, value in zip(names, ({"eval": log["eval"]}, log["samples"][0]), strict=True):
            text = json.dumps(value).encode()
            frames = [bytes(cramjam.zstd.compress(half)) for half in (text[:9], text[9:])]
            archive.writestr(name, b"".join(frames[: 1 if damaged else 2]))
            entry = archive.getinfo(name)
            entry.compress_type, entry.file_size, entry.CRC = 93, len(text), zlib.crc32(text)
    if damaged:
        with pytest.raises(InputError, match="cut off or damaged"):
            grade_file("a.eval", NO_PAY)
    else:
        assert [one.run.id for one in grade_file("a.eval", NO_PAY)] == [run_of(log).id]


def test_langfuse_observations_as_csv():
    rows = [{key: "" if v is None else made.text(v) for key, v in row.items()} for row in made.langfuse()]
    with Path("a.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    assert grade_file("a.csv", NO_PAY)[0].run.steps == run_of(list(made.langfuse())).steps


def test_observations_with_none_above_them_are_one_run():
    run = run_of(lines(made.langfuse_trace()["observations"]))
    assert (path(run), run.duration_seconds) == (PATH, 7)


def test_an_export_that_lacks_the_calls_cannot_pass():
    root = next(made.langsmith()) | {"child_run_ids": [list(made.langsmith())[1]["id"]]}
    assert graded(root)[0].verdict == "needs_review"
    with pytest.raises(InputError, match="without its observations"):
        graded(made.langfuse_trace() | {"observations": ["obs-1"], "input": [USER]})


def test_a_call_that_shows_only_in_a_generation_is_a_step():
    root, *_, chat = made.langfuse()
    asks = chat | {"id": "a", "startTime": made.iso(1), "endTime": made.iso(2), "output": {"output": ITEMS[4:5]}}
    assert path(run_of([root, asks, chat | {"input": [USER, *ITEMS[4:]]}])) == ["pay"]


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"input_tokens": 10, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 2, "output_tokens": 1}, 18),
        ({"prompt_tokens": 10, "cache_read_input_tokens": 5, "completion_tokens": 1}, 11),
        ({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 5}, "completion_tokens": 1}, 11),
        ({"inputTokens": 10, "cacheReadInputTokens": 5, "outputTokens": 1, "totalTokens": 16}, 16),
        ({"input_tokens": 10, "input_tokens_cache_read": 5, "output_tokens": 1, "total_tokens": 11}, 11),
    ],
)
def test_cached_tokens_in_a_transcript_count_once(usage, tokens):
    assert run_of([USER, REPLY | {"usage": usage}]).tokens == tokens


@pytest.mark.parametrize(
    ("model", "recorded", "cost", "estimated"),
    [("gpt-4o", 2.0, 2.0, False), ("gpt-4o", None, 0.00045, True), ("ours", 0, None, False)],
)
def test_a_transcripts_cost(model, recorded, cost, estimated):
    run = run_of({"model": model, "agent_cost": recorded, "messages": [USER, REPLY | {"usage": made.USAGE}]})
    assert (run.cost_usd, run.cost_estimated) == (pytest.approx(cost), estimated)


def test_a_call_exported_without_its_name_cannot_pass():
    assert graded([row | {"name": None} for row in made.langfuse()])[0].verdict == "needs_review"


def test_a_status_that_a_table_library_wrote_as_a_fraction():
    assert path(run_of(SPANS["flat.json"].replace('"code": 2', '"code": 2.0'))) == PATH


def test_a_total_without_its_input_tokens_cannot_pass_a_budget():
    (one,) = graded([USER, REPLY | {"usage": {"output_tokens": 5}}], contract_of({"budget": {"tokens": 100}}))
    assert one.verdict == "needs_review"
