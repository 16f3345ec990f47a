"""What commands share: exit codes, options, and output that passes through the filter."""

import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from rich.console import RenderableType

    from evaltrace.contract import Contract
    from evaltrace.redaction import Filter

PASS, FAIL, BAD_INPUT, UNDECIDED = 0, 1, 2, 3

_F = TypeVar("_F", bound=Callable[..., Any])
_FILTER = "evaltrace.filter"
# Trace text must not move the cursor, retitle the terminal or reverse the line.
_CONTROLS = dict.fromkeys(
    [
        *range(9),
        *range(11, 32),
        *range(127, 160),
        *range(0x202A, 0x202F),
        *range(0x2066, 0x206A),
        *range(0xD800, 0xE000),
    ],
    "\N{REPLACEMENT CHARACTER}",
)


def _load_contract(ctx: click.Context, _param: click.Parameter, path: str | None) -> "Contract | None":
    if path is None or ctx.resilient_parsing:
        return None
    from evaltrace import _diagnostics
    from evaltrace.contract import load
    from evaltrace.redaction import Filter

    contract = load(path)
    ctx.meta[_FILTER] = Filter(contract.redaction)
    _diagnostics.filter_with(ctx.meta[_FILTER].text)
    return contract


def _load_contracts(ctx: click.Context, param: click.Parameter, paths: tuple[str, ...]) -> "list[Contract]":
    contracts = list({one.feature: one for path in paths if (one := _load_contract(ctx, param, path))}.values())
    if contracts and len(contracts) < len(paths):
        complain("note: two contracts name the same feature, and the later one is used.")
    if len(contracts) > 1:
        from evaltrace import _diagnostics
        from evaltrace._pipeline import strictest
        from evaltrace.redaction import Filter

        ctx.meta[_FILTER] = Filter(strictest(contracts))
        _diagnostics.filter_with(ctx.meta[_FILTER].text)
    return contracts


contracts_option = click.option(
    "-c", "--contract", "contracts", metavar="CONTRACT", required=True, multiple=True, envvar="EVALTRACE_CONTRACT",
    type=click.Path(readable=False), callback=_load_contracts,
    help="The contract, a YAML file. Repeat it for several features; the first has the runs that name none.",
)  # fmt: skip


def contract_option(*, required: bool = True) -> Callable[[_F], _F]:
    """`-c`: gives the command a loaded Contract, and makes its policy the one that output passes through."""
    return click.option(
        "-c", "--contract", metavar="CONTRACT", required=required, envvar="EVALTRACE_CONTRACT",
        callback=_load_contract, help="The contract, a YAML file.",
    )  # fmt: skip


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")


def share(value: str) -> float:
    from pydantic import TypeAdapter

    from evaltrace.contract import Share

    try:
        return TypeAdapter[float](Share).validate_python(value)
    except ValueError:
        raise click.BadParameter("write a share such as 0.05 or 5%.") from None


def output_filter() -> "Filter":
    """The contract's filter, or the built-in detectors where there is no contract."""
    from evaltrace.redaction import Filter

    meta = click.get_current_context().meta
    if _FILTER not in meta:
        meta[_FILTER] = Filter()
    found: Filter = meta[_FILTER]
    return found


def printable(text: str) -> str:
    """Redacted, and safe for a terminal. Use it on each table cell: wrapping could cut a secret in two."""
    return output_filter().text(text).translate(_CONTROLS)


def say(text: str = "") -> None:
    click.echo(printable(text))


def complain(text: str) -> None:
    click.echo(printable(text), err=True)


def show(*renderables: "RenderableType") -> None:
    """Prints rich objects whose text has been through `printable`. Brackets in it are not markup."""
    from rich.console import Console
    from rich.text import Text

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    for renderable in renderables:
        console.print(renderable, soft_wrap=isinstance(renderable, str | Text))


def tell(report: "Iterable[RenderableType]") -> None:
    """Prints a report. Plain text is filtered here; a rich object's text must have been through `printable`."""
    for part in report:
        if isinstance(part, str):
            say(part)
        else:
            show(part)


def print_json(document: dict[str, Any]) -> None:
    click.echo(json.dumps(output_filter().document(document), indent=2, allow_nan=False))
