import json
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from evaltrace.cli import main
from evaltrace.sdk._spec import tool_specs, wrapped_tools


@pytest.fixture
def evaltrace_cli(monkeypatch, tmp_path):
    """The command, in this process. What it imports from the test's folder is forgotten afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    tools, specs = dict(wrapped_tools), dict(tool_specs)
    yield lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)) if hasattr(module, "__dict__") else False:
            del sys.modules[name]
    for live, before in ((wrapped_tools, tools), (tool_specs, specs)):
        live.clear()
        live.update(before)


@pytest.fixture
def write():
    def write(name, content):
        is_text = isinstance(content, str)
        Path(name).write_text(textwrap.dedent(content) if is_text else "\n".join(map(json.dumps, content)))

    return write
