"""What an app says about the run it is in. Before `configure` these do nothing, and they never raise."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypedDict, Unpack

from evaltrace import _names
from evaltrace.sdk import _state
from evaltrace.sdk._spec import wrapped_tools

if TYPE_CHECKING:
    from evaltrace.sdk._collect._open_run import OpenRun

P = ParamSpec("P")
MAX_IDS = 10_000


class Labels(TypedDict, total=False):
    session: str | None
    user: str | None
    feature: str | None
    turn: int | None
    case: str | None
    trial: int | None
    slices: Mapping[str, str] | None
    variant: str | None
    stage: str | None
    replayed: bool | None
    executor: str | None
    input: Any


_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "session": (_names.SESSION, str),
    "user": (_names.USER, str),
    "feature": (_names.FEATURE, str),
    "turn": (_names.TURN, int),
    "case": (_names.CASE, str),
    "trial": (_names.TRIAL, int),
    "variant": (_names.VARIANT, str),
    "stage": (_names.STAGE, str),
    "replayed": (_names.REPLAYED, bool),
}


def _warn(message: str, **details: object) -> None:
    from evaltrace import _diagnostics

    _diagnostics.warn(message, **details)


class _NoRun(Exception):
    pass


def _harmless(function: Callable[P, None]) -> Callable[P, None]:
    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        if _state.runtime is None:
            return
        try:
            function(*args, **kwargs)
        except _NoRun:
            _warn(f"{function.__name__}() was called outside a run; use it under @evaltrace.agent or capture()")
        except Exception as error:
            _warn(f"{function.__name__}() was ignored; check its arguments", error=type(error).__name__)

    return guarded


def _run() -> "OpenRun":
    if _state.runtime is None or (group := _state.runtime.current_group()) is None:
        raise _NoRun
    return group


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError("not a finite number")
    return number


def _set_content(group: "OpenRun", key: str, value: Any) -> None:
    from evaltrace.sdk._snapshot import snapshot

    if (text := snapshot(value)) is None:
        group.set(_names.CONTENT_MISSING, True)
    else:
        group.set(key, text)
        group.content.append(text)


def _add_ids(key: str, ids: Iterable[object] | str) -> None:
    group = _run()
    known = group.ids.setdefault(key, {})
    for one in [ids] if isinstance(ids, str | int) else ids:
        if len(known) >= MAX_IDS:
            group.lost = f"it named over {MAX_IDS:,} sources"
            break
        known[str(one)] = None


@_harmless
def label(**labels: Unpack[Labels]) -> None:
    """Says whose run this is, and where it belongs. `Labels` names what can be said."""
    group = _run()
    for name, value in labels.items():
        if name not in Labels.__annotations__:
            _warn("label() does not know this label; put your own under slices={...}", label=name)
        elif value is not None and name in _KEYS:
            group.set(_KEYS[name][0], _KEYS[name][1](value))
    for name, value in (labels.get("slices") or {}).items():
        group.set(f"{_names.SLICE_PREFIX}{name}", str(value))
    if (executor := labels.get("executor")) is not None:
        group.executor = str(executor)
    if "input" in labels:
        _set_content(group, _names.INPUT, labels["input"])
    if labels.get("session") is not None and _state.runtime:
        _state.runtime.enforcer_of(group).approvals.hand_over(group)


@_harmless
def retrieved(ids: Iterable[object] | str) -> None:
    """The ids of the sources that the run has read."""
    _add_ids(_names.RETRIEVED, ids)


@_harmless
def cite(ids: Iterable[object] | str) -> None:
    """The ids of the sources that the answer rests on."""
    _add_ids(_names.CITED, ids)


@_harmless
def abstain() -> None:
    """The agent declined to answer, rather than answer without evidence."""
    _run().set(_names.ABSTAINED, True)


@_harmless
def score(name: str, value: float) -> None:
    """A score of the run's output. Scores are reported apart from the rules."""
    _run().set(f"{_names.SCORE_PREFIX}{name}", _finite(value))


@_harmless
def signal(name: str, value: float = 1) -> None:
    """Adds to a counter that the contract names under `online_monitoring`."""
    group, key = _run(), f"{_names.SIGNAL_PREFIX}{name}"
    group.set(key, group.attributes.get(key, 0) + _finite(value))


@_harmless
def stop(reason: str) -> None:
    """Why the run ended, for the `terminates` rule: "max_steps", say."""
    _run().set(_names.STOP_REASON, str(reason))


@_harmless
def output(value: Any) -> None:
    """The run's answer, where no `@agent` function returns it."""
    _set_content(_run(), _names.OUTPUT, value)


@_harmless
def outcome(label: str) -> None:
    """Says which way the current tool call or step went, for the edges whose `when` is this label."""
    if not (_state.runtime and (call := _state.runtime.current_call())) or call.spec.is_run or call.ended:
        _warn("outcome() was called outside a tool or step")
    else:
        call.attributes[_names.OUTCOME] = str(label)


@_harmless
def usage(
    *, model: str = "", input_tokens: int | None = None, output_tokens: int | None = None, cost_usd: float | None = None
) -> None:
    """One model call that no instrumentor reports. It counts toward the run's budgets."""
    values: dict[str, Any] = {
        _names.MODEL: str(model) if model else None,
        _names.INPUT_TOKENS: None if input_tokens is None else int(input_tokens),
        _names.OUTPUT_TOKENS: None if output_tokens is None else int(output_tokens),
        _names.COST_USD: None if cost_usd is None else _finite(cost_usd),
    }
    _run()
    if runtime := _state.runtime:
        runtime.model_call(f"chat {model}".strip(), {key: value for key, value in values.items() if value is not None})


@_harmless
def approve(
    tool: str | Callable[..., Any],
    arguments: Mapping[str, Any],
    *,
    execute: bool = True,
    executor: str | None = None,
    ttl_seconds: float = 300,
    session: str | None = None,
) -> None:
    """Records a person's consent to one call of `tool` with exactly these arguments.

    `execute=False` approves a plan, and lets nothing run. Outside a run, give the `session` whose next run may use it.
    """
    if runtime := _state.runtime:
        names = (name for name, function in wrapped_tools.items() if function is getattr(tool, "__wrapped__", 0))
        name = tool if isinstance(tool, str) else next(names, tool.__name__)
        from evaltrace.sdk._enforce._approvals import grant

        approval = grant(name, arguments, execute is True, executor, _finite(ttl_seconds))
        if session is not None and runtime.current_group() is None:
            group = runtime.current_group()
            for enforcer in [runtime.enforcer_of(group)] if group else runtime.enforcers:
                enforcer.approvals.keep_for(str(session), approval)
        else:
            runtime.enforcer_of(_run()).approvals.add(_run(), approval)


def run_id() -> str:
    """An opaque token for the current run, to pass to `feedback` later. Outside a run it is empty."""
    runtime = _state.runtime
    return runtime.run_id(group) if runtime and (group := runtime.current_group()) else ""


@_harmless
def feedback(
    run_id: str, decision: Literal["accepted", "edited", "overridden"], *, correct: bool | None = None
) -> None:
    """What a person did with a run's answer, from any process. `correct`: whether the answer was in fact right."""
    if runtime := _state.runtime:
        runtime.feedback(run_id, decision, correct)
