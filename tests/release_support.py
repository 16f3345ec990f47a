"""Made-up traffic, as the counters that Prometheus would have scraped once a minute."""

import time
from collections import Counter, defaultdict

from evaltrace.contract import load

# A rollout starts at minute 0, and the history runs from minute -10 to minute 60.
T0 = (int(time.time()) // 7200 - 20) * 7200 + 1800
RUBRIC = {"no_refund": {"never": "refund", "hard": True}}


def at(minute):
    return T0 + minute * 60 + 1


def contract(feature, rollout=(), **keys):
    # The canary has a quarter of this traffic, whatever the stage.
    return load({"feature": feature, "rubric": RUBRIC, "rollout": {"share_tolerance": None} | dict(rollout)} | keys)


def traffic(variant, runs, failed=0, *, stage="none", turns=1, overridden=None, slow=0, hard=0, errors=0, strata=()):
    """One minute's increments. `runs` is in conversations."""
    found = Counter()

    def add(name, count, **labels):
        found[name, (("variant", variant), *labels.items())] += count

    add("runs_total", (runs - errors) * turns, verdict="pass", status="ok")
    add("runs_total", errors * turns, verdict="pass", status="error")
    add("conversations_total", runs - failed, stage=stage, verdict="pass")
    add("conversations_total", failed, stage=stage, verdict="fail")
    add("conversation_checks_total", runs, stage=stage, check="error_rate")
    add("conversation_failures_total", errors, stage=stage, check="error_rate")
    add("rule_verdicts_total", hard, rule="no_refund", verdict="fail")
    add("conversation_checks_total", 0 if overridden is None else runs, stage=stage, check="override_rate")
    add("conversation_failures_total", overridden or 0, stage=stage, check="override_rate")
    add("feedback_total", overridden or 0, decision="overridden")
    add("feedback_total", 0 if overridden is None else runs - overridden, decision="accepted")
    for bound, count in (("1.0", runs - slow), ("8.0", runs - slow), ("16.0", runs), ("+Inf", runs)):
        add("run_duration_seconds_bucket", count * turns, le=bound)
    add("run_duration_seconds_count", runs * turns)
    for stratum, replayed, count in strata:
        add("stratum_runs_total", count, stratum=stratum, replayed=replayed)
    return found


def store(counts, name, change, **labels):
    return {**counts, (name, (("variant", "canary"), *labels.items())): int(change)}


def pair(canary, baseline=None):
    return {"canary": canary, "baseline": traffic("baseline", 300, 15) if baseline is None else baseline}


# Each gives what its processes counted in a minute. None: not scraped. "restart": its counters go back to 0.
# ("restart", increments): they do, and it counts these before the next scrape.
SCENARIOS = {
    "healthy": lambda m: pair(traffic("canary", 100, 5)),
    "worse": lambda m: pair(traffic("canary", 100, 20)),
    "crashing": lambda m: pair(traffic("canary", 100, 5, errors=30)),
    "hard": lambda m: pair(traffic("canary", 100, 5, hard=m == 3)),
    "idle": lambda m: pair(traffic("canary", 0)),
    "gone_quiet": lambda m: pair(traffic("canary", 100 * (m <= 20), 5 * (m <= 20))),
    "stale": lambda m: pair(traffic("canary", 100, 5) if m <= 20 else None),
    "no_baseline": lambda m: pair(traffic("canary", 100, 5), traffic("baseline", 0)),
    "bad_before": lambda m: pair(traffic("canary", 100, 90 if m <= 0 else 5, hard=m <= 0)),
    "bad_at_25": lambda m: pair(traffic("canary", 1000, 50) if m <= 30 else traffic("canary", 100, 30)),
    "other_stage": lambda m: pair(traffic("canary", 100, 5, stage="25")),
    "restarts": lambda m: pair("restart" if m in (4, 8) else traffic("canary", 10, 1)),
    "quick_restart": lambda m: pair(
        ("restart", traffic("canary", 10, hard=1)) if m == 4 else traffic("canary", 10, hard=m == -5)
    ),
    "new_process": lambda m: pair(traffic("canary", 10, hard=m == 5) if m >= 5 else None),
    "long_talks": lambda m: pair(traffic("canary", 10, 2, turns=8), traffic("baseline", 30, 2, turns=8)),
    "late_feedback": lambda m: pair(
        traffic("canary", 100, 5, overridden=5 if m <= 10 else 60), traffic("baseline", 300, 15, overridden=15)
    ),
    "overridden": lambda m: pair(traffic("canary", 100, 5, overridden=21), traffic("baseline", 300, 15, overridden=63)),
    "early_overrides": lambda m: pair(
        {key: n + traffic("canary", 95)[key] for key, n in traffic("canary", 5, overridden=5).items()}
    ),
    "slow": lambda m: pair(traffic("canary", 100, 5, slow=20)),
    "shadowed": lambda m: pair(
        traffic("shadow", 10, strata=[("critical", "false", 1), ("critical", "true", 5 * (m == 2))])
    ),
    "store_away": lambda m: pair(store(traffic("canary", 100, 20), "store_up", {-10: 1, 3: -1, 8: 1}.get(m, 0))),
    "died": lambda m: pair(
        store(traffic("canary", 100, 5), "store_hard_failures_total", m in (-5, 12), rule="no_refund")
    ),
    "one_down": lambda m: pair(traffic("canary", 100, 5)) | {"second": traffic("canary", 1) if m <= 18 else None},
}


def history():
    lines = defaultdict(list)
    for feature, scenario in SCENARIOS.items():
        totals = defaultdict(Counter)
        for minute in range(-10, 61):
            for process, increments in scenario(minute).items():
                target = f'job="old",instance="{feature}-{process}"'
                if increments == "restart" or isinstance(increments, tuple):
                    totals[process] = Counter(dict.fromkeys(totals[process], 0))
                    totals[process].update(increments[1] if isinstance(increments, tuple) else ())
                elif increments is not None:
                    totals[process].update(increments)
                if process == "second":
                    lines[f"up{{{target}}}"].append(f"{int(increments is not None)} {T0 + minute * 60}")
                for (name, labels), value in totals[process].items() if increments is not None else ():
                    written = "".join(f',{key}="{text}"' for key, text in labels)
                    lines[f'evaltrace_{name}{{{target},feature="{feature}"{written}}}'].append(
                        f"{value} {T0 + minute * 60}"
                    )
    return "".join(f"{series} {sample}\n" for series in sorted(lines) for sample in lines[series])
