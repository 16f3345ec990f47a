"""Each adapter on its real framework: of two refunds of 60 only one runs, and the model is told why."""

import asyncio
import json

import pytest

import evaltrace
from evaltrace.sdk import _spec

RUBRIC = {
    "cap": {"limit": {"step": "refund", "sum": "amount", "max": 100}, "enforce": True},
    "paid": {"guard": {"step": "refund", "needs": {"order": "lookup"}, "allow": "order.result.paid"}, "enforce": True},
}
CONTRACT = {
    "enforce": True,
    "graph": {"nodes": {"lookup": {"tier": "read"}, "refund": {"tier": "execute"}}},
    "rubric": RUBRIC,
}
TURNS = [
    [("lookup", {"order": "gone"})],
    [("refund", {"amount": 1})],
    [("lookup", {"order": "A"})],
    [("refund", {"amount": 60})] * 2,
]


@pytest.fixture
def tools():
    paid = []

    def lookup(order: str) -> str:
        """Finds an order."""
        if order == "gone":
            raise LookupError("no such order")
        return json.dumps({"paid": True})

    def refund(amount: int) -> str:
        """Pays back."""
        paid.append(amount)
        return "done"

    return lookup, refund, paid


def mcp(lookup, refund):
    from mcp import Client
    from mcp.server import MCPServer

    from evaltrace.adapters import guard_mcp

    server = MCPServer("shop")
    server.tool()(lookup)
    server.tool()(refund)
    client = guard_mcp(Client(server))

    async def run():
        async with client:
            return str([await asyncio.gather(*(client.call_tool(*call) for call in turn)) for turn in TURNS])

    return lambda: asyncio.run(run())


def pydantic_ai(lookup, refund):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from evaltrace.adapters import PydanticAiGuard

    replies = iter([*([ToolCallPart(*call) for call in turn] for turn in TURNS), [TextPart("Done")]])
    model = FunctionModel(lambda messages, info: ModelResponse(next(replies)))
    agent = Agent(model, name="shop", tools=[refund], capabilities=[Instrumentation(), PydanticAiGuard()])

    @agent.tool_plain(name="lookup")
    def retried(order: str) -> str:
        try:
            return lookup(order)
        except LookupError as error:
            raise ModelRetry(str(error)) from None

    return lambda: str(agent.run_sync("Refund me").all_messages())


def langchain_model():
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    calls = [
        [{"name": name, "args": args, "id": f"{t}.{n}"} for n, (name, args) in enumerate(turn)]
        for t, turn in enumerate(TURNS)
    ]
    return Scripted(messages=iter([*(AIMessage("", tool_calls=turn) for turn in calls), "Done"]))


def langchain(lookup, refund):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware

    from evaltrace.adapters import LangChainGuard

    agent = create_agent(
        langchain_model(), [lookup, refund], middleware=[ToolRetryMiddleware(max_retries=0), LangChainGuard()]
    )
    return lambda: str(asyncio.run(agent.ainvoke({"messages": [("user", "Refund me")]})))


def langgraph(lookup, refund):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from evaltrace.adapters import LangChainGuard

    model, graph = langchain_model(), StateGraph(MessagesState)
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node(
        "tools", ToolNode([lookup, refund], handle_tool_errors=True, wrap_tool_call=LangChainGuard().wrap_tool_call)
    )
    graph.add_edge(START, "agent").add_edge("tools", "agent").add_conditional_edges("agent", tools_condition)
    return lambda: str(graph.compile().invoke({"messages": [("user", "Refund me")]}))


def openai_agents(lookup, refund):
    import agents
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

    from evaltrace.adapters import guard_openai_agent

    agents.set_tracing_disabled(True)
    text = ResponseOutputText(type="output_text", text="Done", annotations=[])
    replies = [
        [
            ResponseFunctionToolCall(type="function_call", call_id=f"{t}.{n}", name=name, arguments=json.dumps(args))
            for n, (name, args) in enumerate(turn)
        ]
        for t, turn in enumerate(TURNS)
    ] + [[ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])]]

    class Scripted(agents.Model):
        async def get_response(self, *given, **options):
            return agents.ModelResponse(replies.pop(0), agents.Usage(), None)

        stream_response = None

    listed = [agents.function_tool(lookup), agents.function_tool(refund)]
    agent = guard_openai_agent(agents.Agent("shop", model=Scripted(), tools=listed))
    return lambda: str(asyncio.run(agents.Runner.run(agent, "Refund me")).to_input_list())


@pytest.mark.parametrize("framework", [mcp, pydantic_ai, langchain, langgraph, openai_agents])
def test_an_adapter_stops_the_call_and_tells_the_model(app, tools, monkeypatch, framework):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    *functions, paid = tools
    app.configure(CONTRACT)
    run = framework(*functions)
    with evaltrace.capture():
        told = run()
    assert paid == [60]
    assert "refund was not run: the rule cap forbids it" in told
    assert "the rule paid forbids it" in told
    path = app.path()
    assert path[:3] == [("lookup", "error"), ("refund", "denied"), ("lookup", "ok")]
    assert sorted(path[3:]) == [("refund", "denied"), ("refund", "ok")]
    assert (app.runs()[0].verdict, app.metric("evaltrace_unenforced_tools")) == ("pass", 0)


@pytest.mark.parametrize("is_the_same", [True, False])
def test_a_decorated_tool_of_its_name_neither_counts_twice_nor_disarms_a_guard(app, tools, is_the_same, monkeypatch):
    for known in _spec.tool_specs, _spec.wrapped_tools:
        monkeypatch.setitem(known, "refund", None)  # Put back afterwards.
    lookup, refund, paid = tools
    decorated = evaltrace.tool(refund)
    app.configure(CONTRACT)
    with evaltrace.capture():
        langchain(lookup, decorated if is_the_same else refund)()
    assert paid == [60]
    assert [name for name, _ in app.path()].count("refund") == 3
