"""The keys that say what is watched in production."""

import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evaltrace._schema import Invalid, Many, Model, Text
from evaltrace.contract._rates import RateLimits, alert_name
from evaltrace.contract._release import Seconds, Share

MAX_LABEL_VALUES = 100

ALERT_NAMES = (
    "HardFailure", "SafetyConstraint", "RollbackCondition", "RedactionProbeFailed", "RedactionProbeMissing",
    "SecretWithheld", "UnguardedExporter", "DroppedSpans", "NoData", *map(alert_name, RateLimits.model_fields),
    "LatencyBudget", "CostBudget", "QualityThreshold", "LatencyRegression", "QualityRegression", "DailySpend", "Drift",
    "UndecidedRule", "NoSteps", "DriftUnknown", "StoreAway", "StoreHardFailure", "UnenforcedTools",
    "SplitConversations",
)  # fmt: skip
if TYPE_CHECKING:  # A type checker cannot read a Literal that is computed.
    AlertName = str
else:
    AlertName = Literal[ALERT_NAMES]


def _label_value(value: str) -> str:
    if not (value.strip() and value.isprintable() and len(value) <= 200):
        raise Invalid("this becomes the value of a metric label.", "Use 1 to 200 characters on one line.")
    return value


def _link(url: str) -> str:
    if not re.fullmatch(r"[^\s{}]+", url):
        raise Invalid("a link cannot be empty, or hold spaces or braces.", "Write it as https://host/path.")
    return url


LabelValue = Annotated[Text, AfterValidator(_label_value)]
Link = Annotated[str, AfterValidator(_link)]


class Drift(Model):
    reference: Text | None = Field(None, description="A file written by `evaltrace baseline`.")
    window_runs: int = Field(200, ge=30, le=100_000)


class _AlertWindows(Model):
    short_window: Seconds = 300
    long_window: Seconds = 1800
    no_data_after: Seconds = Field(1800, description="The shortest silence that is too long.")
    min_runs: int = Field(
        20, ge=1, description="Fewer runs fire nothing: for a mean in the window judged, for a rate in the longest."
    )


class Alerts(RateLimits, _AlertWindows):
    undecided_rate: Share = Field(0.2, description="The share of runs on which a rule may be not run or need review.")
    no_steps_rate: Share = Field(0.9, description="The share of runs that may have no visible step.")
    latency_ratio: float = Field(2, gt=1, description="p95 duration, as a multiple of the usual one.")
    quality_ratio: float = Field(0.9, gt=0, lt=1, description="A mean score, as a share of the usual one.")
    spend_ratio: float = Field(1.2, gt=0, description="A day's cost, as a multiple of the daily budget.")
    runbook_url: Link | None = Field(None, description="Where you publish the generated runbook.md.")
    grafana_url: Link = "http://localhost:3000"
    disable: Many[AlertName] = ()

    @model_validator(mode="after")
    def _windows_in_order(self) -> Self:
        if self.no_data_after < 1:
            raise Invalid(
                "`no_data_after` is under a second.", "To switch the alert off, use `disable`.", "no_data_after"
            )
        if not 1 <= self.short_window < self.long_window:
            cause = "the short window must be a second or more, and shorter than the long one."
            raise Invalid(cause, "Set both; the defaults are 5m and 30m.", "short_window")
        return self


class Monitoring(Model):
    scores: Many[LabelValue] = Field((), description="Scores to count, beside those that other keys name.")
    feedback_window: Seconds = Field(86_400, description="How long a run's first decision stands.")
    conversation_memory: Seconds = Field(7 * 86_400, description="The silence after which session rules forget it.")
    conversation_idle: Seconds = Field(600, description="The silence that ends a conversation.")
    drift: Drift = Drift()
    alerts: Alerts = Alerts()


class MonitoringKeys(Model):
    variants: Many[LabelValue] = Field((), description="Variants to count, beside the three that `rollout` names.")
    slices: dict[LabelValue, Many[LabelValue]] = {}
    online_monitoring: Many[Annotated[Text, AfterValidator(lambda text: " ".join(text.split()))]] = ()
    monitoring: Monitoring = Monitoring()

    @model_validator(mode="after")
    def _labels_are_bounded(self) -> Self:
        sizes = {
            "variants": len(self.variants),
            "slices": sum(map(len, self.slices.values())),
            "online_monitoring": len(self.online_monitoring),
        }
        for key, size in sizes.items():
            if size > MAX_LABEL_VALUES:
                cause = f"`{key}` holds {size} values, and each makes time series; the limit is {MAX_LABEL_VALUES}."
                raise Invalid(cause, 'List the ones you would act on. The rest are counted as "other".', key)
        return self
