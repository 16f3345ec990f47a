"""Searching what a watched command printed, wrote, measured and sent."""

import contextlib
import fnmatch
import itertools
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from evaltrace._errors import InputError
from evaltrace._text import plural
from evaltrace._verify._findings import SecretFindings, in_bytes
from evaltrace._verify._scan import SecretSearch
from evaltrace._verify._values import MIN_LENGTH, KnownValues, Unpacker, is_searchable
from evaltrace._verify._watch import Stream, Watch
from evaltrace.contract import Contract
from evaltrace.redaction import Filter, marker

# A key that goes to its own service in its own header is being used, and not leaked.
_LOGIN = re.compile(
    r"(?im)^(?:(?:proxy-)?authorization|(?:x-)?(?:goog-)?api-key|x-sentry-auth|x-amz-security-token):.*"
)
# Between protobuf's lengths and ids, or in compressed data, a pattern can match by chance.
_TEXT = re.compile("[^\0-\x08\x0e-\x1f\ufffd]{15,}")
_HEADERS = re.compile(rb"HTTP/1\.[01]\r\n(?:[^\r\n]++\r\n)++")
_UNREADABLE = {
    "WebSocket messages": re.compile(rb"(?i)\nupgrade: *websocket"),
    "compressed bodies": re.compile(
        rb"(?is)\ncontent-encoding: *+(?!gzip|deflate|identity|aws-chunked|utf)"
        rb"|\A(?=.*\ncontent-encoding: *(?:gzip|deflate)).*\ntransfer-encoding: *chunked"
    ),
}
_HTTP2 = b"PRI * HTTP/2.0\r\n"
_MAX_FOLDERS, _MAX_NAMED = 5000, 5
_SYSTEM = ("/proc/", "/sys/")


def matches(host: str, patterns: Sequence[str]) -> bool:
    return any(
        fnmatch.fnmatch(name.lower(), one.lower()) for one in patterns for name in (host, host.rpartition(":")[0])
    )


def _changed_since(start_ns: int) -> Iterator[Path]:
    """Files in the working folder, outside hidden folders and installed packages."""
    for parent, folders, names in itertools.islice(os.walk(Path.cwd()), _MAX_FOLDERS):
        folders[:] = (
            one for one in folders if one[0] != "." and one not in ("__pycache__", "node_modules", "site-packages")
        )
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if path.is_file() and path.stat().st_mtime_ns > start_ns:
                    yield path.resolve()


