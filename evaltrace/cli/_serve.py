"""`evaltrace serve`."""

from typing import TYPE_CHECKING, Any

import click

from evaltrace.cli._common import contracts_option, say

if TYPE_CHECKING:
    from evaltrace.contract import Contract

_PORT = click.IntRange(0, 65535)
_SECONDS = click.FloatRange(0)


@click.command(context_settings={"show_default": True})
@contracts_option
@click.option("--host", default="127.0.0.1", help="Where to listen. Any address but loopback needs a token.")
@click.option("--port", default=4318, type=_PORT, metavar="PORT", help="For OTLP/HTTP, /metrics and the rest.")
@click.option("--grpc-port", type=_PORT, metavar="PORT", show_default="4317", help="For OTLP/gRPC.")
@click.option("--no-grpc", is_flag=True, help="Take OTLP over HTTP only.")
@click.option(
    "--forward", multiple=True, metavar="URL", show_default="files under .evaltrace/",
    help="Where redacted traces go: http(s)://, grpc(s):// or a .jsonl file. May be repeated.",
)  # fmt: skip
@click.option("--no-forward", is_flag=True, help="Grade and count, and keep no traces.")
@click.option("--spool", metavar="DIR", help="Keep redacted data here while the backend is away.")
@click.option("--store", metavar="URL", help="Valkey or Redis, shared by all replicas; or set EVALTRACE_STORE.")
@click.option("--variant", default="baseline", metavar="NAME", help="For runs that do not name their own.")
@click.option("--token-file", metavar="FILE", help="Holds the bearer token; or set EVALTRACE_TOKEN.")
@click.option("--open-metrics", is_flag=True, help="Serve /metrics without the token.")
@click.option("--tls-cert", metavar="FILE", help="A PEM certificate, to serve both ports over TLS.")
@click.option("--tls-key", metavar="FILE", help="Its private key.")
@click.option(
    "--settle-seconds", default=6.0, type=_SECONDS, metavar="S", help="Wait for a finished trace's late spans."
)
@click.option(
    "--idle-seconds", default=300.0, type=_SECONDS, metavar="S", help="Wait for an unfinished trace's next span."
)
@click.option("--drain-seconds", default=25.0, type=_SECONDS, metavar="S", help="Time to deliver after SIGTERM.")
@click.option("--max-request-mb", default=64, type=click.IntRange(1, 1024), metavar="N", help="Also once decompressed.")
@click.option("--max-memory-mb", default=256, type=click.IntRange(1), metavar="N", help="For traces being gathered.")
def command(
    contracts: "list[Contract]",
    no_grpc: bool,
    token_file: str | None,
    max_request_mb: int,
    max_memory_mb: int,
    **flags: Any,
) -> None:
    """Receive OTLP from apps in any language, then redact, grade, count and forward it."""
    from evaltrace.server import Options, read_token

    flags |= {"max_request_bytes": max_request_mb << 20, "max_memory_bytes": max_memory_mb << 20}
    options = Options(grpc=not no_grpc, token=read_token(token_file), **flags)

    from evaltrace.server import serve  # Slow to import, so bad flags are refused first.

    serve(contracts, options, say)
