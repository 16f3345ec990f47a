"""One made-up run, as each tool would have written it: look fails, look succeeds, pay succeeds."""

import json

ASK, DONE = "Refund the purple teapot.", "Done with the teapot."
CALLS = [
    ("look", {"id": 6}, "timed out", True),
    ("look", {"id": 7}, "found", False),
    ("pay", {"for": "teapot"}, "paid", False),
]
NUMBERED = [(f"c{n}", *call) for n, call in enumerate(CALLS)]
USER, REPLY = {"role": "user", "content": ASK}, {"role": "assistant", "content": DONE}
TRACE = "ab" * 16


def lines(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def told(result, failed):
    return f"Error: {result}" if failed else result


def item_pairs():
    for i, name, args, result, failed in NUMBERED:
        call = {"type": "function_call", "call_id": i, "name": name, "arguments": json.dumps(args)}
        yield call, {"type": "function_call_output", "call_id": i, "output": told(result, failed)}


ITEMS = [item for pair in item_pairs() for item in pair]
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}


def responses_log(*, stored):
    asked, previous = [USER], None
    for n, (call, result) in enumerate([*item_pairs(), (SAID, None)]):
        usage = {"input_tokens": 25, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 10}}
        response = {"id": f"resp_{n}", "object": "response", "model": "gpt-4o", "output": [call], "usage": usage}
        yield {"request": {"model": "gpt-4o", "input": asked, "previous_response_id": previous}, "response": response}
        asked, previous = ([result], f"resp_{n}") if stored else ([*asked, call, result], None)


def gemini():
    contents = [{"parts": [{"text": ASK}]}]
    for name, args, result, failed in CALLS:
        answer = {"name": name, "response": {"error" if failed else "output": result}}
        contents += [{"role": "model", "parts": [{"functionCall": {"name": name, "args": args}}]}]
        contents += [{"role": "user", "parts": [{"functionResponse": answer}]}]
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 15,
    }
    said = {"parts": [{"text": "Hm.", "thought": True}, {"text": DONE}]}
    return {"contents": contents, "response": {"candidates": [{"content": said}], "usageMetadata": usage}}


def claude_code():
    def line(role, content, **more):
        return {"type": role, "sessionId": "s", "message": {"role": role, "content": content, **more}}

    usage = {"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 5}
    yield {"type": "file-history-snapshot", "snapshot": {}}
    yield line("user", "A reminder.") | {"isMeta": True}
    yield line("user", ASK)
    for i, name, args, result, failed in NUMBERED:
        yield line("assistant", [{"type": "thinking", "thinking": "Hm."}], id=i, usage=usage)
        yield line("assistant", [{"type": "tool_use", "id": i, "name": name, "input": args}], id=i, usage=usage)
        yield line("user", [{"type": "tool_result", "tool_use_id": i, "content": result, "is_error": failed}])
    yield line("assistant", [{"type": "text", "text": DONE}], id="last", usage=usage)


def codex():
    yield {"type": "session_meta", "payload": {"id": "s"}}
    yield {"type": "turn_context", "payload": {"model": "gpt-5"}}
    for item in [{"role": "user", "content": "<environment_context>"}, USER, *ITEMS, SAID]:
        yield {"type": "response_item", "payload": item}
    usage = {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 20, "total_tokens": 120}
    info = {"total_token_usage": usage, "last_token_usage": usage}
    yield from [{"type": "event_msg", "payload": {"type": "token_count", "info": info}}] * 2


def codex_exec():
    yield {"type": "thread.started", "thread_id": "t"}
    for i, name, args, result, failed in NUMBERED:
        item = {"id": i, "type": "mcp_tool_call", "tool": name, "arguments": args}
        yield {"type": "item.started", "item": item}
        yield {
            "type": "item.completed",
            "item": item | {"result": result, "status": "failed" if failed else "completed"},
        }
    yield {"type": "item.completed", "item": {"id": "m", "type": "agent_message", "text": DONE}}
    yield {"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 20}}


def atif():
    steps = [
        {
            "source": "agent",
            "tool_calls": [{"tool_call_id": i, "function_name": name, "arguments": args}],
            "observation": {"results": [{"source_call_id": i, "content": told(result, failed)}]},
        }
        for i, name, args, result, failed in NUMBERED
    ]
    last = {"source": "agent", "message": DONE, "metrics": {"prompt_tokens": 100, "completion_tokens": 20}}
    return {"schema_version": "ATIF-v1.5", "steps": [{"source": "user", "message": ASK}, *steps, last]}


def swe_agent():
    history = [{"role": "assistant", "is_demo": True, "tool_calls": [{"id": "d", "function": {"name": "demo"}}]}, USER]
    for i, name, args, result, failed in NUMBERED:
        call = {"id": i, "function": {"name": name, "arguments": json.dumps(args)}}
        history += [{"role": "assistant", "tool_calls": [call]}]
        history += [{"role": "tool", "content": told(result, failed), "tool_call_ids": [i]}]
    stats = {"instance_cost": 0, "tokens_sent": 100, "tokens_received": 20}
    return {"trajectory": [], "history": [*history, REPLY], "info": {"model_stats": stats}}


def inspect():
    messages = [USER]
    for i, name, args, result, failed in [*NUMBERED, ("s", "submit", {"answer": DONE}, DONE, False)]:
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [{"id": i, "function": name, "arguments": args}]}
        ]
        error = {"error": {"type": "timeout", "message": result}} if failed else {}
        messages += [{"role": "tool", "tool_call_id": i, "function": name, "content": result} | error]
    usage = {"input_tokens": 60, "input_tokens_cache_read": 40, "output_tokens": 20, "total_tokens": 120}
    sample = {"id": 4, "epoch": 2, "target": "", "messages": messages, "model_usage": {"openai/gpt-4o": usage}}
    return {"eval": {"task": "t", "model": "openai/gpt-4o"}, "samples": [sample | {"scores": {"s": {"value": "C"}}}]}


