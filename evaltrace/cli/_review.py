"""`evaltrace review`."""

from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import PASS, UNDECIDED, complain, contract_option, output_filter, print_json, say, share
from evaltrace.cli._runs import runs_in_context

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("review")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@contract_option()
@click.option(
    "--sample", type=share, metavar="SHARE", help="The share of decided runs to add.  [default: the contract's, or 5%]"
)
@click.option("--store", "store_path", metavar="PATH", help="The SQLite file.  [default: beside the contract]")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On loopback.  [default: the last one]")
@click.option("--reviewer", metavar="NAME", help="Who reviews. Without it, the page asks.")
@click.option("--no-serve", is_flag=True, help="Fill the queue and count it. Exits 3 while runs wait.")
@click.option("--json", "as_json", is_flag=True, help="As --no-serve, with one JSON document on stdout.")
def command(
    files: tuple[str, ...],
    contract: "Contract",
    sample: float | None,
    store_path: str | None,
    port: int,
    reviewer: str | None,
    no_serve: bool,
    as_json: bool,
) -> None:
    """Review runs in a local page.

    The runs in FILE... that a rule or the judge could not decide join the queue, with a stable sample of the rest.
    Without files, the queue is opened as it was left.
    """
    from evaltrace._review import Store, default_store, enqueue, progress, publish

    with Store(store_path or default_store(contract), contract.feature) as store:
        if files:
            runs, conversations = runs_in_context(files, contract)
            enqueue(store, runs, conversations, contract, output_filter(), sample=sample)
        publish(store, contract)
        queue = progress(store, contract, reviewer)
        if as_json:
            print_json(queue.to_json())
        else:
            say(str(queue))
        if not queue.runs:
            complain(f"Nothing needs review in {store.path}. Pass trace files, or raise --sample.")
        if no_serve or as_json or not queue.runs:
            raise SystemExit(UNDECIDED if queue.waiting or not queue.runs or (files and runs.problems) else PASS)

        from evaltrace._review import serve

        def announce(url: str) -> None:
            say(f"Open {url}\nPress Ctrl-C to stop.")

        serve(store, contract, output_filter(), port=port, reviewer=reviewer, on_ready=announce)
