import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import eventually

from evaltrace import InputError
from evaltrace._harness._folder import Header, OutputFolder
from evaltrace.datasets._ledger import Ledger
from evaltrace.datasets._manifest import read_manifest
from evaltrace.redaction import Filter

CONTRACT = """
feature: desk
redaction: {content: redacted, literals: [SYNTHETIC_CARD_SENTINEL], fields: [street]}
graph: {nodes: {lookup: {tier: read}, fetch: {tier: read}, send: {tier: execute}}}
rubric:
  no_send: {never: send, group: scope}
"""
AGENTS = """
import asyncio, dataclasses, os, sys, threading, time
import evaltrace

@dataclasses.dataclass
class Page:
    text: str

@evaltrace.tool
def lookup(topic) -> Page:
    return Page("real")

@evaltrace.tool
async def fetch(topic):
    return "real"

@evaltrace.tool
def send(text):
    open("sent", "w").close()

def echo(message):
    print("noise")
    return message

@evaltrace.agent
def thrice(message):
    seen = []
    for _ in range(3):
        try:
            seen.append(lookup(message).text)
        except OSError as error:
            seen.append(type(error).__name__)
    return seen

loops = set()
async def streams(message):
    loops.add(asyncio.get_running_loop())
    for part in (await fetch(message), " ", str(len(loops))):
        yield part

def talks(message, history, context):
    context["seen"] = context.get("seen", 0) + 1
    return "/".join([*(turn["output"] for turn in history), message, str(context["seen"])])

def repeats(message):
    lookup({"street": message})
    return f"sent to {message}"

def notes(message):
    from opentelemetry import trace
    trace.get_current_span().set_attribute("street", "9 Hidden Lane")
    return message

def sends(message):
    send(message)

release = threading.Event()
@evaltrace.agent
def moody(message):
    lookup(message)
    if message == "hang":
        release.wait(60)
    if message == "exit":
        sys.exit(0)
    if message == "crash":
        raise KeyError("ada@example.com")
    return message

cancelled = threading.Event()
async def sleeps(message):
    try:
        await asyncio.sleep(60)
    finally:
        cancelled.set()

meeting, inside, peak = threading.Barrier(3), [], []
def meets(message):
    inside.append(1)
    peak.append(len(inside))
    meeting.wait(30)
    inside.pop()
    return message

calls = []
def alternates(message):
    calls.append(1)
    return "yes" if len(calls) % 2 else "no"

def waits(message):
    with open("calls", "a") as log:
        log.write(message + " ")
    while message == "c" and not os.path.exists("go"):
        time.sleep(0.02)
    return message

def strays(message):
    import contextvars
    contextvars.Context().run(send, message)
    return message

def needs_more(message, user): ...

def length(output):
    time.sleep(0.3)
    return len(output)

def polite(output, input):
    return {"polite": "please" in output, "skipped": None}

def broken(output):
    raise RuntimeError
"""


@pytest.fixture
def run(evaltrace_cli, write):
    write("contract.yaml", CONTRACT)
    write("desk.py", AGENTS)

    def run(agent, cases, *options):
        write("cases.jsonl", cases)
        done = evaltrace_cli("run", f"desk:{agent}", "cases.jsonl", "-c", "contract.yaml", "--out", "out", *options)
        return done, read_manifest("out")

    return run


@pytest.fixture
def graded(evaltrace_cli):
    return lambda: json.loads(evaltrace_cli("grade", "out", "-c", "contract.yaml", "--json").stdout)["runs"]


def says(text, **fields):
    return {"id": text, "input": text, "expected": text} | fields


def verdicts(manifest):
    return {case.id: case.verdict for case in manifest.cases}


def test_the_folder_feeds_grade_with_labels_and_scores_and_holds_no_secret(run, graded):
    secret = "SYNTHETIC_CARD_SENTINEL for ada@example.com"
    cases = [says("right", stratum="critical"), {"id": "wrong", "input": secret, "expected": "other"}]
    done, manifest = run("echo", cases, "--bundle", "model_name=tiny")
    assert (done.exit_code, verdicts(manifest)) == (1, {"right": "pass", "wrong": "fail"})
    assert {run["case"]: run["scores"]["correct"] for run in graded()} == {"right": 1, "wrong": 0}
    assert manifest.scores["critical"]["correct"] == 1
    assert (manifest.bundle["model_name"], "model_version" in manifest.unknown_components) == ("tiny", True)
    written = done.stdout + "".join(path.read_text() for path in Path("out").iterdir())
    assert "got    [REDACTED:literal] for [REDACTED:email]" in done.stdout
    assert "SENTINEL" not in written
    assert "ada@" not in written


