"""Sends markers through the live filter and both encoders, and looks for them in the bytes. They go no further."""

import base64
import json
import secrets

from evaltrace import _diagnostics
from evaltrace._records import STATUS_ERROR, Event, Span
from evaltrace.exporters import encode, encode_line
from evaltrace.redaction import Filter

EVERY_SECONDS = 60
_NAME = "evaltrace.probe"


def passes(redactor: Filter) -> bool:
    policy = redactor.policy
    # New each time, so that no cache can answer for the filter.
    nonce = secrets.token_hex(8)
    samples = {"card": "4242424242424242", "email": f"probe.{nonce}@probe.invalid", "api_key": f"sk-probe0{nonce}"}
    planted = [value for name, value in samples.items() if name not in policy.disable and value not in policy.allow]
    planted += policy.literals[:20]
    fields = dict.fromkeys(policy.fields[:20], f"field{nonce}")
    text = " , ".join([nonce, *planted, *fields.values()])
    hidden = base64.b64encode(text.encode(errors="replace")).decode()
    attributes = {"probe.text": text, "probe.json": json.dumps({"text": text, **fields}), "probe.base64": hidden}
    event = Event("exception", 1, {"exception.message": text})
    span = Span("1" * 32, "1" * 16, "", _NAME, 1, 2, attributes, STATUS_ERROR, text, (event,))
    try:
        clean = redactor.records([span])
        sent = encode(clean) + encode_line(clean)
    except Exception as error:
        _diagnostics.fault("probing the filter", error)
        return False
    markers = [*planted, *fields.values(), *([hidden] if planted or fields else [])]
    leaked = any(marker.encode(errors="replace") in sent for marker in markers)
    if leaked or b"[REDACTED:filter_error]" in sent:
        _diagnostics.warn("the redaction probe failed: the filter let a marker through, or is failing")
        return False
    return True
