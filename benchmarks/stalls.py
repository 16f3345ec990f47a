"""The longest that an app's event loop is held up, beside the stock OpenTelemetry SDK on the same model calls.

    python benchmarks/stalls.py [--rounds 5]

Ten conversations go on at once, with histories of about 100 KB and a model that takes 50 ms. A ticker that sleeps for
a millisecond notes its longest gap. gevent exports in batches to a loopback receiver. asyncio has a
SimpleSpanProcessor of the app's, whose exporter only encodes.
"""

import sys

if sys.argv[1:2] == ["gevent"]:
    from gevent import monkey

    monkey.patch_all()

import argparse
import asyncio
import gc
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from overhead import conversations, ours_graded, stock

CONVERSATIONS, MODEL_SECONDS = 10, 0.05
Chat = list[list[dict[str, Any]]]
_TURN = {"gen_ai.operation.name": "invoke_agent"}


class Encoding(SpanExporter):
    spans = 0

    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        encode_spans(spans).SerializeToString()
        self.spans += sum(span.instrumentation_scope.name == "app" for span in spans)
        return SpanExportResult.SUCCESS


def under_gevent(chats: list[Chat], flush: Callable[[], object]) -> float:
    import gevent

    tracer, gaps = trace.get_tracer("app"), [0.0]

    def talk(chat: Chat) -> None:
        for turn in chat:
            with tracer.start_as_current_span("invoke_agent", attributes=_TURN):
                for attributes in turn:
                    with tracer.start_as_current_span("chat", attributes=attributes):
                        gevent.sleep(MODEL_SECONDS)

    def tick() -> None:
        while True:
            began = time.perf_counter()
            gevent.sleep(0.001)
            gaps.append(time.perf_counter() - began)

    gevent.spawn(tick)
    gevent.joinall([gevent.spawn(talk, chat) for chat in chats], raise_error=True)
    longest = max(gaps)
    flush()
    return longest


async def under_asyncio(chats: list[Chat], flush: Callable[[], object]) -> float:
    tracer, longest = trace.get_tracer("app"), 0.0

    async def talk(chat: Chat) -> None:
        for turn in chat:
            with tracer.start_as_current_span("invoke_agent", attributes=_TURN):
                for attributes in turn:
                    with tracer.start_as_current_span("chat", attributes=attributes):
                        await asyncio.sleep(MODEL_SECONDS)

    talking = asyncio.gather(*map(talk, chats))
    while not talking.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - began)
    talking.result()
    flush()
    return longest


def measure(loop: str, contender: str, url: str) -> None:
    chats = [conversations("GenAI, 100 KB", salt)[0] for salt in range(CONVERSATIONS)]
    made = sum(len(turn) + 1 for chat in chats for turn in chat)
    if loop == "gevent":
        flush = (stock if contender == "stock" else ours_graded)(url)[2]
    else:
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(exporter := Encoding()))
        flush = provider.force_flush if contender == "stock" else ours_graded(None)[2]
    for attributes in conversations("GenAI, 13 KB", 0)[0][2]:  # What is loaded at first use is left out.
        with trace.get_tracer("first").start_as_current_span("invoke_agent", attributes=_TURN):
            trace.get_tracer("first").start_span("chat", attributes=attributes).end()
    flush()
    gc.freeze()  # A full collection of the load itself would be the longest stall on both sides.
    longest = under_gevent(chats, flush) if loop == "gevent" else asyncio.run(under_asyncio(chats, flush))
    print(longest, made, exporter.spans if loop == "asyncio" else 0)


def main() -> None:
    from evaltrace._verify._receiver import Receiver

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    for loop in ("gevent", "asyncio"):
        gaps: dict[str, list[float]] = {"stock": [], "evaltrace": []}
        for contender in [*gaps] * rounds:
            with Receiver() as receiver:
                command = [sys.executable, __file__, loop, contender, receiver.url]
                longest, made, exported = map(float, subprocess.check_output(command, text=True).split())
                exported += sum(one.scope.name == "app" for sent in receiver.payloads for one in sent.records())
            if exported != made:
                sys.exit(f"{contender} delivered {exported:.0f} of {made:.0f} spans under {loop}")
            gaps[contender].append(longest * 1000)
        base, own = map(statistics.median, gaps.values())
        print(f"{loop:8} stock {base:6.1f} ms   evaltrace {own:6.1f} ms   {own / base:.2f}x")


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:2] in (["gevent"], ["asyncio"]) else main()