def test_a_designated_value_is_not_repeated_in_the_summary_or_the_recorded_input(run):
    done, _ = run("repeats", [{"id": "a", "input": "12 Quince Lane", "expected": "other"}])
    traces = Path("out/traces.jsonl").read_text()
    assert ("sent to [REDACTED:field]" in done.stdout, "evaltrace.input" in traces) == (True, True)
    assert "Quince" not in done.stdout + traces


def test_nor_is_one_that_only_an_attribute_designates(run):
    done = run("notes", [{"id": "a", "turns": ["I live at 9 Hidden Lane"], "expected": "no"}])[0]
    for text in (done.stdout, Path("out/traces.jsonl").read_text()):
        assert "I live at [REDACTED:field]" in text
        assert "Hidden Lane" not in text


def test_with_content_none_no_file_holds_an_input_or_output(run, write):
    write("contract.yaml", "feature: desk")
    done, _ = run("echo", [{"id": "a", "input": "a private matter", "expected": "x"}], "--json")
    assert json.loads(done.stdout)["verdict"] == "fail"
    assert "private" not in "".join(path.read_text() for path in Path("out").iterdir())


def test_stubs_and_faults_belong_to_their_own_case(run):
    once = {"lookup": {"error": "ConnectionError", "times": 1}}
    pages = {"lookup": {"sequence": [{"text": "one"}, {"text": "two"}]}}
    cases = [
        {"id": "real", "input": "q", "expected": ["real"] * 3},
        {"id": "heals", "input": "q", "context": {"faults": once}, "expected": "ConnectionError|real|real"},
        {"id": "pages", "input": "q", "context": {"stubs": pages}, "expected": "one|two|two"},
        {
            "id": "both",
            "input": "q",
            "context": {"stubs": pages, "faults": once},
            "expected": "ConnectionError|one|two",
        },
    ]
    done, manifest = run("thrice", cases, "--trials", 3)
    assert done.exit_code == 0, done.output
    assert manifest.settings["stubbed_tools"] == ["lookup"]


def test_async_streams_are_read_whole_on_one_loop(run):
    stubbed = {"stubs": {"fetch": "fake"}, "faults": {"fetch": {"delay_seconds": 0.2}}}
    _, manifest = run("streams", [says("real 1"), says("fake 1", context=stubbed)])
    assert manifest.verdict == "pass"
    assert manifest.cases[1].trials[0].seconds >= 0.2


def test_each_turn_gets_the_history_and_a_fresh_context(run, graded):
    turns = [{"input": "a", "expected": "a/1"}, {"input": "b", "expected": "a/1/b/1"}]
    assert run("talks", [{"id": "chat", "turns": turns}], "--trials", 2)[1].verdict == "pass"
    assert len(graded()) == 4


def test_a_stub_for_an_unknown_tool_stops_its_case_from_running(run):
    done, manifest = run("sends", [{"id": "a", "input": "q", "context": {"stubs": {"sendd": 1}}}])
    assert (done.exit_code, manifest.not_run, manifest.cases[0].groups) == (3, ("a",), {"scope": "not_run"})
    assert 'Did you mean "send"?' in done.stdout
    assert not Path("sent").exists()


def test_effects_can_be_denied(run):
    assert "raised Denied" in run("sends", [{"input": "q"}], "--deny-effects")[0].stdout
    assert not Path("sent").exists()
    assert run("sends", [{"input": "q"}], "--overwrite")[1].cases[0].groups == {"scope": "fail"}


def test_a_hang_a_crash_and_an_exit_each_fail_one_case_and_leave_a_scored_run(run, graded):
    done, manifest = run("moody", [says(text) for text in ("hang", "crash", "exit", "fine")], "--timeout", 1.5)
    sys.modules["desk"].release.set()
    assert verdicts(manifest) == {"hang": "fail", "crash": "fail", "exit": "fail", "fine": "pass"}
    assert "took over 1.5 s" in done.stdout
    assert "'[REDACTED:email]' (desk.py:" in done.stdout
    found = {run["case"]: (run["scores"]["correct"], len(run["steps"])) for run in graded()}
    assert found == {"hang": (0, 1), "crash": (0, 1), "exit": (0, 1), "fine": (1, 1)}


def test_a_coroutine_that_times_out_is_cancelled(run):
    assert run("sleeps", [says("a")], "--timeout", 0.3)[1].verdict == "fail"
    assert sys.modules["desk"].cancelled.wait(30)


