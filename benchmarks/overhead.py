"""CPU per exported model or tool call, as a ratio to the stock OpenTelemetry SDK and exporter with no redaction.

Each contender runs in a process of its own, and they take turns. The receiver is in this process, on loopback, and
every turn is checked for delivery and content. Logfire and Langfuse join in where they are installed.

    python benchmarks/overhead.py [--rounds 15] [--only evaltrace] [--profile WORKLOAD]
"""

import argparse
import base64
import functools
import gzip
import importlib.util
import itertools
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from opentelemetry import trace

DATA = Path(__file__).parents[2] / "shared/data/public"
Call = tuple[str, dict[str, Any], Any]
Wrap = Callable[[Callable[..., Any], str], Callable[..., Any]]
Contender = tuple[Wrap, Wrap, Callable[[], object]]  # Wraps a tool, wraps an agent, flushes.


def recorded_runs() -> list[list[Call]]:
    from evaltrace.contract import load
    from evaltrace.ingest._files import read_runs

    def parsed(text: str | None) -> Any:
        try:
            return json.loads(text or "{}")
        except ValueError:
            return text

    runs = read_runs(sorted(DATA.glob("tau*/*.gz")), load({"feature": "bench"}))
    calls = [[(step.name, parsed(step.arguments), parsed(step.result)) for step in run.steps] for run in runs]
    return [run for run in calls if run]


def workloads() -> dict[str, list[list[Call]]]:
    """The larger calls are filled with recorded results, so they hold emails and phone numbers as those do."""
    runs = recorded_runs()
    results = [result for run in runs for _, _, result in run if isinstance(result, dict | list)]
    draw = random.Random(0).choice

    def filled(size: int) -> list[Any]:
        """Drawn at random, and again until the size is within a tenth."""
        items: list[Any] = []
        total = 0
        while total < size * 0.9:
            items.append(item := draw(results))
            total += len(json.dumps(item))
        return items if total <= size * 1.1 else filled(size)

    def sized(runs: int, size_in: int, size_out: int) -> list[list[Call]]:
        return [[("search", {"context": filled(size_in)}, filled(size_out)) for _ in range(8)] for _ in range(runs)]

    return {"recorded": runs[::3], "1 KB in, 2 KB out": sized(100, 1000, 2000), "64 KB": sized(12, 1000, 68_000)}


@functools.cache
def chats() -> list[list[dict[str, Any]]]:
    found = []
    for file in sorted(DATA.glob("tau*/*airline*.gz"))[:1]:
        text = gzip.decompress(file.read_bytes())
        rows = json.loads(text) if text.lstrip()[:1] == b"[" else map(json.loads, text.splitlines())
        found += [row["traj"] for row in rows]
    return found


def genai(message: dict[str, Any]) -> dict[str, Any]:
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        parts = [{"type": "text", "content": message["content"]}] if message.get("content") else []
        parts += [
            {"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls") or ()
        ]
    return {"role": message["role"], "parts": parts + message.get("images", [])}


def flattened(prefix: str, messages: list[dict[str, Any]]) -> dict[str, str]:
    flat = {}
    for number, message in enumerate(messages):
        own = f"{prefix}.{number}.message"
        flat |= {f"{own}.{key}": message[key] for key in ("role", "content", "tool_call_id") if message.get(key)}
        for place, call in enumerate(message.get("tool_calls") or ()):
            flat[f"{own}.tool_calls.{place}.tool_call.id"] = call["id"]
            flat |= {f"{own}.tool_calls.{place}.tool_call.function.{k}": v for k, v in call["function"].items()}
    return flat


