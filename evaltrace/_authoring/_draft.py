"""A first contract, drafted from recorded runs. Those runs pass it; a person decides which of them should."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from evaltrace._authoring._provenance import USER, Provenance
from evaltrace._content import MARKER
from evaltrace._errors import InputError
from evaltrace._text import plural
from evaltrace.contract import END, START
from evaltrace.grading import distances
from evaltrace.run import Edge, Graded

MAX_NODES, MAX_EDGES = 500, 5000
MAX_OUTCOMES = 20  # A step with more of them reports data, not a choice.
_MIN_SUPPORT = 3  # An order seen in fewer runs is chance.
_READS = re.compile(r"(?:^|[_. -])(?:get|list|search|find|lookup|read|fetch|query|retrieve)(?:$|[_. -])", re.IGNORECASE)


def _scalar(text: str) -> str:
    """YAML 1.1 words are quoted too, for the sake of other tools."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", text) and not re.fullmatch(
        r"(?i)true|false|null|yes|no|on|off|_.*", text
    ):
        return text
    escaped = (json.dumps(c, ensure_ascii=False)[1:-1] if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'


def _with_notes(rows: list[tuple[str, str]]) -> Iterator[str]:
    width = min(max((len(code) for code, _ in rows), default=0), 84)
    return (f"{code:<{width}}  # {note}" if note else code for code, note in rows)


class Draft:
    """Add runs that were graded under an empty contract. `clean` is the filter for names."""

    def __init__(self, clean: Callable[[str], str]) -> None:
        self._clean = clean
        self.runs = self._longest = 0
        self._agents: Counter[str] = Counter()
        self._calls: dict[str, Counter[str]] = {}  # By name, then status.
        self._tools: set[str] = set()
        self._versions: dict[str, set[str]] = {}
        self._edges: Counter[Edge] = Counter()
        self._provenance = Provenance()
        self._runs_with: Counter[str] = Counter()
        self._always_before: dict[str, set[str]] = {}

    @property
    def has_steps(self) -> bool:
        return bool(self._calls)

    def add(self, graded: Graded) -> None:
        run = graded.run
        self.runs += 1
        self._longest = max(self._longest, len(run.steps))
        if run.name in self._agents or len(self._agents) < MAX_NODES:
            self._agents[run.name] += 1
        for step in run.steps:
            self._calls.setdefault(step.name, Counter())[step.status] += 1
            self._tools.update([step.name] * (step.kind == "tool"))
            if step.schema_version:
                self._versions.setdefault(step.name, set()).add(step.schema_version)
        if run.completeness != "incomplete":  # A lost step makes its neighbours look adjacent.
            self._edges.update(graded.edges)
            self._note_order(graded)
            self._provenance.add(run)
        if len(self._calls) > MAX_NODES or len(self._edges) > 20 * MAX_EDGES:
            cause = f"these runs hold over {MAX_NODES} step names or {20 * MAX_EDGES:,} edges, too many for a graph."
            raise InputError(cause, "Draft from one feature's runs, and keep ids out of step names and outcomes.")

    def _note_order(self, graded: Graded) -> None:
        steps = graded.run.steps
        first = {step.name: step for step in reversed(steps) if step.ran}
        succeeded = {step.name: step for step in reversed(steps) if step.status == "ok"}
        self._runs_with.update(first.keys())
        for name, step in first.items():
            candidates = self._always_before.get(name, succeeded.keys())
            self._always_before[name] = {c for c in candidates if c in succeeded and succeeded[c].precedes(step)}

    def _usable(self, name: str) -> bool:
        """A name that holds a secret stays out, and so does one that YAML could not take as a key."""
        return name not in (START, END) and MARKER not in self._clean(name) and len(_scalar(name)) <= 1000

    def _edge_counts(self) -> Counter[tuple[str, str, str]]:
        outcomes: dict[str, set[str]] = {}
        for edge in self._edges:
            outcomes.setdefault(edge.source, set()).update(filter(None, [edge.outcome]))
        counts: Counter[tuple[str, str, str]] = Counter()
        for edge, count in self._edges.items():
            if (edge.source == START or self._usable(edge.source)) and (
                edge.target == END or self._usable(edge.target)
            ):
                labelled = edge.status == "ok" and edge.outcome and len(outcomes[edge.source]) <= MAX_OUTCOMES
                when = edge.outcome if labelled and edge.outcome and self._usable(edge.outcome) else edge.status
                counts[edge.source, edge.target, when] += count
        return counts

    def _node(self, name: str) -> tuple[str, str]:
        statuses = self._calls[name]
        note = ", ".join([plural(statuses.total(), "time"), *(f"{n:,} {s}" for s, n in statuses.items() if s != "ok")])
        if name in self._tools:
            note += "; tier: read?" if _READS.search(name) else "; tier?"
        versions = ", ".join(map(_scalar, filter(self._usable, sorted(self._versions.get(name, ()))[:MAX_OUTCOMES])))
        return f"    {_scalar(name)}: {{{f'schema_versions: [{versions}]' if versions else ''}}}", note

    def _orders(self, names: list[str]) -> Iterator[tuple[str, str]]:
        for name in names:
            earlier = [other for other in names if other in self._always_before.get(name, ())]
            if earlier and self._runs_with[name] >= _MIN_SUPPORT:
                # The one with most before it is the nearest, and implies the others.
                first = max(earlier, key=lambda other: len(self._always_before[other]))
                rule = f"{{before: {{first: {_scalar(first)}, then: {_scalar(name)}}}}}"
                yield (
                    f"  # {_scalar(f'order_of_{name}')}: {rule}",
                    f"held in all {self._runs_with[name]:,} runs with it",
                )

    def _sources(self, names: list[str]) -> Iterator[tuple[str, str]]:
        """For the tools that seem to have effects: where an id always came from, and what had always looked it up."""
        known, usable = self._provenance, {USER, *names}
        for (name, path), runs in sorted(known.runs.items()):
            if runs < _MIN_SUPPORT or name not in names or _READS.search(name) or not self._usable(path):
                continue
            note, tool = f"held in all {runs:,} runs with it", _scalar(name)
            if (sources := known.origins.get((name, path))) and sources <= usable:
                rule = f"{{origin: {{step: {tool}, args: {path}, from: [{', '.join(map(_scalar, sorted(sources)))}]}}}}"
                yield f"  # {_scalar(f'{name}_{path}_was_read')}: {rule}", note
            for first, part in sorted(one for one in known.needs[name, path] if one[0] in names)[:1]:
                need = f"{{node: {_scalar(first)}, where: {part}.{path} == call.args.{path}}}"
                rule = f"{{guard: {{step: {tool}, needs: {{seen: {need}}}}}}}"
                yield f"  # {_scalar(f'{name}_{path}_was_looked_up')}: {rule}", note

    def feature(self) -> str:
        name = next((name for name, _ in self._agents.most_common() if name != "transcript" and self._usable(name)), "")
        return re.sub(r"\W+", "_", name.removeprefix("invoke_agent ").lower()).strip("_")[:100] or "my_agent"

    def text(self, feature: str) -> str:
        edges = self._edge_counts()
        depth = distances(START, (edge[:2] for edge, _ in edges.most_common()))
        names = sorted(filter(self._usable, self._calls), key=lambda name: (depth.get(name, MAX_NODES), name))
        place = {name: index for index, name in enumerate([START, *names, END])}
        edge_rows = []
        for (source, target, when), count in sorted(
            edges.most_common(MAX_EDGES), key=lambda e: (place[e[0][0]], -e[1])
        ):
            condition = "" if when == "ok" else f", when: {_scalar(when)}"
            edge_rows.append(
                (f"    - {{from: {_scalar(source)}, to: {_scalar(target)}{condition}}}", plural(count, "time"))
            )
        rules = [("  known_steps: {declared: nodes, hard: true}", "")] * bool(names)
        rules += [("  known_paths: {declared: edges}", "")] * bool(edge_rows)
        rules += [
            (f"  bounded: {{budget: {{steps: {self._longest}}}}}", "the longest run"),
            ("  # no_blind_retry: {retry: {max: 1}}", ""),
            ("  # forbidden: {never: [a_tool_it_must_not_call], hard: true}", ""),
            *islice(self._orders(names), 20),
            *islice(self._sources(names), 40),
        ]
        left_out = len(self._calls) - len(names)
        lines = [
            f"# Drafted from {plural(self.runs, 'run')}. It allows whatever they did, right or wrong, so:",
            "#   1. delete the nodes and edges that must not happen, and add those that have not happened yet;",
            "#   2. give each tool a tier: read, propose, prepare or execute, which is the default;",
            "#   3. uncomment the rules that should hold, and run `evaltrace check`.",
            *[f"# Left out: {plural(left_out, 'step name')} that held a secret or cannot be a node."] * bool(left_out),
            "version: 1",
            f"feature: {_scalar(feature)}",
            "",
            "graph:",
            "  nodes:" if names else "  nodes: {}",
            *_with_notes([self._node(name) for name in names]),
            "  edges:",
            *_with_notes(edge_rows),
            "",
            "rubric:",
            *_with_notes(rules),
        ]
        return "\n".join(lines) + "\n"
