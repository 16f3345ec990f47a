"""`evaltrace demo`."""

import signal
from typing import Any

import click
from click.core import ParameterSource

from evaltrace.cli._common import FAIL, PASS, say, show, tell

_INCIDENTS = ("retrieval-outage", "override-spike", "latency-tail", "hard-failure")
_BUILDS = ("good", "faulty", "invents_policy", "refunds", "hides_failure", "echoes")


def _number(_ctx: click.Context, _param: click.Parameter, value: float | None) -> float | None:
    if value != value:
        raise click.BadParameter("it must be a number.")
    return value


@click.command("demo")
@click.option("--serve", is_flag=True, help="Keep traffic and /metrics running. The options below need it.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Whoever reaches it can switch incidents.")
@click.option("--port", type=click.IntRange(0, 65535), default=9464, show_default=True)
@click.option(
    "--rate", type=click.FloatRange(0.01, 1000), default=20, show_default=True, callback=_number,
    help="Conversations a second.",
)  # fmt: skip
@click.option("--incident", type=click.Choice(_INCIDENTS), multiple=True, help="Start with this incident.")
@click.option("--build", type=click.Choice(_BUILDS), default="good", show_default=True)
@click.option("--variant", default="baseline", show_default=True, help="The label that the runs carry.")
@click.option("--stage", help="The rollout stage that the runs carry.")
@click.option("--otlp", metavar="URL", help="Send traces here. Default: what OTEL_* variables say, or nowhere.")
@click.option("-c", "--contract", metavar="CONTRACT", help="An edited copy of ShopFlow's contract.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), callback=_number, help="Stop after this long.")
@click.pass_context
def command(ctx: click.Context, /, serve: bool, **options: Any) -> None:
    """Run the ShopFlow example from end to end.

    It needs no key, network or Docker, and writes no file. It exits 0 if everything came out as it should.
    """
    if serve:
        _serve(options)
        return
    for name in options:
        if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name} needs --serve.")

    from evaltrace._demo import Tour, isolate, story
    from evaltrace._verify import Receiver

    isolate()
    with Receiver() as receiver:
        tour = Tour(receiver)
        # Not through the filter: it is all our own text, and it has to name the marker that it counts.
        for part in story(tour):
            show(part)
    ctx.exit(PASS if all(tour.checks.values()) else FAIL)


def _serve(options: dict[str, Any]) -> None:
    from evaltrace._demo import Service, banner, load, serving

    shop = load()
    service = Service(options["host"], options["port"], options["incident"], click.echo)
    # Before the SDK is set up, which then flushes on SIGTERM and calls this handler.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: service.stop.set())
    labels = {"variant": options["variant"], "stage": options["stage"]}
    with serving(service, options["contract"] or shop.contract, options["otlp"], **labels) as destinations:
        tell(banner(service, options["build"], options["rate"], destinations))
        count = service.play(shop.builds[options["build"]], options["rate"], options["seconds"])
    say(f"Stopped after {count:,} conversations.")
