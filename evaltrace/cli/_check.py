"""`evaltrace check`."""

import json
import sys
from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import contract_option, json_option, print_json, printable, show
from evaltrace.cli._runs import EXIT_CODES

if TYPE_CHECKING:
    from evaltrace.contract import Contract


def _print_schema(ctx: click.Context, _param: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        from evaltrace.report import editor_schema

        click.echo(json.dumps(editor_schema(), indent=2))
        ctx.exit()


@click.command("check")
@contract_option()
@json_option
@click.option("--strict", is_flag=True, help="Also fail on a warning, or if the declared authority is not earned.")
@click.option(
    "--schema", is_flag=True, is_eager=True, expose_value=False, callback=_print_schema,
    help="Print the JSON Schema of contracts, for editors, and exit.",
)  # fmt: skip
def command(contract: "Contract", as_json: bool, strict: bool) -> None:
    """Find the flaws in a contract, show how its thresholds were read, and say which authority it earns.

    Exits 1 if there is an error, such as an unreachable node or a rule that cannot fire, and 2 if it does not load.
    """
    from evaltrace.report import check, check_report

    result = check(contract, strict=strict)
    if as_json:
        print_json(result.to_json())
    else:
        show(*check_report(result, printable))
    sys.exit(EXIT_CODES[result.verdict])
