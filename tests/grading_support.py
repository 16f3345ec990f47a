"""Short ways to write traces, and to grade them."""

import itertools
import json
from pathlib import Path

from msgspec.structs import replace

from evaltrace._pipeline import Pipeline
from evaltrace._records import Event, Scope, Span
from evaltrace.contract import load
from evaltrace.exporters._json import encode_line
from evaltrace.grading import Grader
from evaltrace.ingest import read_runs
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.redaction import Filter

EPOCH = 1_750_000_000
_ids = itertools.count(1)


def at(seconds):
    return EPOCH * 10**9 + int(seconds * 10**9)


def span(name, attributes=None, *children, when=None, error=None, scope="app", events=(), **fields):
    """A span with its children. Without `when`, a child takes the second after its elder sibling."""
    attributes = {key.replace("__", "."): value for key, value in (attributes or {}).items()}
    if error:
        attributes |= {"error.type": error} if isinstance(error, str) else {}
        fields["status"] = 2
    fields |= {"attributes": attributes, "events": tuple(events), "scope": Scope(scope)}
    return Span("", "", "", name, 0, 0, **fields), when, children


def ours(**attributes):
    return {f"evaltrace.{key.replace('__', '.')}": value for key, value in attributes.items()}


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def tool(name, *children, args=None, result=None, call_id=None, attributes=None, **options):
    own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    for key, value in {"arguments": args, "result": result, "id": call_id}.items():
        if value is not None:
            own[f"gen_ai.tool.call.{key}"] = _text(value)
    own |= ours(**{key: options.pop(key) for key in ("status", "outcome", "schema_version") if key in options})
    return span(f"execute_tool {name}", own | (attributes or {}), *children, **options)


def step(name, *children, outcome=None, **options):
    return span(name, ours(step=name) | (ours(outcome=outcome) if outcome else {}), *children, **options)


def chat(*children, tokens=(50, 10), cost=None, **options):
    usage = dict(zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), tokens or (), strict=False))
    usage |= ours(cost_usd=cost) if cost is not None else {}
    return span("chat model", {"gen_ai.operation.name": "chat"} | usage, *children, **options)


def agent(*children, attributes=None, session=None, **options):
    own = {"gen_ai.operation.name": "invoke_agent"} | ({"gen_ai.conversation.id": session} if session else {})
    return span("invoke_agent support", own | (attributes or {}), *children, **options)


def approval(name, digest, seconds=0, consent="execute", expires=None, executor=None):
    attributes = ours(approval__tool=name, approval__consent=consent, arguments__digest=digest)
    attributes |= ours(approval__expires_ns=at(expires)) if expires is not None else {}
    return Event("evaltrace.approval", at(seconds), attributes | (ours(executor=executor) if executor else {}))


def trace(*tops, start=0):
    trace_id, spans = f"{next(_ids):032x}", []

    def place(node, parent_id, begin):
        blank, when, children = node
        span_id, begin = f"{next(_ids):016x}", when[0] if when else begin + 0.5
        end = begin
        for child in children:
            end = max(end, place(child, span_id, end))
        end = when[1] if when else end + 0.5
        spans.append(
            replace(blank, trace_id=trace_id, span_id=span_id, parent_id=parent_id, start_ns=at(begin), end_ns=at(end))
        )
        return end

    for top in tops:
        start = place(top, "", start)
    return spans


def contract_of(rule=None, **keys):
    return load({"feature": "test", "rubric": {"rule": rule} if rule else {}} | keys)


def runs_of(spans, **keys):
    return assemble(spans, contract_of(**keys))


def path(run):
    return [step.name if step.status == "ok" else f"{step.name}:{step.status}" for step in run.steps]


def write(spans, name="traces.jsonl"):
    Path(name).write_bytes(b"".join(encode_line([one]).rstrip() + b"\n" for one in spans))
    return name


def grade_file(files, contract):
    return list(Grader(contract).grade_all(read_runs(files, contract)))


def saved(spans, contract, content):
    """The trace as it is exported: annotated, graded, and then redacted."""
    pipeline = Pipeline(contract, Filter(contract.redaction.model_copy(update={"content": content})))
    return [span for evaluation in pipeline.evaluate_all([spans]) for span in pipeline.release(evaluation)]


def judge(rule, *children, keys=None, **root):
    """The verdict of one rule on one run. Saving the run, with content or without, must not change it."""
    contract, spans = contract_of(rule, **keys or {}), trace(agent(*children, **root))
    (live,) = Grader(contract).grade_all(assemble(spans, contract))
    for content in ("none", "redacted"):
        (again,) = grade_file(write(saved(spans, contract, content)), contract)
        assert again.rules["rule"].verdict == live.rules["rule"].verdict, f"changed under content: {content}"
    return live.rules["rule"]


def verdict(rule, *children, **options):
    return judge(rule, *children, **options).verdict
