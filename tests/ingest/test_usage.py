import json
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest
from grading_support import EPOCH, agent, chat, judge, runs_of, span, trace, write
from support import cli, run_python

from evaltrace._dialects import Tokens, estimate


def model(name="gpt-4o", *children, tokens=(1000, 100), more=None, **options):
    own = {
        "gen_ai.request.model": name,
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
    }
    return span("chat", {"gen_ai.operation.name": "chat"} | own | (more or {}), *children, **options)


def run_of(*children, **options):
    (run,) = runs_of(trace(agent(*children, **options)))
    return run


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"gen_ai.usage.cache_read.input_tokens": 800}, 1000),
        ({"gen_ai.usage.cache_read.input_tokens": 800, "gen_ai.usage.total_tokens": 1100}, 1000),
        ({"gen_ai.usage.cache_read_input_tokens": 800, "gen_ai.usage.total_tokens": 1900}, 1800),
        ({"gen_ai.usage.cache_read_input_tokens": 4000, "gen_ai.usage.cache_creation_input_tokens": 500}, 5500),
        ({"llm.token_count.prompt_details.cache_read": 800}, 1000),
        ({"ai.operationId": "x", "ai.usage.cachedInputTokens": 800, "ai.model.provider": "openai.chat"}, 1000),
        ({"ai.operationId": "x", "ai.usage.cachedInputTokens": 800, "ai.model.provider": "anthropic.messages"}, 1800),
    ],
)
def test_cached_tokens_on_a_span_count_once(more, expected):
    assert run_of(model(more=more)).input_tokens == expected
    assert judge({"budget": {"tokens": expected + 99}}, model(more=more)).verdict == "fail"


def test_a_wrapper_with_a_partial_total_does_not_hide_its_children():
    run = run_of(
        chat(chat(tokens=(100, 10), cost=0.01), chat(tokens=(900, 90), cost=0.09), tokens=(100, 10), cost=0.01)
    )
    assert (run.tokens, round(run.cost_usd, 6), run.cost_estimated) == (1100, 0.1, False)
    assert run_of(chat(chat(tokens=(100, 10)), tokens=(500, 50))).tokens == 550
    silent = chat(chat(), chat(), chat(tokens=None))
    assert judge({"budget": {"tokens": 500}}, silent).verdict == "needs_review"


@pytest.mark.parametrize("name", ["gpt-4o-2024-08-06", "claude-sonnet-4-20250514", "gemini-2.5-pro", "o3"])
@pytest.mark.parametrize("inputs", [1000, 200_000, 200_001])
def test_an_estimate_is_what_the_price_library_gives(name, inputs):
    usage = genai_prices.Usage(input_tokens=inputs, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200)
    expected = genai_prices.calc_price(usage, name, genai_request_timestamp=datetime.fromtimestamp(EPOCH, UTC))
    assert estimate(name, Tokens(inputs, 70, 300, 200), "", EPOCH * 10**9) == pytest.approx(float(expected.total_price))


ZERO = {"gen_ai.usage.cost": 0}


@pytest.mark.parametrize(
    ("children", "cost", "estimated"),
    [
        ([model()], 0.0035, True),
        ([model("openai/gpt-4o", more=ZERO)], 0.0035, True),
        ([model("gpt-4o", model())], 0.0035, True),
        ([model(), model(more={"gen_ai.usage.cost": 1.0})], 1.0035, True),
        ([model("gpt-4o", model(), more={"gen_ai.usage.cost": 0.001})], 0.001, False),
        ([model(), chat(tokens=None, cost=0.5, scope="evaltrace")], 0.5, False),
        ([model(more={"evaltrace.cost_usd": 0})], 0, False),
        ([model("ours", more=ZERO)], None, False),
        ([model(), model("ours")], None, False),
    ],
)
def test_cost_is_estimated_only_where_none_was_recorded(children, cost, estimated):
    run = run_of(*children)
    assert (run.cost_usd, run.cost_estimated) == (pytest.approx(cost), estimated)


def test_an_agents_recorded_cost_is_preferred_to_estimates():
    run = run_of(model(), attributes={"evaltrace.cost_usd": 2.0})
    assert (run.cost_usd, run.cost_estimated) == (2.0, False)


def test_an_estimate_outlives_the_redaction_of_the_models_name():
    keys = {"redaction": {"literals": ["gpt-4o-2024-08-06"]}}
    found = judge({"budget": {"cost_usd": 0.001}}, model("gpt-4o-2024-08-06"), keys=keys)
    assert (found.verdict, found.reason) == ("fail", "an estimated 0.0035 USD, over the budget of 0.001")


def test_reports_mark_an_estimate():
    Path("c.yaml").write_text("feature: x\nrubric: {r: {budget: {cost_usd: 1}}}\n")
    report = json.loads(cli("grade", write(trace(agent(model()))), "-c", "c.yaml", "--json", "--html", "r.html").stdout)
    assert report["runs"][0]["cost_estimated"] is True
    assert report["notices"][-1] == "The cost of 1 run is an estimate from list prices."
    assert "(estimated)" in Path("r.html").read_text()


@pytest.mark.parametrize(("more", "loaded"), [({"gen_ai.usage.cost": 1.0}, "False"), ({}, "True")])
def test_the_prices_are_loaded_only_when_needed(more, loaded):
    code = (
        "import sys; from evaltrace import contract, ingest;"
        "list(ingest.read_runs(sys.argv[1], contract.load({'feature': 'x'}))); print('genai_prices' in sys.modules)"
    )
    assert run_python("-c", code, write(trace(agent(model(more=more))))).stdout.strip() == loaded
