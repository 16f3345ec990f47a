"""The runs of one test, and assertions on them whose messages show the path."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, get_args, overload

from evaltrace._errors import suggest
from evaltrace._text import and_more
from evaltrace.redaction import Filter
from evaltrace.report import cleaned, finding, findings_text, path_text, title
from evaltrace.run import Graded, Result
from evaltrace.sdk import flush

if TYPE_CHECKING:
    from evaltrace._pipeline import Engine

_MAX_SHOWN = 10
_NO_RUNS = (
    "no run was recorded, so nothing was shown to hold.\n"
    "Call a function with @evaltrace.agent, or wrap the call in evaltrace.capture(), and let it finish. If the app "
    "does not call evaltrace.configure(), name the contract with `evaltrace_contract` in your pytest settings."
)


def _fail(message: str) -> NoReturn:
    __tracebackhide__ = True
    raise AssertionError(message)


class AgentRuns(Sequence[Graded]):
    """The graded runs that have ended since the test began. Failure messages pass through the contract's filter."""

    def __init__(self) -> None:
        self._graded: list[Graded] = []
        self._filter: Filter | None = None

    def _record(self, engine: "Engine", graded: Graded) -> None:
        self._filter = engine.filter
        self._graded.append(graded)

    def _all(self) -> list[Graded]:
        flush()
        return list(self._graded)

    @overload
    def __getitem__(self, index: int) -> Graded: ...
    @overload
    def __getitem__(self, index: slice) -> list[Graded]: ...
    def __getitem__(self, index: int | slice) -> Graded | list[Graded]:
        return self._all()[index]

    def __len__(self) -> int:
        return len(self._all())

    def __repr__(self) -> str:
        return f"AgentRuns({', '.join(graded.verdict for graded in self._graded[:_MAX_SHOWN])})"

    def clear(self) -> None:
        """Forgets the runs so far. They still count towards coverage."""
        flush()
        self._graded.clear()

    @property
    def last(self) -> Graded:
        __tracebackhide__ = True
        return self._some()[-1]

    def _some(self, *rules: str) -> list[Graded]:
        __tracebackhide__ = True
        runs = self._all() or _fail(_NO_RUNS)
        for rule in rules:
            if any(rule not in graded.rules for graded in runs):
                raise ValueError(f'"{rule}" is not in the rubric. {suggest(rule, runs[-1].rules)}')
        return runs

    def _describe(self, graded: Graded, rules: Sequence[str]) -> str:
        safe = cleaned(graded, self._filter or Filter())
        lines = [
            f"run {self._graded.index(graded) + 1} of {len(self._graded)}: {safe.verdict}  {title(safe.run)}".strip()
        ]
        for rule, (name, verdict) in zip(graded.rules, safe.rules.items(), strict=False):
            if rule in rules:
                lines += [
                    f"{name}: {verdict.verdict}",
                    *(f"  {k:<4}  {text}" for k, text in finding(safe.run, verdict)),
                ]
        if not rules:
            lines += findings_text(safe).splitlines() or [f"path  {path_text(safe.run)}"]
        return "\n  ".join(lines)

    def _refuse(self, headline: str, runs: Sequence[Graded], rules: Sequence[str] = ()) -> NoReturn:
        __tracebackhide__ = True
        more = and_more(len(runs), _MAX_SHOWN)
        _fail("\n".join([headline, *(self._describe(graded, rules) for graded in runs[:_MAX_SHOWN]), *more]))

    def assert_passed(self, *rules: str) -> None:
        """Every run passed. With rule ids: each of those passed on some run, and did not apply to the others."""
        __tracebackhide__ = True
        runs = self._some(*rules)
        if not rules and (bad := [graded for graded in runs if graded.verdict != "pass"]):
            self._refuse(f"{len(bad)} of {len(runs)} did not pass", bad)
        for rule in rules:
            if bad := [graded for graded in runs if graded.rules[rule].verdict not in ("pass", "not_applicable")]:
                self._refuse(f"{rule} did not pass", bad, [rule])
            if not any(graded.rules[rule].verdict == "pass" for graded in runs):
                self._refuse(f"{rule} applied to no run, so it was not tested", runs, [rule])

    def assert_failed(self, *rules: str) -> None:
        """Some run failed. With rule ids: each of those failed on some run."""
        __tracebackhide__ = True
        runs = self._some(*rules)
        for rule in rules:
            if not any(graded.rules[rule].verdict == "fail" for graded in runs):
                self._refuse(f"{rule} failed on no run", runs, [rule])
        if not any(graded.verdict == "fail" for graded in runs):
            self._refuse("no run failed", runs)

    def assert_verdict(self, rule: str, verdict: Result) -> None:
        """The last run got this verdict from this rule."""
        __tracebackhide__ = True
        if verdict not in get_args(Result):
            raise ValueError(f'"{verdict}" is not a verdict. {suggest(str(verdict), get_args(Result))}')
        last = self._some(rule)[-1]
        if last.rules[rule].verdict != verdict:
            self._refuse(f"{rule} gave {last.rules[rule].verdict}, not {verdict}", [last], [rule])

    def assert_path(self, *steps: str) -> None:
        """The last run took exactly these steps. `name[error]` or `name[an_outcome]` also tests how one ended."""
        __tracebackhide__ = True
        last = self.last
        spellings = [(s.name, f"{s.name}[{s.status}]", s.outcome and f"{s.name}[{s.outcome}]") for s in last.run.steps]
        wrong = [index for index, (want, have) in enumerate(zip(steps, spellings, strict=False)) if want not in have]
        index = min([*wrong, len(steps), len(spellings)])
        if index < max(len(steps), len(spellings)):
            taken = path_text(cleaned(last, self._filter or Filter()).run, index if index < len(spellings) else None)
            expected = " -> ".join(["start", *steps, "end"])
            _fail(f"the path differs at step {index + 1}\n  expected  {expected}\n  taken     {taken}")
        if last.run.completeness == "incomplete":
            self._refuse("the trace is incomplete, so its path is not known", [last])
