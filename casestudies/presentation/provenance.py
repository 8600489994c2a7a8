"""run.json: what a run was given, what it ran on, and which files it made."""

import json
import platform
import symtable
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from casestudies.base.files import files_in, sha256, shipped, study_data, workspace, write_text
from casestudies.logs.inputs import inputs_of
from casestudies.logs.sources import archive_entry
from casestudies.sites.ensembles.models import own_model_path

FORMAT = 1
FURTHER = "_further"
SUFFIXES = ["", FURTHER]  # In the names of a study's two notebooks, and of each one's run.json and scorecard.csv.
_LIBRARIES = ["casestudies", "numpy", "pandas", "scipy", "numba", "statsmodels", "matplotlib", "seaborn", "papermill"]
_WITHOUT_EFFECT = {"out", "workers"}  # On any result. They would only put paths and addresses in the record.


def versions() -> dict[str, str]:
    return {"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def run_record(study: str, parameters: dict[str, Any], hide_names: bool) -> dict[str, Any]:
    """The inputs are the logs and files that the parameters name."""
    sources = {name: list(_sources(value)) for name, value in parameters.items()}
    inputs = dict(pair for named in sources.values() for source in named for pair in _checksums(source))
    if hide_names:
        parameters = parameters | {name: "(hidden)" for name, named in sources.items() if named}
        inputs = {f"input {number}": checksum for number, checksum in enumerate(inputs.values(), 1)}
    for kind, ending in [("published", "toml"), ("sites", "toml"), ("ensembles", "json"), ("reconstructions", "json")]:
        if (path := study_data(study, kind, f"{study}.{ending}")).exists():
            inputs[f"data/{kind}/{path.name}"] = sha256(path)
    if (path := own_model_path(study)).is_file():
        inputs[f"models/{path.name}"] = sha256(path)
    return {"format": FORMAT, "study": study, "parameters": parameters, "sha256": inputs, "versions": versions()}


def parameters_in(notebook: str, namespace: Mapping[str, Any], hide_names: bool) -> dict[str, Any]:
    """Of a notebook's variables, those of its parameters cell. Without such a cell, all plain lower-case ones."""
    declared = _parameter_names(notebook) if "__name__" in namespace or hide_names else set()
    names = declared or {name for name in namespace if name.islower() and not name.startswith("_")}
    return {
        name: _as_json(value)
        for name, value in namespace.items()
        if name in names and name not in _WITHOUT_EFFECT and _is_plain(value)
    }


def _parameter_names(notebook: str) -> set[str]:
    """What the parameters cell sets, as it was last saved. A kernel doesn't see its notebook's tags."""
    for root in (workspace(), shipped()):
        with suppress(OSError, ValueError, KeyError, SyntaxError):
            cells = json.loads((root / "notebooks" / f"{notebook}.ipynb").read_bytes())["cells"]
            sources = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
            symbols = symtable.symtable("\n".join(sources), notebook, "exec").get_symbols()
            return {symbol.get_name() for symbol in symbols if symbol.is_assigned()}
    return set()


def named_inputs(parameters: Mapping[str, Any]) -> Iterator[tuple[Path, str]]:
    """For a `Guard`: the logs and files that a notebook's parameters name."""
    values = [value for name, value in parameters.items() if name not in {*_WITHOUT_EFFECT, "site"}]
    site = parameters.get("site")
    logs = [source for value in values for source in _sources(_as_json(value))]
    return inputs_of(logs, site if isinstance(site, str | PathLike) else None)


def read_record(folder: Path, suffix: str = "") -> dict[str, Any]:
    """A notebook's run.json, or nothing if the folder has none that can be read."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / f"run{suffix}.json").read_bytes()))
    return {}


def write_record(folder: Path, record: Mapping[str, Any], suffix: str = "") -> None:
    write_text(folder / f"run{suffix}.json", json.dumps(record, indent=1) + "\n")


def files_made(folder: Path, suffix: str = "") -> dict[str, Path]:
    """The files in the folder that this notebook's record lists and the other's doesn't, by their names there."""
    listed = {each: files for each in SUFFIXES if isinstance(files := read_record(folder, each).get("files"), list)}
    return {
        name: path
        for name, path in files_in(folder).items()
        if [each for each, files in listed.items() if name in files] == [suffix]
    }


def scorecard_files(folder: Path) -> list[Path]:
    """The scorecards that a study's notebooks have left in its folder, the lecture's first."""
    return [path for suffix in SUFFIXES if (path := folder / f"scorecard{suffix}.csv").exists()]


def log_list(names: Any) -> list[str]:
    """A parameter as a list. papermill's -p can only pass one string, so that may hold several, with commas."""
    if not isinstance(names, str):
        return [str(names)] if isinstance(names, PathLike | int | float) else [str(name) for name in names]
    return [names] if _exists(names) else [name.strip() for name in names.split(",") if name.strip()]


def _exists(name: str) -> bool:
    try:
        return bool(name) and Path(name).expanduser().exists()
    except (OSError, ValueError, RuntimeError):  # Too long for a path, or no such user's home.
        return False


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or isinstance(item, str | int | float | PathLike) for item in items)


def _as_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return str(value) if isinstance(value, PathLike) else value


def _sources(value: Any) -> Iterator[str]:
    for name in log_list(value) if isinstance(value, str | list) else []:
        if _exists(name) or archive_entry(name):
            yield name


def _checksums(source: str) -> Iterator[tuple[str, str]]:
    if entry := archive_entry(source):
        yield entry.name, entry.sha256_of_text  # A copy with another is read only if it has the same jobs.
        return
    path = Path(source).expanduser()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            yield str(file), sha256(file)
