"""Records the samples in this folder against the scripted model: python record.py NAME

Install the stack and its instrumentor first; docs/frameworks.md gives the versions. Each sample holds two runs of
model_mock.SCRIPT, a plain one and a streamed one.
"""

import asyncio
import gzip
import importlib
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent.parent))
os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True", "HAYSTACK_TELEMETRY_ENABLED": "False", "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1", "LANGSMITH_TRACING": "false", "TRACELOOP_TELEMETRY": "false",
    "AZURE_TELEMETRY_DISABLED": "true", "AWS_EC2_METADATA_DISABLED": "true", "OPENAI_API_KEY": "none",
    "HAYSTACK_CONTENT_TRACING_ENABLED": "true", "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content",
    "SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE": "true",
}  # fmt: skip

import tool_loops  # noqa: E402
from model_mock import ANSWER, QUESTION, SCHEMA, SCRIPT, TOOLS, run_tool, scripted  # noqa: E402
from msgspec.structs import replace  # noqa: E402
from opentelemetry import trace  # noqa: E402
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter  # noqa: E402
from opentelemetry.sdk.trace import TracerProvider  # noqa: E402
from opentelemetry.sdk.trace.export import BatchSpanProcessor  # noqa: E402

from evaltrace._verify._receiver import Receiver  # noqa: E402
from evaltrace.exporters._json import encode_line  # noqa: E402


def litellm(url, stream):
    import litellm

    litellm.telemetry = False
    tool_loops.chat_loop(lambda **request: litellm.completion(api_base=url, **request), stream)


def google_genai(url, stream, automatic=False):
    from google import genai

    declared = [{"function_declarations": [{"name": name, "description": name} for name in TOOLS]}]
    client = genai.Client(api_key="none", http_options={"base_url": url})
    chat = client.chats.create(model="gemini-2.5-flash", config={"tools": [*TOOLS.values()] if automatic else declared})
    message = QUESTION
    while message:
        replies = list(chat.send_message_stream(message)) if stream else [chat.send_message(message)]
        results = [(call.name, run_tool(call.name, call.args)) for call in replies[-1].function_calls or ()]
        message = [
            genai.types.Part.from_function_response(
                name=name, response={"error" if "Error" in text else "result": text}
            )
            for name, text in results
        ]


def google_genai_automatic(url, stream):
    google_genai(url, stream, automatic=True)


def smolagents(url, stream):
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    model, tools = OpenAIServerModel("gpt-4o-mini", api_base=url), [tool(one) for one in TOOLS.values()]
    ToolCallingAgent(tools, model, name="shop", stream_outputs=stream, verbosity_level=-1).run(QUESTION)


def openai_agents(url, stream):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIResponsesModel("gpt-4o-mini", AsyncOpenAI(base_url=url))
    *lookups, refund = map(function_tool, TOOLS.values())
    triage = Agent("triage", model=model, tools=lookups, handoffs=[Agent("billing", model=model, tools=[refund])])

    async def run():
        if not stream:
            return await Runner.run(triage, QUESTION)
        return [event async for event in Runner.run_streamed(triage, QUESTION).stream_events()]

    asyncio.run(run())


def langchain(url, stream):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_openai import ChatOpenAI

    model, lenient = ChatOpenAI(model="gpt-4o-mini", base_url=url), ToolRetryMiddleware(max_retries=0)
    agent = create_agent(model, [*TOOLS.values()], name="shop", middleware=[lenient])
    list(agent.stream({"messages": [("user", QUESTION)]}, stream_mode="messages" if stream else "values"))


def haystack(url, stream):
    from haystack import Pipeline
    from haystack.components.agents import Agent
    from haystack.components.generators.chat import OpenAIChatGenerator
    from haystack.dataclasses import ChatMessage
    from haystack.tools import create_tool_from_function

    model = OpenAIChatGenerator(model="gpt-4o-mini", api_base_url=url)
    agent = Agent(chat_generator=model, tools=[create_tool_from_function(one) for one in TOOLS.values()])
    (pipeline := Pipeline()).add_component("shop", agent)
    callback = (lambda _chunk: None) if stream else None
    pipeline.run({"shop": {"messages": [ChatMessage.from_user(QUESTION)], "streaming_callback": callback}})


def haystack_own(url, stream):
    from haystack import tracing
    from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer

    tracing.enable_tracing(OpenTelemetryTracer(trace.get_tracer("shop")))
    haystack(url, stream)


