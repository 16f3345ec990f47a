"""Which spans of a trace belong to which run."""

import bisect
from collections.abc import Sequence

from msgspec import Struct

from evaltrace import _names as names
from evaltrace._dialects import Role, is_inner, role, span_status
from evaltrace._records import Span

_WORK = ("model", "tool", "retriever")
_SERVER, _CONSUMER = 2, 5
_REMOTE_PARENT = 0x300
_MAX_SEARCHED = 1000


class Tree(Struct):
    """A run's spans. Parents come before their children."""

    root: Span
    spans: list[Span]
    stray: bool = False  # No agent is above its steps.
    broken: bool = False  # The parent of some span is missing.


def _fullness(span: Span) -> tuple[int, int, int, int, int]:
    """Of two copies of a span, the one that says more is kept."""
    return span.end_ns, names.FORMAT in span.attributes, len(span.attributes), len(span.events), span.status


class Trace:
    __slots__ = ("children", "loose", "nodes", "roles", "spans", "tops")

    def __init__(self, listed: Sequence[Span], nodes: frozenset[str]) -> None:
        self.nodes = nodes
        self.loose: list[list[Span]] = []  # With no agent above them, each top first. `trees` fills it.
        spans = {span.span_id: span for span in listed}
        if len(spans) < len(listed):
            spans = {span.span_id: span for span in sorted(listed, key=_fullness)}
        roles: dict[str, Role] = {}
        children: dict[str, list[Span]] = {}
        tops: list[Span] = []
        for span_id, span in spans.items():
            roles[span_id], parent_id = role(span), span.parent_id
            if parent_id in children:
                children[parent_id].append(span)
            elif parent_id in spans:
                children[parent_id] = [span]
            else:
                tops.append(span)
        self.spans, self.roles, self.children, self.tops = spans, roles, children, tops

    def under(self, top: Span) -> list[Span]:
        found, children = [top], self.children
        for span in found:
            if span.span_id in children:
                found += children[span.span_id]
        return found

    def _break_loops(self, reached: set[str]) -> list[Span]:
        """Spans that are their own ancestors have no top. Cutting each loop gives them one."""
        tops = []
        for span_id in sorted(self.spans.keys() - reached):
            seen = set()
            while span_id not in reached and span_id not in seen:
                seen.add(span_id)
                span_id = self.spans[span_id].parent_id
            if span_id not in reached:
                top = self.spans[span_id]
                self.children[top.parent_id].remove(top)
                reached.update(span.span_id for span in self.under(top))
                tops.append(top)
        return tops

    def _is_root(self, span: Span) -> bool:
        kind = self.roles[span.span_id]
        if kind not in ("agent", "chain"):
            return False
        if span.parent_id and span.parent_id not in self.spans and is_inner(span):
            return False  # A node of a graph whose own span was lost.
        return kind == "agent" or any(self.roles[one.span_id] in _WORK for one in self.under(span))

    def _split(self, top: Span) -> tuple[list[Tree], list[Span]]:
        """The runs under a top span, and the spans that lie above or beside them."""
        trees, rest, queue = [], [], [top]
        for span in queue:
            if self._is_root(span):
                trees.append(Tree(span, self.under(span)))
            else:
                rest.append(span)
                queue += self.children.get(span.span_id, ())
        return trees, rest

    def _has_steps(self, spans: list[Span]) -> bool:
        roles = self.roles
        return any(
            roles[s.span_id] in ("tool", "step", "unread") or (s.name in self.nodes and roles[s.span_id] != "ignored")
            for s in spans
        )

    def trees(self) -> list[Tree]:
        if len(self.tops) == 1 and self._is_root(top := self.tops[0]):
            spans = self.under(top)
            if len(spans) == len(self.spans):
                return [] if names.JOINED in top.attributes else [Tree(top, spans)]
        reached = {span.span_id for top in self.tops for span in self.under(top)}
        tops = sorted(self.tops + self._break_loops(reached), key=lambda s: (s.start_ns, -s.end_ns, s.span_id))
        trees: list[Tree] = []
        rests = []
        for top in tops:
            found, rest = self._split(top)
            rests.append([] if names.JOINED in top.attributes else rest)
            found = [tree for tree in found if names.JOINED not in tree.root.attributes]
            trees += [tree for tree in found if not (tree.root is top and _rejoin(tree, trees))]
        trees = self._without_shells(self._place(trees, rests), tops)
        return sorted(trees, key=lambda tree: (tree.root.start_ns, tree.root.span_id))

    def _without_shells(self, trees: list[Tree], tops: list[Span]) -> list[Tree]:
        """An agent span with no work under it, while part of its trace hangs loose, has lost what it did.

        A gateway's span is one. If the loose part is a run, that run stands for both.
        """
        shells = [tree for tree in trees if self._is_empty(tree)]
        if not shells or len(tops) < 2:
            return trees
        top_of = {span.span_id: top for top in tops for span in self.under(top)}
        working = {top_of[tree.root.span_id].span_id for tree in trees if not self._is_empty(tree)}
        starts, dropped = [top.start_ns for top in tops], set()
        for shell in shells:
            root, own_parent = shell.root, top_of[shell.root.span_id].parent_id
            first = bisect.bisect_left(starts, root.start_ns)
            during = tops[first : min(bisect.bisect_right(starts, root.end_ns), first + _MAX_SEARCHED)]
            loose = [top for top in during if top.parent_id not in ("", own_parent)]
            shell.broken = shell.broken or bool(loose)
            if span_status(root) == "ok" and any(top.span_id in working for top in loose):
                dropped.add(root.span_id)
        return [tree for tree in trees if tree.root.span_id not in dropped]

    def _is_empty(self, tree: Tree) -> bool:
        if names.STEP_COUNT in tree.root.attributes or self._has_steps(tree.spans):
            return False
        return not any(self.roles[span.span_id] in (*_WORK, "approval") for span in tree.spans)

    def _place(self, trees: list[Tree], rests: list[list[Span]]) -> list[Tree]:
        """Puts the spans that have no agent above them into the runs they fell from, or into runs of their own."""
        strays: dict[bool, Tree] = {}
        for rest in filter(None, rests):
            top, has_steps = rest[0], self._has_steps(rest)
            lost = lost_parent(top)
            host = _host(top, trees) if lost else None
            if host and (has_steps or any(self.roles[span.span_id] in (*_WORK, "chain", "approval") for span in rest)):
                _adopt(host, rest)
                continue
            self.loose.append(list(rest))
            if has_steps and lost in strays:
                _adopt(strays[lost], rest)
                strays[lost].broken = lost
            elif has_steps:
                strays[lost] = Tree(top, rest, stray=True, broken=lost)
            else:
                # Consent is often recorded by the handler that then starts the agent.
                for span in (span for span in rest if self.roles[span.span_id] == "approval"):
                    if later := [tree for tree in trees if tree.root.end_ns >= span.end_ns]:
                        min(later, key=lambda tree: tree.root.start_ns).spans.append(span)
        return [*trees, *strays.values()]


def lost_parent(top: Span) -> bool:
    """A parent in another process is expected to be elsewhere."""
    return bool(top.parent_id) and top.kind not in (_SERVER, _CONSUMER) and top.flags & _REMOTE_PARENT != _REMOTE_PARENT


def _host(span: Span, trees: list[Tree]) -> Tree | None:
    for tree in reversed(trees[-_MAX_SEARCHED:]):
        # Spans that hang from the same absent parent are siblings.
        if tree.root.start_ns <= span.start_ns <= tree.root.end_ns and tree.root.parent_id != span.parent_id:
            return tree
    return None


def _adopt(host: Tree, spans: list[Span]) -> None:
    host.spans += spans
    host.broken = True


def _rejoin(tree: Tree, trees: list[Tree]) -> bool:
    """An inner agent whose parent was lost is no run of its own."""
    root = tree.root
    host = _host(root, trees) if lost_parent(root) else None
    if not host or host.root.scope.name != root.scope.name or root.end_ns > host.root.end_ns:
        return False
    if names.STEP_COUNT in root.attributes or host.root.resource.attributes != root.resource.attributes:
        return False
    _adopt(host, tree.spans)
    return True