def model_attributes(form: str, history: list[dict[str, Any]], reply: dict[str, Any]) -> dict[str, Any]:
    if form == "OpenInference":
        sides = flattened("llm.input_messages", history) | flattened("llm.output_messages", [reply])
        return {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o", **sides}
    asked, answered = json.dumps(list(map(genai, history))), json.dumps([genai(reply)])
    known = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    return known | {"gen_ai.input.messages": asked, "gen_ai.output.messages": answered}


def conversations(load: str, salt: int) -> list[list[list[dict[str, Any]]]]:
    """The attributes of each model span, by conversation and turn. `salt` makes every message but the first new."""
    form, size = load.split(", ")
    recorded, made = chats()[:20], []
    if size == "100 KB":
        recorded = [[message for chat in chats()[20:30] for message in chat]]  # These ten come nearest on average.
    for number, chat in enumerate(recorded[: 2 if size == "screenshots" else None]):
        chat = [
            chat[0],
            *({**one, "content": one.get("content") and f"{one['content']} ({salt}/{number})"} for one in chat[1:]),
        ]
        if size == "screenshots":
            pixels = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.randbytes(750_000)).decode()
            chat = [
                chat[0],
                chat[1] | {"images": [{"type": "blob", "mime_type": "image/png", "content": pixels}]},
                *chat[2:12],
            ]
        turns: list[list[dict[str, Any]]] = []
        for place, message in enumerate(chat):
            if message["role"] == "user":
                turns.append([])
            elif message["role"] == "assistant":
                turns[-1].append(model_attributes(form, chat[:place], message))
        made.append([turn for turn in turns if turn])
    return made


def size_of(attributes: dict[str, Any]) -> int:
    return sum(len(key) + len(value) for key, value in attributes.items())


FLUSH_BYTES = 4 << 20
HISTORIES = ["GenAI, 13 KB", "GenAI, 100 KB", "OpenInference, 13 KB", "OpenInference, 100 KB", "GenAI, screenshots"]


def stock(url: str) -> Contender:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    trace.set_tracer_provider(provider)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces"), max_queue_size=100_000))
    tracer = provider.get_tracer("bench")

    def wrapping(operation: str) -> Wrap:
        def wrap(function: Callable[..., Any], name: str) -> Callable[..., Any]:
            def wrapper(**arguments: Any) -> Any:
                attributes = {
                    "gen_ai.operation.name": operation,
                    "gen_ai.tool.name": name,
                    "gen_ai.tool.call.arguments": json.dumps(arguments),
                }
                with tracer.start_as_current_span(f"{operation} {name}", attributes=attributes) as span:
                    result = function(**arguments)
                    span.set_attribute(
                        "gen_ai.tool.call.result", result if isinstance(result, str) else json.dumps(result)
                    )
                    return result

            return wrapper

        return wrap

    return wrapping("execute_tool"), wrapping("invoke_agent"), provider.force_flush


def ours(url: str | None, more: dict[str, Any] | None = None, **options: Any) -> Contender:
    import evaltrace

    redaction = {"content": options.pop("content", "redacted"), "literals": ["SYNTHETIC_CARD_SENTINEL"]}
    evaltrace.configure(
        {"feature": "bench", "redaction": redaction} | (more or {}), exporters=[url] if url else [], **options
    )
    return (
        (lambda f, name: evaltrace.tool(f, name=name)),
        (lambda f, name: evaltrace.agent(f, name=name)),
        evaltrace.flush,
    )


def ours_graded(url: str | None, content: str = "redacted") -> Contender:
    from evaltrace import _yaml

    airline = _yaml.load(DATA.parents[1] / "contracts/airline.yaml").data
    more = {"graph": airline["graph"], "rubric": airline["rubric"], "online_monitoring": ["drift", "override_rate"]}
    return ours(url, more, metrics_port=0, content=content)


