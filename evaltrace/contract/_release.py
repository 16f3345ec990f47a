"""The keys that decide a release. contract/_conditions.py reads their thresholds."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, field_validator, model_validator

from evaltrace._errors import suggest
from evaltrace._schema import Invalid, Many, Model, Path, Text
from evaltrace.contract._thresholds import UNITS, in_slice

# What a result holds for. One that is not known is listed as a limitation.
BUNDLE_COMPONENTS = (
    "product", "model_name", "model_version", "system_prompt_hash", "behavior_policy_version", "memory_schema_version",
    "retrieval_version", "tool_schema_versions", "permission_policy_version", "interface_version", "locale",
    "evaluation_date",
)  # fmt: skip
BUNDLE_RECORDS = ("evaluator_version", "dataset_version", "temperature", "tool_configuration")
SHADOW_STAGE = "shadow"

_Written = str | float | list[Any] | dict[str, Any]


class Entry(NamedTuple):
    """One line under a threshold key. `name` is the mapping key that it stood under."""

    name: str | None
    text: str
    at: Path = ()


def _scalar(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, sort_keys=True, default=str, separators=(",", ":"))
    return str(value).lower() if isinstance(value, bool) else str(getattr(value, "written", value)).strip()


def _nested(name: str, body: dict[str, Any], at: Path) -> Iterator[Entry]:
    """`recall: {min: 0.9, slice: critical}`, `latency: {p95: 8s}` or `recall: {critical: 0.9}`."""
    where = f" on {_scalar(body['slice'])} slice" if body.get("slice") else ""
    for key, value in sorted(body.items()):
        text = _scalar(value)
        if key in ("min", "max", "threshold"):
            yield Entry(name, {"min": ">= ", "max": "<= "}.get(key, "") + text + where, (*at, key))
        elif re.fullmatch(r"p[\d.]+|median|mean", key):
            yield Entry(f"{key} {name}", text + where, (*at, key))
        elif key not in ("slice", "description"):
            yield Entry(name, text if key in ("all", "overall") else f"{text} on {key} slice", (*at, key))
    if not body.keys() - {"slice", "description"}:
        raise Invalid(f"`{name}` has no limit.", "Add `min` or `max`.", *at)


def _walk(value: Any, name: str | None, at: Path) -> Iterator[Entry]:
    if isinstance(value, Entry):
        yield value
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _walk(item, name, (*at, index))
    elif isinstance(value, dict) and name is None:
        for key in sorted(value, key=str):  # The contract's hash does not depend on key order.
            yield from _walk(value[key], str(key), (*at, key))
    elif isinstance(value, dict) and name:
        yield from _nested(name, value, at)
    elif value is not None and _scalar(value):
        yield Entry(name, _scalar(value), at)
    elif name:
        yield Entry(None, name, at)


def _lines(value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):
        return tuple(f"{key}: {', '.join(_lines(item))}".removesuffix(": ") for key, item in sorted(value.items()))
    if isinstance(value, list | tuple):
        return tuple(line for item in value for line in _lines(item))
    return () if value is None or not _scalar(value) else (_scalar(value),)


def _seconds(value: Any) -> Any:
    if value is None or value == 0:
        return value
    text = str(value).lower().replace(" ", "")
    parts = re.findall(r"(\d+(?:\.\d+)?)([a-z]+)", text) if len(text) < 50 else []
    if not parts or "".join(map("".join, parts)) != text or any(UNITS.get(u, ("",))[0] != "seconds" for _, u in parts):
        raise Invalid("this is not a length of time.", "Write a number with its unit, such as 90s, 30m, 12h or 3d.")
    return sum(float(number) * UNITS[unit][1] for number, unit in parts)


def _share(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(r"\s*(\d{0,20}\.?\d{1,20})\s*(?:%|percent)\s*", value)):
        return float(found[1]) / 100
    if isinstance(value, bool) or (isinstance(value, int | float) and value > 1):
        raise Invalid("a share lies between 0 and 1.", "Write 0.05 or 5%.")
    return value


Entries = Annotated[
    tuple[Entry, ...],
    PlainValidator(lambda value: tuple(_walk(value, None, ())), json_schema_input_type=_Written),
    PlainSerializer(lambda entries: [{name: text} if name else text for name, text, _ in entries]),
]
Lines = Annotated[tuple[str, ...], BeforeValidator(_lines, json_schema_input_type=_Written)]
Seconds = Annotated[
    float,
    Field(ge=0, le=366 * 86400),
    BeforeValidator(_seconds, json_schema_input_type=str | Literal[0]),
    PlainSerializer(lambda seconds: f"{seconds:f}s"),
]
_AS_SHARE = BeforeValidator(_share, json_schema_input_type=float | str)
Share = Annotated[float, Field(ge=0, le=1), _AS_SHARE]
_OpenShare = Annotated[float, Field(gt=0, lt=1), _AS_SHARE]


class Metric(Model):
    """Binds a name that thresholds use to what measures it."""

    score: Text | None = None
    rule: Many[Text] = Field((), description="Rule ids, or a rule group.")
    counter: Text | None = Field(None, description="A signal, or a built-in measure such as override_rate.")
    measured: Many[Literal["offline", "online"]] = ("offline", "online")
    level: Literal["outcome", "behaviour", "behavior", "component"] | None = None
    better: Literal["higher", "lower"] | None = None
    description: Text = ""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.score, self.rule, self.counter))) != 1:
            raise Invalid("a metric needs exactly one source.", "Give it one of `score`, `rule` and `counter`.")
        if not self.measured:
            raise Invalid("this metric is measured nowhere.", "Write offline, online or both.", "measured")
        return self


class Stratum(Model):
    """Runs that shadow has to see. Without `match`, those with a slice of the stratum's name."""

    match: dict[str, Many[Annotated[str, BeforeValidator(_scalar)]]] = Field(min_length=1)
    count: int = Field(ge=1)

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("match"), str):
            key, _, value = data["match"].rpartition("=")
            return data | {"match": {key.strip() or "*": value.strip()}}
        return data

    def matches(self, slices: Mapping[str, str]) -> bool:
        return all(
            any(in_slice(value if key == "*" else f"{key}={value}", slices) for value in values)
            for key, values in self.match.items()
        )


