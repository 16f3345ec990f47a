"""Searching what a watched command printed, wrote, measured and sent."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from evaltrace._verify._findings import SecretFindings, in_bytes
from evaltrace._verify._values import KnownValues, unpacked
from evaltrace._verify._watch import Watch
from evaltrace.redaction import Filter

# A key that goes to its own service in its own header is being used, and not leaked.
_LOGIN = re.compile(
    rb"(?im)^(?:(?:proxy-)?authorization|(?:x-)?(?:goog-)?api-key|x-sentry-auth|x-amz-security-token):.*"
)
_SYSTEM = ("/dev/", "/proc/", "/sys/")


def matches(host: str, patterns: Sequence[str]) -> bool:
    return any(
        fnmatch.fnmatch(name.lower(), one.lower()) for one in patterns for name in (host, host.rpartition(":")[0])
    )


class Watched:
    def __init__(self, watch: Watch, clean: Filter, findings: SecretFindings) -> None:
        self._watch, self._scanner, self._findings = watch, clean.scanner, findings
        designated = dict.fromkeys(watch.names["value"], "field")
        self.value_count = len(KnownValues(designated))
        self.values = KnownValues(designated | dict.fromkeys(clean.policy.literals, "literal"))

    def shown(self, text: str) -> str:
        return "[REDACTED:field]" if self.values.kinds_in([text.encode(errors="replace")]) - {"literal"} else text

    def search(self, source: str, chunks: Iterable[bytes]) -> None:
        """Adds only the kinds that the filter's own search did not find there."""
        known = {finding.detector for finding in self._findings.listed if finding.source == source}
        kinds = sorted(self.values.kinds_in(chunks) - known)
        self._findings.add(self.shown(source), (("a value that the run saw", kind) for kind in kinds))

    def search_file(self, path: str) -> None:
        try:
            with Path(path).open("rb") as file:
                self.search(path, iter(functools.partial(file.read, 4 << 20), b""))
        except OSError:
            self._findings.skip(f"{self.shown(path)}: it cannot be read")

    def files(self, ignoring: Sequence[Path]) -> Iterator[str]:
        """Those that were written and are still there, by the shortest name."""
        for name in sorted(self._watch.names["file"]):
            path = Path(name)
            is_ours = "__pycache__" in path.parts or any(map(path.is_relative_to, ignoring))
            if path.is_file() and not (is_ours or name.startswith(_SYSTEM)):
                yield str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

    def hosts(self, ours: Sequence[str]) -> dict[str, list[str]]:
        """Each host that was sent anything, with the kinds of secret in it."""
        found = {}
        for host in sorted(self._watch.names["sent"] - set(ours)):
            kinds = self.values.kinds_in(self._watch.chunks("sent", host))
            for data in (data for chunk in self._watch.chunks("sent", host) for data in unpacked(chunk)):
                # Between protobuf's lengths and ids a pattern can match by chance.
                if b"\0" not in data:
                    kinds.update(detector for _, detector in in_bytes([_LOGIN.sub(b"", data)], self._scanner))
            found[self.shown(host)] = sorted(kinds)
        return found

    def not_checked(self) -> Iterator[str]:
        names = self._watch.names
        yield "inputs and paths through the app that this run did not take"
        yield "files that were removed before the command ended, and what native code writes or sends by itself"
        yield from (f"what the library {name} sends" for name in sorted(names["library"]))
        programs = (name for name in sorted(names["program"]) if not name.startswith("python"))
        yield from (f"what {self.shown(name)} writes and sends, unless it is Python" for name in programs)