def logfire(url: str) -> Contender:
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{url}/v1/traces"
    os.environ["OTEL_BSP_MAX_QUEUE_SIZE"] = "100000"
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)  # Scrubbing is on by default.

    def wrap(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        return logfire.instrument(name, record_return=True)(function)

    return wrap, wrap, logfire.force_flush


def langfuse(url: str) -> Contender:
    os.environ["OTEL_BSP_MAX_QUEUE_SIZE"] = "100000"
    from langfuse import Langfuse, observe

    secret = re.compile(r"SYNTHETIC_CARD_SENTINEL|\b[\w.+-]+@[\w-]+\.[\w.]+|\b\d{13,19}\b")

    def mask(*, data: Any, **_: Any) -> Any:
        if isinstance(data, dict):
            return {key: mask(data=item) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [mask(data=item) for item in data]
        return secret.sub("[masked]", data) if isinstance(data, str) else data

    client = Langfuse(public_key="bench", secret_key="bench", base_url=url, mask=mask, should_export_span=bool)

    def wrapping(kind: Any) -> Wrap:
        return lambda function, name: observe(name=name, as_type=kind)(function)

    return wrapping("tool"), wrapping("agent"), client.flush


CONTENDERS: dict[str, Callable[[str], Contender]] = {
    "stock": stock,
    "evaltrace": ours,
    "evaltrace, graded": ours_graded,
    "evaltrace, no content": lambda url: ours_graded(url, "none"),
    "logfire": logfire,
    "langfuse": langfuse,
}


def player(contender: Contender, loads: dict[str, list[list[Call]]]) -> Callable[[str], tuple[float, float]]:
    wrap_tool, wrap_agent, flush = contender
    state: dict[str, Any] = {}
    numbers = itertools.count()

    def tool(**_arguments: Any) -> Any:
        return state["result"]

    def agent(message: str) -> str:
        for name, arguments, result in state["run"]:
            state["result"] = result
            # A new number each time, so that no cache has seen these arguments.
            tools[name](**arguments, request=f"request-{next(numbers)}")
        return "done"

    tools = {name: wrap_tool(tool, name) for load in loads.values() for run in load for name, _, _ in run}
    answer = wrap_agent(agent, "agent")

    tracer = trace.get_tracer("instrumentation.openai")

    def converse(message: str) -> str:
        for attributes in state["turn"]:
            tracer.start_span("chat gpt-4o", attributes=attributes).end()
        return "done"

    reply = wrap_agent(converse, "agent")

    def play(load: str) -> tuple[float, float]:
        # Made ahead, so that the app's own work on its messages does not flatter the ratio.
        turns = [turn for chat in conversations(load, next(numbers)) for turn in chat] if load in HISTORIES else []
        sizes = itertools.accumulate((sum(map(size_of, turn)) for turn in turns), initial=0)
        fulls = [before // FLUSH_BYTES < after // FLUSH_BYTES for before, after in itertools.pairwise(sizes)]
        process, thread = time.process_time(), time.thread_time()
        for state["turn"], is_full in zip(turns, fulls, strict=True):
            reply(message="hello")
            if is_full:
                thread -= time.thread_time()  # The stock SDK flushes on its caller's thread.
                flush()  # A real model takes seconds to answer, so spans do not pile up.
                thread += time.thread_time()
        for state["run"] in loads.get(load, ()):
            answer(message="hello")
        thread = time.thread_time() - thread
        flush()
        return thread, time.process_time() - process

    return play


def serve_turns(name: str, url: str, loads: dict[str, list[list[Call]]], pipe: Connection) -> None:
    os.environ["OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"] = "20000"  # A flattened history has far more than the usual 128.
    play = player(CONTENDERS[name](url), loads)
    while load := pipe.recv():
        pipe.send(play(load))


def delivered(receiver: Any) -> tuple[int, int]:
    """How many spans arrived, and how many calls with their content."""
    payloads = [payload for payload in receiver.payloads if payload.path.endswith("/v1/traces")]
    receiver.payloads.clear()
    spans = [span for payload in payloads for span in payload.records()]
    spans = [span for span in spans if span.scope.name != "evaltrace.inferred"]
    is_call = re.compile(r"request-\d|\(\d+/\d+\)").search
    return len(spans), sum(
        any(is_call(str(value)) for value in span.attributes.values()) for span in spans if span.parent_id
    )


def compare(names: list[str], loads: dict[str, list[list[Call]]], rounds: int, only: str) -> None:
    from evaltrace._verify._receiver import Receiver

    context = multiprocessing.get_context("spawn")
    with Receiver() as receiver:
        pipes = {}
        for name in names:
            pipes[name], theirs = context.Pipe()
            context.Process(target=serve_turns, args=(name, receiver.url, loads, theirs)).start()
        try:
            for load in (one for one in (*HISTORIES, *loads) if only in one):
                runs = loads.get(load) or [turn for chat in conversations(load, 0) for turn in chat]
                calls = sum(map(len, runs))
                times: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
                for name in names * (rounds + 1):
                    pipes[name].send(load)
                    times[name].append(pipes[name].recv())
                    if (arrived := delivered(receiver)) != (calls + len(runs), calls * ("no content" not in name)):
                        sys.exit(f"{name} delivered {arrived} (spans, with content) of {calls + len(runs), calls}")
                print(f"\n{load}: {calls:,} calls a turn{'':6}caller's thread{'':12}all CPU")
                for name in names:
                    print(
                        f"  {name:<22}" + "".join(figure(times[name], times["stock"], part, calls) for part in (0, 1))
                    )
        finally:
            for pipe in pipes.values():
                pipe.send(None)


def figure(own: list[tuple[float, float]], base: list[tuple[float, float]], part: int, calls: int) -> str:
    pairs = list(zip(own, base, strict=True))[1:]  # The first turn warms up.
    microseconds = statistics.median(a[part] for a, _ in pairs) / calls * 1e6
    return f"{microseconds:>12,.1f} µs {statistics.median(a[part] / b[part] for a, b in pairs):>6.2f}x"


def idle_costs(rounds: int) -> None:
    import evaltrace

    def bare(a: int, b: int = 0) -> int:
        return a

    def best(function: Callable[..., Any]) -> float:
        return min(timeit.repeat(lambda: function(1, b=2), number=100_000, repeat=9, timer=time.process_time)) * 10

    print(f"\nA decorated call before configure(): {best(evaltrace.tool(bare)) - best(bare):.2f} µs extra")

    def cpu(*arguments: str) -> float:
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        usage = os.wait4(process.pid, 0)[2]
        process.wait()
        return usage.ru_utime + usage.ru_stime

    base = ("-c", "import opentelemetry.sdk.trace, opentelemetry.exporter.otlp.proto.http.trace_exporter")
    starts = {
        "import evaltrace": ("-c", "import evaltrace"),
        "evaltrace --help": ("-m", "evaltrace", "--help"),
        "import and configure()": ("-c", "import evaltrace; evaltrace.configure({'feature': 'f'}, exporters=[])"),
    }
    for label, arguments in starts.items():
        ratio = statistics.median(cpu(*arguments) / cpu(*base) for _ in range(rounds))
        print(f"{label}: {ratio:.2f}x importing the stock SDK and exporter")


def profile(load: str, loads: dict[str, list[list[Call]]], content: str) -> None:
    """Where the pipeline's thread spends its time."""
    import cProfile
    import pstats

    from evaltrace._verify._receiver import Receiver
    from evaltrace.sdk import _state
    from evaltrace.sdk._collect import _worker

    profiler, drain = cProfile.Profile(time.thread_time), _worker.Worker.drain
    with Receiver() as receiver:
        play = player(ours_graded(receiver.url, content), loads)
        play(load)
        assert _state.runtime
        _worker.Worker.drain = lambda self: profiler.runcall(drain, self)  # type: ignore[method-assign]
        for _ in range(5):
            play(load)
    pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--only", help="Compare only the contenders whose name starts with this.")
    parser.add_argument("--load", default="", help="Play only the loads whose name holds this.")
    parser.add_argument("--content", default="redacted", help="For --profile.")
    parser.add_argument("--profile", metavar="WORKLOAD", help='Profile one workload, such as "64 KB".')
    options = parser.parse_args()
    if not DATA.is_dir():
        sys.exit("Skipped: this needs the recorded data in ../shared/data/public.")
    if options.profile:
        profile(options.profile, workloads(), options.content)
        return
    names = [name for name in CONTENDERS if name == "stock" or name.startswith(options.only or "")]
    compare(
        [n for n in names if n not in ("logfire", "langfuse") or importlib.util.find_spec(n)],
        workloads(),
        options.rounds,
        options.load,
    )
    if not options.only:
        idle_costs(options.rounds)


if __name__ == "__main__":
    main()