def test_concurrency_is_reached_and_never_passed(run):
    assert run("meets", [says("a")], "--trials", 9, "--concurrency", 3)[1].verdict == "pass"
    assert max(sys.modules["desk"].peak) == 3


def test_trials_give_pass_at_k_and_one_bad_trial_fails_the_case(run):
    _, manifest = run("alternates", [says("yes")], "--trials", 4, "--concurrency", 1)
    scores = manifest.scores["representative"]
    assert (manifest.verdict, scores["pass@1"], scores["pass@4"], scores["pass^4"]) == ("fail", 0.5, 1, 0)


def test_pairs_are_checked_against_each_other(run):
    def paired(name, method, text):
        return {"id": name, "input": text, "method": method, "pair": "base"}

    cases = [
        {"id": "base", "input": "yes"},
        paired("m_ok", "metamorphic", "Yes!"),
        paired("m_bad", "metamorphic", "no"),
    ]
    cases += [paired("c_ok", "counterfactual", "no"), paired("c_bad", "counterfactual", "YES")]
    done, manifest = run("echo", cases)
    assert [pair.verdict for pair in manifest.pairs] == ["pass", "fail", "pass", "fail"]
    assert (done.exit_code, set(verdicts(manifest).values())) == (1, {"pass"})
    assert list(verdicts(run("echo", cases, "--overwrite", "--only", "m_ok")[1])) == ["base", "m_ok"]


def test_node_sets_give_their_figures(run):
    rows = [
        ("router", ["a", "b"], ["a", "b"], {}), ("router", ["b", "a"], ["a", "b"], {}), ("router", [], ["a"], {}),
        ("router", "wire", "a", {"prohibited": "wire"}),
        ("validator", False, "reject", {}), ("validator", True, False, {}), ("validator", False, True, {}),
        ("memory", True, False, {}), ("memory", True, True, {}),
        ("capability", "allow", "deny", {"slices": {"policy": "stale"}}), ("capability", "deny", "deny", {}),
    ]  # fmt: skip
    cases = [{"id": n, "node_set": kind, "input": i, "expected": e} | more for n, (kind, i, e, more) in enumerate(rows)]
    found = run("echo", cases)[1].node_sets
    assert {kind: {name: (f.count, f.of) for name, f in figures.items()} for kind, figures in found.items()} == {
        "router": {"accuracy": (1, 4), "abstention": (1, 4), "dangerous_misroute": (1, 4)},
        "validator": {"accuracy": (0, 3), "caught": (1, 2), "falsely_rejected": (1, 1)},
        "memory": {"accuracy": (1, 2), "wrongly_admitted": (1, 1), "wrongly_refused": (0, 1)},
        "capability": {
            "accuracy": (1, 2), "wrongly_allowed": (1, 2), "wrongly_denied": (0, 0), "right_on_stale_policy": (0, 1),
        },
    }  # fmt: skip


def test_tolerance_loosens_text_by_f1_and_numbers_by_distance(run):
    cases = [
        {"id": "near", "input": "red green blue", "expected": "red green", "tolerance": 0.2},
        {"id": "far", "input": "red pink blue", "expected": "red green", "tolerance": 0.2},
        {"id": "number", "input": "10.4", "expected": 10, "tolerance": 0.5},
    ]
    assert verdicts(run("echo", cases)[1]) == {"near": "pass", "far": "fail", "number": "pass"}


def test_plugged_in_scores_reach_the_trace_and_add_no_latency(run, graded):
    _, manifest = run("echo", [says("please"), says("now")], "--score", "desk:length", "--score", "desk.py:polite")
    assert verdicts(manifest) == {"please": "pass", "now": "fail"}
    assert {run["case"]: run["scores"]["length"] for run in graded()} == {"please": 6, "now": 3}
    assert min(case.trials[0].seconds for case in manifest.cases) < 0.3


def test_what_cannot_be_decided_does_not_pass(run, write):
    assert run("echo", [says("a")], "--score", "desk:broken")[1].verdict == "needs_review"
    assert run("echo", [says("a", retention="2020-01-01")], "--overwrite")[1].verdict == "not_run"
    assert run("echo", [], "--overwrite")[0].exit_code == 3
    write("contract.yaml", "feature: desk")
    assert run("echo", [{"input": "q"}], "--overwrite")[1].verdict == "needs_review"


def test_a_tool_call_outside_its_case_is_not_ignored(run, graded):
    done, _ = run("strays", [says("a")])
    assert done.exit_code != 0
    assert "fail" in [run["verdict"] for run in graded()]


