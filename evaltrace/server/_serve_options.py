"""The settings of `evaltrace serve`, and the combinations that it refuses."""

import dataclasses
import ipaddress
import math
import os
import ssl
from urllib.parse import urlsplit

from evaltrace._errors import InputError
from evaltrace._files import read_text
from evaltrace.exporters import Destination, Files, resolve

GRPC_PORT = 4317


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(file: str | None) -> str | None:
    """Never from a flag, which any user of the machine could read."""
    token = (read_text(file, max_bytes=4096) if file else os.environ.get("EVALTRACE_TOKEN", "")).strip()
    if (file and not token) or not (token.isascii() and token.isprintable()):
        fix = "Make one with: openssl rand -hex 32"
        raise InputError("a token is one line of printable ASCII.", fix, file or "EVALTRACE_TOKEN")
    return token or None


def tls_context(cert: str | None, key: str | None) -> ssl.SSLContext | None:
    if key and not cert:
        raise InputError("--tls-key needs --tls-cert.", "Give both, or neither.")
    if not cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError:
        fix = "Give --tls-cert a PEM certificate and --tls-key its key, without a passphrase."
        raise InputError("cannot load this certificate with its key.", fix, cert) from None
    return context


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    host: str
    port: int
    grpc_port: int | None  # None: the usual one, if it is free.
    grpc: bool
    forward: tuple[str, ...]
    no_forward: bool
    spool: str | None
    variant: str
    token: str | None = dataclasses.field(repr=False)
    open_metrics: bool
    tls_cert: str | None
    tls_key: str | None
    settle_seconds: float
    idle_seconds: float
    drain_seconds: float
    max_request_bytes: int
    max_memory_bytes: int
    store: str | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.token and not is_loopback(self.host):
            fix = "Set EVALTRACE_TOKEN or pass --token-file. Senders then need `Authorization: Bearer <token>`."
            raise InputError(f'listening on "{self.host}" needs a token, since it is not loopback.', fix)
        tls_context(self.tls_cert, self.tls_key)
        if self.forward and self.no_forward:
            raise InputError("--forward and --no-forward contradict each other.", "Give one of them.")
        if not math.isfinite(self.settle_seconds + self.idle_seconds + self.drain_seconds):
            raise InputError("a number of seconds is not finite.", "Give a number such as 30.")

    def destinations(self) -> list[Destination]:
        """`OTEL_EXPORTER_OTLP_ENDPOINT` is not read: in the app's environment it names this very server."""
        if not self.forward:
            return [] if self.no_forward else [Files()]
        found = resolve(self.forward)
        ours = {self.port, (self.grpc_port or GRPC_PORT) if self.grpc and self.grpc_port != 0 else self.port}
        for url in (urlsplit(one) for one in self.forward if "://" in one):
            host = url.hostname or ""
            here = host == self.host or (is_loopback(host) and self.host in ("127.0.0.1", "localhost", "0.0.0.0", "::"))
            if here and url.port in ours:
                fix = "Forward to your backend, or move this server with --port and --grpc-port."
                raise InputError(f"--forward names port {url.port}, where this server itself listens.", fix)
        return found
