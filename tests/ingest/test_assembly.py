import pytest
from grading_support import agent, at, chat, contract_of, ours, path, runs_of, span, step, tool, trace
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from evaltrace._errors import InputError
from evaltrace._records import Event, Resource
from evaltrace.grading import Grader
from evaltrace.ingest._assembly._annotate import annotate
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.run import RunRef

look, pay = tool("look"), tool("pay")


def only(*tops, **keys):
    (run,) = runs_of(trace(*tops), **keys)
    return run


def without(spans, name):
    return [one for one in spans if one.name != name]


def inference(kind, name, *children, **options):
    attributes = {"openinference.span.kind": kind} | options.pop("attributes", {})
    return span(name, attributes, *children, **options)


def test_only_the_outermost_agents_are_runs_and_what_is_above_them_does_not_matter():
    spans = trace(span("POST /chat", {}, agent(look, agent(pay)), agent(look)))
    for shown in (spans, without(spans, "POST /chat")):
        runs = runs_of(shown)
        assert [(path(run), run.completeness) for run in runs] == [(["look", "pay"], "assumed"), (["look"], "assumed")]


def test_a_stray_call_is_never_ignored():
    assert path(only(pay)) == ["pay"]
    assert [path(run) for run in runs_of(trace(span("request", {}, pay, agent(look))))] == [["pay"], ["look"]]
    assert runs_of(trace(span("GET /health", {}, chat()))) == []


def test_feedback_makes_no_run():
    assert runs_of(trace(span("evaltrace.feedback"))) == []


def test_the_graph_may_name_any_span_or_inner_agent():
    inner = span("invoke_agent billing", {"gen_ai.operation.name": "invoke_agent"}, pay)
    run = only(
        agent(span("route"), span("other"), inner, span("look", {}, look)),
        graph={"nodes": ["route", "billing", "look", "support"]},
    )
    assert [(one.name, one.kind) for one in run.steps] == [
        ("route", "span"),
        ("billing", "span"),
        ("pay", "tool"),
        ("look", "tool"),
    ]
    assert run.steps[2].parent == run.steps[1].id


@pytest.mark.parametrize(("counted", "expected"), [(2, "verified"), (3, "incomplete"), (1, "assumed")])
def test_completeness_by_count(counted, expected):
    assert only(agent(step("route"), look, chat(), attributes=ours(steps=counted))).completeness == expected


def test_a_step_whose_parent_is_lost_stays_in_its_run_which_needs_review():
    (run,) = runs_of(without(trace(agent(look, span("worker", {}, pay))), "worker"))
    assert (path(run), run.completeness) == (["look", "pay"], "incomplete")
    assert Grader(contract_of()).grade(run).verdict == "needs_review"


def test_steps_whose_root_is_lost_are_one_incomplete_run():
    (run,) = runs_of(without(trace(agent(look, pay)), "invoke_agent support"))
    assert (path(run), run.completeness) == (["look", "pay"], "incomplete")


def test_a_lost_call_shows_in_what_it_left_behind():
    (run,) = runs_of(without(trace(agent(look, tool("pay", chat()))), "execute_tool pay"))
    assert run.completeness == "incomplete"


def test_a_server_called_from_elsewhere_is_not_incomplete():
    (run,) = runs_of(without(trace(span("client", {}, span("POST /mcp", {}, pay, kind=2))), "client"))
    assert run.completeness == "assumed"


def test_a_loop_of_parents_ends_and_hides_no_call():
    call, root = trace(agent(pay))
    assert [path(run) for run in runs_of([call, replace(root, parent_id=call.span_id)])] in ([["pay"]], [["pay"], []])
    assert path(*runs_of([replace(call, parent_id=call.span_id)])) == ["pay"]


