"""Whatever a release offered is still there."""

import json

import pytest
from released import declared, surface
from released.rig import HERE
from support import run_python

RELEASES = {path.stem.removeprefix("surface-"): json.loads(path.read_text()) for path in HERE.glob("surface-*.json")}


@pytest.fixture(scope="module")
def today():
    # In a process of its own, since it sets the SDK up and starts pytest.
    done = run_python("-m", "released.surface", cwd=HERE.parent)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("release", "section"), [(name, part) for name in sorted(RELEASES) for part in RELEASES[name]])
def test_nothing_released_is_lost(today, release, section):
    problems = surface.broken(RELEASES[release][section], today[section])
    assert not problems, "\n".join(problems)


def test_the_first_release_is_pinned_in_every_section():
    sections = {name for name, subjects in RELEASES["f97bc1e"].items() if subjects}
    assert sections == {
        "python",
        "commands",
        "pytest",
        "contract",
        "rules",
        "spans",
        "metrics",
        "routes",
        "environment",
    }


@pytest.mark.parametrize(
    ("changed", "problems"),
    [
        (lambda a, b=1, *, c=2: None, []),
        (lambda a=0, b=1, c=2, d=3, *, e=4: None, []),
        (lambda a, b=1: None, ["f lost: c="]),
        (lambda a, new=0, b=1, *, c=2: None, ["f lost: b at 1"]),
        (lambda a, *, b=1, c=2: None, ["f lost: b at 1"]),
        (lambda a, /, b=1, *, c=2: None, ["f lost: a at 0", "f lost: a=", "f now needs argument 0"]),
        (lambda a, b, *, c=2: None, ["f now needs b"]),
        (lambda a, b=1, *, c=2, d: None, ["f now needs d"]),
    ],
)
def test_only_a_change_that_can_break_a_caller_is_reported(changed, problems):
    released = {"f": declared.parameters(lambda a, b=1, *, c=2: None)}
    assert surface.broken(released, {"f": declared.parameters(changed)}) == problems


def test_a_subject_may_come_and_may_not_go():
    assert surface.broken({"old": []}, {"new": ["needs a"]}) == ["old is gone"]
