"""Forty minutes of real monitors on a made-up clock, as the samples that Prometheus would have scraped."""

import random
from collections import defaultdict
from unittest import mock

from monitors_support import graded, ref
from release_support import T0, contract

from evaltrace.monitors import Monitor

SCRAPE_SECONDS, TURN_SECONDS, LAST_SECOND = 100, 20, 1600
_READ = ("runs", "rule_verdicts", "conversation", "outcomes")


def terms(feature):
    rollout = {"stages": [25, 100], "share_tolerance": 2, "margin": 0.2, "min_conversations": 20}
    rollout |= {"feedback_delay": "0s"} | ({"unit": "user"} if feature.startswith("by_user") else {})
    watched = {"online_monitoring": "override_rate"} if feature == "unlabelled" else {}
    return contract(feature, rollout, monitoring={"conversation_idle": "400s"}, **watched)


def talks(pod_of, *, fails=lambda n: n % 21 == 0, numbered=False, gap=TURN_SECONDS):
    """A conversation of four turns every four seconds, as (second, pod, run or feedback)."""
    for n in range(-50, 350):
        for turn in range(4):
            pod, second = pod_of(n, turn), 4 * n + gap * turn
            fields = {"session": f"s{n}", "turn": turn + 1 if numbered else None}
            yield second, pod, _run(second, pod, failed=["short"] * (turn == 0 and fails(n)), **fields)


def _run(second, pod, **fields):
    return graded(variant=pod.rstrip("0123456789"), start_ns=(T0 + second) * 10**9, **fields)


def sticky(n, _turn):
    return "canary0" if n % 4 == 0 else f"baseline{n % 4}"


def round_robin(n, turn):
    return "canary0" if n % 4 == 0 else f"baseline{(n + turn) % 3}"


def unlabelled():
    """Until the stage begins the canary is overridden every time, and those overrides come ten minutes late."""
    for second in range(-600, 1200, 4):
        pod = sticky(second // 4, 0)
        yield second, pod, (run := _run(second, pod))
        decision = "overridden" if second < 0 and pod == "canary0" else "accepted"
        yield second + (600 if second < 0 else 30), pod, (run, decision)


def heavy_user(named=True):
    """Half of the canary's conversations are one person's, who always fails, and was here before the stage began."""
    for n in range(-100, 350):
        pod, is_heavy = sticky(n, 0).replace("2", "1").replace("3", "1"), n % 8 == 0
        user = ("heavy" if is_heavy else f"u{n}") if named else None
        yield 4 * n, pod, _run(4 * n, pod, session=f"s{n}", user=user, failed=["short"] * is_heavy)


def _by_request():
    rng = random.Random(1)
    return talks(lambda *_: "canary0" if rng.random() < 0.25 else "baseline0")


SCENARIOS = {
    "sticky": lambda: talks(sticky, numbered=True),
    "sticky_worse": lambda: talks(sticky, fails=lambda n: n % 4 == 0),
    "round_robin": lambda: talks(round_robin, fails=lambda n: n % 5 < 3),
    # No two turns of a conversation fall in one period of the sample.
    "slow_turns": lambda: talks(
        lambda n, turn: sticky(n, 0) if n % 4 == 0 else f"baseline{turn % 2}", numbered=True, gap=201
    ),
    "by_request": _by_request,
    "unlabelled": unlabelled,
    "by_conversation": heavy_user,
    "by_user": heavy_user,
    "by_user_unnamed": lambda: heavy_user(named=False),
}


def history():
    lines, now = defaultdict(list), [0.0]
    with mock.patch("time.time", lambda: T0 + now[0]):
        for feature, scenario in SCENARIOS.items():
            events = list(scenario())
            pods = {pod: Monitor(terms(feature), variant=pod.rstrip("0123456789")) for pod in {e[1] for e in events}}
            events += [(second, pod, None) for second in range(-600, LAST_SECOND + 1, SCRAPE_SECONDS) for pod in pods]
            for now[0], pod, event in sorted(events, key=lambda one: one[0]):
                if event is None:
                    for sample in _scraped(pods[pod]):
                        labels = "".join(f',{key}="{value}"' for key, value in sample.labels.items())
                        series = f'{sample.name}{{job="fleet",instance="{feature}-{pod}"{labels}}}'
                        lines[series].append(f"{sample.value} {T0 + now[0] - 1}")
                elif isinstance(event, tuple):
                    pods[pod].feedback(ref(event[0]), event[1])
                else:
                    pods[pod].observe(event, exported=False)
    return "".join(f"{series} {sample}\n" for series in sorted(lines) for sample in lines[series])


def _scraped(monitor):
    for family in monitor.collect():
        if family.name.removeprefix("evaltrace_").startswith(_READ):
            yield from (
                s for s in family.samples if s.value or family.name in ("evaltrace_runs", "evaltrace_rule_verdicts")
            )
