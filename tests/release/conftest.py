"""One real Prometheus for the folder: it scrapes a few ports, and holds made-up history from the day before."""

import subprocess

import pytest
import rollout_fleets
from prometheus_support import Prometheus
from release_support import history
from support import free_port, program


@pytest.fixture(scope="session")
def rollout_prometheus(tmp_path_factory):
    ports = {name: free_port() for name in ("shopflow", "controllers", "flagger")}
    server = Prometheus(
        tmp_path_factory.mktemp("rollout"), [f"127.0.0.1:{port}" for port in ports.values()], scrape_seconds=0.5
    )
    (server.folder / "history").write_text(history() + rollout_fleets.history() + "# EOF\n")
    command = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(command, cwd=server.folder, check=True, capture_output=True)
    server.ports = ports
    with server:
        yield server
