"""One model behind an OpenAI-compatible endpoint."""

import itertools
import json
import math
import os
import re
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from msgspec import Struct

from evaltrace._retry_after import retry_after_seconds

MAX_REPLY_BYTES = 1 << 20
ATTEMPTS = 3
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 120  # Azure asks for up to a minute.
# After this many failed questions in a row the endpoint is left alone for a while, so an outage ends a batch quickly.
FAILURES_BEFORE_REST = 3
REST_SECONDS = 30

_LEAST_CONTEXT = 250
_AT_LEAST_A_TOKEN = re.compile(r"[A-Za-z]+|[0-9]+")
_HINTS = {401: "check the API key", 403: "check the API key", 404: "check the URL and the model's name"}


class Outage(Exception):
    """The endpoint gave no answer. The message is ours, and never quotes what it sent."""

    def __init__(self, cause: str, *, wait_seconds: float | None = None, status: int = 0) -> None:
        super().__init__(cause)
        self.wait_seconds, self.status = wait_seconds, status  # No wait: asking again would not help.


class Completion(Struct, frozen=True):
    text: str
    model: str  # As the endpoint names it, which for an alias is not the name that was asked for.
    seconds: float


class Endpoint:
    def __init__(self, url: str, model: str, *, api_key_env: str, temperature: float, timeout_seconds: float) -> None:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.url = parts._replace(path=f"{path}/chat/completions").geturl()
        self.model, self._timeout_seconds = model, timeout_seconds
        key = os.environ.get(api_key_env, "").strip()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._options: dict[str, Any] = {"temperature": temperature, "response_format": {"type": "json_object"}}
        self._failures, self._rest_until, self._last_cause = 0, 0.0, ""
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()

    def complete(self, messages: list[dict[str, str]]) -> Completion:
        if time.monotonic() < self._rest_until:
            raise Outage(self._last_cause)
        try:
            completion = self._with_retries(messages)
        except Outage as outage:
            if outage.status not in (400, 413, 422):  # Those are about this run, not about the endpoint.
                self._failures, self._last_cause = self._failures + 1, str(outage)
                if self._failures >= FAILURES_BEFORE_REST:
                    self._rest_until = time.monotonic() + REST_SECONDS
            raise
        self._failures = 0
        return completion

    def _with_retries(self, messages: list[dict[str, str]]) -> Completion:
        for attempt in range(ATTEMPTS - 1):
            try:
                return self._with_fallback(messages)
            except Outage as outage:
                if outage.wait_seconds is None or outage.wait_seconds > MAX_WAIT_SECONDS:
                    raise
                self._closed.wait(max(outage.wait_seconds, FIRST_WAIT_SECONDS * 2**attempt))
        return self._with_fallback(messages)

    def _with_fallback(self, messages: list[dict[str, str]]) -> Completion:
        """Some servers refuse JSON mode, and some models a temperature. The options that worked are kept."""
        given = self._options.items()
        *some, none = (dict(kept) for n in range(len(given), -1, -1) for kept in itertools.combinations(given, n))
        for options in (*some, none):
            try:
                completion = self._post({"model": self.model, "messages": messages, **options})
            except Outage as outage:
                if outage.status not in (400, 422) or options is none:
                    raise
            else:
                self._options = options
                break
        return completion

    def _post(self, body: dict[str, Any]) -> Completion:
        if self._closed.is_set():
            raise Outage("judging was stopped")
        began = time.monotonic()
        try:
            # A redirect would carry the run's text to a host that the contract does not name.
            # Without `auth`, a password from ~/.netrc would be sent in place of the key.
            with requests.post(
                self.url, json=body, headers=self._headers, timeout=self._timeout_seconds, allow_redirects=False,
                stream=True, auth=lambda request: request,
            ) as response:  # fmt: skip
                if response.status_code != 200:
                    raise _refusal(response)
                data = self._read(response, deadline=began + self._timeout_seconds)
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise Outage(f"no answer within {self._timeout_seconds:g} s") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise Outage(f"the request failed ({type(error).__name__})", wait_seconds=0) from None
        text, model, tokens = _content(data)
        if _was_cut("\n".join(message["content"] for message in body["messages"]), tokens):
            cause = f"the model read only {tokens:,} tokens of the prompt; give it a longer context"
            raise Outage(cause, status=413)
        return Completion(text, model, time.monotonic() - began)

    def _read(self, response: requests.Response, deadline: float) -> bytes:
        data = bytearray()
        # read1 returns what has arrived, so a server that drips bytes cannot hold us past the deadline.
        while chunk := response.raw.read1(1 << 16, decode_content=True):
            data += chunk
            if len(data) > MAX_REPLY_BYTES:
                raise Outage(f"the answer is over {MAX_REPLY_BYTES:,} bytes")
            if time.monotonic() > deadline:
                raise requests.Timeout
        return bytes(data)


def _refusal(response: requests.Response) -> Outage:
    status = response.status_code
    after = retry_after_seconds(response.headers.get("Retry-After"))
    if (precise := retry_after_seconds(response.headers.get("retry-after-ms"))) is not None and after is None:
        after = precise / 1000
    wait = (after or 0) if status in (408, 429) or status >= 500 else None
    return Outage("; ".join(filter(None, [f"HTTP {status}", _HINTS.get(status)])), wait_seconds=wait, status=status)


def _was_cut(prompt: str, tokens: int) -> bool:
    """Ollama cuts a prompt to its context, and only the count of tokens shows it."""
    if tokens < _LEAST_CONTEXT:
        return False
    fills_a_window = tokens > 2000 and abs(tokens - 2 ** round(math.log2(tokens))) <= 4 and len(prompt) > 3 * tokens
    return fills_a_window or tokens < len(_AT_LEAST_A_TOKEN.findall(prompt))


def _content(data: bytes) -> tuple[str, str, int]:
    try:
        document = json.loads(data)
        content = document["choices"][0]["message"].get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        tokens = (document.get("usage") or {}).get("prompt_tokens")
        return str(content), str(document.get("model") or ""), tokens if type(tokens) is int else 0
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Outage("the answer is not a chat completion; check the URL") from None
