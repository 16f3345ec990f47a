"""A tool loop whose tools are on a real MCP server, traced on both sides."""

import contextlib
import os
import sys
from pathlib import Path

import mcp_shop
import pytest
import tool_loops
from anyio.from_thread import start_blocking_portal
from live_support import ABOVE, OPENINFERENCE, PATH, facts, instrumented, regraded, talk
from mcp import Client, StdioServerParameters
from mcp.shared import _otel
from opentelemetry import context

import evaltrace

EXPECTED = (PATH, ["fail", "fail", "pass"], None, 180)


@contextlib.contextmanager
def connected(server, provider, monkeypatch):
    """Gives a function that calls one of the server's tools."""
    monkeypatch.setattr(_otel, "_tracer", provider.get_tracer("mcp-python-sdk"))  # Its own is the global provider's.
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server, mode="legacy")) as client:

        async def call(outer, name, arguments):
            context.attach(outer)
            return await client.call_tool(name, arguments)

        yield lambda name, arguments: portal.call(call, context.get_current(), name, arguments)


def sides(app):
    return {span.kind for span in app.spans() if span.attributes.get("mcp.method.name") == "tools/call"}


@pytest.mark.parametrize("above", ABOVE)
@pytest.mark.parametrize("decorated", [False, True])
def test_each_call_is_one_step(app, monkeypatch, above, decorated):
    with (
        instrumented(app, OPENINFERENCE) as (url, provider),
        connected(mcp_shop.server(), provider, monkeypatch) as call,
    ):

        def run(name, arguments):
            tool = evaltrace.tool(lambda **given: call(name, given), name=name)
            (tool(**arguments) if decorated else call(name, arguments))
            return "done"  # The model is not told of the failure.

        for stream in (False, True):
            talk(above, provider, lambda stream=stream: tool_loops.chat(url, stream, run))
    assert [facts(one) for one in app.runs()] == [EXPECTED] * 2
    assert ([facts(one) for one in regraded(app)], len(sides(app))) == ([EXPECTED] * 2, 2)


def test_a_server_in_another_process(app, monkeypatch):
    environment = dict(os.environ, PYTHONPATH=str(Path(mcp_shop.__file__).parent))
    server = StdioServerParameters(command=sys.executable, args=[mcp_shop.__file__, app.receiver.url], env=environment)
    with instrumented(app, OPENINFERENCE) as (url, provider), connected(server, provider, monkeypatch) as call:
        for above in ABOVE:
            talk(above, provider, lambda: tool_loops.chat(url, False, lambda *asked: call(*asked).content[0].text))
    assert [facts(one) for one in app.runs()] == [EXPECTED] * 3
    assert ([facts(one) for one in regraded(app)], len(sides(app))) == ([EXPECTED] * 3, 2)


def test_a_decorated_tool_that_returns_the_servers_error_has_failed(app, monkeypatch):
    from opentelemetry.trace import NoOpTracerProvider

    app.configure()
    with connected(mcp_shop.server(), NoOpTracerProvider(), monkeypatch) as call:
        tool = evaltrace.tool(lambda topic: call("policy_lookup", {"topic": topic}), name="policy_lookup")
        talk("agent", None, lambda: tool("refund").is_error)
    assert app.path() == [("policy_lookup", "error")]
