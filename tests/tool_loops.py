"""Tool loops as people write them over a provider's own SDK."""

import json

from model_mock import QUESTION, SCHEMA, TOOLS, run_tool

CHAT_TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]


def _gathered(chunks):
    text, calls = "", {}
    for delta in (choice.delta for chunk in chunks for choice in chunk.choices):
        text += delta.content or ""
        for part in delta.tool_calls or ():
            empty = {"id": part.id, "type": "function", "function": {"name": part.function.name, "arguments": ""}}
            calls.setdefault(part.index, empty)["function"]["arguments"] += part.function.arguments
    return {"role": "assistant", "content": text or None, "tool_calls": list(calls.values())}


def chat_loop(create, stream, run=run_tool):
    messages = [{"role": "user", "content": QUESTION}]
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    while True:
        reply = create(model="gpt-4o-mini", messages=list(messages), tools=CHAT_TOOLS, **options)
        messages.append(said := _gathered(reply) if stream else reply.choices[0].message.model_dump(exclude_none=True))
        if not said.get("tool_calls"):
            return said["content"]
        for call in said["tool_calls"]:
            result = run(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _openai(url):
    import openai

    return openai.OpenAI(base_url=url, api_key="none", max_retries=0)


def chat(url, stream, run=run_tool):
    with _openai(url) as client:
        return chat_loop(client.chat.completions.create, stream, run)


def responses(url, stream, run=run_tool, stored=False):
    items, earlier = [{"role": "user", "content": QUESTION}], {}
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOLS]
    with _openai(url) as client:
        while True:
            reply = client.responses.create(model="gpt-4o-mini", input=items, tools=tools, stream=stream, **earlier)
            reply = list(reply)[-1].response if stream else reply
            if not (calls := [item for item in reply.output if item.type == "function_call"]):
                return reply.output_text
            items, earlier = ([], {"previous_response_id": reply.id}) if stored else (items + reply.output, {})
            for call in calls:
                result = run(call.name, json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


def stored_responses(url, stream, run=run_tool):
    return responses(url, stream, run, stored=True)


def messages(url, stream, run=run_tool):
    import anthropic

    said, tools = [{"role": "user", "content": QUESTION}], [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        while True:
            request = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": list(said), "tools": tools}
            if stream:
                with client.messages.stream(**request) as events:
                    reply = events.get_final_message()
            else:
                reply = client.messages.create(**request)
            if reply.stop_reason != "tool_use":
                return reply.content[0].text
            results = [(block.id, run(block.name, block.input)) for block in reply.content]
            # The flag alone shows the failure.
            blocks = [
                {"type": "tool_result", "tool_use_id": i, "content": r.removeprefix("Error"), "is_error": "Error" in r}
                for i, r in results
            ]
            said += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": blocks}]
