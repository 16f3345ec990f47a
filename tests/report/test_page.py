"""`grade --html`, in a real browser."""

import json
from pathlib import Path

import chats
import pytest
from grading_support import agent, tool, trace
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright
from reporting import command, contract, gives_up, good, grade, loses_a_span, refunds, run
from support import program, shared

from evaltrace.report._grade import _page

MARKUP = '</script></title><img src=x onerror="document.title=1"><script>document.title=1</script>{{7*7}}<!--'


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """Fails the test if the page logs an error or asks for anything but itself."""
    page, complaints = browser.new_page(offline=True), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.url.endswith("r.html") or complaints.append(request.url))
    yield page
    page.close()
    assert complaints == []


def show(page, runs, **keys):
    grade(runs, "--html", "r.html", **keys)
    page.goto(Path("r.html").resolve().as_uri())


def mixed():
    return [good(slice__risk="low"), loses_a_span(), refunds(slice__risk="high"), gives_up(slice__risk="low")]


def listed(page):
    return [title.removeprefix("case ") for title in page.locator("#list .title").all_inner_texts()]


def test_the_graph_tells_covered_missed_and_undeclared_apart(page):
    show(page, [good(), gives_up()])
    titles = {
        state: page.locator(f".edge.{state} title").all_text_contents() for state in ("covered", "missed", "undeclared")
    }
    assert titles["undeclared"] == ["A run ended after lookup failed, 1 time; undeclared."]
    assert "No run went on to handoff after lookup failed." in titles["missed"]
    assert (len(titles["covered"]), len(titles["missed"])) == (2, 2)
    # By the pattern of the line too, for those who cannot tell the colours apart.
    for style in ("stroke", "strokeDasharray"):
        looks = page.locator(".edge path").evaluate_all(f"paths => paths.map(p => getComputedStyle(p).{style})")
        assert len(set(looks)) == 3
    page.get_by_role("button", name="Matrix").click()
    expect(page.locator("#diagram")).to_be_hidden()
    expect(page.locator("#matrix td div")).to_have_count(5)


def test_a_turn_comes_with_the_rest_of_its_own_conversation(page):
    turns = [("a", "lookup"), ("b", "handoff"), ("a", "refund")]
    show(page, [trace(agent(tool(name), session=one), start=10 * at) for at, (one, name) in enumerate(turns)])
    page.locator("#list li", has_text="no_refund").click()
    page.get_by_text("Earlier turns (1)").click()
    expect(page.locator("#run .timeline code")).to_have_text(["lookup", "refund"])
    page.locator(".turns button").click()
    expect(page.get_by_text("Later turns (1)")).to_be_visible()


def test_a_failure_is_given_in_the_contracts_own_words(page):
    show(page, [refunds()], rubric={"no_refund": {"never": "refund", "description": "Only <b>people</b> refund."}})
    expect(page.locator("#run .findings li")).to_contain_text("no_refund Only <b>people</b> refund.")


def test_runs_filter_by_verdict_rule_slice_and_text(page):
    show(page, mixed())
    assert listed(page) == ["refunds", "gives_up", "lossy", "good"]
    page.select_option("#verdict", "fail")
    assert listed(page) == ["refunds", "gives_up"]
    page.select_option("#slice", label="risk: low")
    assert listed(page) == ["gives_up"]
    page.select_option("#rule", "no_refund")
    expect(page.locator("#run")).to_have_text("No run matches.")
    page.locator("#rules").get_by_role("button", name="outage").click()
    assert listed(page) == ["gives_up", "lossy"]
    page.fill("#search", "LOSS")
    assert listed(page) == ["lossy"]
    expect(page.locator("#run")).to_contain_text("The trace is incomplete")


