"""Runs an app against a loopback receiver, and searches everything that came out of it."""

import collections
import contextlib
import functools
import itertools
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

from evaltrace import _names
from evaltrace._errors import InputError
from evaltrace._records import Record
from evaltrace._text import utc_now
from evaltrace._verify._findings import SecretFindings, in_bytes, in_records
from evaltrace._verify._receipt import commit, readable, real_destinations
from evaltrace._verify._receiver import Payload, Receiver
from evaltrace._verify._terminal import ALWAYS_UNCHECKED
from evaltrace._verify._watch import Watch
from evaltrace._verify._watched import Watched, matches
from evaltrace.contract import Contract
from evaltrace.redaction import Filter, marker
from evaltrace.sdk import ENDPOINT_VARIABLE, FOLDER_VARIABLE

SCHEMA = 1
_GRACE_SECONDS = 10
_RECEIVER = "what arrived"
# These name files, hosts and spans, and a name may hold a designated value.
_QUOTING = ("reasons", "command", "hosts", "files_written", "not_checked", "findings")


def _environment(receiver: Receiver, folder: str, grpc: bool) -> dict[str, str]:
    # Without the real backend's address and credentials, and with no trace sampled away.
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_EXPORTER_OTLP_")}
    return kept | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.grpc_url if grpc else receiver.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc" if grpc else "http/protobuf",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_TRACES_SAMPLER": "always_on",
        FOLDER_VARIABLE: folder,
        ENDPOINT_VARIABLE: receiver.url,
    }


def _stop(process: subprocess.Popen[bytes], *, at_once: bool = False) -> None:
    """With what it started, since a shell or a launcher does not pass a signal on."""
    if not hasattr(os, "killpg"):
        process.kill()
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL if at_once else signal.SIGTERM)


