"""The `python` rule: a function of the user's."""

import contextlib
import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import structs

from evaltrace._content import MARKER, is_clean
from evaltrace._errors import ContractError
from evaltrace.contract import Contract
from evaltrace.grading._matching import check_key
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap
from evaltrace.grading._rules._kind import RuleKind
from evaltrace.grading._rules._recorded import RESULTS, key_for, key_of, note, recorded
from evaltrace.run import Run, Step, Verdict

_withheld: ContextVar[list[str]] = ContextVar("evaltrace_withheld")


def _watch(self: Any, name: str) -> Any:
    value = object.__getattribute__(self, name)
    if name in ("arguments", "result", "input", "output"):
        expected = name in ("arguments", "input") or self.status == "ok"
        if MARKER in value if value is not None else expected and getattr(self, "kind", "tool") == "tool":
            _withheld.get([]).append(name)
    elif name == "messages" and not (value and all(is_clean(message.text) for message in value)):
        _withheld.get([]).append(name)
    return value


# Nothing says what a function reads. These note when it reads content that is no longer there.
class _WatchedStep(Step, frozen=True, gc=False):
    __getattribute__ = _watch


class _WatchedRun(Run, frozen=True):
    __getattribute__ = _watch


def _module(name: str, folder: Path) -> ModuleType:
    module, beside = importlib.import_module(name), folder.joinpath(*name.split(".")).with_suffix(".py")
    if not beside.is_file() or Path(module.__file__ or "").resolve() == beside.resolve():
        return module
    # Another contract's module, or a library, got the name first.
    alias = f"{name}_{check_key(str(beside))}"
    if alias not in sys.modules and (spec := importlib.util.spec_from_file_location(alias, beside)) and spec.loader:
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[alias])
    return sys.modules[alias]


def _import(target: str, contract: Contract) -> Callable[[Run], Any]:
    module, _, name = target.partition(":")
    folder = str(contract.folder.resolve())
    sys.path.insert(0, folder)
    try:
        importlib.invalidate_caches()
        function: Any = functools.reduce(getattr, name.split("."), _module(module, Path(folder)))
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TypeError("it is not a plain function")
    except (Exception, SystemExit) as error:
        rule_id = next(rule_id for rule_id, rule in contract.rubric.items() if rule.python == target)
        cause = f"cannot load {target}: {type(error).__name__}: {error}."
        fix = "Put the module beside the contract or install it, and define the function with `def`."
        raise ContractError(cause, fix, contract.file, contract.line("rubric", rule_id, "python")) from None
    finally:
        sys.path.remove(folder)
    return function  # type: ignore[no-any-return]


def _read(answer: Any, target: str) -> Verdict:
    if isinstance(answer, Verdict) and answer.verdict in RESULTS:
        return answer
    reason = f"{target} says so"
    if isinstance(answer, tuple) and len(answer) == 2:
        answer, reason = answer[0], str(answer[1])
    if isinstance(answer, bool):
        return Verdict("pass" if answer else "fail", reason)
    if isinstance(answer, str) and answer in RESULTS:
        return Verdict(answer, reason)  # type: ignore[arg-type]
    return Verdict("needs_review", f"{target} returned {type(answer).__name__}, not True, False or a verdict")


class Function:
    def __init__(self, target: str, contract: Contract) -> None:
        self.target, self._call = target, _import(target, contract)
        source = ""
        with contextlib.suppress(OSError, TypeError):
            source = inspect.getsource(inspect.getmodule(self._call) or self._call)
        self.version = check_key(target, source)

    def __call__(self, run: Run) -> Verdict | str:
        """The verdict, or the name of content that the function read and that is not there."""
        steps = tuple(_WatchedStep(**structs.asdict(step)) for step in run.steps)
        watched, withheld = _WatchedRun(**structs.asdict(structs.replace(run, steps=steps))), list[str]()
        token = _withheld.set(withheld)
        try:
            found = _read(self._call(watched), self.target)
        except (Exception, SystemExit) as error:
            found = Verdict("needs_review", f"{self.target} raised {type(error).__name__}")
        finally:
            _withheld.reset(token)
        return withheld[0] if withheld else found


def python(target: str, contract: Contract) -> RuleCheck:
    function, then = Function(target, contract), f"{target} said so when the run was recorded"

    def called(shown: RuleInput) -> Verdict:
        found = function(shown.run)
        if isinstance(found, str):
            # Release 0.1 recorded a verdict on a conversation under its last run alone.
            older = recorded(shown, key_of(function.version, shown.scope, shown.parts[-1:]), then)
            unread = Verdict("needs_review", f"{target} read `{found}`, which is missing or redacted")
            return older if older and older.verdict != "not_run" else unread
        return found if found.verdict in ("fail", "needs_review") else unless_gap(shown, found)

    def rule_check(shown: RuleInput) -> Verdict:
        key = key_for(function.version, shown)
        return note(shown, key, recorded(shown, key, then) or called(shown))

    return rule_check


PYTHON = RuleKind(key="python", compile=python)
