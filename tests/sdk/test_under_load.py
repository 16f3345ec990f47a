"""Many large runs at once, shared worker threads, and processes that end abruptly."""

import asyncio
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import threading
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import eventually

import evaltrace
from evaltrace._verify._receiver import Receiver
from evaltrace.sdk._collect import _tracker, _worker

RULES = {"rubric": {"looked": {"require": "peek"}, "no_wipe": {"never": "wipe"}}}


@evaltrace.tool
def peek(text=""):
    return text


@evaltrace.tool
def wipe():
    pass


def chat(history):
    reply = [{"role": "assistant", "parts": [{"type": "text", "content": "Noted."}], "finish_reason": "stop"}]
    given = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": history,
        "gen_ai.output.messages": json.dumps(reply),
    }
    trace.get_tracer("app").start_span("chat model", attributes=given).end()


@pytest.fixture
def little_memory(monkeypatch):
    for module in _tracker, _worker:
        monkeypatch.setattr(module, "MAX_BYTES", 8 << 20)


def test_large_runs_that_are_open_at_once_all_pass(app, little_memory):
    history = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Hello there. " * 15_000}]}])

    @evaltrace.agent
    async def talk():
        for _ in range(10):
            chat(history)
            await asyncio.sleep(0)
        peek()

    async def together():
        await asyncio.gather(*(talk() for _ in range(50)))

    app.configure(RULES | {"redaction": {"content": "none"}})
    asyncio.run(together())
    evaltrace.flush(60)
    assert [graded.verdict for graded in app.graded] == ["pass"] * 50


def test_a_run_that_is_cut_in_pieces_counts_once_and_its_breach_shows(app, monkeypatch):
    monkeypatch.setattr(_worker, "MAX_GROUP_SPANS", 5)
    app.configure(RULES)
    with evaltrace.capture():
        wipe()
        for _ in range(20):
            peek()
    assert app.metric("evaltrace_runs_total") == 1
    assert app.metric("evaltrace_runs_total", verdict="pass") == 0
    assert app.metric("evaltrace_rule_verdicts_total", rule="no_wipe", verdict="fail") == 1


def test_a_capture_hears_the_words_that_its_agent_was_given(app):
    app.configure()
    with evaltrace.capture():
        evaltrace.agent(lambda message: chat("[]") or "Noted.", name="shop")("Refund me")
    assert [(one.role, one.text) for one in app.runs()[0].run.messages] == [
        ("user", "Refund me"),
        ("assistant", "Noted."),
    ]


def through(kind):
    """Starts a worker, and gives the function that runs a job on it."""
    if kind is ThreadPool:
        return ThreadPool(1).apply
    jobs, done = kind(), threading.Semaphore(0)

    def work():
        while True:
            jobs.get()()
            done.release()

    threading.Thread(target=work, daemon=True).start()
    return lambda job: (jobs.put(job), done.acquire())


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue, ThreadPool])
def test_a_shared_worker_spends_no_approval_of_the_request_that_started_it(app, kind):
    paid = []
    pay = evaltrace.tool(lambda note: paid.append(note), name="settle")
    app.configure({"rubric": {"asked": {"approval": "settle", "enforce": True}}})

    def job():
        with contextlib.suppress(evaltrace.Denied):
            pay("for B")

    @evaltrace.agent
    def b():
        evaltrace.label(case="b")
        run_there(job)

    with evaltrace.capture(case="a"):
        run_there = through(kind)
        evaltrace.approve("settle", {"note": "for B"})
        request = threading.Thread(target=b)
        request.start()
        request.join()
    runs = {graded.run.case: graded for graded in app.runs()}
    assert paid == []
    assert runs["a"].run.steps == ()
    assert [step.status for step in runs["b"].run.steps] == ([] if kind is queue.SimpleQueue else ["denied"])
    assert runs["b"].verdict != "pass" or runs["b"].run.steps


def test_an_agents_loop_on_a_thread_of_its_own_stays_in_its_run(app):
    replies, said = iter([{"call": peek}, {"call": peek}, {}]), queue.Queue()

    def loop():
        while tool := next(replies).get("call"):
            said.put(tool())

    app.configure(RULES)
    with evaltrace.capture():
        (thread := threading.Thread(target=loop)).start()
        thread.join()
    assert [(graded.verdict, len(graded.run.steps)) for graded in app.runs()] == [("pass", 2)]


