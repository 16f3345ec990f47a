"""`evaltrace rollout`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from evaltrace.cli import _common

if TYPE_CHECKING:
    from evaltrace.contract import Contract
    from evaltrace.release import State

_EXIT_CODES = {
    "promote": _common.PASS, "rollback": _common.FAIL, "hold": _common.UNDECIDED,
    "complete": _common.PASS, "rolled_back": _common.FAIL, "running": _common.UNDECIDED,
}  # fmt: skip

_state_option = click.option(
    "--state",
    metavar="FILE",
    required=True,
    envvar="EVALTRACE_ROLLOUT_STATE",
    help="The rollout's state. Decisions go to FILE.log.",
)
_prometheus_option = click.option(
    "--prometheus", metavar="URL", envvar="EVALTRACE_PROMETHEUS", help="Default: the one that `start` was given."
)


def _options(function: Callable[..., None]) -> Callable[..., None]:
    """Every action takes them all, so that a script can keep them in one variable."""
    return _state_option(_prometheus_option(_common.contract_option(required=False)(_common.json_option(function))))


def _report(state: "State", *, as_json: bool) -> None:
    if as_json:
        from evaltrace.release import describe

        _common.print_json(describe(state))
    else:
        from evaltrace.report import rollout_report

        _common.tell(rollout_report(state, _common.printable))


@click.group("rollout", epilog="Exit codes: 0 promote, 1 rollback, 2 bad input, 3 hold.")
def command() -> None:
    """Take a candidate through shadow and the canary's stages, on the evidence in Prometheus."""


@command.command(context_settings={"default_map": {"contract": "contract.yaml"}})
@_options
@click.option("--gate", metavar="FILE", help="The output of `gate --json`. It must say accept_for_canary.")
@click.option("--skip-shadow", is_flag=True, help="Begin at the first canary stage. The log records it.")
def start(
    state: str, prometheus: str | None, contract: "Contract", as_json: bool, gate: str | None, skip_shadow: bool
) -> None:
    """Begin a rollout, in shadow. Without -c, the contract is ./contract.yaml."""
    from evaltrace.release import start

    _report(start(state, contract, prometheus=prometheus, gate=gate, skip_shadow=skip_shadow), as_json=as_json)


@command.command()
@_options
def step(state: str, prometheus: str | None, contract: "Contract | None", as_json: bool) -> None:
    """Look at the evidence once: promote, hold or rollback."""
    from evaltrace.release import step

    after = step(state, contract=contract, prometheus=prometheus)
    _report(after, as_json=as_json)
    raise SystemExit(_EXIT_CODES[after.last.decision if after.status == "running" else after.status])


@command.command()
@_options
def status(state: str, as_json: bool, **_: object) -> None:
    """Show the last decision. Exits 0 if complete, 1 if rolled back, 3 if under way."""
    from evaltrace.release import read_state

    found = read_state(state)
    _report(found, as_json=as_json)
    raise SystemExit(_EXIT_CODES[found.status])


@command.command()
@_options
@click.option("--reason", default="aborted by hand", help="For the log.")
def abort(state: str, contract: "Contract | None", as_json: bool, reason: str, **_: object) -> None:
    """Roll back now. Exits 1, as every rollback does."""
    from evaltrace.release import abort

    _report(abort(state, reason, contract=contract), as_json=as_json)
    raise SystemExit(_common.FAIL)


@command.command()
@_state_option
@_prometheus_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, a token is required.")
@click.option("--port", type=click.IntRange(0, 65535), default=8470, show_default=True)
@click.option("--token-file", metavar="FILE", help="Holds the token that callers present; or set EVALTRACE_TOKEN.")
@click.option("--tls-cert", metavar="FILE", help="A PEM certificate, to serve over TLS.")
@click.option("--tls-key", metavar="FILE", help="Its private key.")
def serve(state: str, prometheus: str | None, host: str, port: int, token_file: str | None, **tls: str | None) -> None:
    """Answer Argo Rollouts and Flagger."""
    from evaltrace.server import read_token, serve_rollout

    def announce(url: str) -> None:
        _common.complain(f"Listening on {url}")

    serve_rollout(state, prometheus, host=host, port=port, token=read_token(token_file), on_ready=announce, **tls)
