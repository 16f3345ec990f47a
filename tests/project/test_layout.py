"""What the import contracts cannot say about the package's layout."""

import ast
import graphlib
import importlib

import grimp
import pytest
from support import ROOT

PACKAGE = ROOT / "evaltrace"
LAZY = [path for path in sorted(PACKAGE.glob("*/__init__.py")) if "lazy_names" in path.read_text()]


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("evaltrace", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_no_folder_but_the_commands_holds_over_22_files():
    folders = {path.parent for path in PACKAGE.rglob("*.py")} - {PACKAGE / "cli"}
    sizes = {str(folder.relative_to(ROOT)): sum(path.is_file() for path in folder.iterdir()) for folder in folders}
    assert {folder: size for folder, size in sizes.items() if size > 22} == {}


@pytest.mark.parametrize("path", LAZY, ids=lambda path: path.parent.name)
def test_a_lazy_package_gives_the_names_that_type_checkers_are_told_of(path):
    package = importlib.import_module(f"evaltrace.{path.parent.name}")
    (declared,) = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.If)]
    for line in declared.body:
        for name in line.names:
            assert getattr(package, name.name) is getattr(importlib.import_module(line.module), name.name)
