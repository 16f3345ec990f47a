"""The fields of OpenTelemetry that Jaeger and Zipkin carry as tags. Each is taken out of the tags as it is read."""

from evaltrace._records import STATUS_ERROR, STATUS_OK, Attributes, Scope
from evaltrace.ingest._formats._origins import shared_scope


def take(tags: Attributes, *keys: str) -> str:
    return next((str(value) for value in [tags.pop(key, "") for key in keys] if value), "")


def take_status(tags: Attributes, *, failed: bool) -> int:
    code = take(tags, "otel.status_code").upper()
    return STATUS_ERROR if failed or code == "ERROR" else STATUS_OK if code == "OK" else 0


def take_scope(tags: Attributes) -> Scope:
    name, version = (take(tags, f"otel.scope.{part}", f"otel.library.{part}") for part in ("name", "version"))
    return shared_scope(name, version, {})
