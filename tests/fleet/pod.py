"""One pod of an app. It answers each line on stdin, which is a JSON command, with a line on stdout."""

import json
import os
import sys

from opentelemetry import context, propagate

import evaltrace
from evaltrace.sdk import _state

paid = []


@evaltrace.tool
def lookup():
    return {"address": "12 Elm Street"}


@evaltrace.tool
def refund(amount=10):
    paid.append(amount)


@evaltrace.tool
def wipe():
    pass


def ask(command):
    print(json.dumps(command), flush=True)
    return json.loads(sys.stdin.readline())


@evaltrace.tool
def delegate():
    """The test carries the request to another pod."""
    propagate.inject(headers := {})
    return ask({"headers": headers})


@evaltrace.tool
def repeat():
    return "Sent to 12 Elm Street"


def turn(tools, headers=None, **labels):
    token, denied = context.attach(propagate.extract(headers or {})), []
    with evaltrace.capture(**labels) as run:
        for name in tools:
            try:
                globals()[name]()
            except evaltrace.Denied as denial:
                denied.append(str(denial))
    context.detach(token)
    return {"id": run.id, "denied": denied}


def scrape(flush):
    if flush:
        evaltrace.flush()
    return _state.runtime.engine.monitor.render()[0].decode()


if __name__ == "__main__":
    evaltrace.configure(exporters=os.environ["SEND_TO"].split(), metrics_port=0)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps((globals().get(name) or getattr(evaltrace, name))(**arguments)), flush=True)
