"""Check NAME=VALUE settings against a notebook's parameters cell. papermill would only warn, and guess the types."""

import ast
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from casestudies.errors import InputError, require_within_limit, unknown

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def notebook_defaults(notebook: Any) -> dict[str, Any]:
    source = next((cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])), "")
    try:
        assignments = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
        return {ast.unparse(node.targets[0]): ast.literal_eval(node.value) for node in assignments}
    except (SyntaxError, ValueError) as error:
        raise InputError(f"a parameters cell may set only plain values, such as seed = 1, not:\n{source}") from error


def split_settings(settings: Iterable[str], flag: str = "-p", form: str = "NAME=VALUE") -> dict[str, str]:
    texts: dict[str, str] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"{flag} takes {form}, not {setting!r}")
        if name.strip() in texts:
            raise InputError(f"the parameter {name!r} is given twice; separate the items of a list with commas")
        texts[name.strip()] = text
    return texts


def typed_parameters(texts: Mapping[str, str], defaults: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """For each notebook, the settings that it has, with the types of its defaults. One that none has is an error."""
    known = dict.fromkeys(name for own in defaults.values() for name in own)
    for name in texts:
        if name not in known:
            raise unknown("parameter", name, known)
    typed = {
        notebook: {name: _typed(name, text, own[name]) for name, text in texts.items() if name in own}
        for notebook, own in defaults.items()
    }
    for given in typed.values():
        for name, value in given.items():
            require_within_limit(name, value)
    return typed


def _typed(name: str, text: str, default: Any) -> Any:
    if default is None and name.endswith("_minutes"):
        default = 0.0
    try:
        if isinstance(default, bool):
            return _TRUTH[text.strip().lower()]
        if isinstance(default, int | float):
            value = type(default)(text)
            if not math.isfinite(value):
                raise ValueError(text)
            return value
    except (KeyError, ValueError, OverflowError) as error:
        kind = {bool: "true or false", int: "a whole number", float: "a number"}[type(default)]
        raise InputError(f"the parameter {name} must be {kind}, not {text!r}") from error
    if isinstance(default, list):
        return _typed_list(name, text, default)
    if default is None and text.strip().removeprefix("-").isdecimal():
        return int(text)
    return text


def _typed_list(name: str, text: str, default: list[Any]) -> Any:
    try:
        items = json.loads(text)
    except ValueError:
        items = None
    if default and not isinstance(default[0], str):
        return [_typed(name, str(item), default[0]) for item in (items if isinstance(items, list) else text.split(","))]
    # The notebook splits names itself: only it can tell a comma in a file's name from one between names.
    return [str(item) for item in items] if isinstance(items, list) else text
