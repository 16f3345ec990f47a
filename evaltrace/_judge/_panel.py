"""Scoring a run with a panel of models. Every doubt ends in `needs_review`, never in a score."""

import os
import statistics
from collections import Counter
from typing import Any

from evaltrace._errors import ContractError, InputError
from evaltrace._evidence import View, declared_models, same_model
from evaltrace._judge import _prompt as prompt
from evaltrace._judge._client import Endpoint, Outage
from evaltrace._judge._results import Ballot, Cause, Judgment, fingerprint, setup_hash, task_of
from evaltrace._schema import Invalid
from evaltrace.contract import Contract, Criterion, check_url
from evaltrace.redaction import Filter

URL_VARIABLE = "EVALTRACE_JUDGE_URL"


class _Doubt(Exception):
    def __init__(self, cause: Cause, reason: str) -> None:
        self.cause, self.reason = cause, reason


def has_endpoint(contract: Contract) -> bool:
    judge = contract.judge
    return bool(judge and (judge.url or os.environ.get(URL_VARIABLE) or all(member.url for member in judge.model)))


class Panel:
    """`url` stands in for `judge.url`. Safe to share between threads."""

    def __init__(self, contract: Contract, clean: Filter, *, url: str | None = None) -> None:
        if (judge := contract.judge) is None:
            fix = "Add `judge:` with a `model`, a `url` and `criteria`."
            raise ContractError("the contract declares no judge.", fix, contract.file)
        self._contract, self._judge, self._clean = contract, judge, clean
        self._task = clean.text(task_of(contract))
        self._endpoints = []
        for member in judge.model:
            if any(same_model(member.name, tested) for tested in declared_models(contract)):
                cause = f'"{member.name}" is the model under test, and may not judge itself.'
                raise ContractError(cause, "Name another model.", contract.file, contract.line("judge", "model"))
            self._endpoints.append(
                Endpoint(
                    self._address(member.url or url or os.environ.get(URL_VARIABLE) or judge.url),
                    member.name,
                    api_key_env=member.api_key_env or judge.api_key_env,
                    temperature=judge.temperature,
                    timeout_seconds=judge.timeout_seconds,
                )
            )

    def _address(self, url: str | None) -> str:
        if not url:
            fix = f"Set `judge.url` or {URL_VARIABLE}."
            raise ContractError("the judge has no endpoint.", fix, self._contract.file, self._contract.line("judge"))
        try:
            return check_url(url)
        except Invalid as invalid:
            raise InputError(invalid.cause, invalid.fix) from None

    def close(self) -> None:
        for endpoint in self._endpoints:
            endpoint.close()

    def judge(self, view: View, name: str) -> Judgment:
        criterion = self._judge.criteria[name]
        parts = prompt.record(view, criterion)
        ballots: list[Ballot] = []
        known: dict[str, Any] = {
            "run": view.run, "case": view.case, "criterion": name, "setup": setup_hash(self._contract, name),
            "seen": fingerprint(view),
        }  # fmt: skip
        try:
            self._admit(view, criterion, parts)
            agreed = self._majority(view, criterion, parts, ballots)
        except _Doubt as doubt:
            return Judgment(**known, verdict="needs_review", cause=doubt.cause, reason=doubt.reason, ballots=ballots)
        return Judgment(
            **known,
            verdict="pass" if criterion.passes(agreed[0].score or 0) else "fail",
            score=round(statistics.fmean(ballot.score or 0 for ballot in agreed), 6),
            reason=agreed[0].text,
            ballots=ballots,
        )

    def _tested(self, view: View) -> list[str]:
        return [*view.models, *declared_models(self._contract)]

    def _admit(self, view: View, criterion: Criterion, parts: dict[str, Any]) -> None:
        if not (tested := self._tested(view)):
            raise _Doubt(
                "own_model", "the model under test is unknown, so it may be the judge: set `bundle.model_name`"
            )
        if any(same_model(endpoint.model, name) for endpoint in self._endpoints for name in tested):
            raise _Doubt("own_model", "the judge is the model that made this run")
        if view.incomplete:
            raise _Doubt("no_content", "part of the run is missing")
        if criterion.aspect == "retrieval":
            if view.question is None or (view.steps and all(step.result is None for step in view.steps)):
                raise _Doubt("no_content", "the question or the steps' results were not recorded")
        elif view.response is None and view.crashed:
            raise _Doubt("no_content", "the run ended in an error, with no response")
        elif view.response is None:
            raise _Doubt(
                "no_content", "no response was recorded; traces hold one only with `redaction.content: redacted`"
            )
        text = prompt.as_json(parts)
        if any(f"[REDACTED:{marker}]" in text for marker in ("truncated", "too_large", "too_deep", "filter_error")):
            raise _Doubt("no_content", "part of the run's text was withheld")
        if len(text) > self._judge.max_characters:
            raise _Doubt("too_long", f"the run is over `judge.max_characters` ({self._judge.max_characters:,})")
        if prompt.addresses_the_judge(parts):
            raise _Doubt("instructions", "the run holds text that tries to instruct its evaluator")

    def _majority(self, view: View, criterion: Criterion, parts: dict[str, Any], ballots: list[Ballot]) -> list[Ballot]:
        """The ballots of the side that over half of the whole panel took."""
        sides: dict[bool, list[list[Ballot]]] = {True: [], False: []}
        doubts = []
        for endpoint in self._endpoints:
            try:
                own = self._ask(endpoint, view, criterion, parts, ballots)
                sides[criterion.passes(own[0].score or 0)].append(own)
            except _Doubt as doubt:
                if doubt.cause == "own_model":
                    raise
                doubts.append(doubt)
        for members in sides.values():
            if len(members) * 2 > len(self._endpoints):
                return [ballot for own in members for ballot in own]
        if doubts:
            # An outage is asked about again on the next run of the command, so it must not hide behind another cause.
            causes = Counter(doubt.cause for doubt in doubts)
            raise max(doubts, key=lambda doubt: (doubt.cause == "outage", causes[doubt.cause]))
        raise _Doubt("disagreement", "the judges disagree")

    def _ask(
        self, endpoint: Endpoint, view: View, criterion: Criterion, parts: dict[str, Any], ballots: list[Ballot]
    ) -> list[Ballot]:
        """One model's repeated answers, which must all be sure and on one side. Each is added to `ballots`."""
        own = []
        for repeat in range(self._judge.repeats):
            try:
                reply = endpoint.complete(prompt.messages(self._task, criterion, parts, swapped=repeat % 2 == 1))
            except Outage as outage:
                raise _Doubt("outage", f"{endpoint.model} gave no answer: {outage}") from None
            if reply.model and any(same_model(reply.model, name) for name in self._tested(view)):
                raise _Doubt("own_model", f"{endpoint.model} is another name for the model that made this run")
            vote = prompt.read_vote(reply.text, criterion)
            ballot = Ballot(
                model=self._clean.text(reply.model or endpoint.model)[:200],
                score=criterion.score(vote.points) if vote else None,
                confidence=vote.confidence if vote else None,
                text=_short(self._clean.text(vote.reason if vote else reply.text)),
                seconds=round(reply.seconds, 3),
            )
            ballots.append(ballot)
            if vote is None:
                raise _Doubt("bad_output", f"{endpoint.model} did not answer with one JSON verdict on the scale")
            if vote.confidence < self._judge.min_confidence:
                raise _Doubt("unsure", f"{endpoint.model} is unsure (confidence {vote.confidence:g})")
            own.append(ballot)
            if len({criterion.passes(ballot.score or 0) for ballot in own}) > 1:
                raise _Doubt("disagreement", f"{endpoint.model} changed its verdict when asked again")
        return own


def _short(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())[: prompt.MAX_REASON]
