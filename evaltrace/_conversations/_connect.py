"""From a store's URL to a client of Valkey or Redis. No error quotes the URL, which may hold a password."""

from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.retry import Retry

from evaltrace._errors import InputError

TIMEOUT_SECONDS = 0.5
_SCHEMES = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss"}
_FORM = "Write redis://[user:password@]host[:port][/database], or rediss:// for TLS, or valkey://."
_OPTIONS = ("cluster", "sentinel", "sentinel_password", "db", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Address:
    """Raises InputError. Several hosts, with commas between them, are a cluster's seeds or the sentinels."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.strip().partition("://")
        if scheme.lower() not in _SCHEMES:
            raise InputError("the store's URL has an unknown scheme.", _FORM)
        place, mark, query = rest.partition("?")
        login, _, located = place.rpartition("@")
        hosts, slash, path = located.partition("/")
        options = dict(parse_qsl(query))
        if options.keys() - set(_OPTIONS):
            raise InputError("the store's URL has an unknown option.", f"Use only: {', '.join(_OPTIONS)}.")
        self._is_cluster = options.pop("cluster", "").lower() in ("true", "1", "yes")
        self._primary, self._sentinel_password = options.pop("sentinel", None), options.pop("sentinel_password", None)
        try:
            split = [urlsplit(f"//{host}") for host in hosts.split(",")]
            self._hosts = [(one.hostname or "", one.port or (26379 if self._primary else 6379)) for one in split]
            plain = f"{_SCHEMES[scheme.lower()]}://{login}@host{slash}{path}{mark}{urlencode(options)}"
            self._options: dict[str, Any] = parse_url(plain)  # type: ignore[no-untyped-call]
        except ValueError:
            raise InputError("the store's URL is not valid.", f"{_FORM} Escape a password's symbols with %.") from None
        if not all(host for host, _ in self._hosts) or (len(split) > 1 and not (self._is_cluster or self._primary)):
            raise InputError("the store's URL needs one host.", "For several, add ?cluster=true or ?sentinel=NAME.")
        del self._options["host"]
        self._options |= {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
        self._options |= {"ssl": bool(self._options.pop("connection_class", None))}

    def __str__(self) -> str:
        return ",".join(f"{host}:{port}" for host, port in self._hosts)

    def connect(self) -> Any:
        """It tries once: whoever calls must not wait for long, and knows whether it may try again."""
        options: dict[str, Any] = self._options | {"retry": Retry(NoBackoff(), 0)}
        if self._is_cluster:
            options.pop("db", None)
            return redis.RedisCluster(startup_nodes=[ClusterNode(*host) for host in self._hosts], **options)  # type: ignore[no-untyped-call]
        if self._primary:
            own = {name: value for name, value in options.items() if name not in ("db", "username", "password")}
            sentinels = redis.Sentinel(self._hosts, sentinel_kwargs=own | {"password": self._sentinel_password})
            return sentinels.master_for(self._primary, **options)
        return redis.Redis(*self._hosts[0], **options)

    def evicted_keys(self, client: Any) -> dict[str, int]:
        """By node, since it started."""
        nodes = client.get_primaries() if self._is_cluster else ()
        stats = {node.name: client.info("stats", target_nodes=node) for node in nodes} or {"": client.info("stats")}
        return {name: int(one.get("evicted_keys", 0)) for name, one in stats.items()}
