"""Static checks of prompt files: declared parts, repeated blocks, self-dependency and size."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._evidence._folder import beside
from evaltrace._files import read_text
from evaltrace.contract import Contract, Prompt

MAX_BYTES = 4 << 20
MIN_BLOCK_CHARACTERS = 60  # Shorter lines repeat for good reasons: labels, list items, table rules.

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# A Markdown heading, an XML tag, a bold or bracketed title, or "Label:" at the start of a line.
_TITLE = re.compile(
    r"\s*+(?:(?P<level>#{1,6})\s++(?P<heading>[^:]+):?|<(?P<tag>[\w -]+)>|\[(?P<bracket>[\w -]+)\]:?"
    r"|(?:[-*] |\d+[.)] )?(?:\*\*(?P<bold>[\w -]+):?\*\*:?|(?P<label>[\w -]{1,40}):))(?P<rest>.*)"
)
_UNDERLINE = re.compile(r"\s*+(?:={3,}|-{3,})\s*")
_NOT_WRITTEN = re.compile(r"(?:todo|tbd|fixme|xxx|n ?a|)")


class Flaw(Struct, frozen=True):
    kind: str  # unreadable, missing_part, repeated_block, self_dependency or size
    message: str
    line: int | None = None


class PromptAudit(Struct, frozen=True):
    path: str
    characters: int | None
    flaws: tuple[Flaw, ...]


def current_bundle(contract: Contract) -> dict[str, str]:
    """The contract's bundle. Unless it gives a `system_prompt_hash`, that is the hash of its prompt files."""
    found = {}
    if (paths := [beside(contract, prompt.path) for prompt in contract.proof.prompts]) and all(
        map(Path.is_file, paths)
    ):
        text = "\0".join(read_text(path, max_bytes=MAX_BYTES) for path in paths)
        found["system_prompt_hash"] = "sha256_" + hashlib.sha256(text.encode()).hexdigest()[:16]
    return found | contract.bundle_components()


def audit_prompts(contract: Contract) -> list[PromptAudit]:
    needs = {
        beside(contract, prompt.path): [beside(contract, other) for other in prompt.depends_on]
        for prompt in contract.proof.prompts
    }
    return [_audit(prompt, beside(contract, prompt.path), needs) for prompt in contract.proof.prompts]


def _audit(prompt: Prompt, path: Path, needs: dict[Path, list[Path]]) -> PromptAudit:
    try:
        text = read_text(path, max_bytes=MAX_BYTES)
    except InputError as error:
        return PromptAudit(str(path), None, (Flaw("unreadable", error.cause.rstrip(".")),))
    lines = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text).split("\n")
    flaws = [*_missing_parts(prompt, lines), *_repeats(lines), *_dependencies(path, lines, needs)]
    if not text.strip():
        flaws = [Flaw("missing_part", "it is empty")]
    if len(text) > prompt.max_characters:
        flaws.append(Flaw("size", f"it has {len(text):,} characters, and its budget is {prompt.max_characters:,}"))
    return PromptAudit(str(path), len(text), tuple(flaws))


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _section_name(title: str) -> str:
    words = _plain(title).replace("isation", "ization").replace("criterion", "criteria").lstrip("0123456789 ")
    return words.replace(" ", "").removesuffix("s").replace("policie", "policy")


def _title(lines: list[str], at: int) -> tuple[str, int, str] | None:
    """The title on this line: its name, its rank (1 is the highest) and the text after it."""
    if at + 1 < len(lines) and lines[at].strip() and _UNDERLINE.fullmatch(lines[at + 1]):
        return _section_name(lines[at]), 2, ""
    if not (found := _TITLE.fullmatch(lines[at])):
        return None
    name = found["heading"] or found["tag"] or found["bracket"] or found["bold"] or found["label"]
    return _section_name(name), len(found["level"] or "") or (8 if found["label"] else 7), found["rest"]


def _section(lines: list[str], name: str, others: set[str]) -> tuple[int, str] | None:
    """The line and the text of the first section of this name."""
    titles = ((at, _title(lines, at)) for at in range(len(lines)))
    start, own = next(((at, title) for at, title in titles if title and title[0] == name), (0, None))
    if own is None:
        return None
    body = [own[2]]
    for at, title in titles:
        if title and (title[0] in others or title[1] <= min(own[1], 7)):
            break
        body.append(lines[at])
    return start + 1, re.sub(r"</[\w -]+>", "", "\n".join(body))


def _missing_parts(prompt: Prompt, lines: list[str]) -> Iterator[Flaw]:
    whole, names = " ".join(" ".join(lines).split()), set(map(_section_name, prompt.parts))
    for part, phrases in prompt.parts.items():
        words = part.replace("_", " ")
        for phrase in phrases:
            if " ".join(phrase.split()) not in whole:
                yield Flaw("missing_part", f'it does not hold "{phrase}", its declared {words}')
        if not phrases:
            section = _section(lines, _section_name(part), names)
            if section is None:
                yield Flaw("missing_part", f'it has no section "{words.capitalize()}"')
            elif _NOT_WRITTEN.fullmatch(_plain(section[1])):
                yield Flaw("missing_part", f'the section "{words.capitalize()}" says nothing', section[0])


def _repeats(lines: list[str]) -> Iterator[Flaw]:
    """Paragraphs that stand twice, however they are wrapped, and long lines that do."""
    paragraphs: dict[int, list[tuple[int, str]]] = {}
    start = 0
    for number, line in enumerate(lines, 1):
        if words := "" if line.lstrip().startswith("#") else _plain(line):
            start = start or number
            paragraphs.setdefault(start, []).append((number, words))
        else:
            start = 0
    first: dict[str, int] = {}
    for start, own in paragraphs.items():
        for number, block in [(start, " ".join(words for _, words in own)), *own]:
            if len(block) >= MIN_BLOCK_CHARACTERS and first.setdefault(block, number) != number:
                yield Flaw("repeated_block", f"this repeats the block on line {first[block]}", number)
                break


def _dependencies(path: Path, lines: list[str], needs: dict[Path, list[Path]]) -> Iterator[Flaw]:
    if path.suffix:
        own_name = re.compile(rf"(?<![\w.-])((?:[\w.-]{{1,100}}/){{0,20}}){re.escape(path.name)}(?![\w-]|\.\w)")
        for number, line in enumerate(lines, 1):
            named = (Path(found[0]) for found in own_name.finditer(line))
            if any(path.resolve().parts[-len(name.parts) :] == name.parts for name in named):
                yield Flaw("self_dependency", "it refers to its own file", number)
    for needed in needs[path]:
        if not needed.is_file():
            yield Flaw("unreadable", f"it depends on {needed}, which does not exist")
    trails, seen = [[path]], set()
    for trail in trails:
        for needed in needs.get(trail[-1], ()):
            if needed == path:
                yield Flaw("self_dependency", f"it depends on itself: {' -> '.join(p.name for p in [*trail, path])}")
                return
            if needed not in seen:
                seen.add(needed)
                trails.append([*trail, needed])
