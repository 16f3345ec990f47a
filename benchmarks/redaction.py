"""The detectors' precision and recall, their hits on recorded public runs, and how their time grows with the input.

python benchmarks/redaction.py
"""

import base64
import gzip
import json
import random
import re
import sys
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from evaltrace.redaction import Filter, Memory, Policy
from evaltrace.redaction._hits import merged

ROOT = Path(__file__).parents[1]
PUBLIC = ROOT.parent / "shared/data/public"
MAX_GROWTH = 12


def corpus() -> None:
    """A secret is caught only if all of it is removed. A hit is right if it touches a labelled secret."""
    scanner, tally = Filter().scanner, Counter[tuple[str, str]]()
    lines = (ROOT / "redaction/corpus.jsonl").read_text().splitlines()
    for case in map(json.loads, lines):
        data, secrets = b"", []
        for part in case["parts"]:
            text = (part if isinstance(part, str) else "".join(part["text"])).encode()
            if not isinstance(part, str):
                secrets.append((len(data), len(data) + len(text), part["label"]))
            data += text
        hits = merged(scanner.scan(data))
        for start, end, label in secrets:
            tally[label, "caught" if any(h.start <= start and end <= h.end for h in hits) else "missed"] += 1
        for hit in hits:
            tally[hit.detector, "right" if any(hit.start < e and s < hit.end for s, e, _ in secrets) else "false"] += 1
    for (_, outcome), count in list(tally.items()):
        tally["all", outcome] += count
    print(f"Corpus of {len(lines)} model-labelled texts\n  {'':<14}precision     recall")
    for name in dict.fromkeys(name for name, _ in tally):
        right, false, caught, missed = (tally[name, key] for key in ("right", "false", "caught", "missed"))
        print(f"  {name:<14}{right:>5}/{right + false:<5}{caught:>5}/{caught + missed:<5}")


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)
    elif value is not None:
        yield str(value)


def public_data() -> None:
    """Lists hits by shape, with the words before them, so that a reader can tell the false ones."""
    if not PUBLIC.is_dir():
        print("\nSkipped the recorded runs: ../shared/data/public is not here.")
        return
    scanner, shapes, size = Filter().scanner, Counter[tuple[str, str]](), 0
    before: dict[tuple[str, str], str] = {}
    for path in sorted(PUBLIC.glob("*/*.gz")):
        whole = gzip.decompress(path.read_bytes())
        documents = whole.splitlines() if ".jsonl" in path.suffixes else [whole]
        for data in map(str.encode, strings(list(map(json.loads, documents)))):
            size += len(data)
            for hit in merged(scanner.scan(data)):
                found = data[hit.start : hit.end].decode(errors="replace")
                key = hit.detector, re.sub(r"^.*@", "x@", found) if "@" in found else re.sub(r"\d", "9", found)
                shapes[key] += 1
                before.setdefault(key, data[max(0, hit.start - 30) : hit.start].decode(errors="replace"))
    print(f"\nHits in {size / 1e6:.1f} MB of recorded runs")
    for key, count in shapes.most_common():
        print(f"  {count:>5} {key[0]:<8}{key[1]:<18} first after {before[key]!r}")