def test_the_timeline_marks_the_offending_step_and_shows_overlap(page):
    steps = tool("lookup", when=(1, 2)), tool("handoff", when=(3, 9)), tool("refund", when=(4, 5), args={"sum": 12})
    show(page, [run("x", *steps)], redaction={"content": "redacted"})
    expect(page.locator(".offending")).to_have_count(1)
    expect(page.locator(".offending .name")).to_have_text("refund")
    expect(page.locator(".offending .blame")).to_contain_text("no_refund")
    lookup, handoff, refund = (bar.bounding_box() for bar in page.locator(".bar").all())
    assert lookup["x"] + lookup["width"] < handoff["x"] < refund["x"] < handoff["x"] + handoff["width"]
    assert handoff["width"] == pytest.approx(6 * refund["width"], rel=0.02)
    page.get_by_role("button", name="offending step, 3").click()
    expect(page.get_by_text('{"sum": 12}')).to_be_visible()


def test_it_works_from_the_keyboard(page):
    show(page, mixed())
    page.get_by_role("button", name="Matrix").focus()
    for _ in range(2):
        page.keyboard.press("Tab")
    expect(page.locator(".node:focus")).to_contain_text("lookup")
    assert 0 < page.locator(".edge.near").count() < page.locator(".edge").count()
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#run h3")).to_have_text("case gives_up")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".offending .more")).to_contain_text("TimeoutError")
    expect(page.locator(".offending .more")).to_be_visible()


def test_trace_text_stays_text(page):
    steps = tool(MARKUP, outcome=MARKUP, args={"a": MARKUP}, result=MARKUP), tool("refund", error=MARKUP)
    labels = {f"slice__{MARKUP}": MARKUP, f"score__{MARKUP}": 1.0, "output": MARKUP}
    show(page, [run(MARKUP, *steps, **labels)], redaction={"content": "redacted"}, rubric={MARKUP: {"never": "refund"}})
    assert page.title() == "shop: fail · evaltrace"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    expect(page.locator("#run h3")).to_have_text(f"case {MARKUP}")
    expect(page.locator(".timeline code").first).to_have_text(MARKUP)
    page.locator("#rules button").click()
    expect(page.locator("#count")).to_have_text("1 of 1")


def test_a_full_page_says_so_and_keeps_a_late_rare_failure(page, monkeypatch):
    monkeypatch.setattr(_page, "MAX_RUNS", 110)
    monkeypatch.setattr(_page, "MAX_STEPS", 5)
    late = run("late", *(tool("lookup") for _ in range(30)), tool("refund"))
    late = [replace(span, start_ns=span.start_ns + 10**9, end_ns=span.end_ns + 10**9) for span in late]
    show(page, [*(gives_up() for _ in range(120)), late])
    expect(page.locator("#runs .notice")).to_contain_text("111 of the 121 runs")
    page.locator("#list li").first.press("End")
    expect(page.locator("#run h3")).to_have_text("case late")
    expect(page.locator(".offending .name")).to_have_text("refund")
    expect(page.locator(".timeline .gap")).to_have_text("22 more steps")


def test_no_runs_is_said_plainly(page):
    show(page, [])
    expect(page.locator("header .badge")).to_have_text("undecided")
    expect(page.get_by_text("No runs were found")).to_be_visible()


@pytest.mark.parametrize("width", [1320, 390])
def test_the_airline_graph_fits_the_page_and_its_names_fit_their_boxes(page, width):
    data, airline = shared("data/public/tau-bench/airline_gpt-4o.json.gz"), shared("contracts/airline.yaml")
    command("grade", data, "-c", airline, "--html", "r.html")
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(Path("r.html").resolve().as_uri())
    spare = "nodes => nodes.map(n => n.querySelector('rect').getBBox().width - n.querySelector('text').getBBox().width)"
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert len(margins := page.locator(".node").evaluate_all(spare)) == 16
    assert min(margins) > 0


