"""A library desk that makes every call of the SDK. As a script, it answers one question."""

import evaltrace


@evaltrace.tool(schema_version="v1")
def hours(day):
    evaltrace.retrieved(["hours-v1"])
    return {"opens": "10:00"}


@evaltrace.tool(idempotency_key="request")
def renew(days, request):
    evaltrace.outcome("renewed")
    yield from ("renewed ", "today")


@evaltrace.tool
def waive_fine():
    raise PermissionError("ask a librarian")


@evaltrace.agent
def answer(question):
    with evaltrace.step("route") as route:
        route.outcome("visit")
    evaltrace.usage(model="desk-model", input_tokens=12, output_tokens=5, cost_usd=0.001)
    evaltrace.score("tone", 0.75)
    if "fine" in question:
        evaltrace.signal("escalation")
        evaltrace.abstain()
        try:
            waive_fine()
        except PermissionError:
            evaltrace.stop("agent_stop")
            return "That is never possible."
    hours("Saturday")
    evaltrace.approve(renew, {"days": 14, "request": "r-1"}, executor="answer")
    list(renew(14, "r-1"))
    evaltrace.cite(["hours-v1"])
    return "We open at ten."


def converse(question, session="s-1", **labels):
    """One run with every label, and its id."""
    labels = {"turn": 1, "case": "saturday", "trial": 1, "slices": {"stratum": "critical"}} | labels
    with evaltrace.capture("desk", session=session, input=question, executor="answer", **labels) as run:
        evaltrace.output(answer(question))
    return run.id


if __name__ == "__main__":
    evaltrace.configure("contract.yaml", judge=False)
    converse("When do you open? My card is SYNTHETIC_CARD_SENTINEL.")
