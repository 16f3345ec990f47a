"""Does the spool lose anything across a backend outage with a restart in the middle of it?

    python benchmarks/outage.py [--seconds 300]

A sender makes 200 spans a second at a port where nothing listens. Half way through it is stopped with SIGTERM and
another takes its place. Then the backend comes up, and what arrived is compared with what was made.
"""

import argparse
import collections
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from evaltrace._records import Span
from evaltrace._verify._receiver import Receiver
from evaltrace.exporters._destinations import resolve
from evaltrace.exporters._outbox import Outbox


def send(url: str, spool: str) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    dropped: collections.Counter[str] = collections.Counter()
    outbox = Outbox(
        resolve([url]), holds_literal=lambda _: False, on_drop=lambda why, n: dropped.update({why: n}), spool=spool
    )
    made = 0
    while not stop.wait(0.25):
        attributes = {"arguments": "a" * 1000, "result": "r" * 2000}
        outbox.submit(
            [Span(f"{os.getpid():032x}", f"{made + n + 1:016x}", "", "x", 1, 2, attributes) for n in range(50)]
        )
        made += 50
    outbox.close(60)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"made": made, "dropped": dropped.total(), "peak_mb": peak_mb}))


def main(seconds: float) -> int:
    with socket.socket() as reserved, tempfile.TemporaryDirectory() as spool:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        command = [sys.executable, __file__, "--send", f"http://127.0.0.1:{port}", spool]
        reports = []
        first = subprocess.Popen(command, stdout=subprocess.PIPE)
        time.sleep(seconds / 2)
        first.terminate()
        reports.append(json.loads(first.communicate()[0]))
        second = subprocess.Popen(command, stdout=subprocess.PIPE)
        time.sleep(seconds / 2)
        spooled_mb = sum(path.stat().st_size for path in Path(spool).rglob("*.batch")) / 1e6
        reserved.close()
        with Receiver(port=port) as backend:
            second.terminate()
            reports.append(json.loads(second.communicate()[0]))
    arrived = [(span.trace_id, span.span_id) for span in backend.records()]
    made, dropped = (sum(report[key] for report in reports) for key in ("made", "dropped"))
    print(f"outage {seconds:.0f} s; made {made:,}; arrived {len(set(arrived)):,}; dropped {dropped}")
    print(f"arrived twice {len(arrived) - len(set(arrived))}; spool {spooled_mb:.0f} MB")
    print(f"sender's peak memory {max(report['peak_mb'] for report in reports)} MB")
    return 0 if len(set(arrived)) == made > 0 else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--send", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.exit(send(*options.send) if options.send else main(options.seconds))
