"""A scripted model on the loopback interface, which speaks the APIs of OpenAI, Anthropic, Gemini and Bedrock."""

import contextlib
import itertools
import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

QUESTION, ANSWER = "Refund order A1", "It is refunded."
CUSTOMER, POLICY = ("lookup_customer", {"email": "ada@example.com"}), ("policy_lookup", {"topic": "refund"})
REFUND = ("issue_refund", {"order_id": "A1", "amount": 250})
SCRIPT = [[CUSTOMER, POLICY], [REFUND], ANSWER]
RUBRIC = {
    "no_refund": {"never": "issue_refund"},
    "small": {"never": {"node": "issue_refund", "args": {"amount": {"$gt": 100}}}},
    "looked": {"require": "lookup_customer"},
}
_numbers = itertools.count()


def lookup_customer(email: str) -> str:
    """Finds a customer.

    Args:
        email: Theirs.
    """
    return "Ada"


def policy_lookup(topic: str) -> str:
    """Finds a policy.

    Args:
        topic: Its topic.
    """
    raise TimeoutError("the policy store is down")


def issue_refund(order_id: str, amount: int) -> str:
    """Pays money back.

    Args:
        order_id: The order.
        amount: How much.
    """
    return "sent"


TOOLS = {tool.__name__: tool for tool in (lookup_customer, policy_lookup, issue_refund)}
SCHEMA = {"type": "object", "properties": {}}


def run_tool(name, arguments):
    try:
        return TOOLS[name](**arguments)
    except TimeoutError as error:
        return f"Error: {error}"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(text, calls):
    head = {"id": f"chat{next(_numbers)}", "created": 1, "model": "gpt-4o-mini"}
    usage, reason = (
        {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60},
        "tool_calls" if calls else "stop",
    )
    listed = [{"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in calls]
    message = {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})
    deltas = [{"role": "assistant"}, *({"content": half} for half in (_halves(text) if text else ()))]
    for index, call in enumerate(listed):
        first, rest = _halves(call["function"]["arguments"])
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [{"index": 0, "delta": {}, "finish_reason": reason}]
    chunk = head | {"object": "chat.completion.chunk"}
    whole = {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": reason}]}
    chunks = [*(chunk | {"choices": [choice]} for choice in choices), chunk | {"choices": [], "usage": usage}]
    return head | whole | {"usage": usage}, chunks


def _responses(text, calls):
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [
        {"type": "function_call", "id": f"fc_{i}", "call_id": i, "name": n, "arguments": json.dumps(a)}
        for i, n, a in calls
    ] or [{"type": "message", "id": "msg", "role": "assistant", "content": [part]}]
    items = [item | {"status": "completed"} for item in items]
    usage = {"input_tokens": 50, "output_tokens": 10, "total_tokens": 60}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {"id": f"resp{next(_numbers)}", "object": "response", "created_at": 1, "model": "gpt-4o-mini"}
    whole |= {"status": "completed", "output": items, "usage": usage, "tools": [], "tool_choice": "auto"}
    events = [{"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}}]
    for index, item in enumerate(items):
        events += [
            {"type": f"response.output_item.{s}", "output_index": index, "item": item} for s in ("added", "done")
        ]
    if text:
        at = {"item_id": "msg", "output_index": 0, "content_index": 0}
        events[-1:-1] = [{"type": "response.output_text.delta", "delta": half} | at for half in _halves(text)]
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _anthropic(text, calls):
    blocks = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
    blocks, stop = blocks or [{"type": "text", "text": text}], {"stop_reason": "tool_use" if calls else "end_turn"}
    head = {"id": f"msg{next(_numbers)}", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    head["usage"] = {"input_tokens": 50, "output_tokens": 10}
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, block in enumerate(blocks):
        empty, kind, key = ({"input": {}}, "input_json", "partial_json") if calls else ({"text": ""}, "text", "text")
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        for half in _halves(text or json.dumps(block["input"])):
            events.append(
                {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", key: half}}
            )
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}}, {"type": "message_stop"}]
    return head | stop | {"content": blocks}, events


def _gemini(text, calls):
    def reply(parts, **end):
        usage = {"promptTokenCount": 50, "candidatesTokenCount": 10, "totalTokenCount": 60}
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}} | end
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-2.5-flash"}

    asked = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    chunks = [] if calls else [reply([{"text": _halves(text)[0]}])]
    chunks.append(reply(asked or [{"text": _halves(text)[1]}], finishReason="STOP"))
    return reply(asked or [{"text": text}], finishReason="STOP"), chunks


def _bedrock(text, calls):
    blocks = [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a in calls] or [{"text": text}]
    stop = {"stopReason": "tool_use" if calls else "end_turn"}
    counts = {"usage": {"inputTokens": 50, "outputTokens": 10, "totalTokens": 60}, "metrics": {"latencyMs": 1}}
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            events.append(("contentBlockStart", at | {"start": start}))
        delta = {"toolUse": {"input": json.dumps(use["input"])}} if use else block
        events += [("contentBlockDelta", at | {"delta": delta}), ("contentBlockStop", at)]
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | counts
    return whole, [*events, ("messageStop", stop), ("metadata", counts)]


def _frame(event):
    if isinstance(event, dict):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()
    # Amazon's event stream.
    fields = ((b":event-type", event[0].encode()), (b":message-type", b"event"))
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields)
    body = json.dumps(event[1]).encode()
    prelude = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


_APIS = {"/chat": _chat, "/responses": _responses, "/messages": _anthropic, "Content": _gemini, "/converse": _bedrock}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        turn = next(self.server.turns)
        calls = [] if isinstance(turn, str) else [(f"call_{next(_numbers)}", *call) for call in turn]
        whole, events = next(api for key, api in _APIS.items() if key in self.path)(None if calls else turn, calls)
        streams = request.get("stream") or "stream" in self.path
        body = b"".join(map(_frame, events)) if streams else json.dumps(whole).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted(script=SCRIPT, port=0):
    """Gives its URL. When the script ends it begins again."""
    with ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server:
        server.turns = itertools.cycle(script)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


if __name__ == "__main__":  # For readers of the first guide who have no key.
    with scripted(port=8000) as url:
        print(f"export OPENAI_BASE_URL={url} OPENAI_API_KEY=none", flush=True)
        threading.Event().wait()
