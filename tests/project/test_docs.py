"""The manual's examples run, its links lead somewhere, and its commands exist."""

import re
import shlex
import textwrap

import click
import pytest
from support import ROOT, run_python

from evaltrace.cli import main
from evaltrace.contract import load

README = ROOT / "README.md"
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))  # test_guides.py runs their code.
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("[!.]*/README.md"))]


def blocks(page, language):
    found = re.findall(rf"^ *```(?:{language})\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return list(map(textwrap.dedent, found))


def contracts(page):
    return [block for block in blocks(page, "yaml") if re.search(r"^feature:", block, re.MULTILINE)]


def each(found):
    return [
        pytest.param(page, item, id=f"{page.relative_to(ROOT)}-{number}")
        for page in PAGES
        for number, item in enumerate(found(page), 1)
    ]


@pytest.mark.parametrize(("page", "code"), each(lambda page: [] if page in GUIDES else blocks(page, "python")))
def test_an_example_runs(tmp_path, page, code):
    (tmp_path / "contract.yaml").write_text((contracts(page) or contracts(README))[0])
    (tmp_path / "example.py").write_text(code)
    done = run_python("example.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "evaltrace: internal error" not in done.stderr


@pytest.mark.parametrize(("page", "text"), each(contracts))
def test_an_example_contract_loads(tmp_path, page, text):
    (tmp_path / "contract.yaml").write_text(text)
    assert load(tmp_path / "contract.yaml").feature


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    pages = [page.relative_to(ROOT) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in README.read_text()] == []


def test_the_site_lists_every_page():
    listed = set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text()))
    assert listed == {"index.md", *(str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md"))}


def test_the_api_reference_has_every_stable_name():
    rows = re.findall(
        r"^\| `(evaltrace[\w.]*)` \| (.*?) \|", (ROOT / "docs/compatibility.md").read_text(), re.MULTILINE
    )
    stable = {f"{module}.{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert "evaltrace.configure" in stable
    assert set(re.findall(r"^::: (.*)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)) == stable


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_shown_exist_with_their_flags(page):
    shell = "\n".join(blocks(page, "sh|bash|console|shell")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?(?:\S*/)?evaltrace ([a-z][^|#>\n]*)", shell, re.MULTILINE):
        command, words = main, shlex.split(line.partition(" -- ")[0], posix=False)
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {"--help", *(name for option in command.params for name in (*option.opts, *option.secondary_opts))}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line
