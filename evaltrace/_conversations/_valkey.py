"""Conversation state on Valkey or Redis, for a fleet. Names are hashed, values encrypted, and every key expires."""

import functools
import hmac
import os
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import redis
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from evaltrace import _diagnostics
from evaltrace._conversations._connect import Address
from evaltrace._conversations._store import LOST, NOTES_LOSSES, QUEUED, Change, Facts, Kind, StoreAway

PREFIX = "evaltrace:1:"  # With the version of the format.
RETRY_SECONDS = 1
_SHARDS = 16  # An entry and the queue that lists it must be on one node of a cluster.
_MAX_TAKEN = 2000  # From one shard at a time.
_META, _LONG_SECONDS = f"{PREFIX}meta", 30 * 86_400
_COUNT_SECONDS = 600  # How long a pod checks that its last write to a shard is still there.
_T = TypeVar("_T")

# KEYS: the queue or the writer's count, then entries.
# ARGV[1]: for each entry, its seconds to live and then its fields and values.
# The queue goes by the server's clock, since the pods' clocks differ.
_WRITE = """
local clock, longest = redis.call('TIME'), 0
local now = clock[1] + clock[2] / 1e6
for n, row in ipairs(cmsgpack.unpack(ARGV[1])) do
  local key = KEYS[n + 1]
  for place = 2, #row, 2 do redis.call('HSETNX', key, row[place], row[place + 1]) end
  redis.call('EXPIRE', key, row[1])
  if ARGV[2] == 'queue' then redis.call('ZADD', KEYS[1], now, key) end
  longest = math.max(longest, row[1])
end
if ARGV[2] == 'queue' then redis.call('EXPIRE', KEYS[1], longest) end
if ARGV[2] == 'count' then
  local count = redis.call('INCR', KEYS[1])
  redis.call('EXPIRE', KEYS[1], ARGV[3])
  return count
end
"""
_TAKE = """
local clock, taken = redis.call('TIME'), {}
local due = redis.call('ZRANGEBYSCORE', KEYS[1], 0, clock[1] + clock[2] / 1e6 - ARGV[1], 'LIMIT', 0, ARGV[2])
for n, key in ipairs(due) do
  taken[n] = {key, redis.call('HGETALL', key)}
  redis.call('DEL', key)
  redis.call('ZREM', KEYS[1], key)
end
return taken
"""


def _packed(rows: list[list[Any]]) -> bytes:
    """MessagePack as Lua's library knows it, which has one type for text and bytes."""

    def item(value: Any) -> bytes:
        return b"\xce" + value.to_bytes(4) if isinstance(value, int) else b"\xdb" + len(value).to_bytes(4) + value

    lists = (b"\xdd" + len(row).to_bytes(4) + b"".join(map(item, row)) for row in rows)
    return b"\xdd" + len(rows).to_bytes(4) + b"".join(lists)


def _encoded(value: Any) -> bytes:
    try:
        return msgspec.msgpack.encode(value)
    except (UnicodeEncodeError, OverflowError):  # Half a surrogate pair, or a huge number.
        return msgspec.msgpack.encode(_mended(msgspec.to_builtins(value, builtin_types=(bytes,))))


def _mended(value: Any) -> Any:
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_mended, value))
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return float(value) if type(value) is int and abs(value) >> 63 else value


def _whole(change: Change, facts: Facts, in_doubt: bool) -> Facts | None:
    return None if LOST in facts or (in_doubt and not facts and change.kind in NOTES_LOSSES) else facts