class Watched:
    def __init__(self, watch: Watch, contract: Contract, clean: Filter, findings: SecretFindings) -> None:
        self._watch, self._scanner, self._findings = watch, clean.scanner, findings
        designated = {value.casefold(): value for value in watch.names("value")}.values()
        self.value_count = sum(map(is_searchable, designated))
        self._too_short, self._has_fields = len(designated) - self.value_count, bool(clean.policy.fields)
        self.values = KnownValues(dict.fromkeys(designated, "field") | dict.fromkeys(clean.policy.literals, "literal"))
        self._files = SecretSearch(clean.policy, findings, contract.file, self.values)
        self.bytes: Counter[str] = Counter()
        # What the command did that could not be seen, by the name that `--allow` takes for it.
        self.unseen = {name: f"what the library {name} sends" for name in watch.names("library")}
        for name in sorted({*watch.names("program")} - {*watch.names("python")} | {*watch.names("isolated")}):
            self.unseen[name] = f"what the program {name} writes and sends"

    def shown(self, value: Any) -> Any:
        """A part of the receipt, without the texts that hold a designated value."""
        if isinstance(value, list):
            return list(map(self.shown, value))
        if isinstance(value, dict):
            return {key: item if key in ("detector", "found") else self.shown(item) for key, item in value.items()}
        holds_one = isinstance(value, str) and "field" in self.values.kinds_in([value.encode(errors="replace")])
        return marker("field") if holds_one else value

    def search(self, source: str, chunks: Iterable[bytes]) -> None:
        def counted() -> Iterator[bytes]:
            for chunk in chunks:
                self.bytes[source] += len(chunk)
                yield chunk

        kinds = set[str]()
        self._findings.add(source, in_bytes(self.values.watching(counted(), kinds), self._scanner))
        self._findings.add_values(source, kinds)

    def files(self, named: Sequence[str], ignoring: Sequence[Path]) -> list[str]:
        """Searches the named files and all that were written. Returns the latter, each by its shortest name."""
        for name in named:
            self._search_path(name)
        searched, written = {Path(path).resolve(): path for path in self._files.searched}, []
        bypassed = set(self._watch.names("bypassed"))
        for full in self._watch.names("file"):
            path = Path(full)
            if "__pycache__" in path.parts or any(map(path.is_relative_to, ignoring)) or full.startswith(_SYSTEM):
                continue
            name = searched.get(path) or str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
            streams = [*self._watch.streams("file", full), *self._watch.streams("saved", full)]
            if path.is_file() and path not in searched:
                self._search_path(name)
            elif not (streams or path.exists()):
                self._findings.skip(f"{name}: it was removed before it could be read")
            self._search_versions(name, streams)
            if full in bypassed:
                self.unseen[name] = f"what was overwritten in {name}"
            self._findings.add_values(name, self.values.kinds_in([path.name.encode(errors="replace")]))
            written.append(name)
        if named or written:
            self.bytes["files"] = self._files.bytes
        return written

    def _search_path(self, path: str) -> None:
        try:
            self._files.paths([path])
        except InputError as error:
            self._findings.skip(f"{error.file}: {error.cause.rstrip('.')}")

    def _search_versions(self, name: str, streams: list[Stream]) -> None:
        """What the file held along the way."""
        for stream in streams:
            with tempfile.SpooledTemporaryFile(16 << 20) as version:
                for chunk in self._watch.chunks(stream):
                    version.write(chunk)
                self._files.file(version, name)

    def hosts(self, ours: Sequence[str]) -> dict[str, list[str]]:
        """Each host that was sent anything, with the kinds of secret in it."""
        found = {}
        for host in (host for host in self._watch.names("sent") if host not in ours):
            kinds, unread, unpacker = set[str](), set[str](), Unpacker()
            chunks = self.values.watching(self._watch.chunks(*self._watch.streams("sent", host)), kinds)
            for window in (window for chunk in chunks for window in unpacker.windows(chunk)):
                text = _LOGIN.sub("", "\n".join(_TEXT.findall(window.decode(errors="replace"))))
                kinds.update(detector for _, detector in in_bytes([text.encode()], self._scanner))
                for headers in _HEADERS.findall(window):
                    unread.update(what for what, sign in _UNREADABLE.items() if sign.search(headers))
                unread.update(["HTTP/2 headers"] if _HTTP2 in window else ())
            found[host] = sorted(kinds)
            if unread:
                self.unseen[host] = f"{' and '.join(sorted(unread))} sent to {host}"
        return found

    def files_unchecked(self, ignoring: Sequence[Path]) -> Iterator[str]:
        """Native code opens files unseen. They are not searched, since another process may have written them."""
        known = {*map(Path, self._watch.names("file")), *(Path(path).resolve() for path in self._files.searched)}
        changed = (path for path in _changed_since(self._watch.started_ns) if path not in known)
        if names := sorted(os.path.relpath(path) for path in changed if not any(map(path.is_relative_to, ignoring))):
            more = f" and {len(names) - _MAX_NAMED} more" if names[_MAX_NAMED:] else ""
            yield f"{', '.join(names[:_MAX_NAMED])}{more}, which changed unseen (use --file or --ignore)"

    def values_unchecked(self) -> Iterator[str]:
        if self._too_short:
            yield f"{plural(self._too_short, 'designated value')} under {MIN_LENGTH} characters, which may be missed"
        elif self._has_fields and not self.value_count:
            yield "designated values, since the run saw none"
