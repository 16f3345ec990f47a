"""`evaltrace generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evaltrace.cli._common import FAIL, PASS, contract_option, json_option, print_json, say, tell

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("generate", context_settings={"show_default": True})
@contract_option()
@click.option("--out", metavar="DIR", required=True, type=click.Path(file_okay=False, path_type=Path),
              help="The folder to write to.")  # fmt: skip
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the folder is out of date.")
@click.option("--selector", "selectors", metavar="LABEL=VALUE", multiple=True,
              help="Watch only these targets, as in namespace=prod or cluster=~eu-.*. May be repeated.")  # fmt: skip
@click.option("--replace", is_flag=True, help="Replace the alerts of another feature or selector in the folder.")
@click.option("--target", "targets", metavar="HOST:PORT", multiple=True, default=["127.0.0.1:9464"],
              help="What to scrape; dns:NAME:PORT is each address of NAME. May be repeated.")  # fmt: skip
@click.option("--alertmanager", metavar="HOST:PORT", default="127.0.0.1:9093", help="Where Prometheus sends alerts.")
@click.option("--webhook", "webhook_url", metavar="URL", help="Where Alertmanager delivers them.")
@click.option("--prometheus", "prometheus_url", metavar="URL", default="http://127.0.0.1:9090",
              help="Where Grafana finds Prometheus.")  # fmt: skip
@click.option("--trace-url", metavar="URL", default="http://localhost:16686/trace/",
              help="With a trace id added, the page that shows the trace.")  # fmt: skip
@json_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    contract: "Contract",
    out: Path,
    check: bool,
    selectors: tuple[str, ...],
    replace: bool,
    as_json: bool,
    **addresses: Any,
) -> None:
    """Write Prometheus rules with their tests, a Grafana dashboard, server settings and rollout manifests."""
    from evaltrace.monitors import Addresses, Scope, generate, outdated, write
    from evaltrace.release import manifests
    from evaltrace.report import generate_document, written_report

    generated = generate(contract, Addresses(**addresses), manifests(contract), Scope.parse(selectors))
    stale = outdated(generated.files, out)
    if not check:
        write(generated.files, out, replace=replace)
    if as_json:
        print_json(generate_document(generated, stale))
    elif check:
        say("\n".join(f"{out / name} is out of date." for name in stale) or f"{out} is up to date.")
    else:
        tell(written_report(generated, contract, out))
    ctx.exit(FAIL if check and stale else PASS)
