"""How to reach an OTLP backend: what the caller said, then the `OTEL_EXPORTER_OTLP_*` variables."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import unquote, urlsplit, urlunsplit

from evaltrace import _diagnostics
from evaltrace._errors import InputError, suggest
from evaltrace._files import StrPath
from evaltrace.exporters._base import SIGNALS, Signal, valid_content

PROTOCOLS = ("http/protobuf", "http/json", "grpc")
_COMPRESSIONS = ("none", "gzip", "deflate")
_TIMEOUT_SECONDS = 10.0
_URL_FIX = "Write it as http://host:4318 or https://host, or for gRPC as grpc://host:4317 or grpcs://host:4317."


@dataclasses.dataclass(frozen=True, repr=False)
class Otlp:
    """An OTLP backend. What is left out comes from the `OTEL_EXPORTER_OTLP_*` variables."""

    url: str
    _: dataclasses.KW_ONLY
    protocol: Literal["http/protobuf", "http/json", "grpc"] | None = None
    headers: Mapping[str, str] | None = None
    timeout_seconds: float | None = None
    compression: Literal["none", "gzip", "deflate"] | None = None
    certificate: StrPath | None = None
    client_certificate: StrPath | None = None
    client_key: StrPath | None = None
    content: Literal["none"] | None = None  # "none": no prompts, arguments or results, whatever the contract says.

    def __post_init__(self) -> None:
        valid_content(self.content)
        # The URL is never quoted: it may hold a password.
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https", "grpc", "grpcs") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError("an OTLP backend's URL needs a scheme, a host and a valid port.", _URL_FIX)
        for name, valid_words in (("protocol", PROTOCOLS), ("compression", _COMPRESSIONS)):
            if (word := getattr(self, name)) is not None and word not in valid_words:
                raise InputError(f'"{word}" is not an OTLP {name}.', suggest(str(word), valid_words))
        if self.timeout_seconds is not None and not self.timeout_seconds > 0:
            raise InputError("`timeout_seconds` must be above 0.")

    def __repr__(self) -> str:
        return f"Otlp({public_url(self.url)!r})"

    @property
    def signals(self) -> tuple[Signal, ...]:
        """A URL that ends in a signal's path takes that signal alone."""
        path = urlsplit(self.url).path.rstrip("/")
        return tuple(signal for signal in SIGNALS if path.endswith(f"/v1/{signal}")) or SIGNALS


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Endpoint:
    """Everything about sending one signal to one backend."""

    signal: Signal
    protocol: str
    url: str
    insecure: bool  # For gRPC.
    headers: Mapping[str, str]
    timeout_seconds: float
    compression: str
    certificate: str | None
    client_certificate: str | None
    client_key: str | None
    credential_provider: str | None

    def describe(self) -> str:
        return f"{self.signal} to {public_url(self.url)} ({self.protocol})"

    def timeout(self, at_most_seconds: float) -> float | None:
        seconds = max(min(self.timeout_seconds, at_most_seconds), 0.001)
        return None if math.isinf(seconds) else seconds

    def provided_credentials(self) -> Any:
        """What the plug-in named in `OTEL_PYTHON_EXPORTER_OTLP_*_CREDENTIAL_PROVIDER` makes, if one is named."""
        name = self.credential_provider
        return plug_in("opentelemetry_otlp_credential_provider", name) if name else None


def plug_in(group: str, name: str) -> Any:
    from importlib.metadata import entry_points

    for found in entry_points(group=group, name=name):
        return found.load()()
    raise LookupError(f"no installed package provides {name} in {group}")


