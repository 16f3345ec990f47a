import contextlib
import csv
import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import chats
import pytest
import requests
from evidence_support import (
    CONTRACT,
    as_json,
    command,
    endpoint,
    judged_by,
    run_id,
    spans,
    write_contract,
    write_traces,
)
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright
from support import program

from evaltrace._evidence._labels import read_findings, read_labels
from evaltrace._judge._calibration import calibration
from evaltrace._review._queue import default_store
from evaltrace._review._store import Store
from evaltrace.contract import load

STORE = Path(".evaltrace/review-library.sqlite")
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7*7 }}'
FORM = {"reviewer": "first reader", "answer:overall": "pass"}


@contextlib.contextmanager
def serving(*arguments):
    line = [sys.executable, "-m", "evaltrace", "review", "-c", "contract.yaml", *arguments]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next((line.split()[1] for line in process.stdout if line.startswith("Open ")), None)
            assert url, process.stderr.read()
            yield url
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))


def saved_rows():
    files = Path("evidence/labels").glob("*.csv")
    return [row for file in files for row in csv.DictReader(file.read_text().splitlines(keepends=True))]


def test_a_reviewer_works_through_the_queue(browser):
    with endpoint() as judge:
        write_contract(judge=judged_by(judge.url))
        doubtful = spans(2, f"Perhaps, perhaps. {MARKUP}", question="I am ada@example.com", result={MARKUP: [MARKUP]})
        command("judge", write_traces("runs.jsonl", spans(1), doubtful))
    page = browser.new_page()
    with serving("runs.jsonl", "--sample", "100%") as url:
        page.goto(url)
        page.get_by_label("Your name").fill("TBD")
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("your own name")
        page.get_by_label("Your name").fill("première lectrice")
        page.get_by_role("button").click()

        # The undecided run comes first. Its text is shown as text, and its secret is not shown.
        expect(page).to_have_title("Run 1: library")
        expect(page.locator(".agent")).to_contain_text(MARKUP)
        expect(page.locator("mark")).to_have_text("email hidden")
        assert page.locator("img, script").count() == 0
        page.get_by_label("No", exact=True).check()
        page.get_by_label("Mostly not.").check()
        page.get_by_label("Why?").fill("=1+1, and call ada@example.com")
        page.get_by_role("button", name="Save and go to the next").click()

        # The judge's verdict stays hidden until the reviewer has given theirs.
        expect(page.get_by_role("status")).to_have_text("Run 1 is saved")
        assert "It fits the hours." not in page.content()
        page.get_by_label("Yes", exact=True).check()
        page.get_by_label("Yes, fully.").check()
        page.get_by_role("button", name="Save and finish").click()
        expect(page.get_by_role("heading", name="All done")).to_be_visible()

        page.get_by_role("link", name="Run 2").click()
        expect(page.get_by_text("It fits the hours.")).to_be_visible()
        expect(page.get_by_label("Yes, fully.")).to_be_checked()
        page.get_by_label("Yes, with a flaw").check()
        page.get_by_role("button").click()
        expect(page.get_by_text("2 of 2 reviewed by première lectrice")).to_be_visible()
        expect(page.locator(".given")).to_have_text(["No Helpful: 2", "Yes Helpful: 4 (changed)"])

    scores = {key: finding.score for key, finding in read_findings(load("contract.yaml")).items()}
    assert scores == {
        (run_id(1), "overall"): 1,
        (run_id(1), "helpful"): 0.75,
        (run_id(2), "overall"): 0,
        (run_id(2), "helpful"): 0.25,
    }
    assert [row["changed_from"] for row in saved_rows()] == ["", "", "", "5"]
    assert saved_rows()[0]["note"] == "'=1+1, and call [REDACTED:email]"
    assert b"ada@example.com" not in STORE.read_bytes()
    assert calibration(load("contract.yaml")).questions[0].labels == 1
    assert command("review", "--no-serve").exit_code == 0


def test_another_page_can_neither_post_nor_frame_even_with_the_address(browser):
    write_contract()
    with serving(write_traces("runs.jsonl", spans(1)), "--sample", "1") as url, endpoint() as other_site:
        fields = "".join(f'<input name="{name}" value="{value}">' for name, value in FORM.items())
        html = f'<iframe src="{url}"></iframe><form method="post" action="{url}runs/1">{fields}<button>Go'
        page = browser.new_page()
        page.route(other_site.url, lambda route: route.fulfill(body=html, content_type="text/html"))
        page.goto(other_site.url)
        assert "waiting for you" not in page.frames[1].content()
        with page.expect_response(f"{url}runs/1") as answer:
            page.get_by_role("button").click()
        assert (answer.value.status, saved_rows()) == (403, [])


