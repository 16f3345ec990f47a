"""`evaltrace cases`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evaltrace.cli._common import (
    FAIL,
    PASS,
    UNDECIDED,
    contract_option,
    json_option,
    output_filter,
    print_json,
    say,
    tell,
)

if TYPE_CHECKING:
    from evaltrace.contract import Contract

paths_argument = click.argument("paths", metavar="[CASES]...", nargs=-1)
ledger_option = click.option(
    "--ledger", metavar="FILE", help="The exposure ledger. Default: exposure.jsonl beside the contract."
)


class _ChecksByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["check", *args]
        return super().parse_args(ctx, args)


@click.group("cases", cls=_ChecksByDefault)
def command() -> None:
    """Check cases, and track which have been exposed.

    CASES are CSV, JSON lines or YAML files, or folders of them. They default to the contract's `evaluation_dataset`.
    """


@command.command()
@paths_argument
@contract_option(required=False)
@click.option("--prompt", "prompts", metavar="PATH", multiple=True, help="Search this for reserved questions.")
@ledger_option
@click.option("--dry-run", is_flag=True, help="Leave the ledger as it is.")
@json_option
def check(
    paths: tuple[str, ...],
    contract: "Contract | None",
    prompts: tuple[str, ...],
    ledger: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Audit the cases, and record in the ledger what has been seen.

    It fails when a reserved case is exposed, a case is kept too long, or one from production holds personal data.
    """
    from evaltrace.datasets import audit, open_dataset
    from evaltrace.report import audit_report

    found = audit(open_dataset(contract, paths, ledger=ledger, prompts=prompts))
    recorded = 0 if dry_run else found.dataset.ledger.append(found.unrecorded)
    if as_json:
        print_json(found.document() | {"recorded": recorded})
    else:
        tell(audit_report(found, recorded))
    click.get_current_context().exit({"pass": PASS, "fail": FAIL}.get(found.verdict, UNDECIDED))


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", required=True, help="How the question or its answer was used.")
@click.option("--cases", "paths", metavar="PATH", multiple=True, help="Default: the contract's cases.")
@contract_option(required=False)
@ledger_option
def expose(
    ids: tuple[str, ...], reason: str, paths: tuple[str, ...], contract: "Contract | None", ledger: str | None
) -> None:
    """Record that cases were used for tuning. It cannot be undone."""
    from evaltrace.datasets import expose_cases, open_dataset

    dataset = open_dataset(contract, paths, ledger=ledger)
    lost = expose_cases(dataset, ids, reason)
    say(f"Recorded in {dataset.ledger.path}.")
    if lost:
        say(f"No longer unseen: {', '.join(case.id for case in lost)}.")
        say("Set `split: development` and `stratum: regression` on each, and reserve a different question.")


@command.command()
@click.argument("run_id", metavar="RUN_OR_TRACE_ID")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@contract_option()
@click.option("--to", metavar="FILE", required=True, help="The JSON lines file to add the case to.")
@click.option("--consent", required=True, help="On what basis this conversation may be kept.")
@click.option("--purpose", required=True, help="What it may be used for.")
@click.option("--retention", metavar="YYYY-MM-DD", required=True, help="The last day on which it may be kept.")
@click.option("--id", help="The case's id.")
@click.option("--expected", help="The right answer or decision.")
@click.option("--rights", help="Who may use the case.")
@ledger_option
def add(run_id: str, files: tuple[str, ...], contract: "Contract", to: str, ledger: str | None, **fields: Any) -> None:
    """Turn a failed production run into a regression case."""
    from evaltrace.cli._runs import runs_in_context
    from evaltrace.datasets import add_case, find_conversation, open_ledger, regression_case

    runs, conversations = runs_in_context(files, contract)
    conversation = find_conversation(runs, run_id)
    case = regression_case(conversation, fields, output_filter(), conversations.memory(conversation[-1].run))
    add_case(case, Path(to), open_ledger(contract, ledger))
    say(f"Added {case.id} to {to}. The scan was clean, but it cannot see names or addresses: read the case.")


@command.command()
@paths_argument
@contract_option(required=False)
@click.option("--out", metavar="FILE", required=True, help="A new .csv or .jsonl file.")
def export(paths: tuple[str, ...], contract: "Contract | None", out: str) -> None:
    """Write the cases as CSV for a spreadsheet, or as JSON lines."""
    from evaltrace._text import plural
    from evaltrace.datasets import export_cases, open_dataset

    dataset = open_dataset(contract, paths)
    changed = export_cases(dataset, Path(out))
    say(f"Wrote {plural(len(dataset.cases), 'case')} to {out}.")
    if changed:
        say(f"The filter removed text from: {', '.join(changed)}.")