def spans():
    """Id, parent, kind, name, start and end in seconds, input, output, and whether it failed."""
    yield "01" * 8, None, "agent", "support", 0, 9, ASK, DONE, False
    for n, (name, args, result, failed) in enumerate(CALLS, 1):
        yield f"0{n + 1}" * 8, "01" * 8, "tool", name, 2 * n - 1, 2 * n, args, result, failed
    yield "09" * 8, "01" * 8, "llm", "chat", 7, 8, {"messages": [USER]}, {"choices": [{"message": REPLY}]}, False


def iso(second):
    return f"2025-06-01T10:00:0{second}.000Z"


def unix(second, per_second):
    return (1_748_772_000 + second) * per_second


def text(value):
    return value if isinstance(value, str) else json.dumps(value)


def phoenix():
    for i, parent, kind, name, start, end, given, result, failed in spans():
        row = {"context.trace_id": TRACE, "context.span_id": i, "parent_id": parent, "span_kind": kind.upper()}
        row |= {"name": name, "start_time": unix(start, 1000), "end_time": unix(end, 1000)}
        row |= {"attributes.input.value": text(given), "attributes.output": {"value": text(result)}}
        row |= {"attributes.llm.token_count": {"prompt": 100.0, "completion": 20.0} if kind == "llm" else None}
        yield row | {"status_code": "ERROR" if failed else "OK"}


def conventions(kind, name, given, result):
    if kind == "tool":
        return {"gen_ai.tool.name": name, "gen_ai.tool.call.arguments": text(given), "gen_ai.tool.call.result": result}
    if kind == "llm":
        return {"gen_ai.usage.input_tokens": "100", "gen_ai.usage.output_tokens": "20"}
    return {"gen_ai.operation.name": "invoke_agent", "evaltrace.input": given, "evaltrace.output": result}


def flat():
    for i, parent, kind, name, start, end, given, result, failed in spans():
        row = {"traceId": TRACE, "spanId": i, "parentSpanId": parent, "name": name, "status": {"code": 2 * failed}}
        pairs = [{"key": k, "value": {"stringValue": v}} for k, v in conventions(kind, name, given, result).items()]
        yield row | {"startTimeUnixNano": str(unix(start, 10**9)), "endTime": iso(end), "attributes": pairs}


def zipkin():
    for i, parent, kind, name, start, end, given, result, failed in spans():
        row = {"traceId": TRACE, "id": i, "parentId": parent, "name": name, "timestamp": unix(start, 10**6)}
        tags = conventions(kind, name, given, result) | ({"error": ""} if failed else {})
        yield row | {"duration": (end - start) * 10**6, "tags": tags}