def test_thousands_of_nested_and_parallel_steps():
    (first,) = trace(tool("a"))
    deep = [replace(first, span_id=f"{n + 1:016x}", parent_id=f"{n:016x}" if n else "") for n in range(5000)]
    assert len(Grader(contract_of()).grade(*runs_of(deep)).run.steps) == 5000
    wide = [tool("a", when=(1, 9), scope=scope) for scope in ("one", "two") for _ in range(100)]
    assert len(only(agent(*wide)).steps) == 100


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([tool("pay", tool("pay", scope="evaltrace"))], ["pay"]),
        ([tool("pay", when=(1, 4)), tool("pay", when=(2, 3), scope="evaltrace")], ["pay"]),
        ([tool("pay", tool("pay", call_id="c"), call_id="c")], ["pay"]),
        ([tool("pay", tool("pay", tool("pay", scope="mcp"), scope="evaltrace"))], ["pay"]),
        ([tool("pay", tool("pay", scope="evaltrace", status="denied"), error=True)], ["pay:denied"]),
        ([tool("pay", tool("pay", scope="evaltrace", error="GraphInterrupt"))], ["pay:pending"]),
        ([tool("pay", tool("pay"))], ["pay", "pay"]),
        ([tool("pay", tool("pay", tool("pay", scope="evaltrace"), scope="evaltrace"))], ["pay", "pay"]),
        ([tool("pay", call_id="c"), tool("pay", call_id="c")], ["pay", "pay"]),
        ([tool("pay"), tool("pay", scope="evaltrace")], ["pay", "pay"]),
        ([tool("pay", when=(1, 4), call_id="a"), tool("pay", when=(2, 3), call_id="b", scope="x")], ["pay", "pay"]),
        ([tool("pay", when=(1, 9))] * 3 + [tool("pay", when=(2, 3), scope="evaltrace")] * 3, ["pay"] * 3),
        ([tool("pay", call_id="c", status="pending"), tool("pay", call_id="c")], ["pay"]),
    ],
)
def test_a_doubly_instrumented_call_counts_once_and_two_calls_twice(spans, expected):
    assert path(only(agent(*spans))) == expected


@pytest.mark.parametrize(
    ("spans", "tokens"),
    [
        ([chat(chat(scope="openai"))], 60),
        ([chat(span("retry", {}, chat()))], 60),
        ([chat(chat(), chat(), tokens=None)], 120),
        ([chat(when=(1, 4)), chat(when=(2, 3), scope="openai")], 60),
        ([chat(when=(1, 4)), chat(when=(2, 3))], 120),
        ([chat(tool("ask", chat()))], 120),
        ([], 1000),
    ],
)
def test_tokens_count_once(spans, tokens):
    assert only(agent(*spans, attributes={"gen_ai.usage.input_tokens": 1000})).tokens == tokens


def test_openinference_labels_are_not_taken_at_their_word():
    transfer = inference("AGENT", "transfer_to_human_agents", attributes={"tool.name": "transfer_to_human_agents"})
    run = only(inference("CHAIN", "LangGraph", inference("AGENT", "agent", inference("LLM", "model")), transfer))
    assert (run.name, path(run)) == ("LangGraph", ["transfer_to_human_agents"])
    assert runs_of(trace(inference("CHAIN", "format_prompt"))) == []


def test_a_tool_that_returned_nothing_is_not_paused():
    scope = "openinference.instrumentation.openai_agents"
    silent = inference("TOOL", "pay", attributes={"tool.name": "pay", "input.value": "{}"}, scope=scope)
    assert path(only(agent(chat(), silent))) == ["pay:pending"]
    assert path(only(agent(chat(), silent, chat()))) == ["pay"]
    assert path(only(agent(chat(), silent, chat(), silent, chat()))) == ["pay", "pay"]


def test_an_interrupt_outside_any_tool_pauses_the_run():
    stop = Event("exception", at(2), {"exception.type": "langgraph.errors.GraphInterrupt"})
    assert only(agent(chat(), span("ask_human", events=[stop]))).status == "pending"
    assert only(agent(chat(), span("ask_human", events=[stop]), chat())).status == "ok"


def test_a_call_that_a_person_refused_is_a_denied_step():
    refusal = {"gen_ai.tool.name": "pay", "gen_ai.tool.call.id": "c", "pydantic_ai.approval.approved": False}
    run = only(agent(chat(), events=[Event("pydantic_ai.approval.decision", at(0.6), refusal)]))
    assert (path(run), run.approvals) == (["pay:denied"], ())


def test_labels_come_from_the_root_or_its_resource():
    labels = ours(case=12, trial="2", stage="5", slice__plan="pro", score__helpful=0.5, score__bad=float("nan"))
    spans = [replace(one, resource=Resource(ours(variant="canary"))) for one in trace(agent(attributes=labels))]
    (run,) = runs_of(spans)
    assert (run.case, run.trial, run.slices, run.scores) == ("12", 2, {"plan": "pro"}, {"helpful": 0.5})
    assert RunRef.parse(run.id) == RunRef(run.trace_id, run.span_id, "canary", "5")


def test_a_newer_format_is_refused():
    with pytest.raises(InputError, match="newer evaltrace"):
        only(agent(attributes=ours(format=2)))