def repeated(unit: str, head: str = "", tail: str = "") -> Callable[[int], str]:
    return lambda size: head + unit * (size // len(unit)) + tail


SHAPES = {
    '"a" * n + "@"': repeated("a", tail="@"),
    '"a" * n + "@b.co"': repeated("a", tail="@b.co"),
    "at signs": repeated("a@"),
    "a domain with no end": repeated("a.", "x@"),
    "emails": repeated("ada@example.com "),
    "digits": repeated("4"),
    "digit groups": repeated("4111 "),
    "phone digits": repeated("1 ", "+"),
    "backslashes": repeated("\\"),
    "percent escapes": repeated("%41"),
    "zero-width characters": repeated("a\u200b"),
    "base64": lambda size: base64.b64encode(b"some words " * (size // 15)).decode(),
    "base64 words": repeated("c29tZSB3b3Jkcw== "),
    "keys with no value": repeated("password: "),
    "rejected values": repeated("pwd=/"),
    "open brackets": repeated("address: {"),
    "open quotes": repeated("'\\", "address: {"),
    "URL starts": repeated("://a:b"),
    "key headers": repeated("-----BEGIN PRIVATE KEY-----"),
    "token starts": repeated("eyJ"),
    "markers": repeated("[REDACTED:email] ", tail="ada@example.com"),
    "CSV rows": repeated("7,12 Elm Street\n", "id,address\n"),
    "CSV headers": repeated("id,address,x\n\n"),
    "one line of headings": repeated("address,", tail="x\n"),
    "Markdown rows": repeated("| address | x |\n"),
    "bars on one line": repeated("address | "),
    "aligned columns": repeated("address  x1  "),
    "aligned rows": repeated("a  b\n", "id  address\n"),
    "rows in brackets": repeated("(id, address), "),
    "SQL rows": repeated("(1, 'abc'), ", "INSERT INTO t (id, address) VALUES "),
    "open tags": repeated('<a b="', '<input name="address" '),
    "HTML cells": repeated("<td>address</td>"),
    "tags in a cell": repeated("<b>", "<td>address</td><td>x"),
    "YAML blocks": repeated("password:\n  type: string\n"),
    "keys in code": repeated("password = f(password, "),
    "passwords in prose": repeated("password for a1 "),
    "listed columns": repeated("a[1]{id,address}:\n"),
    "described columns": repeated('{"name":"address"},', '{"columns":[', '],"rows":[[1]]}'),
    "annotated classes": repeated("class A:\n    token: SomeToken\n"),
    "commands": repeated("mysql -u x "),
    "national numbers": repeated("020 7946 0958, "),
    "IBAN starts": repeated("DE89 "),
    "media starts": repeated("iVBORw0KGg "),
    "small images": repeated("iVBORw0KGg" + "A" * 70 + " "),
    "a designated date": repeated("1984 ", '"address": "1984-03-09" '),
    "JSON with card numbers": repeated("4111111111111111,", "[", "0]"),
}


def growth() -> bool:
    redactor = Filter(Policy(literals=["SYNTHETIC_CARD_SENTINEL"], fields=["address"]))

    def seconds(text: str, times: int) -> float:
        start = time.thread_time()
        for _ in range(times):
            redactor.text(text)
        return (time.thread_time() - start) / times

    print("\nCost of 500 KB against 50 KB")
    worst = 0.0
    for name, make in SHAPES.items():
        small, large = make(50_000), make(500_000)
        pairs = [(seconds(small, 10), seconds(large, 1)) for _ in range(7)]
        base, grown = (min(times) for times in zip(*pairs, strict=True))
        worst = max(worst, grown / base)
        print(f"  {name:<26}{grown / base:>5.1f}x {0.5 / grown:>8.1f} MB/s")
    print(f"  {'worst':<26}{worst:>5.1f}x (fails above {MAX_GROWTH})")
    return worst <= MAX_GROWTH


def designated_values() -> bool:
    """A run that shows one value in each of its spans."""
    redactor = Filter(Policy(fields=["address"]))

    def seconds(count: int) -> float:
        memory, start = Memory(), time.thread_time()
        for n in range(count):
            redactor.value({"address": f"{n} Larkspur Row", "note": f"Parcel {n} left on Monday. " * 20}, memory)
        return time.thread_time() - start

    ratio = min(seconds(2000) for _ in range(3)) / min(seconds(200) for _ in range(5))
    print(f"\nCost of 2,000 designated values against 200: {ratio:.1f}x")
    return ratio <= MAX_GROWTH


def media() -> None:
    redactor, noise = Filter(), random.Random(0).randbytes(750_000)
    prose = "The parcel left the warehouse on Monday. " * 25_000
    texts = [prose, *(base64.b64encode(head + noise).decode() for head in (b"\x89PNG\r\n\x1a\n", b""))]
    clean, image, other = (
        min(timeit.repeat(partial(redactor.text, t), timer=time.thread_time, number=1)) for t in texts
    )
    print(
        f"\nAgainst 1 MB of clean prose ({1 / clean:.0f} MB/s):"
        f" an image {image / clean:.1f}x, other base64 {other / clean:.0f}x"
    )


if __name__ == "__main__":
    corpus()
    public_data()
    media()
    sys.exit(0 if all([designated_values(), growth()]) else 1)