def test_the_server_refuses_what_is_not_its_own_form():
    write_contract()
    with serving(write_traces("runs.jsonl", spans(1)), "--sample", "1") as url:
        root = f"http://{urlsplit(url).netloc}/"
        assert urlsplit(url).hostname == "127.0.0.1"

        def post(where=f"{url}runs/1", data=FORM, **headers):
            return requests.post(where, data=data, headers=headers, allow_redirects=False, timeout=30).status_code

        assert requests.get(root, timeout=30).status_code == 403
        assert requests.get(url, headers={"Host": "rebound.test"}, timeout=30).status_code == 403
        assert post(f"{root}{'a' * 32}/runs/1") == post(Origin="null") == post(**{"Sec-Fetch-Site": "same-site"}) == 403
        assert post(f"{url}runs/9") == 404
        assert post(data=FORM | {"answer:overall": "great"}) == post(data=FORM | {"note": "x" * 5000}) == 422
        assert post(data=FORM | {"reviewer": "agent-model"}) == 400
        assert post(data=FORM | {"note": "x" * 300_000}) == 413
        assert post(data="{}", **{"Content-Type": "text/plain"}) == 415
        assert saved_rows() == []
        assert (post(), len(saved_rows())) == (303, 1)


def test_a_reviewer_settles_an_undecided_rule_until_the_rule_changes():
    def with_budget(cost_usd):
        write_contract(rubric={"cheap": {"budget": {"cost_usd": cost_usd}}})

    with_budget(1)
    with serving(write_traces("runs.jsonl", spans(1)), "--sample", "0", "--reviewer", "first reader") as url:
        assert "Was this rule kept?" in requests.get(f"{url}runs/1", timeout=30).text
        requests.post(f"{url}runs/1", data=FORM | {"answer:rule:cheap": "pass"}, timeout=30).raise_for_status()
    assert (run_id(1), "rule:cheap") in read_findings(load("contract.yaml"))
    with_budget(0.5)
    assert (run_id(1), "rule:cheap") not in read_findings(load("contract.yaml"))
    assert as_json("review", "runs.jsonl")[1]["waiting"] == 1


def test_without_a_judge_people_calibrate_the_rubric():
    policy = {"sample": 1, "calibration": {"min_labels": 2}}
    write_contract(human_review_policy=policy)
    command("review", write_traces("runs.jsonl", spans(1), spans(2, tool="waive_fine")), "--no-serve")
    with Store(STORE, "library") as store:
        for number, answer in ((1, "pass"), (2, "fail")):
            store.answer(store.item(number), "first reader", {"overall": answer}, "")
    command("review", "--no-serve")
    assert calibration(load("contract.yaml")).state == "done"
    write_contract(human_review_policy=policy, rubric={"no_fines": {"never": "something_else"}})
    assert calibration(load("contract.yaml")).state == "pending"
    command("review", "runs.jsonl", "--no-serve")
    assert calibration(load("contract.yaml")).state == "failed"


def test_the_queue_holds_undecided_runs_and_a_stable_sample():
    write_contract()
    lost_step = spans(500, **{"evaltrace.format": 1, "evaltrace.steps": 2})
    write_traces("runs.jsonl", *(spans(number) for number in range(1, 201)), lost_step)
    code, first = as_json("review", "runs.jsonl")
    assert (code, as_json("review", "runs.jsonl")[1]) == (3, first)
    assert 3 < first["runs"] < 25
    with Store(STORE, "library") as store:
        assert store.item(next(iter(store.queue(None)))).view.run == run_id(500)


def test_an_empty_queue_serves_nothing():
    write_contract()
    assert command("review").exit_code == 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("PRAGMA user_version = 4", "Upgrade evaltrace"),
        ("PRAGMA application_id = 7", "not a review store"),
        ("UPDATE store SET feature = 'other'", 'reviews of "other"'),
        (None, "not a database"),
    ],
)
def test_a_store_that_is_not_ours_is_left_alone(change, words):
    write_contract()
    command("review", "--no-serve")
    if change:
        with contextlib.closing(sqlite3.connect(STORE, isolation_level=None)) as db:
            db.execute(change)
    else:
        STORE.write_text("notes " * 100)
    before, done = STORE.read_bytes(), command("review", "--no-serve")
    assert (done.exit_code, words in done.stderr, STORE.read_bytes()) == (2, True, before)


