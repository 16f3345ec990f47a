"""What each attribute of a span is to the filter, under one policy."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

from evaltrace import _dialects, _names
from evaltrace._digest import is_digest
from evaltrace._records import Resource, Scope
from evaltrace.redaction._policy import Policy
from evaltrace.redaction._rules import Rules
from evaltrace.redaction._seen import Seen

_CHECK = re.compile(r"[a-z0-9_]{1,32}=[a-z_]{1,16}")
_SPEAKER = re.compile(r"(?:user|assistant|system)@\d{1,15}")
_RUN_ID = re.compile(r"r1_[0-9a-f]{32}_[0-9a-f]{16}(?:_[a-z2-7]+)?")


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**9


# What grading rests on. In these forms they cannot hold a secret, though a pattern might match them by chance.
TRUSTED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys((_names.DIGEST, _names.IDEMPOTENCY_KEY, _names.EXECUTOR, _names.SESSION_DIGEST), is_digest),
    **dict.fromkeys(
        (_names.STEP_COUNT, _names.TURN, _names.TRIAL, _names.INPUT_TOKENS, _names.OUTPUT_TOKENS), _is_count
    ),
    _names.APPROVAL_EXPIRES: lambda value: type(value) is int and 10**18 <= value < 3 * 10**18,
    _names.RUN_ID: lambda value: isinstance(value, str) and bool(_RUN_ID.fullmatch(value)),
    _names.SPEAKERS: lambda value: isinstance(value, list | tuple) and all(_SPEAKER.fullmatch(str(v)) for v in value),
    _names.CHECKS: lambda value: isinstance(value, list | tuple) and all(_CHECK.fullmatch(str(v)) for v in value),
}
# These say what a span is. A designated field whose value happens to be "error" must not erase them.
STRUCTURAL = frozenset(
    (
        _names.OPERATION, _names.TOOL_NAME, _names.AGENT_NAME, _names.STEP, _names.STATUS, _names.OUTCOME,
        _names.ANSWER, _names.VERDICT, _names.STOP_REASON, _names.FEATURE, _names.VARIANT, _names.STAGE,
        _names.APPROVAL_TOOL, _names.APPROVAL_CONSENT, _names.DECISION, _names.SCHEMA_VERSION, _names.ERROR_TYPE,
        _names.MODEL, "exception.type", "gen_ai.evaluation.name", "gen_ai.evaluation.score.label",
        *_dialects.STRUCTURAL_KEYS,
    )
)  # fmt: skip
# In these keys "name" or "address" is the convention's word, not a field of the user's.
CONVENTIONS = (
    "gen_ai.", "evaltrace.", "openinference.", "llm.", "tool.", "service.", "telemetry.", "otel.", "exception.",
    "error.", "server.", "network.", "session.id",
)  # fmt: skip
DEFINITIONS = (
    "gen_ai.tool.definitions", "gen_ai.tool.description", "gen_ai.tool.json_schema", "llm.tools.",
    "llm.request.functions.", "tool.description", "tool.json_schema", "ai.prompt.tools", "model_request_parameters",
)  # fmt: skip
LABELS = (_names.SLICE_PREFIX, _names.BUNDLE_PREFIX, _names.SCORE_PREFIX, _names.SIGNAL_PREFIX)


KeyKind = Literal["plain", "content", "trusted", "structural"]


class RecordRules(Rules):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.attribute_keys: dict[str, tuple[KeyKind, str | None]] = {}
        self.is_kept = re.compile("|".join(map(fnmatch.translate, policy.keep_keys)) or "(?!)").match
        self.seen = Seen()
        self.simple_keys: dict[str, bool] = {}  # Of flattened messages: whether each holds content.
        self.definitions: set[str] = set()  # Keys that hold a tool's definition.
        # Attributes that recur and come out unchanged, for each way of filtering a record.
        self.settled: defaultdict[tuple[bool, ...], set[tuple[str, Any]]] = defaultdict(set)
        self.shared: dict[Resource | Scope, Resource | Scope] = {}

    def describe(self, key: str) -> tuple[KeyKind, str | None]:
        """What kind of attribute this is, and the detector that its name calls for."""
        if key in TRUSTED or key in STRUCTURAL:
            return "trusted" if key in TRUSTED else "structural", None
        own = any(key == name or key.startswith(f"{name}.") for name in self.policy.content_keys)
        kind: KeyKind = "content" if own or _dialects.is_content(key) else "plain"
        by_part = key.startswith(LABELS) or not key.startswith(CONVENTIONS)
        return kind, self.scanner.fields.classify(key, by_part=by_part)

    def keeps_content(self, trace_id: str) -> bool:
        if self.policy.content == "none":
            return False
        # These digits are random in every id scheme, and the ratio sampler reads others.
        return (
            self.policy.content_sample == 1
            or int(trace_id[8:16] or "ffffffff", 16) < self.policy.content_sample * 2**32
        )
