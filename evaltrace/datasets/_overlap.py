"""Where reserved questions turn up: in prompt files, and reworded among the development cases."""

import bisect
import html
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from evaltrace._files import read_bytes
from evaltrace.datasets._case import Case
from evaltrace.datasets._words import strings, words

MAX_PROMPT_BYTES = 16 << 20
MIN_QUESTION_WORDS = 4  # A shorter one can be in a prompt by chance.
MIN_ANSWER_WORDS = 6
MIN_SHARED_PHRASES = 0.6
MIN_SIMILARITY = 0.7

_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_COMMON = frozenset(
    words(
        "a an and any are as at be but by can could did do does for from had has have how i i'd i'm if in is it its "
        "may me my of on or our please so than that the their them then there these they this to was we were what "
        "what's when where which who why will with would you your"
    )
)


class Sighting(Struct, frozen=True):
    case: Case
    file: str
    line: int
    what: str
    certain: bool


class _Prompt:
    def __init__(self, path: Path) -> None:
        data = read_bytes(path, max_bytes=MAX_PROMPT_BYTES)
        # Prompts sit in code, JSON and templates, where text is escaped and wrapped.
        lines = [
            words(html.unescape(_ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), line)))
            for line in data.decode(json.detect_encoding(data), errors="replace").splitlines()
        ]
        self._words = [word for line in lines for word in line]
        self._line_ends = list(itertools.accumulate(map(len, lines)))
        self._text = f" {' '.join(self._words)} "
        self._phrases = dict(zip(_phrases(self._words), itertools.count()))

    def _line(self, word: int) -> int:
        return bisect.bisect_right(self._line_ends, word) + 1

    def find(self, wanted: list[str]) -> int | None:
        if not wanted or not all(phrase in self._phrases for phrase in _phrases(wanted)):
            return None
        at = self._text.find(f" {' '.join(wanted)} ")
        return self._line(self._text.count(" ", 0, at)) if at >= 0 else None

    def find_most(self, wanted: list[str]) -> int | None:
        phrases = list(_phrases(wanted))
        found = [self._phrases[phrase] for phrase in phrases if phrase in self._phrases]
        return self._line(found[0]) if len(found) >= max(3, MIN_SHARED_PHRASES * len(phrases)) else None


def _phrases(text: list[str]) -> Iterator[tuple[str, str, str]]:
    return zip(text, text[1:], text[2:], strict=False)


def prompt_files(paths: Iterable[Path], skip: Iterable[Path]) -> list[Path]:
    """Folders are searched whole, but for hidden files, caches and the cases themselves."""
    skipped = {path.resolve() for path in skip}
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith(".") or part == "__pycache__" for part in file.relative_to(path).parts)
            if file.is_file() and not hidden and file.resolve() not in skipped:
                files.append(file)
    return list(dict.fromkeys(files))


def search_prompts(cases: Sequence[Case], files: Iterable[Path]) -> Iterator[Sighting]:
    """At most one sighting for each case and file. Only a whole question is certain."""
    for file in files:
        prompt = _Prompt(file)
        for case in cases:
            found = [Sighting(case, str(file), *sighting) for sighting in _sightings(case, prompt)]
            if found:
                yield max(found, key=lambda sighting: sighting.certain)


def _sightings(case: Case, prompt: _Prompt) -> Iterator[tuple[int, str, bool]]:
    for turn in case.conversation:
        parts = [words(text) for text in strings(turn.input)]
        question = max(parts, key=len, default=[])
        if len(question) < MIN_QUESTION_WORDS and case.turns:
            continue
        if line := prompt.find(question):
            # The longest text of a structured input may be its source document, which is free to be known.
            alone = sum(len(part) >= MIN_QUESTION_WORDS for part in parts) == 1
            yield line, "its question", alone or (len(parts) > 1 and all(map(prompt.find, parts)))
        elif line := prompt.find_most(question):
            yield line, "most of its question", False
        for part in parts:
            if part is not question and len(part) >= MIN_QUESTION_WORDS and (line := prompt.find(part)):
                yield line, "part of its input", False
        # An answer may come from the source document, so it is only a hint.
        for answer in map(words, strings(turn.expected)):
            if len(answer) >= MIN_ANSWER_WORDS and (line := prompt.find(answer)):
                yield line, "its answer", False


def _stems(case: Case) -> set[str]:
    text = words(" ".join(strings([turn.input for turn in case.conversation])))
    return {re.sub(r"(?<=\D{3})(ing|ed|es|e|s)$", "", word) for word in text if word not in _COMMON}


def near_duplicates(reserved: Sequence[Case], seen: Sequence[Case]) -> Iterator[tuple[Case, Case, float]]:
    """For each reserved case, the seen one that shares most of its words. It cannot see a paraphrase in new words."""
    if not (reserved and seen):
        return
    from scipy.sparse import csr_array

    columns: dict[str, int] = {}
    weights, rows, places = [], [], []
    for row, stems in enumerate(map(_stems, [*reserved, *seen])):
        for stem in stems:
            weights.append(len(stems) ** -0.5)
            rows.append(row)
            places.append(columns.setdefault(stem, len(columns)))
    vectors = csr_array((weights, (rows, places)), shape=(len(reserved) + len(seen), len(columns) + 1))
    others = vectors[len(reserved) :].T.tocsr()
    for start in range(0, len(reserved), 64):  # In blocks, which bounds the memory.
        block = reserved[start : start + 64]
        for case, cosines in zip(block, (vectors[start : start + len(block)] @ others).toarray(), strict=True):
            if cosines.max() >= MIN_SIMILARITY:
                yield case, seen[int(cosines.argmax())], float(cosines.max())