def public_url(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "", url
    # Split by hand, since a password with a stray "/" or "#" in it misleads a URL parser.
    return scheme + separator + rest.rpartition("@")[2].partition("?")[0].partition("#")[0]


def variable(signal: Signal, name: str) -> str | None:
    """The signal's own variable, or else the general one. An empty one is unset."""
    names = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next((value for one in names if (value := os.environ.get(one, "").strip())), None)


def _choice(signal: Signal, name: str, valid: tuple[str, ...]) -> str:
    word = (variable(signal, name) or valid[0]).lower()
    if word not in valid:
        _diagnostics.warn(f"OTEL_EXPORTER_OTLP_{name} is not valid; using {valid[0]}", valid=valid)
    return word if word in valid else valid[0]


def _timeout_seconds(signal: Signal) -> float:
    """In seconds, as OpenTelemetry for Python reads it, though the specification says milliseconds."""
    try:
        if (seconds := float(variable(signal, "TIMEOUT") or _TIMEOUT_SECONDS)) > 0:
            return seconds
    except ValueError:
        pass
    _diagnostics.warn("OTEL_EXPORTER_OTLP_TIMEOUT is not a number of seconds above 0; using 10")
    return _TIMEOUT_SECONDS


def _headers(signal: Signal) -> dict[str, str]:
    """The stock parser is not used, because it logs a malformed entry, credential and all."""
    headers = {}
    for entry in filter(str.strip, (variable(signal, "HEADERS") or "").split(",")):
        name, equals, value = (unquote(part).strip() for part in entry.partition("="))
        if equals and name and " " not in name and (name + value).isascii() and (name + value).isprintable():
            headers[name.lower()] = value
        else:
            _diagnostics.warn("an entry of OTEL_EXPORTER_OTLP_HEADERS is not name=value in ASCII; it is left out")
    return headers


def _with_path(base: str, signal: Signal) -> str:
    base, mark, query = base.partition("?")
    return f"{base.removesuffix('/')}/v1/{signal}{mark}{query}"


def _address(signal: Signal, given: Otlp | None) -> tuple[str, str, bool]:
    """Protocol, URL, and whether gRPC goes without TLS."""
    protocol = _choice(signal, "PROTOCOL", PROTOCOLS)
    if given:
        parts = urlsplit(given.url)
        if parts.scheme.startswith("grpc") or given.protocol == "grpc":
            return "grpc", given.url, parts.scheme in ("grpc", "http")
        protocol = given.protocol or ("http/protobuf" if protocol == "grpc" else protocol)
        url = urlunsplit(parts._replace(fragment=""))
        return protocol, _with_path(url, signal) if given.signals == SIGNALS else url, False
    if protocol == "grpc":
        url, insecure = variable(signal, "ENDPOINT") or "http://localhost:4317", variable(signal, "INSECURE")
        plain = url.startswith("http://") if insecure is None else insecure.lower() == "true"
        return protocol, url, plain and not url.startswith("https://")
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT", "").strip()
    return protocol, own or _with_path(variable(signal, "ENDPOINT") or "http://localhost:4318", signal), False


def endpoint(signal: Signal, given: Otlp | None = None) -> Endpoint:
    def path(name: str) -> str | None:
        found = (given and getattr(given, name)) or variable(signal, name.upper())
        return os.path.abspath(found) if found else None  # noqa: PTH100 (the app may change folder later)

    protocol, url, insecure = _address(signal, given)
    prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{'GRPC' if protocol == 'grpc' else 'HTTP'}"
    providers = f"{prefix}_{signal.upper()}_CREDENTIAL_PROVIDER", f"{prefix}_CREDENTIAL_PROVIDER"
    # Headers that were given replace the variables': those may hold another backend's key.
    own_headers = given.headers if given else None
    return Endpoint(
        signal=signal,
        protocol=protocol,
        url=url,
        insecure=insecure,
        headers=_headers(signal) if own_headers is None else {k.lower(): v for k, v in own_headers.items()},
        timeout_seconds=(given.timeout_seconds if given else None) or _timeout_seconds(signal),
        compression=(given.compression if given else None) or _choice(signal, "COMPRESSION", _COMPRESSIONS),
        certificate=path("certificate"),
        client_certificate=path("client_certificate"),
        client_key=path("client_key"),
        credential_provider=next(filter(None, map(os.environ.get, providers)), None),
    )
