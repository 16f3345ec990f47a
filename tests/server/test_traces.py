"""When a trace is released, on a clock that the test moves."""

import random
import tracemalloc

import pytest

from evaltrace import _names
from evaltrace._records import Log, Span
from evaltrace.contract import load
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.server._trace_buffer import Traces, Waits

LOCAL, REMOTE, UNSAID = 0x100, 0x300, 0
OPERATIONS = {"agent": "invoke_agent", "tool": "execute_tool"}


def span(kind, number, parent=0, flags=LOCAL, trace=1, **attributes):
    attributes |= {_names.OPERATION: OPERATIONS[kind]} if kind in OPERATIONS else {}
    parent_id = f"{parent:016x}" if parent else ""
    return Span(f"{trace:032x}", f"{number:016x}", parent_id, kind, 1, 2, attributes, flags=flags)


def released(traces, now, **options):
    pieces = list(traces.due(now, **options))
    for piece in pieces:
        traces.remember(piece)
    return [[*piece.spans.values(), *piece.logs] for piece in pieces]


@pytest.fixture
def traces():
    return Traces(Waits(6, 300), 1 << 20)


@pytest.mark.parametrize(
    ("records", "seconds"),
    [
        ([span("agent", 1), span("tool", 2, 1)], 6),
        ([span("http", 1, 9, REMOTE), span("agent", 2, 1)], 6),
        ([span("agent", 1, 9, **{_names.FORMAT: 1})], 6),
        ([span(_names.FEEDBACK, 1, 9)], 6),
        ([span("agent", 1, 9, UNSAID)], 30),
        ([span("agent", 1), span("tool", 3, 2)], 30),
        ([span("http", 1, 9, REMOTE)], 30),
        ([Log(trace_id="ab" * 16)], 30),
        ([span("tool", 2, 1)], 300),
        ([span("agent", 2, 1), span("tool", 3, 2)], 300),
        ([span("http", 2, 1, REMOTE), span("tool", 3, 2)], 300),
    ],
)
def test_the_wait_depends_on_how_finished_the_trace_looks(traces, records, seconds):
    traces.add(records, 1000)
    assert released(traces, 1000 + seconds - 0.1) == []
    assert released(traces, 1000 + seconds) == [records]
    assert (len(traces), traces.size) == (0, 0)


def test_any_order_and_any_repeats_give_each_trace_once_and_whole():
    made = [span("tool" if n > 1 else "agent", n, n - 1, trace=t) for t in range(1, 21) for n in range(1, 6)]
    for seed in range(10):
        traces, arriving = Traces(Waits(6, 300), 1 << 20), made * 2
        random.Random(seed).shuffle(arriving)
        repeats = sum(traces.add([one], index / 40) for index, one in enumerate(arriving))
        assert sorted(map(len, released(traces, 20))) == [5] * 20
        assert repeats == traces.add(made, 30) == 100
        assert released(traces, 9999) == []


def test_a_slow_run_is_not_cut_at_its_pauses(traces):
    for minute in range(10):
        traces.add([span("tool", minute + 2, 1)], minute * 60)
        assert released(traces, minute * 60 + 59) == []
    traces.add([span("agent", 1)], 600)
    assert list(map(len, released(traces, 606))) == [11]


def test_a_trace_that_never_goes_quiet_is_released_within_the_hour(traces):
    pieces = [traces.add([span("tool", n + 2, 1)], n * 5) or released(traces, n * 5) for n in range(730)]
    assert [len(piece[0]) for piece in pieces if piece] == [722]


def test_a_root_that_comes_after_its_steps_have_gone_cannot_pass(traces):
    traces.add([span("tool", 3, 2)], 0)
    assert released(traces, 300)
    traces.add([span("http", 2, 1), span("agent", 1, 9), span("agent", 4, 9), span("http", 9)], 301)
    runs = assemble(released(traces, 307)[0], load({"feature": "x"}))
    assert {int(run.span_id): run.completeness for run in runs} == {1: "incomplete", 4: "assumed"}


def test_a_step_that_comes_after_its_run_is_released_by_itself(traces):
    traces.add([span("agent", 1)], 0)
    assert released(traces, 6)
    traces.add([late := span("tool", 2, 1)], 50)
    assert released(traces, 56) == [[late]]


def test_log_records_outside_any_trace_do_not_wait(traces):
    traces.add(logs := [Log(body="a"), Log(body="a")], 0)
    assert released(traces, 0) == [logs]


def test_runs_that_never_end_do_not_cut_short_the_wait_of_others(traces):
    traces.add([span("tool", 2, 1, trace=trace, text="x" * 100_000) for trace in range(1, 11)], 0)
    assert released(traces, 10) == []
    traces.add([span("agent", 1, trace=99, text="x" * 100_000)], 11)
    assert [int(piece[0].trace_id, 16) for piece in released(traces, 11)] == [1]


def test_when_memory_is_short_finished_traces_go_first(traces):
    traces.add([span("tool", 2, 1, trace=1, text="x" * 400_000)], 0)
    traces.add([second := span("agent", 1, trace=2, text="x" * 400_000)], 1)
    traces.add([span("agent", 1, trace=3, nested={"text": ["x" * 400_000]})], 2)
    assert (traces.full, released(traces, 2), traces.full) == (True, [[second]], False)


def test_memory_is_bounded_with_runs_that_never_end(traces):
    tracemalloc.start()
    for trace in range(1, 6000):
        traces.add([span("tool", n, 1, trace=trace, text=f"{trace:500}") for n in (2, 3)], trace / 1000)
        released(traces, trace / 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * traces.max_bytes
