"""A tool loop as its model calls show it: what was said, which calls were asked for, and which were answered."""

from msgspec import Struct
from msgspec.structs import replace

from evaltrace._dialects import Answer, Call, Entry, Exchange, answered, pair_by_place
from evaltrace._records import Span
from evaltrace.run import Message

_MAX_WAITING = 1000


class Request(Struct):
    """A call that a model asked for."""

    call: Call
    by: Span  # The model's span. For a carried call, the one that was given its answer.
    carried: bool = False  # It was asked for before the first model call that we saw.
    answer: Answer | None = None
    answered_ns: int = 0

    @property
    def turn(self) -> int:
        return self.by.start_ns


def _gist(entries: list[Entry]) -> tuple[str, tuple[str, ...]]:
    """Equal for one reply in any style."""
    text = "".join(entry.text or "" for entry in entries).strip()
    return text, tuple(call.name for entry in entries for call in entry.calls)


class Loop:
    """Give it the model calls in order of their start."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.waiting: list[Request] = []
        self.messages: list[Message] = []
        self.blind: list[Span] = []  # Ended in calls that they do not show.
        self.unsure: list[Span] = []  # May have done so, and the model was called again.
        self.last_unsure: Span | None = None  # May have done so, and was the last.
        self.unread: str | None = None
        self.is_open = self.uses_tools = False
        self._answers: set[tuple[str | None, str | None]] = set()
        self._replies: set[tuple[str, tuple[str, ...]]] = set()
        self._heard: dict[str, set[int]] = {}
        self._recent: list[tuple[Span, object]] = []

    def add(self, span: Span, exchange: Exchange, *, speaks: bool = True) -> None:
        """`speaks`: its messages are the conversation's. Those of a model that a tool consults are not."""
        span = replace(span, attributes={}, events=())
        reply = exchange.reply or []
        if exchange.reply is not None and self._is_double(span, _gist(reply)):
            return
        self._take_answers(span, exchange)
        if speaks:
            self._listen(span, exchange)
            if self.last_unsure and self.last_unsure.end_ns <= span.start_ns:
                self.unsure.append(self.last_unsure)
            self.last_unsure = span if exchange.may_have_asked else None
        asked = [Request(call, span, False, call.answer, span.end_ns) for entry in reply for call in entry.calls]
        if approved := [one for one in self.waiting if one.call.waits and one.call.id in [r.call.id for r in asked]]:
            self.requests = [one for one in self.requests if one not in approved]
            self.waiting = [one for one in self.waiting if one not in approved]
        self.requests += asked
        self.waiting = [*self.waiting[-_MAX_WAITING:], *(request for request in asked if not request.answer)]
        for answer in (answer for entry in reply for answer in entry.answers):
            self._settle(answer, span.end_ns)  # The provider ran the tool.
        self.unread = self.unread or next((entry.unread for entry in (*reply, *exchange.new) if entry.unread), None)
        if blind := exchange.ended_in_calls and not asked:
            self.blind.append(span)
        if exchange.reply is not None or blind or not self.waiting:
            self.is_open = blind or any(not request.answer for request in asked)
        self.uses_tools = self.uses_tools or exchange.had_tools or bool(self.requests or self.blind or self.unread)

    def _is_double(self, span: Span, gist: object) -> bool:
        """Two instrumentors may record one call of the model."""
        self._recent = [(other, said) for other, said in self._recent[-16:] if other.end_ns > span.start_ns]
        for place, (other, said) in enumerate(self._recent):
            if said == gist and (other.scope.name != span.scope.name or other.span_id == span.parent_id):
                self._recent[place] = other, None
                self._recent.append((span, gist))
                return True
        self._recent.append((span, gist))
        return False

    def _settle(self, answer: Answer, time_ns: int) -> bool:
        if request := answered(self.waiting, answer):
            request.answer, request.answered_ns = answer, time_ns
            self.waiting = [other for other in self.waiting if other is not request]
            self._answers.add((answer.id, answer.result))
        return request is not None

    def _take_answers(self, span: Span, exchange: Exchange) -> None:
        # What the user speaks after belongs to an earlier turn.
        is_history = any(entry.speaker == "user" and entry.text and not entry.answers for entry in exchange.new)
        earlier = [call for entry in exchange.previous for call in entry.calls]
        if self.waiting and not earlier:
            pair_by_place([request.call for request in self.waiting], exchange.new)
        for answer in (answer for entry in exchange.new for answer in entry.answers):
            if self._settle(answer, span.start_ns) or is_history or (answer.id, answer.result) in self._answers:
                continue
            self._answers.add((answer.id, answer.result))
            fitting = (one for one in earlier if (one.id == answer.id if one.id else answer.name in (None, one.name)))
            if call := next(fitting, None):
                earlier.remove(call)
            # A server that keeps the history is sent only the answer.
            self.requests.append(
                Request(call or Call(answer.name or "", answer.id, None), span, True, answer, span.start_ns)
            )

    def _listen(self, span: Span, exchange: Exchange) -> None:
        goes_on = _gist(exchange.previous) in self._replies
        for place, entry in enumerate(exchange.new, exchange.place):
            if entry.text and (entry.speaker == "user" or (entry.speaker == "system" and not self.messages)):
                # A retry repeats a message in its place, and a second agent is given it in any place.
                places = self._heard.setdefault(entry.text, set())
                if not places or (goes_on and place not in places):
                    role = "user" if entry.speaker == "user" else "system"
                    self.messages.append(Message(role=role, text=entry.text, time_ns=span.start_ns))  # type: ignore[arg-type]
                places.add(place)
        if exchange.reply:
            self._replies.add(gist := _gist(exchange.reply))
            if gist[0]:
                self.messages.append(Message(role="assistant", text=gist[0], time_ns=span.end_ns))