@contextlib.contextmanager
def _signals_interrupt() -> Iterator[None]:
    """The command has a process group of its own, so a signal that ended us would leave it running."""
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    previous = {
        n: signal.signal(n, signal.default_int_handler) for n in numbers if signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Verification:
    def __init__(self, contract: Contract) -> None:
        self._contract, self._filter = contract, Filter(contract.redaction)
        self._findings = SecretFindings()
        self._doubts: list[str] = []
        self.last_errors = b""  # The end of the app's stderr, raw.

    def run(
        self, command: Sequence[str], *, files: Sequence[str] = (), grpc: bool = False, timeout_seconds: float = 600,
        strict: bool = False, allowed: Sequence[str] = (), ignored: Sequence[str] = (),
    ) -> dict[str, Any]:  # fmt: skip
        """The receipt."""
        with tempfile.TemporaryDirectory() as folder, Watch(Path(folder)) as self._watch:
            with Receiver(grpc=grpc) as receiver:
                environment = _environment(receiver, folder, grpc) | self._watch.environment
                exit_code = self._run(command, environment, timeout_seconds)
            reports = [json.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.json"))]
            if not self._watch.finish():
                self._doubts.append("a process of the command's is still running, so it was not watched to its end")
            watched = Watched(self._watch, self._contract, self._filter, self._findings)
            records = self._search_payloads(receiver, watched)
            measured = [*(report["metrics"] for report in reports), *self._watch.names("metric")]
            watched.search("metrics", ["\n".join(measured).encode(errors="replace")])
            for name in "stdout", "stderr":
                watched.search(name, self._watch.chunks(*self._watch.streams("output", name)))
            ignoring = [Path(path).resolve() for path in (folder, *ignored, self._contract.file) if path]
            written = watched.files(files, ignoring)
            ours = [url.partition("//")[2] for url in (receiver.url, receiver.grpc_url) if url]
            hosts = watched.hosts(ours)
        if not (self._watch.names("python") and all(report.get("watched") for report in reports)):
            self._doubts.append("its files and connections were not watched: run Python without -E, -I or -S")
        for name, what in watched.unseen.items() if strict else ():
            if not matches(name, allowed):
                self._doubts.append(f"{what} cannot be seen: if you trust it, add --allow {name}")
        unchecked = [*watched.unseen.values(), *watched.files_unchecked(ignoring), *watched.values_unchecked()]
        sent = {host: f"{', '.join(kinds)} went to {host}" for host, kinds in hosts.items() if kinds}
        refused = {host for host in sent if strict and not matches(host, allowed)}
        destinations = sorted({name for report in reports for name in report["destinations"]})

        went_in = sum((Counter(report["seen"]) for report in reports), Counter[str]())
        names = ["literal"] if self._contract.redaction.literals else self._contract.redaction.detector_names
        markers = sum(went_in[name] or receiver.raw().count(marker(name)[:-1].encode()) for name in names)
        unguarded = sorted({name for report in reports for name in report["unguarded"]})
        if exit_code:
            self._doubts.append(f"the command exited with {exit_code}, so it may not have done all its work")
        if not reports and any(_names.VERDICT in record.attributes for record in records):
            self._doubts.append(
                "the app ended without its exit handlers, so its metrics and other exporters were not checked"
            )
        policies = sorted({report["policy"] for report in reports})
        if set(policies) - {self._contract.redaction.hash}:
            self._doubts.append("the app ran under another redaction policy: give -c the contract that it loads")
        if not records:
            self._doubts.append("nothing arrived: check that the app exports traces, and try --grpc if it uses gRPC")
        elif not markers and not self._findings.by_detector:
            what = "a literal from the contract" if self._contract.redaction.literals else "a test card number or email"
            self._doubts.append(f"no marker went in: give the app an input that holds {what}")
        faults = [f"{count} found by {name}" for name, count in self._findings.by_detector.most_common()]
        faults += [f"{name} is not behind the filter" for name in unguarded]
        faults += [f"{sent[host]}, which is not allowed" for host in sorted(refused)]
        doubts = self._doubts + [f"not searched: {why}" for why in self._findings.unsearched]
        notes = [what for host, what in sent.items() if host not in refused]
        notes += [f"not checked: {what}" for what in unchecked if not (faults or doubts)]
        receipt = {
            "schema": SCHEMA,
            "verdict": "fail" if faults else "undecided" if doubts else "pass",
            "reasons": faults + doubts + notes,
            "time": utc_now(),
            "evaltrace": version("evaltrace"),
            "feature": self._contract.feature,
            "policy_hash": self._contract.redaction.hash,
            "app_policy_hashes": policies,
            "policy": readable(self._contract.redaction),
            "disabled_detectors": list(self._contract.redaction.disable),
            "commit": commit(),
            "command": self._without_secret_options(command),
            "exit_code": exit_code,
            "destinations": destinations,
            "real_destinations": real_destinations(destinations, ours),
            "strict": strict,
            "hosts": [
                {"host": host, "found": kinds, "allowed": matches(host, allowed)} for host, kinds in hosts.items()
            ],
            "files_written": written,
            "designated_values": watched.value_count,
            "not_checked": [*ALWAYS_UNCHECKED, *unchecked, *(f"{path}, by request" for path in ignored)],
            "unguarded": unguarded,
            "records": len(records),
            "bytes": dict(sorted(watched.bytes.items())),
            "markers_in": markers,
            "findings": self._findings.as_json(),
        }
        return receipt | {key: watched.shown(receipt[key]) for key in _QUOTING}

    def _without_secret_options(self, command: Sequence[str]) -> list[str]:
        """In `--password X` the key and its value are two items, which the filter sees apart."""
        shown = list(command[:1])
        for option, word in itertools.pairwise(command):
            takes_it = option.startswith("-") and "=" not in option and not word.startswith("--")
            detector = self._filter.scanner.fields.classify(option.lstrip("-")) if takes_it else None
            shown.append(marker(detector) if detector else word)
        return shown

    def _run(self, command: Sequence[str], environment: dict[str, str], timeout_seconds: float) -> int:
        try:
            process = subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
            )
        except OSError as error:
            raise InputError(f"cannot run it: {error.strerror}.", "Give the command after `--`.", command[0]) from None
        self._watch.add("program", Path(command[0]).name)
        pipes = {"stdout": process.stdout, "stderr": process.stderr}
        readers = [threading.Thread(target=self._read, args=item, daemon=True) for item in pipes.items()]
        for reader in readers:
            reader.start()
        stopped = False
        try:
            with _signals_interrupt():
                process.wait(timeout_seconds)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            # That is how a server is verified: it flushes as it stops.
            stopped = True
            _stop(process)
        deadline = time.monotonic() + _GRACE_SECONDS
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            for reader in readers:
                reader.join(max(1, deadline - time.monotonic()))
            if any(reader.is_alive() for reader in readers):
                self._doubts.append("a process of the command's did not end, so not all of its output was searched")
        finally:
            if stopped:
                _stop(process, at_once=True)
        code = process.wait()
        return 0 if stopped and code in (-signal.SIGTERM, -signal.SIGINT, 128 + signal.SIGTERM) else code

    def _read(self, name: str, pipe: IO[bytes]) -> None:
        tail: collections.deque[bytes] = collections.deque(maxlen=2)
        with pipe:
            for chunk in iter(functools.partial(pipe.read, 1 << 16), b""):
                tail.append(chunk)
                self._watch.add("output", name, chunk)
        if name == "stderr":
            self.last_errors = b"".join(tail)

    def _search_payloads(self, receiver: Receiver, watched: Watched) -> list[Record]:
        records: list[Record] = []
        if receiver.unread:
            self._findings.skip(f"{_RECEIVER}: {receiver.unread} requests that were too large or cut off")
        for payload in receiver.payloads:
            watched.bytes["otlp"] += len(payload.body)
            try:
                records += payload.records()
                self._findings.add(_RECEIVER, self._in_metrics(payload))
            except Exception:
                self._findings.skip(f"{_RECEIVER}: a request that is not OTLP")
        self._findings.add(_RECEIVER, in_records(records, self._filter))
        if "literal" not in self._findings.by_detector:
            # Apart from the decoder and the walker: this also sees fields that they do not know.
            for payload in receiver.payloads:
                hits = in_bytes([payload.body], self._filter.scanner)
                self._findings.add(_RECEIVER, ((f"the bytes of {payload.path}", d) for _, d in hits if d == "literal"))
        self._findings.add_values(_RECEIVER, watched.values.kinds_in(payload.body for payload in receiver.payloads))
        return records

    def _in_metrics(self, payload: Payload) -> Iterator[tuple[str, str]]:
        if payload.path.endswith("/v1/metrics"):
            from google.protobuf import json_format
            from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

            text = payload.body
            if "json" not in payload.content_type:
                text = json_format.MessageToJson(ExportMetricsServiceRequest.FromString(text)).encode()
            yield from (("OTLP metrics", detector) for _, detector in in_bytes([text], self._filter.scanner))
