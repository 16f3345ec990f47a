"""A rollout's last decision, for a person."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from evaltrace.release import SHADOW, State
from evaltrace.report._console import Printable, table

_STYLES = {"promote": "green", "hold": "yellow", "rollback": "red"}


def _headline(state: State, clean: Printable) -> Text:
    last = state.last
    stage = SHADOW if state.stage == SHADOW else f"{state.stage}%"
    now = {
        "running": f"{'go to' if last.decision == 'promote' else 'stay at'} {stage}",
        "complete": "the rollout is complete",
        "rolled_back": f"send all traffic to the baseline (stopped at {stage})",
    }[state.status]
    word, now = ("started", f"at {stage}") if last.action == "start" else (last.decision, now)
    return Text.assemble(
        clean(state.feature), ": ", (word, f"bold {_STYLES[last.decision]}"), f", {now}. ", (last.time, "dim")
    )


def rollout_report(state: State, clean: Printable) -> Iterator[RenderableType]:
    last = state.last
    yield _headline(state, clean)
    if last.checks:
        checks = table(["", "", ""], padded=True, overflow="ellipsis")
        for found in sorted(last.checks, key=lambda found: -list(_STYLES).index(found.decision)):
            mark = Text("ok" if found.decision == "promote" else found.decision, _STYLES[found.decision])
            checks.add_row(mark, clean(found.check), clean(found.reason))
        yield checks
    elif last.action != "start":
        yield "\n".join(f" {reason}" for reason in last.reasons)
    if state.offline:
        rows = ([clean(str(row.get(key))) for key in ("name", "baseline", "candidate")] for row in state.offline)
        yield from ("", table(["Offline", "Baseline", "Candidate"], rows, padded=True, overflow="ellipsis"))
    if last.limitations:
        yield "\nLimitations\n" + "\n".join(f"  - {line}" for line in last.limitations)