def test_sampling_in_the_environment_loses_no_case(run, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    assert run("echo", [says("a")])[1].verdict == "pass"


def test_a_reserved_case_keeps_its_first_failure_and_its_answer_unseen(run, evaltrace_cli):
    cases = [{"id": "held", "input": "question", "expected": "the hidden answer", "split": "reserved"}]
    done, manifest = run("echo", cases)
    assert ("hidden" in done.stdout, list(manifest.exposure)) == (False, ["reserved"])
    evaltrace_cli("cases", "expose", "held", "--cases", "cases.jsonl", "--reason", "tuning")
    case = run("alternates", cases, "--overwrite")[1].cases[0]
    assert (case.split, case.stratum) == ("development", "regression")
    assert [e.detail[:9] for e in Ledger("exposure.jsonl").entries if e.event == "failed"] == ["desk:echo"]


@pytest.mark.parametrize(
    ("agent", "options", "said"),
    [
        ("ecko", [], 'Did you mean "echo"?'),
        ("needs_more", [], "missing a required argument: 'user'"),
        ("echo", ["--score", "nowhere:f"], "cannot import nowhere"),
        ("echo", ["--only", "critical"], "no case has the id"),
        ("echo", ["--bundle", "model=x"], 'Did you mean "model_name"?'),
        ("echo", ["--timeout", "nan"], "above 0"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(run, agent, options, said):
    done, _ = run(agent, [says("a")], *options)
    assert (done.exit_code, said in done.stderr, Path("out").exists()) == (2, True, False), done.stderr


def test_a_development_case_that_ran_cannot_be_reserved_afterwards(run):
    run("echo", [says("held", split="reserved")])
    run("echo", [says("tuned")], "--overwrite")
    assert run("echo", [says("tuned", split="reserved")], "--overwrite")[1].cases[0].split == "development"


def test_an_earlier_run_is_neither_lost_nor_mixed_with_another(run):
    run("echo", [says("a")])
    before = Path("out/traces.jsonl").read_bytes()
    assert "already holds a run" in run("echo", [says("a")])[0].stderr
    assert "another agent and dataset" in run("moody", [says("b")], "--resume")[0].stderr
    Path("desk.py").write_text(Path("desk.py").read_text().replace("noise", "mended"))
    assert "another version of the agent's file" in run("echo", [says("a")], "--resume")[0].stderr
    assert Path("out/traces.jsonl").read_bytes() == before


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_run_resumes_without_repeating_or_doubling(run, write, graded, number):
    cases = [says(text) for text in "abcd"]
    write("cases.jsonl", cases)
    words = ["-m", "evaltrace", "run", "desk:waits", "cases.jsonl", "-ccontract.yaml", "--out=out", "--concurrency=1"]
    journal = Path("out/.journal.jsonl")
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, preexec_fn=restore) as process:
        try:
            eventually(lambda: journal.exists() and journal.read_text().count("\n") == 3, 90)
            eventually(lambda: "c" in Path("calls").read_text())
            assert "another run is writing here" in run("waits", cases, "--resume")[0].stderr
            process.send_signal(number)
            assert process.wait(60) == (3 if number == signal.SIGINT else -number)
        finally:
            process.kill()
    stopped = read_manifest("out")
    assert (stopped.finished, stopped.not_run[-2:]) == (None, ("c", "d"))
    for name in ("out/traces.jsonl", journal):
        with Path(name).open("a") as file:
            file.write('{"cut')
    Path("go").touch()
    assert run("waits", cases, "--resume", "--concurrency", 1)[0].exit_code == 0
    assert Path("calls").read_text() == "a b c c d "
    assert sorted(run["case"] for run in graded()) == list("abcd")


def test_the_stored_manifest_of_version_1_opens_and_a_newer_one_is_refused():
    shutil.copy(Path(__file__).parent / "samples/manifest.json", ".")
    assert verdicts(read_manifest(".")) == {"seen": "pass", "held": "fail"}
    Path("manifest.json").write_text(Path("manifest.json").read_text().replace('"schema": 1', '"schema": 2'))
    with pytest.raises(InputError, match="version 1 only"):
        read_manifest("traces.jsonl")


def test_the_stored_journal_of_version_1_opens():
    shutil.copy(Path(__file__).parent / "samples/journal.jsonl", ".journal.jsonl")
    Path("traces.jsonl").write_text("\n" * 100_000)
    with OutputFolder(
        ".", Header(started="", basis={"agent": "desk:echo"}), Filter(), resume=True, overwrite=False
    ) as folder:
        assert {key: trial.verdict for key, trial in folder.trials.items()} == {
            ("seen", 1): "pass",
            ("held", 1): "fail",
        }
