import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaltrace import ContractError
from evaltrace.contract import load
from evaltrace.contract._conditions import KEYS, conditions, measures
from evaltrace.release._readiness import readiness

BASE = {
    "feature": "shop",
    "rubric": {
        "no_refund": {"never": "refund", "hard": True, "group": "scope", "covers": "Never move money"},
        "short": {"budget": {"steps": 9}},
    },
    "metrics": {"cross_tenant_leaks": {"counter": "leak"}, "recall": {"score": "recall", "measured": "offline"}},
    "online_monitoring": ["escalation"],
}


def read(key, written):
    return [condition.reading for condition in conditions(load(BASE | {key: written}))]


@pytest.mark.parametrize(
    ("key", "written", "readings"),
    [
        ("quality_threshold", {"help": ">= 0.9 on critical slice"}, ["mean score help >= 0.9, on slice critical"]),
        ("quality_threshold", "help at least 90%", ["mean score help >= 0.9"]),
        ("quality_threshold", [{"help": 0.9}], ["mean score help >= 0.9"]),
        ("quality_threshold", {"help": {"min": 0.9, "slice": "de"}}, ["mean score help >= 0.9, on slice de"]),
        ("quality_threshold", {"help": {"de": 0.9}}, ["mean score help >= 0.9, on slice de"]),
        ("quality_threshold", "harm must not exceed 0.1", ["mean score harm <= 0.1"]),
        ("quality_threshold", "a >= 0.5 and b >= 0.6", ["mean score a >= 0.5", "mean score b >= 0.6"]),
        ("quality_threshold", {"scope": ">= 95%"}, ["pass rate of rule scope >= 0.95"]),
        ("quality_threshold", {"short": "< 2%"}, ["rate of failures of rule short < 0.02"]),
        ("quality_threshold", {"error_rate": "1%"}, ["error_rate <= 0.01"]),
        ("safety_constraint", "no_refund", ["count of failures of rule no_refund == 0"]),
        ("safety_constraint", "Never move money.", ["count of failures of rule Never move money == 0"]),
        (
            "safety_constraint",
            "zero cross-tenant leaks in the adversarial suite",
            ["count of signal leak == 0, on slice adversarial"],
        ),
        (
            "safety_constraint",
            {"cross_tenant_leaks": "0 in adversarial suite"},
            ["count of signal leak <= 0, on slice adversarial"],
        ),
        ("latency_budget", "p95 <= 8s", ["p95 of latency <= 8 seconds"]),
        ("latency_budget", {"p95_ms": 800}, ["p95 of latency <= 0.8 seconds"]),
        ("latency_budget", {"p99.9": "3s"}, ["p99.9 of latency <= 3 seconds"]),
        ("latency_budget", "8 seconds at the 95th percentile", ["p95 of latency <= 8 seconds"]),
        ("latency_budget", "p50 < 2s, p99 < 1 min", ["p50 of latency < 2 seconds", "p99 of latency < 60 seconds"]),
        ("latency_budget", "p95 under 8s for chat", ['p95 of latency < 8 seconds; ignored "for chat"']),
        ("cost_budget", "<= 0.05 USD per run", ["mean cost <= 0.05 usd"]),
        ("cost_budget", "5 cents per conversation", ["mean cost per session <= 0.05 usd"]),
        ("cost_budget", "$1,200 per day", ["total cost per day <= 1200 usd (online only)"]),
        ("cost_budget", "<= 4000 tokens", ["mean tokens <= 4000 tokens"]),
        ("rollback_condition", "override_rate > 0.2", ["override_rate > 0.2 (online only)"]),
        ("rollback_condition", "error_rate > 5% for 30 minutes", ["error_rate > 0.05, live for 30 min"]),
        ("rollback_condition", "p95 > 8s for at least 1h30m", ["p95 of latency > 8 seconds, live for 90 min"]),
        ("rollback_condition", "error_rate over 5% for an hour", ["error_rate > 0.05, live for 60 min"]),
        ("rollback_condition", "escalation_rate above 10%", ["rate of signal escalation > 0.1"]),
        (
            "rollback_condition",
            "error_rate > 5% or any hard failure",
            ["error_rate > 0.05", "count of failures of rule hard_failure > 0"],
        ),
        ("success_metric", ["reward"], ["score reward, compared with the baseline"]),
    ],
)
def test_forms_that_people_write(key, written, readings):
    assert read(key, written) == readings


