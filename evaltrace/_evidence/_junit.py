"""Test results in JUnit XML, which nearly every test runner can write."""

from pathlib import Path
from xml.etree import ElementTree

from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._files import read_bytes

MAX_BYTES = 64 << 20


class Tests(Struct, frozen=True):
    passed: int
    skipped: int
    failed: list[str]


class _NoDoctype(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError  # Entities can make a small file stand for gigabytes.


def read_junit(files: list[Path]) -> Tests:
    passed = skipped = 0
    failed: list[str] = []
    for file in files:
        data = read_bytes(file, max_bytes=MAX_BYTES).lstrip(b" \r\n\t")
        fix = "Write it again, for example with `pytest --junitxml`."
        try:
            root = ElementTree.fromstring(data, ElementTree.XMLParser(target=_NoDoctype()))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            line = getattr(error, "position", [None])[0]
            raise InputError("this is not well-formed XML without a DOCTYPE.", fix, file, line) from None
        if root.tag not in ("testsuites", "testsuite"):
            raise InputError("this is not a JUnit report.", fix, file)
        failed_before = len(failed)
        for case in root.iter("testcase"):
            marks = {child.tag for child in case}
            if marks & {"failure", "error"}:
                failed.append(case.get("name", "unnamed"))
            elif "skipped" in marks:
                skipped += 1
            else:
                passed += 1
        # A suite that broke while it was being set up has a count of errors, and no test case to show for it.
        broken = [s for s in root.iter("testsuite") if {s.get("errors", "0"), s.get("failures", "0")} - {"0", ""}]
        if broken and len(failed) == failed_before:
            failed.append(broken[0].get("name", file.name))
    return Tests(passed, skipped, failed)
