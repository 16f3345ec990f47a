"""Fetching a trace, and the others of its conversation, from Jaeger or Tempo."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from opentelemetry.util.re import parse_env_headers

from evaltrace import _dialects, _names
from evaltrace._content import MARKER
from evaltrace._errors import InputError
from evaltrace._records import Span
from evaltrace.ingest._files import read_records
from evaltrace.run import RunRef

MAX_BYTES, MAX_TRACES, TIMEOUT_SECONDS = 256 << 20, 250, 30
_AROUND_SECONDS = 3 * 86_400  # Tempo searches at most a week at once.
_TRACE_ID = re.compile(r"(?:00-|0x)?([0-9a-f]{16,32})(?:-[0-9a-f]{16}-[0-9a-f]{2})?")


def _trace_id(wanted: str) -> str:
    with contextlib.suppress(InputError):
        return RunRef.parse(wanted).trace_id
    if found := _TRACE_ID.fullmatch(wanted.strip().lower()):
        return found[1].zfill(32)
    raise InputError("a backend finds a run only by its run id or its whole trace id.", "Copy it from the alert.")


def _conversation(spans: list[Span]) -> tuple[Span, str, str] | None:
    for span in spans:
        session = _dialects.session(span)
        for key, value in span.attributes.items():
            if key == _names.SESSION_DIGEST or (session and value == session and MARKER not in session):
                return span, key, str(value)
    return None


class Backend:
    """`url` may be that of a trace's page in Jaeger. `EVALTRACE_TRACES_HEADERS` is written as OTLP's headers are."""

    def __init__(self, url: str, folder: Path) -> None:
        parts = urlsplit(url)
        self._shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        self._url = parts._replace(path=re.sub(r"(/trace(/\w*)?)?/*$", "", parts.path), query="", fragment="").geturl()
        self._folder, self._session = folder, requests.Session()
        self._session.headers.update(parse_env_headers(os.environ.get("EVALTRACE_TRACES_HEADERS", ""), liberal=True))
        self._session.headers["Accept"] = "application/json"
        self._session.auth = None if parts.username else lambda request: request  # Otherwise ~/.netrc would be sent.

    def _get(self, path: str, **query: Any) -> bytes:
        try:
            with self._session.get(
                self._url + path, params=query, timeout=TIMEOUT_SECONDS, stream=True, allow_redirects=False
            ) as reply:
                if reply.status_code == 404:
                    raise InputError(
                        "it does not have this trace.", "It may be too old, or not there yet.", self._shown
                    )
                if reply.status_code != 200:
                    fix = "Give the URL of Jaeger's or Tempo's query API, and any token in EVALTRACE_TRACES_HEADERS."
                    raise InputError(f"it answered with HTTP {reply.status_code}.", fix, self._shown)
                body: bytes = reply.raw.read(MAX_BYTES + 1, decode_content=True)
        except (requests.RequestException, urllib3.exceptions.HTTPError, UnicodeError) as error:
            raise InputError(f"it cannot be reached ({type(error).__name__}).", "Check the URL.", self._shown) from None
        if len(body) > MAX_BYTES or not body.lstrip().startswith(b"{"):
            raise InputError(f"its answer is not JSON of at most {MAX_BYTES >> 20} MB.", "Check the URL.", self._shown)
        return body

    def _saved(self, name: str, body: bytes) -> str:
        (path := self._folder / f"{name}.json").write_bytes(body)
        return str(path)

    def _search(self, span: Span, key: str, value: str, *, is_jaeger: bool) -> Iterator[str]:
        start, end = (max(span.start_ns // 10**9 + side * _AROUND_SECONDS, 1) for side in (-1, 1))
        if is_jaeger:
            service, tags = span.resource.attributes.get("service.name"), json.dumps({key: value})
            body = self._get(
                "/api/traces", service=service, tags=tags, start=start * 10**6, end=end * 10**6, limit=MAX_TRACES
            )
        else:
            name = key if re.fullmatch(r"[\w.]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)
            query = f"{{ span.{name} = {json.dumps(value, ensure_ascii=False)} }}"
            body = self._get("/api/search", q=query, start=start, end=end, limit=MAX_TRACES)
        try:
            found = json.loads(body).get("data" if is_jaeger else "traces") or ()
            yield from (_trace_id(trace["traceID"]) for trace in found)
        except (ValueError, LookupError, TypeError):
            raise InputError("its search gave an answer that cannot be read.", "Check the URL.", self._shown) from None

    def fetch(self, wanted: str) -> list[str]:
        """Files that hold the trace and the rest of its conversation."""
        own = _trace_id(wanted)
        first = self._saved(own, body := self._get(f"/api/traces/{own}"))
        spans = [one for records in read_records(first) for one in records if type(one) is Span]
        found = _conversation(spans)
        others = set(self._search(*found, is_jaeger=b'"data"' in body[:50])) - {own} if found else ()
        return [first, *(self._saved(one, self._get(f"/api/traces/{one}")) for one in sorted(others))]
