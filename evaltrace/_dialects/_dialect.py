"""The record in which one framework or instrumentor says how it writes its spans."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from evaltrace._records import Event, Span
from evaltrace.run import Status

Role = Literal["agent", "chain", "tool", "step", "model", "retriever", "approval", "unread", "other", "ignored"]
"""A "chain" is a workflow only if it is outermost and does an agent's work. "unread" may be a call."""

Keys = tuple[str, ...]


class Arguments(NamedTuple):
    text: str | None
    bare: bool = False  # They are one value, without its name.


class Result(NamedTuple):
    text: str | None
    status: Status = "ok"  # As the result alone shows it: some frameworks turn a failure into a message.


class Decision(NamedTuple):
    """A person's answer to a call that waited for it."""

    tool: str
    call_id: str | None
    approved: bool


class Team(NamedTuple):
    """Agents whose turns make one run, although each turn has a trace of its own."""

    id: str
    ends: bool = False  # The span says that the run is over. Otherwise it is a member's turn.


def _no_answer(*_: Any) -> Any:
    return None


class Dialect(Struct, frozen=True, kw_only=True):
    """The SDK, the readers and the filter all read this. Keys and names hold for every span, whoever made it."""

    # What a span is. The filter leaves `kind_key` and `tool_name` readable.
    kind_key: str = ""
    kinds: Mapping[str, Role] = {}
    agent_names: Keys = ()  # Patterns, as for `fnmatch`, of the names of agents' spans that have no kind.
    live_names: Keys = ()  # The same for those that are given their kind only after they start.

    # Where its facts are. Of several keys, the first that a span has is read.
    tool_name: Keys = ()
    agent_name: Keys = ()
    call_id: Keys = ()
    session: Keys = ()
    model: Keys = ()
    input_tokens: Keys = ()
    output_tokens: Keys = ()
    cache_read_tokens: Keys = ()
    cache_write_tokens: Keys = ()
    total_tokens: Keys = ()
    cost: Keys = ()
    finish_reason: Keys = ()
    tools_offered: Keys = ()  # A model's span has one of these if the model could call tools.
    cost_parts: Keys = ()  # All of these are added up, where there is no `cost`.
    provider: Keys = ()

    # Where its content is. Under `content: none` the filter drops all of these.
    arguments: Keys = ()
    result: Keys = ()
    input: Keys = ()
    output: Keys = ()
    documents: Keys = ()  # A retriever's findings, as JSON.
    content_keys: Keys = ()  # Content that we do not read.
    content_prefixes: Keys = ()
    namespaces: Keys = ()  # In these, a key that holds a word such as "prompt" or "result" is content.
    content_events: Keys = ()  # How the names of events and log records that hold content begin.

    # Its classes, by name.
    pauses: Keys = ()  # Exceptions that stop a run to wait for a person.
    steers: Keys = ()  # Exceptions that only pass control on.
    exhausted: Keys = ()  # Exceptions that end a run at a limit on its turns.
    contexts: Keys = ()  # What a tool is handed beside the model's arguments.

    # Patterns of the scopes that rewrite an API's messages, and leave out its flag for a failed call.
    drops_error_flag: Keys = ()

    current_span: Callable[[], Any] = _no_answer  # The live span, if it is kept out of OpenTelemetry's context.

    # The rest holds only for its own spans: those with `kind_key`, one of these keys, or a scope that fits a pattern.
    marks: Keys = ()
    scopes: Keys = ()

    kind_is_late: bool = False  # A span says what it is only as it ends.
    root_hides_crash: bool = False  # The root stays OK when the agent under it fails.
    pause_is_content: bool = False  # Only a call's result shows that it was paused.
    traces_calls: bool = False  # Its agents give every call a span.
    relays_calls: bool = False  # It carries a call that another layer may trace too, under a prefixed name.
    own_calls: Keys = ()  # Patterns of the names with which its models answer or hand over. They are no steps.
    ending_tools: Keys = ()  # Its own tools, after which a run ends without another model call.
    label: str = ""  # What a message calls it.

    # Each function returns None when it has nothing to say.
    role: Callable[[Span], Role | None] = _no_answer  # Asked before `kinds`.
    is_no_call: Callable[[Span], bool | None] = _no_answer  # Of a span that is labelled as a tool's.
    is_inner: Callable[[Span], bool | None] = _no_answer  # It cannot be the root of a run.
    status: Callable[[Span], Status | None] = _no_answer  # Going by what redaction leaves.
    seems_paused: Callable[[Span], bool | None] = _no_answer  # If only what the span lacks shows a pause.
    never_ran: Callable[[Span], bool | None] = _no_answer  # The call failed before it reached the tool.
    find_tool_name: Callable[[Span], str | None] = _no_answer
    declared_name: Callable[[str], str | None] = _no_answer  # A tool's name without the prefix that it added.
    find_agent: Callable[[Span], Any] = _no_answer  # Of a tool's span.
    cache_is_beside: Callable[[Span], bool | None] = _no_answer  # Its input tokens leave out the cached ones.
    find_call_id: Callable[[Span], Any] = _no_answer
    is_withheld: Callable[[Span, str, str], bool | None] = _no_answer  # This key's text stands in for content.
    unwrap_arguments: Callable[[str, str], Arguments | None] = _no_answer  # Given the key and its text.
    unwrap_result: Callable[[str, str], Result | None] = _no_answer
    unwrap_words: Callable[[str], str | None] = _no_answer  # What was said in an agent's input or output.
    find_documents: Callable[[Span], list[Any] | None] = _no_answer
    history: Callable[[Span], Sequence[Any] | None] = _no_answer  # A model's messages, unless `input` has them as JSON.
    reply: Callable[[Span], Sequence[Any] | None] = _no_answer
    stops_for_calls: Callable[[Span], bool | None] = _no_answer  # No finish reason would show that it asked.
    team: Callable[[Span], Team | None] = _no_answer
    deferred: Callable[[Span], list[tuple[str, str]] | None] = _no_answer  # Names and ids of calls that wait.
    resumption: Callable[[Span], Literal["yes", "approved"] | None] = _no_answer
    decision: Callable[[Event], Decision | None] = _no_answer  # Asked of every event.