class ValkeyStore:
    """Any thread may use it. For `doubt_seconds` after it has lost its data, a conversation may be an old one."""

    def __init__(self, url: str, secret: bytes, doubt_seconds: float) -> None:
        self.address, self._doubt_seconds = Address(url), doubt_seconds
        self._names = hmac.new(hmac.digest(secret, b"store names", "sha256"), digestmod="sha256")
        self._cipher = AESGCM(hmac.digest(secret, b"store values", "sha256"))
        self._epoch: bytes | None = None
        self._doubt_until = self._retry_at = 0.0
        self.is_up = True
        self.after_fork()

    def after_fork(self) -> None:
        self._client: Any = None
        self._writer, self._lock = secrets.token_hex(8), threading.Lock()
        self._written: dict[str, tuple[int, float]] = {}  # By shard: how many writes it has confirmed, and when.
        self._evicted: dict[str, int] = {}  # By node.

    def _key(self, kind: str, name: str) -> tuple[str, str]:
        """The entry's key, and that of its shard's queue."""
        mac = self._names.copy()
        mac.update(name.encode(errors="surrogatepass"))
        digest = mac.hexdigest()
        queue = self._queue(kind, int(digest[0], 16))
        return f"{queue}:{digest[1:25]}", queue

    @functools.cached_property
    def _key_id(self) -> str:
        return self._names.copy().hexdigest()[:8]

    def _queue(self, kind: str, shard: int) -> str:
        return f"{PREFIX}{{{self._key_id}{shard:x}}}:{kind}"

    def _seal(self, key: str, field: str, value: Any) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, _encoded(value), f"{key} {field}".encode())

    def _open(self, key: str, sealed: Mapping[bytes, bytes]) -> Facts:
        facts = {}
        for field, data in sealed.items():
            try:
                plain = self._cipher.decrypt(data[:12], data[12:], key.encode() + b" " + field)
                facts[field.decode()] = msgspec.msgpack.decode(plain)
            except (InvalidTag, ValueError):
                _diagnostics.warn("the store holds a value that evaltrace did not write")
                facts[LOST] = True
        return facts

    def _run(self, queue: Callable[[Any], object], read: Callable[[list[Any]], _T]) -> _T:
        """One round trip. After a failure, callers are turned away at once for a moment."""
        if time.monotonic() < self._retry_at:
            raise StoreAway
        try:
            self._client = client = self._client or self.address.connect()
            pipeline = client.pipeline(transaction=False)
            queue(pipeline)
            pipeline.hgetall(_META)
            *replies, meta = pipeline.execute()
            if meta.get(b"epoch") != self._epoch or self._epoch is None:
                meta = self._meet(client)
        except (redis.RedisError, redis.exceptions.RedisClusterException, OSError) as error:
            self.is_up, self._retry_at = False, time.monotonic() + RETRY_SECONDS
            _diagnostics.warn("the store is away", address=str(self.address), error=type(error).__name__)
            raise StoreAway from None
        self.is_up = True
        losses = (float(time_lost) for field, time_lost in meta.items() if field.startswith(b"lost:"))
        self._doubt_until = max(losses, default=0) + self._doubt_seconds
        return read(replies)

    def _meet(self, client: Any) -> Any:
        """A store that has another epoch than before has lost its data. Pods that start later learn so from it."""
        pipeline = client.pipeline(transaction=False)
        pipeline.hsetnx(_META, "epoch", secrets.token_hex(8))
        if self._epoch:
            pipeline.hsetnx(_META, b"lost:" + self._epoch, time.time())
        pipeline.hsetnx(_META, f"key:{self._key_id}", "")
        pipeline.expire(_META, _LONG_SECONDS)
        pipeline.hgetall(_META)
        meta = pipeline.execute()[-1]
        self._epoch = meta[b"epoch"]
        if sum(field.startswith(b"key:") for field in meta) > 1:
            _diagnostics.warn("others use this store with another EVALTRACE_DIGEST_KEY, and share no conversation")
        return meta

    def apply(self, changes: Sequence[Change]) -> list[Facts | None]:
        if not changes:
            return []
        keys, in_doubt = (
            [self._key(self._listed(change.kind, change.group), change.name) for change in changes],
            time.time() < self._doubt_until,
        )
        writes: dict[tuple[str, str], dict[str, list[Any]]] = {}
        for change, (key, queue) in zip(changes, keys, strict=True):
            if put := {**change.put, LOST: True} if in_doubt and change.kind in NOTES_LOSSES else change.put:
                mode = "queue" if change.kind in QUEUED else "count" if change.kind in NOTES_LOSSES else ""
                first = f"{queue}:by:{self._writer}" if mode == "count" else queue
                row = writes.setdefault((first, mode), {}).setdefault(key, [int(change.keep_seconds) + 1])
                row += (
                    part for field, value in put.items() for part in (field.encode(), self._seal(key, field, value))
                )
        wanted = list(dict.fromkeys(key for change, (key, _) in zip(changes, keys, strict=True) if change.read))

        def queue_up(pipeline: Any) -> None:
            for change, (key, _) in zip(changes, keys, strict=True):
                if change.drop:
                    pipeline.hdel(key, *change.drop)
            for (first, mode), rows in writes.items():
                packed = _packed(list(rows.values()))
                pipeline.execute_command("EVAL", _WRITE, len(rows) + 1, first, *rows, packed, mode, 2 * _COUNT_SECONDS)
            for key in wanted:
                pipeline.hgetall(key)

        before = self._confirmed()
        replies = self._run(queue_up, list)
        reads_from = len(replies) - len(wanted)
        found = dict(zip(wanted, replies[reads_from:], strict=True))
        counts = {
            key: count for (key, _), count in zip(writes, replies[reads_from - len(writes) :], strict=False) if count
        }
        if any(count <= before.get(key, 0) for key, count in counts.items()):
            self._note_loss("has lost writes that it had confirmed")
        with self._lock:
            for key, count in counts.items():
                latest = self._written[key][0] if key in before and key in self._written else 0
                self._written[key] = max(count, latest), time.monotonic()
        if not in_doubt and time.time() < self._doubt_until:  # This very trip found that the store had lost its data.
            return self.apply(changes)
        opened = {key: self._open(key, sealed) for key, sealed in found.items()}
        return [
            _whole(change, opened[key], in_doubt) if change.read else {}
            for change, (key, _) in zip(changes, keys, strict=True)
        ]

    def _confirmed(self) -> dict[str, int]:
        since = time.monotonic() - _COUNT_SECONDS
        with self._lock:
            return {key: count for key, (count, at) in self._written.items() if at > since}

    def _note_loss(self, what: str) -> None:
        _diagnostics.warn(f"the store {what}, so session rules need review for a while")
        self._run(lambda pipeline: pipeline.hset(_META, "lost:some", time.time()), list)
        with self._lock:
            self._written.clear()

    def audit(self) -> None:
        """Call about once a second. Notices keys that were evicted, and writes that a failover or a restart lost."""
        before = self._confirmed()
        counts = self._run(lambda pipeline: [pipeline.get(key) for key in before], list)
        if any(int(count or 0) < confirmed for count, confirmed in zip(counts, before.values(), strict=True)):
            self._note_loss("has lost writes that it had confirmed")
        try:
            evicted = self.address.evicted_keys(self._client)
        except (redis.RedisError, redis.exceptions.RedisClusterException, OSError) as error:
            _diagnostics.warn("the store does not say whether it evicts keys", error=type(error).__name__)
            return
        if any(count > self._evicted.get(node, count) for node, count in evicted.items()):
            self._note_loss("has evicted keys")
        self._evicted = evicted

    def take_idle(self, kind: Kind, group: str, idle_seconds: float) -> list[Facts]:
        def queue_up(pipeline: Any) -> None:
            for shard in range(_SHARDS):
                pipeline.execute_command(
                    "EVAL", _TAKE, 1, self._queue(self._listed(kind, group), shard), idle_seconds, _MAX_TAKEN
                )

        taken = self._run(queue_up, lambda replies: [entry for reply in replies for entry in reply])
        opened = (self._open(key.decode(), dict(zip(flat[::2], flat[1::2], strict=True))) for key, flat in taken)
        return [facts for facts in opened if facts and LOST not in facts]

    def _listed(self, kind: str, group: str) -> str:
        return f"{kind}:{self._key('', group)[0][-8:]}" if group else kind

    def add(self, name: str, counts: Mapping[str, int]) -> dict[str, int]:
        """Totals that the whole fleet adds to. Their fields are not encrypted."""
        key, _ = self._key("totals", name)

        def queue_up(pipeline: Any) -> None:
            for field, count in counts.items():
                pipeline.hincrby(key, field, count)
            pipeline.expire(key, _LONG_SECONDS)
            pipeline.expire(_META, _LONG_SECONDS)
            pipeline.hgetall(key)

        return self._run(queue_up, lambda replies: {field.decode(): int(total) for field, total in replies[-1].items()})