def langfuse():
    for i, parent, kind, name, start, end, given, result, failed in spans():
        row = {"id": f"obs-{i}", "traceId": "trace-1", "parentObservationId": parent and f"obs-{parent}", "name": name}
        row |= {"type": {"agent": "SPAN", "tool": "TOOL", "llm": "GENERATION"}[kind], "output": result}
        row |= {"startTime": iso(start), "endTime": iso(end), "level": "ERROR" if failed else "DEFAULT"}
        usage = {"input": 60, "input_cached_tokens": 40, "output": 20, "total": 120} if kind == "llm" else {}
        yield row | {"input": {"args": [], "kwargs": given} if kind == "tool" else given, "usageDetails": usage}


def langfuse_trace():
    """With no observation above the others."""
    inner = [row | {"parentObservationId": None} for row in list(langfuse())[1:]]
    return {"id": "trace-1", "timestamp": iso(0), "htmlPath": "/", "input": ASK, "output": DONE, "observations": inner}


def langfuse_blob():
    for row in langfuse():
        row = {"".join(f"_{c.lower()}" if c.isupper() else c for c in key): value for key, value in row.items()}
        times = {key: row[key].replace("T", " ").rstrip("Z") for key in ("start_time", "end_time")}
        yield row | times | {"input": text(row["input"]), "parent_observation_id": row["parent_observation_id"] or ""}


def langsmith():
    def uuid(i):
        return i and f"0197aaaa-0000-7000-8000-{i[:12]}"

    for i, parent, kind, name, start, end, given, result, failed in spans():
        row = {"id": uuid(i), "trace_id": uuid("01" * 8), "parent_run_id": uuid(parent), "name": name}
        row |= {"run_type": kind.replace("agent", "chain"), "start_time": iso(start), "end_time": iso(end)}
        row |= {"prompt_tokens": 100, "completion_tokens": 20, "error": "TimeoutError()" if failed else None}
        if kind == "llm":
            said = {"lc": 1, "type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": {"content": DONE}}
            yield row | {"inputs": {"messages": [[USER]]}, "outputs": {"generations": [[{"message": said}]]}}
        else:
            yield row | {"inputs": {"input": str(given)}, "outputs": {"output": result}}


def mlflow():
    rows = []
    for i, parent, kind, name, start, end, given, result, failed in spans():
        own = {"spanType": kind.upper(), "spanInputs": given, "spanOutputs": result}
        own |= {"chat.tokenUsage": {"input_tokens": 100, "output_tokens": 20}} if kind == "llm" else {}
        row = {"trace_id": "q6urq6urq6urq6urq6urqw==", "span_id": i, "parent_span_id": parent, "name": name}
        row |= {"start_time_unix_nano": unix(start, 10**9), "end_time_unix_nano": unix(end, 10**9)}
        row |= {"status": {"code": "STATUS_CODE_ERROR" if failed else "STATUS_CODE_OK"}}
        rows.append(row | {"attributes": {f"mlflow.{key}": json.dumps(value) for key, value in own.items()}})
    return {"info": {"trace_id": f"tr-{TRACE}"}, "data": {"spans": rows}}


USAGE = {"input_tokens": 100, "output_tokens": 20}
TRANSCRIPTS = {
    "responses.json": json.dumps({"model": "m", "input": [USER, *ITEMS], "output": [SAID], "usage": USAGE}),
    "responses_stored.jsonl": lines(responses_log(stored=True)),
    "responses_repeated.jsonl": lines(responses_log(stored=False)),
    "responses_apart.jsonl": lines(part for line in responses_log(stored=True) for part in line.values()),
    "gemini.json": json.dumps(gemini()),
    "claude_code.jsonl": lines(claude_code()),
    "codex.jsonl": lines(codex()),
    "codex_exec.jsonl": lines(codex_exec()),
    "atif.json": json.dumps(atif()),
    "swe_agent.traj": json.dumps(swe_agent()),
    "inspect.json": json.dumps(inspect()),
}
SPANS = {
    "phoenix.jsonl": lines(phoenix()),
    "flat.json": json.dumps({"spans": list(flat())}),
    "zipkin.json": json.dumps([list(zipkin())]),
    "langfuse_trace.json": json.dumps(langfuse_trace()),
    "langfuse_api.json": json.dumps({"data": list(langfuse())}),
    "langfuse_blob.jsonl": lines(langfuse_blob()),
    "langsmith.jsonl": lines(langsmith()),
    "langsmith_tree.json": json.dumps(next(langsmith()) | {"child_runs": list(langsmith())[1:]}),
    "mlflow.json": json.dumps(mlflow()),
}
