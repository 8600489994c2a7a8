"""The simulators' modules can be read in some order."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from helpers import ROOT


def import_graph(root, folder):
    """What each module imports, also inside a function or for annotations alone."""
    paths = {".".join(path.relative_to(root).with_suffix("").parts): path for path in (root / folder).rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        named = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                for alias in node.names:
                    whole = f"{node.module}.{alias.name}"
                    named |= {whole} if whole in paths else {node.module, f"{node.module}.__init__"}
        graph[module] = named & set(paths)
    return graph


@pytest.mark.parametrize("folder", ["simulators", "estimators", "workloads"])
def test_no_modules_import_each_other_in_a_circle(folder):
    graph = import_graph(ROOT, f"casestudies/{folder}")
    assert any(graph.values())
    TopologicalSorter(graph).prepare()


def test_a_circle_through_annotations_is_seen(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "rules.py").write_text("if TYPE_CHECKING:\n    from package.policy import Policy\n")
    (tmp_path / "package" / "policy.py").write_text("from package import rules\n")
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(tmp_path, "package")).prepare()
