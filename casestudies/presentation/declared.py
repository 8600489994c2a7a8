"""Which of a notebook's variables are its parameters. The others are results, and may be left from another run."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from casestudies.base.files import shipped, workspace


def parameter_names(study: str, namespace: Mapping[str, Any]) -> set[str]:
    """The names that the parameters cell sets: in the study's notebook as saved, and as this kernel ran it."""
    history = namespace.get("In")
    cells = [*_saved_cells(study), *filter(_sets_only_parameters, history if isinstance(history, list) else [])]
    return {name for cell in cells for statement in _statements(cell) for name in _assigned(statement)}


def _saved_cells(study: str) -> list[str]:
    import nbformat

    for path in (workspace() / "notebooks" / f"{study}.ipynb", shipped("notebooks", f"{study}.ipynb")):
        with suppress(OSError, ValueError, nbformat.ValidationError):
            cells = nbformat.reads(path.read_text(encoding="utf-8-sig"), 4).cells
            return [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    return []


def _sets_only_parameters(cell: str) -> bool:
    """A kernel doesn't see tags. But a parameters cell has nothing but assignments, and gives `out` a plain value."""
    statements = _statements(cell)
    return all(map(_assigned, statements)) and any(
        _assigned(statement) == ["out"] and isinstance(statement.value, ast.Constant)
        for statement in statements
        if isinstance(statement, ast.Assign | ast.AnnAssign)
    )


def _statements(cell: str) -> list[ast.stmt]:
    try:
        return ast.parse(cell).body
    except (SyntaxError, ValueError):
        return []


def _assigned(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    return [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
