"""Builds the manual into build/site, and fails on any warning.

Links are written to work in a clone, so the pages are first copied with their links changed. The README becomes the
home page, and whatever a page links to outside docs/ becomes a page under repository/.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = ROOT / "build/pages"
CODE_OR_LINK = re.compile(r"(?s:(```.*?```))|(?<=\]\()(?!https?:)[^)#\s]+(?=(?:#[^)\s]*)?\))")


def _target(source, link):
    path = (source.parent / link).resolve()
    return path / "README.md" if (path / "README.md").exists() else path


def _address(path):
    if path == ROOT / "README.md":
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix().removesuffix('.md').replace('.', '-')}.md"


def _markdown(path, linked):
    """The page's text. Adds what it links to to `linked`."""
    title = f"# {path.relative_to(ROOT)}\n\n"
    if path.is_dir():
        return title + "".join(f"- `{child.name}`\n" for child in sorted(path.iterdir()))
    if path.suffix != ".md":
        return f"{title}````{path.suffix[1:]}\n{path.read_text()}\n````\n"

    def relink(match):
        if code := match[1]:
            return code
        linked.append(target := _target(path, match[0]))
        return os.path.relpath(_address(target), Path(_address(path)).parent)

    return CODE_OR_LINK.sub(relink, path.read_text())


def _copy_pages():
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(DOCS, PAGES)
    waiting, done = [ROOT / "README.md", *DOCS.rglob("*.md")], set()
    while waiting:
        path = waiting.pop()
        # A missing file is left for the generator to report as a broken link.
        if path in done or not path.exists() or (path.is_relative_to(DOCS) and path.suffix != ".md"):
            continue
        done.add(path)
        page = PAGES / _address(path)
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(_markdown(path, waiting))


if __name__ == "__main__":
    _copy_pages()
    sys.exit(subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT))
