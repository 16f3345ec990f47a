"""`evaltrace run`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from evaltrace.cli._cases import ledger_option, paths_argument
from evaltrace.cli._common import (
    FAIL,
    PASS,
    UNDECIDED,
    complain,
    contract_option,
    json_option,
    print_json,
    printable,
    show,
)

if TYPE_CHECKING:
    from evaltrace.contract import Contract


def _components(_ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("write it as NAME=VALUE, such as model_name=small-1.")
    return {name.strip(): text.strip() for name, _, text in (value.partition("=") for value in values)}


def _seconds(_ctx: click.Context, _param: click.Parameter, value: float) -> float:
    if not 0 < value <= 86400:
        raise click.BadParameter("it must be above 0, and at most 86400.")
    return value


@contextlib.contextmanager
def _progress() -> Iterator[Any]:
    """A bar on a terminal. In a log, a line every ten seconds."""
    import time

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, said = Console(stderr=True), time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Running cases", total=None)

        def advance(done: int, total: int) -> None:
            nonlocal said
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - said > 10:
                said = time.monotonic()
                complain(f"{done} of {total} trials done")

        yield advance


@click.command("run")
@click.argument("agent")
@paths_argument
@contract_option()
@click.option("--out", metavar="DIR", required=True, help="The folder for the traces and the manifest.")
@click.option("--only", metavar="NAME", multiple=True, help="A case id, stratum, split, family, or slice=value.")
@click.option("--trials", type=click.IntRange(1, 1000), default=1, show_default=True, help="Attempts at each case.")
@click.option("--concurrency", type=click.IntRange(1, 256), default=4, show_default=True, help="Trials at a time.")
@click.option("--timeout", default=120.0, show_default=True, callback=_seconds, help="Seconds for each turn.")
@click.option("--score", "scores", metavar="MODULE:FUNCTION", multiple=True, help="A score of your own.")
@click.option("-k", type=click.IntRange(1), default=5, show_default=True, help="The k of recall@k.")
@click.option("--deny-effects", is_flag=True, help="Deny every wrapped tool above `read` that a case does not stub.")
@click.option("--variant", default="baseline", show_default=True, help="The label that the runs carry.")
@click.option("--bundle", metavar="NAME=VALUE", multiple=True, callback=_components, help="Set a bundle component.")
@ledger_option
@click.option("--resume", is_flag=True, help="Keep the finished trials in DIR, and run the rest.")
@click.option("--overwrite", is_flag=True, help="Replace the run in DIR.")
@json_option
def command(agent: str, paths: tuple[str, ...], contract: "Contract", as_json: bool, **options: Any) -> None:
    """Run cases through your agent.

    AGENT is module:function or file.py:function. It gets each case's input, and `context`, `history` and `session`
    if it has such parameters. CASES default to the contract's `evaluation_dataset`. `grade` and `gate` read DIR.
    """
    import msgspec

    from evaltrace._harness import FailureDetails, Plan, Settings, load_scores, run_cases, summary
    from evaltrace.datasets import open_dataset

    if options["resume"] and options["overwrite"]:
        raise click.UsageError("--resume and --overwrite exclude each other.")
    dataset = open_dataset(contract, paths, ledger=options["ledger"])
    details = FailureDetails(dataset.filter, printable)
    # What the agent prints must not end up in our JSON.
    with contextlib.redirect_stdout(sys.stderr), _progress() as advance:
        settings = Settings(
            scores=load_scores(contract, options["scores"]),
            timeout_seconds=options["timeout"],
            **{name: options[name] for name in ("trials", "concurrency", "k", "deny_effects")},
        )
        passed_on = {name: options[name] for name in ("out", "only", "variant", "bundle", "resume", "overwrite")}
        plan = Plan(contract=contract, agent=agent, dataset=dataset, settings=settings, **passed_on)
        manifest = run_cases(plan, details.add, advance)
    if as_json:
        print_json(msgspec.to_builtins(manifest))
    else:
        show(*summary(manifest, details, options["out"]))
    click.get_current_context().exit({"pass": PASS, "fail": FAIL}.get(manifest.verdict, UNDECIDED))
