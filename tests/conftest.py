import os
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["sdk_support", "valkey_support"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the machine's telemetry settings, writes into the checkout, or leaves the SDK set up."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "EVALTRACE_", "PROMETHEUS_")) and not name.startswith("EVALTRACE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    yield
    if setup := sys.modules.get("evaltrace.sdk._setup"):
        setup.shutdown(timeout_seconds=2)
    if specs := sys.modules.get("evaltrace.sdk._spec"):
        specs.adapters.clear()
    if diagnostics := sys.modules.get("evaltrace._diagnostics"):
        diagnostics._last_said.clear()
