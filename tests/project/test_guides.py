"""Each guide is followed in an empty folder, and must print what it shows.

A block is saved if the text before it ends with "`NAME`:". In a `console` block `$` starts a command, and `...` stands
for any text. With `-s`, each command's whole output is printed, ready to paste into the page.
"""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from model_mock import scripted
from support import ROOT, cli, free_port, program, shared

BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# The reader is told to wait for these, or to repeat them.
REPEATED = ("promtool query", "evaltrace rollout step")
# Ids, times, and how much traffic had come by then.
VARYING = re.compile(
    r"\b[0-9a-f]{16}\b|[\d-]+T[\d:]+Z|@\[[\d.]+]|in [\d.]+s|(?<=0 of )[\d,]+|[\d,]+ (?=conv|runs|s old)"
)


def shows(shown, printed):
    shown, printed = (" ".join(VARYING.sub("#", text).split()) for text in (shown, printed))
    return re.fullmatch(".*".join(re.escape(part.strip()) for part in shown.split("...")), printed)


def check(command, shown, env):
    deadline = time.monotonic() + (60 if command.startswith(REPEATED) else 0)
    while True:
        done = subprocess.run(
            command, shell=True, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120
        )
        if shows(shown, done.stdout) or time.monotonic() > deadline:
            break
        time.sleep(1)
    print(f"$ {command}\n{done.stdout}")
    assert shown or done.returncode == 0, command
    assert shows(shown, done.stdout), command


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda page: page.stem)
def test_a_guide_prints_what_it_shows(page):
    text, folders = page.read_text(), [Path(sys.executable).parent]
    if "$ prometheus" in text:
        folders.append(Path(program("prometheus")).parent)
    for port in ("9464", "9090"):
        text = text.replace(port, str(free_port()))
    assert "```console" in text
    with contextlib.ExitStack() as stack:
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_") and name != "CI"}
        env |= {"OPENAI_BASE_URL": stack.enter_context(scripted()), "OPENAI_API_KEY": "none", "COLUMNS": "110"}
        env["PATH"] = os.pathsep.join(map(str, [*folders, env["PATH"]]))
        for name, language, body in BLOCK.findall(text):
            if name:
                Path(name).write_text(body)
                continue
            assert language in ("console", "sh"), f"This block is neither saved nor run:\n{body}"
            for entry in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                command, _, shown = entry.partition("\n")
                if command.endswith(" &"):
                    process = stack.enter_context(subprocess.Popen(f"exec {command[:-2]}", shell=True, env=env))
                    stack.callback(process.kill)
                else:
                    check(command, shown, env)


def test_the_readme_shows_a_real_run_and_the_rule_that_it_broke(monkeypatch):
    _, (*_, session), (*_, rule), *_ = BLOCK.findall((ROOT / "README.md").read_text())
    command, _, shown = session.removeprefix("$ evaltrace ").partition("\n")
    monkeypatch.chdir(ROOT)
    assert rule in Path(command.split()[-1]).read_text()
    assert shows(shown, cli(*command.split()).stdout)


def test_the_airline_example_prints_what_it_shows():
    (*_, session), *_ = BLOCK.findall((ROOT / "examples/airline/README.md").read_text())
    contract, runs = ROOT / "examples/airline/contract.yaml", shared("data/public/tau-bench/airline_gpt-4o.json.gz")
    assert shows(session.partition("\n")[2], cli("grade", runs, "-c", contract).stdout)