def semantic_kernel(url, stream):
    from openai import AsyncOpenAI
    from semantic_kernel import Kernel
    from semantic_kernel.agents import ChatCompletionAgent
    from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
    from semantic_kernel.functions import kernel_function

    kernel, model = Kernel(), OpenAIChatCompletion("gpt-4o-mini", async_client=AsyncOpenAI(base_url=url))
    kernel.add_functions("store", [kernel_function(one) for one in TOOLS.values()])
    agent = ChatCompletionAgent(service=model, kernel=kernel, name="shop")

    async def run():
        return [part async for part in (agent.invoke_stream if stream else agent.invoke)(QUESTION)]

    asyncio.run(run())


def bedrock(url, stream):
    import json

    import boto3

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    tools = {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in TOOLS]}
    said = [{"role": "user", "content": [{"text": QUESTION}]}]
    while True:
        request = {"modelId": "amazon.nova-lite-v1:0", "messages": list(said), "toolConfig": tools}
        if stream:
            uses = []
            for event in client.converse_stream(**request)["stream"]:
                if start := event.get("contentBlockStart"):
                    uses.append(dict(start["start"]["toolUse"]))
                elif use := event.get("contentBlockDelta", {}).get("delta", {}).get("toolUse"):
                    uses[-1]["input"] = json.loads(use["input"])
        else:
            blocks = client.converse(**request)["output"]["message"]["content"]
            uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        if not uses:
            return
        results = [
            {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": run_tool(use["name"], use["input"])}]}}
            for use in uses
        ]
        said.append({"role": "assistant", "content": [{"toolUse": use} for use in uses]})
        said.append({"role": "user", "content": results})


def vercel(url, stream):
    environment = os.environ | {"MODEL_URL": url, "STREAM": "yes" if stream else ""}
    script = (HERE / "vercel.mjs").read_bytes()
    subprocess.run(["node", "--input-type=module"], input=script, env=environment, check=True)


INSTRUMENTORS = {
    litellm: "openinference.instrumentation.litellm:LiteLLMInstrumentor",
    google_genai: "openinference.instrumentation.google_genai:GoogleGenAIInstrumentor",
    google_genai_automatic: "openinference.instrumentation.google_genai:GoogleGenAIInstrumentor",
    smolagents: "openinference.instrumentation.smolagents:SmolagentsInstrumentor",
    # It replaces the framework's own exporter.
    openai_agents: "openinference.instrumentation.openai_agents:OpenAIAgentsInstrumentor",
    langchain: "openinference.instrumentation.langchain:LangChainInstrumentor",
    haystack: "openinference.instrumentation.haystack:HaystackInstrumentor",
    bedrock: "openinference.instrumentation.bedrock:BedrockInstrumentor",
    haystack_own: None,
    semantic_kernel: None,
    vercel: None,
}
STACKS = {stack.__name__: (stack, instrumentor) for stack, instrumentor in INSTRUMENTORS.items()} | {
    f"openllmetry_{loop.__name__}": (loop, "opentelemetry.instrumentation.openai:OpenAIInstrumentor")
    for loop in (tool_loops.chat, tool_loops.responses)
}
STACKS["anthropic_own"] = (tool_loops.messages, None)
SCRIPTS = {
    "smolagents": [*SCRIPT[:2], [("final_answer", {"answer": ANSWER})]],
    "openai_agents": [SCRIPT[0], [("transfer_to_billing", {})], *SCRIPT[1:]],
    "semantic_kernel": [*([(f"store-{name}", given) for name, given in turn] for turn in SCRIPT[:2]), ANSWER],
}


def without_paths(span):
    events = [replace(e, attributes={k: v for k, v in e.attributes.items() if "stack" not in k}) for e in span.events]
    return replace(span, events=tuple(events), status_message=span.status_message.partition("Traceback")[0])


def record(name):
    stack, instrumentor = STACKS[name]
    trace.set_tracer_provider(provider := TracerProvider())
    with Receiver() as receiver, scripted(SCRIPTS.get(name, SCRIPT)) as url:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{receiver.url}/v1/traces")))
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url  # For a stack in a process of its own.
        if instrumentor:
            module, _, kind = instrumentor.partition(":")
            getattr(importlib.import_module(module), kind)().instrument()
        stack(url, False)
        stack(url, True)
        provider.shutdown()
        line = encode_line([without_paths(span) for span in receiver.records()])
    assert not any(place.encode() in line for place in (sys.prefix, str(HERE.parent.parent)))
    (HERE / f"{name}.jsonl.gz").write_bytes(gzip.compress(line, mtime=0))


if __name__ == "__main__":
    record(sys.argv[1])