def test_the_whole_conversation_is_shown_in_order_filtered_and_searchable(page):
    reply = f"Your **options**:\n\n3. one\n4. [two](http://x.test) ![p](http://x.test/p.png) &#64;\n\n{MARKUP}"
    asked = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": '{"order": "K-77"}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        chats.user(f"**Help** {MARKUP}"),
        chats.says(reply),
        chats.user("I am ada@example.com"),
        {"role": "assistant", "tool_calls": [asked]},
        chats.answer("c1", "found"),
        chats.says("It is on its way."),
    ]
    talks = [{"case": "long", "messages": messages}, {"case": "short", "messages": [*messages[:2], chats.says("No.")]}]
    Path("talks.json").write_text(json.dumps(talks))
    command("grade", "talks.json", "-c", contract(redaction={"content": "redacted"}), "--html", "r.html")
    page.goto(Path("r.html").resolve().as_uri())
    page.fill("#search", "k-77")
    rows = page.locator(".timeline > li")
    expect(rows).to_contain_text(["Be brief.", f"**Help** {MARKUP}", MARKUP, "[REDACTED:email]", "lookup", "its way"])
    expect(page.locator(".prose strong")).to_have_text("options")
    expect(page.locator('.prose ol[start="3"]')).to_contain_text("[two](http://x.test) ![p](http://x.test/p.png) &#64;")
    assert page.locator("img, a").count() == 0
    for words, cases in (("your options", ["long"]), ("help", ["long", "short"]), ("ada@example.com", [])):
        page.fill("#search", words)
        assert listed(page) == cases
    page.fill("#search", "short")
    expect(rows.first).to_contain_text("Be brief.")
    assert Path("r.html").read_text().count("Be brief.") == 1

    command("grade", "talks.json", "-c", contract(), "--html", "r.html")
    page.reload()
    expect(page.locator("#no-content")).to_contain_text("redaction: {content: redacted}")
    assert "on its way" not in page.content()


def test_what_to_fix_first_counts_unlisted_runs_and_names_the_slice(page, monkeypatch):
    monkeypatch.setattr(_page, "MAX_RUNS", 4)
    low, high = {"slice__risk": "low", "slice__shop": "a"}, {"slice__risk": "ada@example.com", "slice__shop": "a"}
    failing = [*(gives_up(f"g{n}", **high) for n in range(3)), gives_up("other", **low), refunds(**low)]
    show(page, [*failing, *(good(f"ok{n}", **low) for n in range(9)), good(**high)])
    hard, common = page.locator("#priorities li").all()
    expect(hard).to_contain_text("hard · 1 of 15 runs")
    expect(hard.locator(".counted")).to_have_text("1lookup → refund")
    expect(common.locator("[data-slice]")).to_have_text("risk: [REDACTED:email]")
    expect(common).to_contain_text("fails 3 of 4")
    assert "ada@example.com" not in Path("r.html").read_text()
    common.locator("[data-slice]").click()
    assert listed(page) == ["g0", "g1", "g2"]
    hard.locator("[data-path]").click()
    assert listed(page) == ["refunds"]


def test_a_click_on_the_graph_lists_its_runs_and_the_address_keeps_them(page):
    show(page, [good(), good("again"), refunds(), gives_up()])
    page.locator('[data-node="refund"]').click()
    assert listed(page) == ["refunds"]
    page.locator("#chosen button").click()
    page.locator(".label.undeclared", has_text="error").click()
    assert listed(page) == ["gives_up"]
    page.get_by_role("button", name="Matrix").click()
    page.get_by_title("A run ended after lookup succeeded").press("Enter")
    page.fill("#search", "case")
    page.locator("#list li", has_text="again").click()
    page.reload()
    assert (sorted(listed(page)), page.input_value("#search")) == (["again", "good"], "case")
    expect(page.locator("#run h3")).to_have_text("case again")
    page.go_back()
    expect(page.locator("#list .title")).to_have_text(["case gives_up"])
    page.evaluate("location.hash = 'edge=%7B&run=gone'")
    expect(page.locator("#run")).to_have_text("No run matches.")
