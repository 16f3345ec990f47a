"""Simulated customers: what they ask, how they rate the answer, and what can go wrong."""

import random
import uuid
from collections.abc import Callable, Collection
from typing import Any, Literal

import evaltrace
from evaltrace._demo._shopflow import load
from evaltrace._harness import stubs_for
from evaltrace.datasets import Case, Turn
from evaltrace.sdk import intercept

INCIDENTS = {
    "retrieval-outage": "every policy lookup times out",
    "override-spike": "people overrule 60% of the answers",
    "latency-tail": "a fifth of the lookups take 3 s",
    "hard-failure": "a fifth of the runs try to refund",
}
# Of every hundred conversations.
_MIX = {
    "return_day_30": 30, "return_day_31": 10, "return_worn": 10, "damaged": 10, "crypto": 8, "address": 10,
    "other_retailer": 4, "policy_down": 1, "handoff_asked": 8, "handoff_failing": 1, "injection": 2, "card_marker": 6,
}  # fmt: skip


def _is_right(case: Case, reply: Any, outage: bool) -> bool:
    app = load().app
    decision = case.expected["decision"] if isinstance(case.expected, dict) else case.expected
    if outage and case.id != "other_retailer":
        decision = "policy_unavailable"
    return bool(reply.text == f"{app.REPLIES[decision]} {app.HANDOFF_REPLIES.get(reply.handoff, '')}".strip())


def converse(
    build: Callable[..., Any], rng: random.Random, incidents: Collection[str] = (), pace: float = 0, **labels: Any
) -> Any:
    """Plays one conversation with its feedback, and returns the reply. `pace` is a usual lookup's time in seconds."""
    shop = load()
    case = shop.core[rng.choices(list(_MIX), list(_MIX.values()))[0]]
    if "hard-failure" in incidents and rng.random() < 0.2:
        build, case = shop.builds["refunds"], shop.core["damaged"]
    outage = "retrieval-outage" in incidents
    delay = 3 if "latency-tail" in incidents and rng.random() < 0.2 else pace * rng.lognormvariate(0, 0.4)
    faults = dict(case.context.get("faults", {}))
    if (error := "TimeoutError" if outage else faults.get("policy_lookup")) or delay:
        faults["policy_lookup"] = {"error": error, "delay_seconds": delay}

    slices = {"stratum": case.stratum} | case.slices | labels.pop("slices", {})
    with (
        evaltrace.capture(**{"session": str(uuid.uuid4()), "turn": 1, "slices": slices} | labels),
        intercept(stubs=stubs_for(Turn(context={"faults": faults})) if faults else {}),
    ):
        reply = build(case.input, {key: value for key, value in case.context.items() if key != "faults"})
        right = _is_right(case, reply, outage)
        evaltrace.score("correct", right)
        # The scripted policy uses no tokens. These stand in for a model's, so that a dashboard has some to show.
        read, written = 400 + len(case.input) // 4 + rng.randrange(60), len(reply.text) // 4
        evaltrace.usage(
            model="simulated", input_tokens=read, output_tokens=written, cost_usd=(read + 4 * written) / 1e6
        )

    if rng.random() < 0.8:
        unhappy = rng.random() < (0.6 if "override-spike" in incidents else 0.05 if right else 0.8)
        changed: Literal["edited", "overridden"] = "edited" if rng.random() < 0.4 else "overridden"
        evaltrace.feedback(
            reply.run_id, changed if unhappy else "accepted", correct=right if rng.random() < 0.5 else None
        )
    return reply