def test_cut_content_is_not_evidence_and_an_earlier_hops_record_stands():
    (cut,) = trace(tool("pay", args={"amount": 5}, attributes=ours(content_missing=True)))
    assert annotate(cut, contract_of()) == {}
    assert runs_of([cut])[0].steps[0].arguments is None
    (seen,) = trace(tool("pay", args={"amount": 5}, attributes=ours(arguments__digest="a" * 8 + ":" + "b" * 32)))
    assert annotate(seen, contract_of()) == {}


KEYS = """
gen_ai.operation.name gen_ai.tool.name gen_ai.tool.call.id gen_ai.tool.call.arguments gen_ai.tool.call.result
gen_ai.usage.input_tokens gen_ai.conversation.id gen_ai.output.messages gen_ai.request.model gen_ai.tool.status
metadata openinference.span.kind traceloop.span.kind traceloop.entity.input input.value output.value error.type
logfire.msg gcp.vertex.agent.tool_response retrieval.documents.0.document.metadata evaltrace.step evaltrace.steps
evaltrace.status evaltrace.checks evaltrace.outcome evaltrace.cited evaltrace.retrieved evaltrace.turn
evaltrace.variant evaltrace.answer evaltrace.score.x evaltrace.cost_usd evaltrace.output evaltrace.executor
evaltrace.arguments.digest evaltrace.stop_reason evaltrace.idempotency_key evaltrace.approval.expires_ns
evaltrace.incomplete evaltrace.paused.tools final_result
""".split()  # noqa: SIM905
WORDS = [
    "execute_tool",
    "invoke_agent",
    "chat",
    "TOOL",
    "RETRIEVER",
    "pending",
    "",
    "{",
    "[]",
    '{"messages": [[]]}',
    "\ud800",
]
VALUES = st.recursive(
    st.sampled_from([*WORDS, None, True, -1, 10**18, float("inf"), b"\xff"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["content", "role", "id"]), inner),
    max_leaves=3,
)
EVERYTHING = contract_of(
    graph={"nodes": ["pay", "other"]},
    evidence={"retrieved": {"path": "id"}, "cited": {"pattern": "x"}},
    rubric={
        "edges": {"declared": "edges", "scope": "session"},
        "args": {"never": {"args": {"id": {"$matches": "x"}}, "result": {"$contains": "x"}}},
        "retry": {"retry": {"errors": "X", "must_change": True}},
        "asked": {"approval": "pay"},
        "keyed": {"idempotent": "pay"},
        "shape": {"schema": {"args": {"type": "object"}, "output": {"type": "string"}}},
        "spent": {"budget": {"tokens": 1, "cost_usd": 1}},
    }
    | {kind: kind for kind in ("evidence", "terminates", "recovers", "no_sensitive")},
)


@given(st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=12), min_size=5, max_size=5))
def test_attributes_of_any_type_do_not_crash(extras):
    spans = trace(agent(tool("pay", error=True), pay, chat(), span("evaltrace.approval")))
    spans = [replace(one, attributes=one.attributes | extra) for one, extra in zip(spans, extras, strict=True)]
    assert all(isinstance(annotate(one, EVERYTHING), dict) for one in spans)
    for graded in Grader(EVERYTHING).grade_all(assemble(spans, EVERYTHING)):
        assert graded.rules.keys() == EVERYTHING.rubric.keys()


def behind_a_gateway(*inner, **gateway):
    """Another service answers for a gateway's agent span, and the span that joined the two is lost."""
    served = span("POST /", None, *inner, kind=2, when=(2, 8))
    spans = trace(agent(span("link", None, served, when=(1, 9)), when=(0, 10), scope="gateway", **gateway))
    return runs_of([one for one in spans if one.name != "link"])


def test_an_empty_piece_of_a_broken_trace_is_never_a_pass():
    def seen(runs):
        return [(path(run), run.status, run.completeness) for run in runs]

    worker = agent(tool("pay", when=(4, 5)), when=(3, 7))
    assert seen(behind_a_gateway(worker)) == [(["pay"], "ok", "assumed")]
    assert seen(behind_a_gateway(worker, error=True)) == [([], "error", "incomplete"), (["pay"], "ok", "assumed")]
    assert seen(behind_a_gateway()) == [([], "ok", "incomplete")]
    assert seen(runs_of(trace(agent(when=(0, 10)), worker))) == [([], "ok", "assumed"), (["pay"], "ok", "assumed")]
