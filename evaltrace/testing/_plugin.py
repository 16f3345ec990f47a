"""The pytest hooks. Every pytest run on the machine imports this, so all else is imported on first use."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from evaltrace.contract import Contract
    from evaltrace.testing._runs import AgentRuns
    from evaltrace.testing._session import SessionCoverage

_COVERAGE = pytest.StashKey["SessionCoverage"]()
_FLOORS = pytest.StashKey[dict[str, float]]()
_CONTRACTS = pytest.StashKey[dict[str, "Contract"]]()
_MISSES = pytest.StashKey[list[str]]()
_FROM_WORKER = "evaltrace_coverage"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evaltrace")
    contract = "The contract that the agent_runs fixture grades against."
    floor = "Fail the session below this graph coverage, such as edge=90."
    group.addoption("--evaltrace-contract", metavar="CONTRACT", help=contract)
    group.addoption("--evaltrace-fail-under", action="append", default=[], metavar="KIND=PERCENT", help=floor)
    parser.addini("evaltrace_contract", contract)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "evaltrace(contract): the contract for this test's agent_runs fixture.")
    if options := config.getoption("evaltrace_fail_under"):
        from evaltrace._errors import InputError
        from evaltrace.report import parse_floors

        try:
            config.stash[_FLOORS] = parse_floors(options)
        except InputError as error:
            raise pytest.UsageError(f"--evaltrace-fail-under: {error}") from None


def _coverage(config: pytest.Config) -> "SessionCoverage":
    from evaltrace.testing._session import SessionCoverage

    return config.stash.setdefault(_COVERAGE, SessionCoverage())


def _contract(request: pytest.FixtureRequest) -> "Contract | None":
    from evaltrace.contract import load

    config, marker = request.config, request.node.get_closest_marker("evaltrace")
    if marker:
        source = (*marker.args, marker.kwargs.get("contract"))[0]
        if not isinstance(source, str | os.PathLike):
            return None if source is None else load(source)
        path = request.path.parent / source
    elif option := config.getoption("evaltrace_contract"):
        path = config.invocation_params.dir / option
    elif setting := config.getini("evaltrace_contract"):
        path = (config.inipath.parent if config.inipath else config.rootpath) / setting
    else:
        return None
    loaded = config.stash.setdefault(_CONTRACTS, {})
    if str(path) not in loaded:
        loaded[str(path)] = load(path)
    return loaded[str(path)]


@pytest.fixture
def agent_runs(request: pytest.FixtureRequest) -> Iterator["AgentRuns"]:
    """The graded runs of this test, with assert_passed, assert_failed, assert_verdict and assert_path."""
    from evaltrace._errors import InputError

    with contextlib.ExitStack() as stack:
        try:
            runs = stack.enter_context(_coverage(request.config).recording(_contract(request)))
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        yield runs


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    if dumped := getattr(node, "workeroutput", {}).pop(_FROM_WORKER, None):
        _coverage(node.config).merge(dumped)


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workeroutput"):  # An xdist worker has seen only its own share of the runs.
        if _COVERAGE in config.stash:
            config.workeroutput[_FROM_WORKER] = config.stash[_COVERAGE].dumps()
    elif _FLOORS in config.stash and not config.option.collectonly:
        config.stash[_MISSES] = _coverage(config).misses(config.stash[_FLOORS])
        if config.stash[_MISSES] and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    lines = list(config.stash[_COVERAGE].lines()) if _COVERAGE in config.stash else []
    misses = config.stash.get(_MISSES, [])
    if lines or misses:
        terminalreporter.section("evaltrace graph coverage")
    for line in lines:
        terminalreporter.line(line)
    for miss in misses:
        terminalreporter.line(f"FAIL {miss}", red=True, bold=True)
