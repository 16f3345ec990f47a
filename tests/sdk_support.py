"""A configured SDK whose exports arrive at a real loopback receiver."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

import evaltrace
from evaltrace._records import Span
from evaltrace._verify._receiver import Receiver
from evaltrace.sdk import _state

LITERAL = "SYNTHETIC_CARD_SENTINEL"
CARD = "4111111111111111"
REDACTION = {"content": "redacted", "literals": [LITERAL], "fields": ["address", "card_number"]}


class App:
    def __init__(self, receiver):
        self.receiver = receiver
        self.graded = []

    def configure(self, contract=None, **options):
        options.setdefault("exporters", [self.receiver.url])
        evaltrace.configure({"feature": "test", "redaction": REDACTION} | (contract or {}), **options)
        _state.runtime.engine.subscribe(self.graded.append)
        return self

    def sent(self):
        assert evaltrace.flush(30)
        return self.receiver.raw()

    def spans(self):
        self.sent()
        return [record for record in self.receiver.records() if isinstance(record, Span)]

    def span(self, name):
        (found,) = [span for span in self.spans() if span.name.split()[-1] == name]
        return found

    def runs(self):
        self.sent()
        return self.graded

    def path(self):
        (graded,) = self.runs()
        return [(step.name, step.status) for step in graded.run.steps]

    def metric(self, name, **labels):
        evaltrace.flush(30)
        text = _state.runtime.engine.monitor.render()[0].decode()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@pytest.fixture
def app():
    with Receiver() as receiver:
        yield App(receiver)
        evaltrace.shutdown()