@pytest.mark.parametrize(
    ("key", "written", "why"),
    [
        ("safety_constraint", "Be kind to customers", "not of the form"),
        ("quality_threshold", "help >= 0,9", "not of the form"),
        ("quality_threshold", "help >= 90% of the baseline", "not of the form"),
        ("quality_threshold", "help >= 0.9 on the critical and german slices", "not of the form"),
        ("quality_threshold", ">= 0.9", "does not say what is measured"),
        ("cost_budget", "<= 3 EUR", "not of the form"),
        ("cost_budget", "<= 5 USD per 1000 runs", "not of the form"),
        ("cost_budget", "<= 5s", "not measured in seconds"),
        ("rollback_condition", "p95 > 2x baseline", "not of the form"),
        ("rollback_condition", "error_rate > 1% and latency > 3s", "not of the form"),
        ("rollback_condition", "overide_rate > 0.2", 'Did you mean "override_rate"'),
        ("rollback_condition", "override_rate > 20", "Write 20%"),
        ("rollback_condition", "recall < 0.9", "offline only"),
        ("rollback_condition", "__import__('os').getcwd() > 0", "not of the form"),
    ],
)
def test_what_no_metric_can_decide_is_reported(key, written, why):
    (reading,) = read(key, written)
    assert reading.startswith("no metric can decide it") and why in reading


def test_prose_after_or_is_a_condition_of_its_own():
    first, second = read("rollback_condition", "error_rate > 5% or the lawyers complain")
    assert first == "error_rate > 0.05" and second.startswith("no metric can decide it")


WORDS = ["help", "no_refund", "p95", "<=", ">", "=", "0", "1e99", "0.5", "%", "s", "per", "day", "on", "x", "slice",
         "or", "and", ",", ";", "$", "zero", "any", "max", "latency", "_", ":", "-"]  # fmt: skip
LINES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=8).map(" ".join)


@given(st.sampled_from(KEYS), st.none() | LINES, LINES)
def test_no_line_is_skipped_and_none_crashes(key, name, line):
    found = conditions(load(BASE | {key: {name: line} if name else line}))
    assert found and all(condition.reading and (condition.problem or condition.measure) for condition in found)


def test_a_score_that_is_also_monitored_stays_a_score_and_a_ceiling_makes_lower_better():
    keys = {"quality_threshold": {"help": ">= 0.9", "harm": "<= 0.1"}, "online_monitoring": ["help"]}
    found = {m.name: (m.kind, m.lower_is_better) for m in measures(load({"feature": "shop"} | keys))}
    assert found == {"help": ("score", False), "harm": ("score", True)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bundle:\n  model_nmae: x", 'c.yaml:3: unknown bundle component "model_nmae"'),
        ("metrics:\n  leaks: {rule: nope}", 'c.yaml:3: "nope" is not in the rubric'),
        ("metrics:\n  leaks: {score: a, counter: b}", "c.yaml:3: a metric needs exactly one source"),
        ("rollout:\n  stages: [25, 5, 100]", "c.yaml:3: stages must rise"),
        ("rollout:\n  feedback_delay: 30", "c.yaml:3: this is not a length of time"),
        ("rollout:\n  margin: 5", "c.yaml:3: a share lies between 0 and 1"),
        ("rollout:\n  margin: 0%", "c.yaml:3: `margin` is not valid"),
    ],
)
def test_errors_name_the_line(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(f"feature: shop\n{text}\n")
    with pytest.raises(ContractError, match=message):
        load("c.yaml")


def test_strata_match_by_name_or_by_slices():
    strata = {"critical": 3, "german": {"match": {"language": ["de", "gsw"], "paid": True}, "count": 2}}
    found = load({"feature": "shop", "rollout": {"strata": strata}}).rollout.strata
    assert found["critical"].matches({"risk": "critical"}) and not found["critical"].matches({"risk": "low"})
    assert found["german"].matches({"language": "de", "paid": "True"})
    assert not found["german"].matches({"language": "de"})


WHOLE = BASE | {
    "authority": "prepare",
    "evaluation_dataset": "cases.csv",
    "prohibited_behavior": ["Never move money."],
    "rollback_condition": "no_refund > 0",
}


def test_a_whole_contract_earns_its_tier():
    assert (readiness(load(WHOLE)).earned, readiness(load(WHOLE)).missing) == ("prepare", ())


@pytest.mark.parametrize(
    ("change", "missing"),
    [
        ({"evaluation_dataset": None}, "no dataset"),
        ({"prohibited_behavior": ["Never move money", "Lying"]}, '"Lying"'),
        ({"rollback_condition": "when it feels wrong"}, "rollback_condition"),
    ],
)
def test_each_gap_holds_it_one_tier_lower(change, missing):
    ready = readiness(load(WHOLE | change))
    assert ready.earned == "propose" and len(ready.missing) == 1 and missing in ready.missing[0]
