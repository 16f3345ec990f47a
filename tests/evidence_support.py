"""A scripted judge on a real socket, and small trace files, for the tests of judges, review and status."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from click.testing import CliRunner

from evaltrace._records import Span
from evaltrace.cli import main
from evaltrace.exporters._json import encode_line
from evaltrace.run import RunRef

CONTRACT = {
    "feature": "library",
    "business_goal": "Answer questions about the library.",
    "redaction": {"content": "redacted", "literals": ["SECRET_MARKER"], "fields": ["address"]},
    "bundle": {"model_name": "agent-model"},
    "graph": {
        "nodes": {"opening_hours": {"tier": "read"}},
        "edges": [{"from": "start", "to": "opening_hours"}, {"from": "opening_hours", "to": "end"}],
    },
    "rubric": {"no_fines": {"never": "waive_fine"}},
}


def verdict(score, confidence=0.9, reason="It fits the hours."):
    return json.dumps({"score": score, "confidence": confidence, "reason": reason})


def by_answer(request):
    """Fails a response that says "never", is unsure of one that says "perhaps", and passes the rest."""
    response = json.loads(request["messages"][1]["content"].partition("\n")[0]).get("response", "")
    return verdict(1 if "never" in response else 5, 0.3 if "perhaps" in response else 0.9)


@contextlib.contextmanager
def endpoint(answer=by_answer):
    """`answer(request)` gives the reply's text, or (status, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            raw = self.rfile.read(int(self.headers["Content-Length"]))
            request = json.loads(raw) | {"raw": raw, "headers": dict(self.headers), "path": self.path}
            server.requests.append(request)
            reply = server.answer(request)
            if isinstance(reply, str):
                reply = 200, {}, json.dumps({"model": request["model"], "choices": [{"message": {"content": reply}}]})
            with contextlib.suppress(OSError):
                self.send_response(reply[0])
                for header in reply[1].items():
                    self.send_header(*header)
                self.end_headers()
                for piece in [reply[2]] if isinstance(reply[2], str) else reply[2]:
                    self.wfile.write(piece.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answer, server.url = [], answer, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def judged_by(url, **changes):
    return {"model": "judge-model", "url": url, "criteria": {"helpful": "Does the answer help?"}} | changes


def write_contract(**changes):
    Path("contract.yaml").write_text(json.dumps(CONTRACT | changes, indent=1))
    return "contract.yaml"


def run_id(number):
    return str(RunRef(f"{number:032x}", "a" * 16))


def spans(number, answer="We open at ten.", *, question="When do you open?", tool="opening_hours", result=None, **root):
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "evaltrace.input": question,
        "evaltrace.output": answer,
        "evaltrace.case": f"case{number}",
    } | root
    call = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": '{"day": "Saturday"}',
        "gen_ai.tool.call.result": json.dumps(result or {"opens": "10:00", "closes": "14:00"}),
    }
    trace = f"{number:032x}"
    return [
        Span(trace, "b" * 16, "a" * 16, f"execute_tool {tool}", 2 * 10**9, 3 * 10**9, call),
        Span(trace, "a" * 16, "", "invoke_agent library", 10**9, 4 * 10**9, attributes),
    ]


def write_traces(path, *runs):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"".join(encode_line(run).rstrip(b"\n") + b"\n" for run in runs))
    return str(path)


def write_labels(rows, name="people.csv"):
    """Invented for the tests: no person gave these answers."""
    Path("evidence/labels").mkdir(parents=True, exist_ok=True)
    lines = ["run,question,answer,reviewer", *(",".join([run_id(number), *map(str, rest)]) for number, *rest in rows)]
    Path("evidence/labels", name).write_text("\n".join(lines) + "\n")


def unpack_samples():
    for name, text in json.loads((Path(__file__).parent / "evidence/samples/formats.json").read_text()).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def command(*arguments):
    """The real command, in this process."""
    return CliRunner().invoke(main, [*map(str, arguments), "-c", "contract.yaml"], catch_exceptions=False)


def as_json(*arguments):
    done = command(*arguments, "--json")
    assert done.stdout, done.stderr
    return done.exit_code, json.loads(done.stdout)


JUNIT = '<testsuite name="library"><testcase name="test_hours"/></testsuite>'
PARTS = {
    "manifest": "what-ran.json",
    "artifact": "answer.json",
    "verification": "tests.xml",
    "residual-issue": "none",
    "reviewer": "first reader",
    "decision": "approve",
    "rationale": "It gives the hours on the door.",
}


def prepare_golden():
    write_traces("runs.jsonl", spans(1, **{"evaltrace.bundle.model_name": "agent-model"}))
    Path("what-ran.json").write_text('{"build": "7"}')
    Path("answer.json").write_text('{"opens": "10:00"}')
    Path("tests.xml").write_text(JUNIT)


def promote(run="case1", **changes):
    options = [word for part, value in (PARTS | changes).items() if value is not None for word in (f"--{part}", value)]
    return command("golden", "promote", run, "runs.jsonl", *options)
