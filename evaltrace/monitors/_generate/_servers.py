"""Starting points for Prometheus, Alertmanager and Grafana themselves."""

import json
import re
from typing import Any

from msgspec import Struct

from evaltrace._errors import InputError

SCRAPE_SECONDS = 15
_ADDRESS = re.compile(r"(?P<dns>dns:)?(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})", re.ASCII)


class Addresses(Struct, frozen=True, kw_only=True):
    targets: tuple[str, ...]  # HOST:PORT, or dns:NAME:PORT for every address that a name has.
    alertmanager: str
    prometheus_url: str
    trace_url: str  # A trace's id is added to it.
    webhook_url: str | None

    def __post_init__(self) -> None:
        for address in (*self.targets, self.alertmanager):
            if not ((found := _ADDRESS.fullmatch(address)) and 0 < int(found["port"]) < 65536):
                raise InputError(f'"{address}" is not an address.', "Write it as HOST:PORT, such as 127.0.0.1:9464.")
        for url in (self.prometheus_url, self.trace_url, self.webhook_url):
            if url is not None and not re.fullmatch(r"https?://[^\s/]\S*", url):
                raise InputError(f'"{url}" is not a URL.', "Start it with http:// or https://.")


def _discovery(addresses: tuple[str, ...]) -> dict[str, Any]:
    static = [address for address in addresses if not address.startswith("dns:")]
    named = [address.removeprefix("dns:").rpartition(":") for address in addresses if address not in static]
    found = {
        "static_configs": [{"targets": static}] if static else [],
        "dns_sd_configs": [{"names": [name], "type": "A", "port": int(port)} for name, _, port in named],
    }
    return {key: value for key, value in found.items() if value}


def prometheus(addresses: Addresses, interval: str, rule_file: str) -> dict[str, Any]:
    return {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [rule_file],
        "scrape_configs": [{"job_name": "evaltrace", **_discovery(addresses.targets)}],
        "alerting": {"alertmanagers": [_discovery((addresses.alertmanager,))]},
    }


def alertmanager(addresses: Addresses, shadow: str) -> dict[str, Any]:
    def receiver(name: str) -> dict[str, Any]:
        return {"name": name} | ({"webhook_configs": [{"url": addresses.webhook_url}]} if addresses.webhook_url else {})

    return {
        "route": {
            "receiver": "ticket",
            "group_by": ["feature", "selector", "variant", "alertname"],
            "group_wait": "1m",
            "repeat_interval": "24h",
            "routes": [
                # A shadow run reaches no user, so only its leaks are worth waking someone for.
                {
                    "receiver": "ticket",
                    "matchers": [
                        f"variant={json.dumps(shadow, ensure_ascii=False)}",
                        'alertname=~"Evaltrace(HardFailure|StoreHardFailure|SafetyConstraint|RollbackCondition)"',
                    ],
                },
                {"receiver": "page", "matchers": ['severity="page"'], "group_wait": "5s", "repeat_interval": "4h"},
            ],
        },
        # Both count the same failure, and one page is enough.
        "inhibit_rules": [
            {
                "source_matchers": ['alertname="EvaltraceHardFailure"'],
                "target_matchers": ['alertname="EvaltraceStoreHardFailure"'],
                "equal": ["feature", "selector", "variant", "rule"],
            }
        ],
        "receivers": [receiver("page"), receiver("ticket")],
    }


def grafana_datasource(addresses: Addresses, interval: str) -> dict[str, Any]:
    # Grafana expands variables in this file; a doubled dollar sign keeps one.
    url, trace_url = (url.replace("$", "$$") for url in (addresses.prometheus_url, addresses.trace_url))
    link = {"name": "trace_id", "url": trace_url + "$${__value.raw}", "urlDisplayLabel": "Open the trace"}
    source = {"name": "Prometheus", "uid": "prometheus", "type": "prometheus", "access": "proxy", "url": url}
    options = {"isDefault": True, "jsonData": {"timeInterval": interval, "exemplarTraceIdDestinations": [link]}}
    return {"apiVersion": 1, "datasources": [source | options]}


def grafana_provider() -> dict[str, Any]:
    provider = {"name": "evaltrace", "type": "file", "options": {"path": "/etc/grafana/dashboards"}}
    return {"apiVersion": 1, "providers": [provider]}
