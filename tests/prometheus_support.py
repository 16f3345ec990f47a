"""Real Prometheus and Alertmanager on loopback, and a webhook that keeps what it is sent."""

import contextlib
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from ruamel.yaml import YAML
from support import eventually, free_port, program

from evaltrace.monitors._generate import _files
from evaltrace.monitors._generate._servers import Addresses


class _Service:
    """Started by `with`. `stop()` and `start()` keep its port and its data."""

    def __init__(self, folder, name, command):
        self.folder = Path(folder) / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self._command = [*command, "--config.file=config.json", f"--web.listen-address={self.address}"]
        self._process = None

    def configure(self, config):
        (self.folder / "config.json").write_text(json.dumps(config))

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log)
        try:
            eventually(self._ready, 60)
        except BaseException:
            self.stop()
            raise
        return self

    def _ready(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return requests.get(f"{self.url}/-/ready", timeout=5).ok
        except requests.RequestException:
            return False

    def stop(self):
        self._process.kill()
        self._process.wait()

    def get(self, path, **params):
        response = requests.get(f"{self.url}{path}", params=params, timeout=30)
        assert response.ok, (params, response.text)
        return response.json()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Prometheus(_Service):
    """It takes about five seconds to notice its targets."""

    def __init__(self, folder, targets=(), *, scrape_seconds=0.2, rule_files=(), alertmanager=None):
        command = [program("prometheus"), "--storage.tsdb.path=data", "--enable-feature=exemplar-storage"]
        super().__init__(folder, "prometheus", command)
        self.targets = list(targets)
        interval = f"{round(scrape_seconds * 1000)}ms"
        self.configure(
            {
                "global": {"scrape_interval": interval, "evaluation_interval": interval},
                "rule_files": [str(Path(file).resolve()) for file in rule_files],
                "scrape_configs": [{"job_name": "evaltrace", "static_configs": [{"targets": self.targets}]}],
                "alerting": {
                    "alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}] if alertmanager else []
                },
            }
        )

    def query(self, expression):
        """An instant vector, as [(labels, value)]."""
        result = self.get("/api/v1/query", query=expression)["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def wait_for_next_scrape(self, port):
        """A sample bears the time at which its scrape began, so one under way would backdate what comes next."""
        later = f'timestamp(up{{instance="127.0.0.1:{port}"}}) > {time.time() + 0.001}'
        eventually(lambda: self.query(later), 60)


class Alertmanager(_Service):
    def __init__(self, folder, config):
        command = [program("prometheus-alertmanager", "alertmanager"), "--storage.path=data"]
        super().__init__(folder, "alertmanager", [*command, "--cluster.listen-address="])
        self.configure(config)


class Webhook:
    """`alerts` holds each alert that was delivered, with the name of its `receiver` added."""

    def __enter__(self):
        self.alerts = alerts = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                alerts.extend(alert | {"receiver": body["receiver"]} for alert in body["alerts"])
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


@contextlib.contextmanager
def alerting(contract, folder, port, trace_url):
    """Prometheus watching `port` with the generated files, and the webhook that their alerts reach within seconds."""
    with Webhook() as webhook:
        addresses = Addresses(
            targets=(f"127.0.0.1:{port}",), alertmanager="127.0.0.1:9093", prometheus_url="http://127.0.0.1:9090",
            trace_url=trace_url, webhook_url=webhook.url,
        )  # fmt: skip
        _files.write(_files.generate(contract, addresses, {}).files, folder)
        routing = YAML(typ="safe").load(folder / "alertmanager.yaml")
        for route in (routing["route"], *routing["route"]["routes"]):
            route.update(group_wait="0s", group_interval="1s")
        with Alertmanager(folder, routing) as alertmanager:
            options = {"scrape_seconds": 1, "rule_files": [folder / "rules.yaml"], "alertmanager": alertmanager}
            with Prometheus(folder, addresses.targets, **options) as prometheus:
                yield prometheus, webhook
