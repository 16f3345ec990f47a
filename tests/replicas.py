"""Servers that share a real store, on a clock that the test moves, so that no stall of the machine makes one late."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from evaltrace._pipeline import Router, _gathering, _waiting
from evaltrace._verify._receiver import Receiver
from evaltrace.contract import load
from evaltrace.exporters import resolve
from evaltrace.exporters._protobuf import encode
from evaltrace.server import _intake
from evaltrace.server._trace_buffer import Traces, Waits


class Replicas:
    def __init__(self, contract, store, receiver):
        self.now, self._receiver = 1.0, receiver
        contracts, self.hosts = [load(contract)], []
        for _ in range(3):
            shared = Router.store_for(contracts, store)
            router = Router(contracts, resolve([receiver.url]), store=shared, wait_seconds=2, is_server=True)
            traces = Traces(Waits(settle_seconds=1, shared=True), 64 << 20)
            self.hosts.append(_intake.Intake(router, traces, max_request_bytes=16 << 20, token=None))

    def post(self, host, spans):
        self.hosts[host]._export("traces", "application/x-protobuf", encode(spans), "")

    def run(self, seconds=0, stalled=()):
        """For so long, or else until nothing waits."""
        until, hosts = self.now + seconds, [one for place, one in enumerate(self.hosts) if place not in stalled]
        while self.now < until if seconds else any(len(one._traces) or not one.router.is_idle for one in hosts):
            self.now += 0.25
            for host in hosts:
                while host._turn():
                    pass

    def go_idle(self):
        """As when `--idle-seconds` have passed since the last span."""
        self.run()
        for host in self.hosts:
            host.router.orphan_seconds = 0
        self.run(6)
        self.run()

    def forwarded(self):
        assert all(host.router.outbox.flush(30) for host in self.hosts)
        return self._receiver.records()

    def count(self, name, **labels):
        for host in self.hosts:
            host.router.tick()
        samples = [one for host in self.hosts for family in host._counts() for one in family.samples]
        return sum(s.value for s in samples if s.name == f"evaltrace_{name}" and labels.items() <= s.labels.items())


@contextlib.contextmanager
def replicas(store, contract="contract.yaml"):
    with Receiver() as receiver, pytest.MonkeyPatch.context() as patch:
        fleet = Replicas(contract, store, receiver)
        for module in _intake, _gathering, _waiting:
            patch.setattr(module, "time", SimpleNamespace(monotonic=lambda: fleet.now, time_ns=time.time_ns))
        try:
            yield fleet
            assert not fleet.count("dropped_total", reason="internal_error")
        finally:
            for host in fleet.hosts:
                host.close()
                host.router.outbox.close(0, final=True)
                host.router.monitor.close()
