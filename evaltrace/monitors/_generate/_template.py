"""Pieces of the Go templates that Prometheus expands in an alert's annotations."""

import json

NUMBER, PERCENT = "{{ $value | humanize }}", "{{ $value | humanizePercentage }}"
SHARE = "{{ .Value | humanizePercentage }}"  # Of the sample at hand.
_SLOT = "\0"  # No quoted text holds one.


def literal(text: str) -> str:
    """Text that Prometheus will not read as a template."""
    return text.replace("{{", '{{ "{{" }}')


def same(label: str) -> str:
    """A matcher for the value that `ask` is given for this label, or else for the alert's own."""
    return f"{label}={_SLOT}{label}{_SLOT}"


def variable(name: str) -> str:
    """A template variable's value, unquoted, in a query for `ask`."""
    return f"{_SLOT}${name}{_SLOT}"


def ask(expr: str, **values: str) -> str:
    """A pipeline that runs the query. `values` are template expressions."""
    pieces = expr.replace("%", "%%").split(_SLOT)
    labels = list(dict.fromkeys(pieces[1::2]))
    pieces[1::2] = [f"%[{labels.index(label) + 1}]{'s' if label[0] == '$' else 'q'}" for label in pieces[1::2]]
    arguments = "".join(f" {label if label[0] == '$' else values.get(label, f'$labels.{label}')}" for label in labels)
    return f"printf {json.dumps(''.join(pieces), ensure_ascii=False)}{arguments} | query"


def each(expr: str, words: str, **values: str) -> str:
    """Says `words` for each series that the query returns."""
    return f"{{{{ range {ask(expr, **values)} }}}}{words}{{{{ end }}}}"