class Rollout(Model):
    shadow_hours: float = Field(24, ge=0, le=366 * 24)
    strata: dict[str, Stratum] = {}
    stages: Many[Annotated[int, BeforeValidator(lambda v: v.rstrip("% ") if isinstance(v, str) else v)]] = Field(
        (5, 25, 50, 100), description="The canary's share of conversations, in percent."
    )
    unit: Literal["conversation", "user"] = Field("conversation", description="What has one outcome in a stage.")
    share_tolerance: float | None = Field(
        2, gt=1, description="The factor by which the odds of meeting the canary may differ from the stage's."
    )
    margin: _OpenShare = Field(0.05, description="How much more often the canary may fail, and still be promoted.")
    error_budget: _OpenShare = Field(0.05, description="The chance of rolling back a healthy canary, in all.")
    min_conversations: int = Field(100, ge=1, description="The fewest canary conversations that end a stage.")
    feedback_delay: Seconds = Field(3600, description="How long a stage waits for late feedback, if any is watched.")
    time_limit: Seconds | None = Field(None, description="A stage still undecided by then rolls back.")
    stale_after: Seconds = Field(120, description="Scrapes older than this hold the rollout.")
    baseline: Text = "baseline"
    canary: Text = "canary"
    shadow: Text = "shadow"

    @field_validator("strata", mode="before")
    @classmethod
    def _match_by_name(cls, strata: Any) -> Any:
        if not isinstance(strata, dict):
            return strata
        bodies = {name: body if isinstance(body, dict) else {"count": body} for name, body in strata.items()}
        return {name: {"match": {"*": name}} | body for name, body in bodies.items()}

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        stages = list(self.stages)
        if len(stages) < 2 or stages != sorted(set(stages)) or stages[0] < 1 or stages[-1] != 100:
            fix = "Write percentages such as [5, 25, 50, 100]."
            raise Invalid("stages must rise, from a share under 100 to 100.", fix, "stages")
        if self.baseline in (self.canary, self.shadow):
            raise Invalid("the baseline cannot be compared with itself.", "Give it a name of its own.", "baseline")
        for key in ("time_limit", "stale_after"):
            if getattr(self, key) == 0:
                raise Invalid(f"with this `{key}`, no stage could be passed.", "Make it longer, or leave it out.", key)
        return self

    @property
    def stage_labels(self) -> tuple[str, ...]:
        return (SHADOW_STAGE, *map(str, self.stages))


class ReleaseKeys(Model):
    business_goal: Annotated[str, BeforeValidator(lambda v: " ".join(_lines(v)), json_schema_input_type=_Written)] = ""
    input_domain: Lines = ()
    expected_behavior: Lines = ()
    prohibited_behavior: Lines = ()
    metrics: dict[str, Metric] = {}
    success_metric: Entries = ()
    safety_constraint: Entries = ()
    quality_threshold: Entries = ()
    latency_budget: Entries = ()
    cost_budget: Entries = ()
    rollback_condition: Entries = ()
    regression_allowance: Share = Field(0.05, description="A rule or score that falls this far blocks the release.")
    bundle: dict[str, Any] = {}
    rollout: Rollout = Rollout()

    @field_validator("bundle")
    @classmethod
    def _known_components(cls, bundle: dict[str, Any]) -> dict[str, Any]:
        known = (*BUNDLE_COMPONENTS, *BUNDLE_RECORDS)
        for name in bundle:
            if name not in known:
                raise Invalid(f'unknown bundle component "{name}".', suggest(name, known), name)
        return {name: None if value is None else _scalar(value) for name, value in bundle.items()}

    @model_validator(mode="after")
    def _bound_rules_exist(self) -> Self:
        rubric = getattr(self, "rubric", {})
        known = {*rubric, *(rule.group for rule in rubric.values() if rule.group)}
        for name, metric in self.metrics.items():
            for rule in metric.rule:
                if rule not in known:
                    raise Invalid(f'"{rule}" is not in the rubric.', suggest(rule, known), "metrics", name, "rule")
        return self

    def bundle_components(self) -> dict[str, str]:
        """The known components, each as one string."""
        return {name: value for name, value in self.bundle.items() if value and value.lower() != "unknown"}