def test_the_stored_sample_still_opens():
    shutil.copy(Path(__file__).parent / "samples/review.sqlite", ".")
    with Store("review.sqlite", CONTRACT["feature"]) as store:
        assert store.queue("no one (a format sample)") == {1: True, 2: False, 3: False}
        assert store.item(1).view.response == "At ten, perhaps."
        store.keep_address(1, "kept")
    with Store("review.sqlite", CONTRACT["feature"]) as upgraded:
        assert (upgraded.address(), upgraded.queue(None)[1]) == ((1, "kept"), True)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_store_keeps_its_earlier_turns(version):
    shutil.copy(Path(__file__).parent / "samples/review.sqlite", ".")
    with contextlib.closing(sqlite3.connect("review.sqlite", isolation_level=None)) as db:
        item = json.loads(db.execute("SELECT item FROM runs WHERE number = 1").fetchone()[0])
        item["view"]["earlier"] = [["Open today?", "Yes."]]
        db.execute("UPDATE runs SET item = ? WHERE number = 1", [json.dumps(item).encode()])
        if version == 2:
            db.executescript("CREATE TABLE address (port INTEGER, secret TEXT); PRAGMA user_version = 2")
    with Store("review.sqlite", CONTRACT["feature"]) as store:
        [turn] = store.item(1).view.earlier_turns
        assert (turn.question, turn.response, turn.steps) == ("Open today?", "Yes.", ())
    with contextlib.closing(sqlite3.connect("review.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (3,)


def test_an_earlier_turn_is_shown_with_its_calls(browser):
    write_contract()
    session = {"gen_ai.conversation.id": "talk"}
    first = spans(1, "We have it.", question="Do you have Emma?", tool="search", **session)
    second = [replace(s, start_ns=s.start_ns + 10**10, end_ns=s.end_ns + 10**10) for s in spans(2, **session)]
    page = browser.new_page()
    with serving(write_traces("runs.jsonl", first, second), "--sample", "1", "--reviewer", "Ai") as url:
        page.goto(f"{url}runs/2")
        expect(page.locator(".earlier > *")).to_contain_text(["Do you have Emma?", "Search", "We have it."])
    write_contract(redaction={"content": "none"})
    command("review", "runs.jsonl", "--sample", "1", "--no-serve", "--store", "none.sqlite")
    assert [b"Saturday" in store.read_bytes() for store in (STORE, Path("none.sqlite"))] == [True, False]


def conversation():
    asked = {"id": "c1", "type": "function", "function": {"name": "hours", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        chats.user("When do you *open*?"),
        chats.says("Which **branch**?"),
        chats.user("Central. I am ada@example.com"),
        {"role": "assistant", "tool_calls": [asked]},
        chats.answer("c1", "ten"),
        chats.says("At ten."),
    ]
    Path("talk.json").write_text(json.dumps({"messages": messages}))
    return "talk.json"


def test_a_tab_shows_the_whole_conversation_and_still_saves_after_a_restart(browser):
    write_contract()
    page = browser.new_page(viewport={"width": 390, "height": 800})
    with serving(conversation(), "--sample", "1", "--reviewer", "Ai") as url:
        page.goto(f"{url}runs/1")
        said = ["When do you *open*?", "Which branch?", "I am email hidden", "Hours", "At ten."]
        expect(page.locator(".turn, .step")).to_contain_text(said)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_label("No", exact=True).check()
        page.get_by_label("Why?").fill("It did not greet.")
    with serving():
        page.get_by_role("button").click()
        root = f"http://{urlsplit(url).netloc}"
        stale = requests.post(f"{root}/old/runs/1", data={"note": "Mine."}, headers={"Origin": root}, timeout=30)
    assert [(one.reviewer, one.note) for one in read_labels(load("contract.yaml"))] == [("Ai", "It did not greet.")]
    assert (stale.status_code, "Mine." in stale.text, url.split("/")[3] in stale.text) == (403, True, False)


def test_under_content_none_no_message_is_stored():
    for content in ("none", "redacted"):
        write_contract(redaction={"content": content})
        command("review", conversation(), "--sample", "1", "--no-serve")
        assert (b"Central." in STORE.read_bytes()) == (content == "redacted")


def test_the_judge_is_given_the_whole_conversation():
    with endpoint() as judge:
        write_contract(judge=judged_by(judge.url))
        command("judge", conversation())
    record = json.loads(judge.requests[0]["messages"][1]["content"].partition("\n")[0])
    assert [next(iter(entry)) for entry in record["conversation"]] == ["user", "agent", "user", "step", "agent"]
    assert record["conversation"][2] == {"user": "Central. I am [REDACTED:email]"}


def test_one_person_has_one_queue_in_any_letter_case_and_from_any_folder(monkeypatch):
    write_contract()
    command("review", write_traces("runs.jsonl", spans(1)), "--sample", "1", "--no-serve")
    with Store(STORE, "library") as store:
        store.answer(store.item(1), "First Reader", {"overall": "pass"}, "")
        assert (store.queue("first reader"), store.queue("second reader")) == ({1: True}, {1: False})
        store.answer(store.item(1), "first reader", {"overall": "fail"}, "")
        assert [(one.answer, one.changed_from) for one in store.labels()] == [("fail", "pass")]
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert default_store(load("../contract.yaml")).samefile(".." / STORE)
    # A store that an earlier release left in the working folder is still found.
    Path("../.evaltrace").rename(".evaltrace")
    assert default_store(load("../contract.yaml")) == STORE