def start(code, receiver, *flags):
    Path("app.py").write_text(code)
    environment = os.environ | {"SEND_TO": receiver.url}
    return subprocess.Popen([sys.executable, *(flags or ["app.py"])], env=environment, stdout=-1, stderr=-1, text=True)


CELERY = """
import os, celery, evaltrace

folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
app = celery.Celery(broker="filesystem://", broker_transport_options=folders)
evaltrace.configure({"feature": "jobs"}, exporters=[os.environ["SEND_TO"]])
peek = evaltrace.tool(lambda: 1, name="peek")

@app.task(name="job")
@evaltrace.agent
def job():
    peek()

if __name__ == "__main__":
    os.makedirs("queue")
    for _ in range(8):
        job.delay()
    app.worker_main(["worker", "-c", "2", "--max-tasks-per-child", "2", "--without-mingle", "--without-gossip"])
"""


def test_celery_workers_that_retire_deliver_every_span():
    with Receiver() as receiver, start(CELERY, receiver) as worker:
        try:
            eventually(lambda: len(receiver.records()) == 16)
        finally:
            worker.terminate()
            worker.communicate(timeout=30)


BACKLOG = """
import os, time, evaltrace
from evaltrace.sdk import _exits, _state

_exits.EXIT_SECONDS = 0.2
evaltrace.configure({"feature": "f", "redaction": {"content": "redacted"}}, exporters=[os.environ["SEND_TO"]])
_state.runtime.engine.subscribe(lambda graded: time.sleep(0.01))
peek = evaltrace.tool(lambda text: text, name="peek")
for n in range(300):
    with evaltrace.capture():
        peek(f"{n} ada@example.com " * 500)
"""


def test_at_exit_each_span_is_delivered_or_said_to_be_lost():
    with Receiver() as receiver, start(BACKLOG, receiver) as process:
        _, said = process.communicate(timeout=60)
        assert process.returncode == 0
        lost = sum(map(int, re.findall(r"(?:spans|count|records)\W+(\d+)", said)))
        assert lost
        assert len(receiver.records()) + lost == 600, said


GEVENT = """
from gevent import monkey; monkey.patch_all()
import os, time, gevent, evaltrace
from evaltrace.sdk import _state

evaltrace.configure({"feature": "f"}, exporters=[])
order = []

def busy(graded):
    order.append("run")
    until = time.process_time() + 0.002
    while time.process_time() < until: pass

def tick():
    while True:
        gevent.sleep(0.001)
        order.append("tick")

_state.runtime.engine.subscribe(busy)
gevent.spawn(tick)
for _ in range(200):
    with evaltrace.capture(): pass
assert evaltrace.flush()
print(max(map(len, "".join(word[0] for word in order).split("t"))))
"""


def test_under_gevent_the_apps_greenlets_run_while_a_backlog_is_worked_off():
    with Receiver() as receiver, start(GEVENT, receiver) as process:
        runs_in_a_row, said = process.communicate(timeout=60)
        assert process.returncode == 0, said
        assert int(runs_in_a_row) <= 20


@pytest.mark.parametrize(
    ("size", "is_alone", "is_on_the_loop"), [(10, True, True), (100_000, True, False), (10, False, False)]
)
def test_a_simple_processor_is_fed_on_an_event_loop_only_if_it_holds_up_nothing(app, size, is_alone, is_on_the_loop):
    threads = set()

    class Exporter(InMemorySpanExporter):
        def export(self, spans):
            threads.add(threading.current_thread())
            return super().export(spans)

    @evaltrace.agent
    async def answer():
        peek("x" * size)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(Exporter()))
    app.configure(tracer_provider=provider)
    if not is_alone:
        provider.get_tracer("app").start_span("invoke_agent other")
    for _ in range(5):  # The pipeline's own thread may happen to be first.
        asyncio.run(answer())
        assert evaltrace.flush()
    assert (threading.current_thread() in threads) == is_on_the_loop


def test_a_contract_of_too_many_values_is_refused_before_it_is_parsed():
    Path("contract.yaml").write_text("feature: x\nrubric: [" + "1," * 450_000)  # The parser would miss the "]".
    with pytest.raises(evaltrace.ContractError, match="limit of 200,000 values"):
        evaltrace.configure("contract.yaml")
