"""Save a study's figures and tables, and show them in the notebook."""

import stat
import textwrap
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from casestudies.base.files import replacing, workspace, write_text
from casestudies.base.guard import Guard
from casestudies.base.staging import remove_abandoned
from casestudies.base.table_text import latex_table, markdown_table, write_csv
from casestudies.errors import unknown
from casestudies.logs.archive import catalogue
from casestudies.presentation.provenance import (
    FURTHER,
    files_made,
    named_inputs,
    parameters_in,
    read_record,
    run_record,
    versions,
    write_record,
)

_TEXT_FORMATS = {"md": markdown_table, "tex": latex_table}
# Without dates and random names, so that the same run gives the same bytes.
_VECTOR_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_VECTOR_STYLE: Any = {"pdf.fonttype": 42, "svg.hashsalt": "casestudies"}  # Publishers refuse Type 3 fonts.
_WITHHELD = "*(The default run supports a conclusion here, and this run doesn't.)*"


class _HasDonors(Protocol):
    donors: dict[str, str]


def say(text: str) -> None:
    """Show prose that holds computed numbers. Pass names from a log through `plain` first."""
    display(Markdown(text))


def finding(statement: str, holds: object, otherwise: str = _WITHHELD) -> str:
    """A sentence or title that states a result, if this run bears it out; or else a neutral one."""
    return statement if holds else otherwise


class Outputs:
    """A study's folder: `out`/STUDY, or build/STUDY.

    Tables are CSV, and also any of `table_formats`: md and tex. Figures are PNG, and also any of `figure_formats`: pdf
    and svg. Those are for a paper, so their caption is in a text file and not on the image.

    The notebook STUDY_further.ipynb says `further=True`. It shares the folder, and its record is run_further.json.
    """

    def __init__(
        self,
        study: str,
        out: str | Path | None = None,
        table_formats: str | Sequence[str] = (),
        figure_formats: str | Sequence[str] = (),
        further: bool = False,
    ) -> None:
        self.study = study
        self.suffix = FURTHER if further else ""
        self._private_modes: dict[Path, int] = {}
        self._donors: dict[str, str] = {}
        self._record: dict[str, Any] = {}
        self._guard = Guard()
        self.folder = Path(out or workspace() / "build").expanduser() / study
        self._formats = _further_formats("table", table_formats, ["csv", *_TEXT_FORMATS])
        self._vector_formats = _further_formats("figure", figure_formats, ["png", *_VECTOR_METADATA])

    def record(self, namespace: Mapping[str, Any], hide_names: bool = False) -> None:
        """Save run.json, from `globals()` once the parameters are settled.

        What the notebook saved with other parameters or inputs is removed, so that it can't pass for this run's.
        """
        parameters = parameters_in(self.study + self.suffix, namespace, hide_names)
        self._guard = Guard(named_inputs(parameters))
        self._guard.check(record_path := self.folder / f"run{self.suffix}.json")
        record = run_record(self.study, parameters, hide_names)
        self._donors = {log.name: log.donor for log in catalogue() if log.sha256_of_text in record["sha256"].values()}
        remove_abandoned(self.folder.parent)
        earlier = read_record(self.folder, self.suffix)
        if any(earlier.get(key) != record[key] for key in ("parameters", "sha256")):
            self._remove_earlier_run(record_path)
        self._record = record | {"files": sorted({record_path.name, *files_made(self.folder, self.suffix)})}
        write_record(self.folder, self._record, self.suffix)

    def _remove_earlier_run(self, record_path: Path) -> None:
        for path in files_made(self.folder, self.suffix).values():
            # An executed notebook may be the very one that is open.
            if path != record_path and path.suffix != ".ipynb" and not self._guard.is_input(path):
                if not (mode := path.stat().st_mode) & stat.S_IROTH:
                    self._private_modes[path] = stat.S_IMODE(mode)
                path.unlink()

    def path(self, name: str) -> Path:
        """Where to save a file of this run. It is listed in run.json, and is never one of the run's inputs."""
        self._guard.check(path := self.folder / name)
        if self._record and name not in self._record["files"]:
            self._record["files"] = sorted([*self._record["files"], name])
            write_record(self.folder, self._record, self.suffix)
        if mode := self._private_modes.pop(path, None):
            path.touch(mode)  # Its writer keeps the mode that it finds.
        return path

    def figure(self, name: str, figure: Figure, numbers: pd.DataFrame, *, title: str, data: str) -> None:
        """Save NAME.png and its plotted `numbers` as NAME.csv. The title makes the point; `data` names the source."""
        path, _ = self.path(f"{name}.png"), self.path(f"{name}.csv")
        for suffix in self._vector_formats:
            with replacing(self.path(f"{name}.{suffix}")) as partial, plt.rc_context(_VECTOR_STYLE):
                figure.savefig(partial, metadata=_VECTOR_METADATA[suffix])
        if self._vector_formats:
            write_text(self.path(f"{name}.txt"), f"{title}\n\n{data}\n")
        save_figure(path, figure, numbers, title=title, data=data)
        display(Image(path.read_bytes(), alt=title))

    def table(self, name: str, table: pd.DataFrame, show: bool = True) -> None:
        """Save NAME.csv, and any further formats."""
        write_csv(_rounded(table), self.path(f"{name}.csv"))
        for suffix in self._formats:
            write_text(self.path(f"{name}.{suffix}"), _TEXT_FORMATS[suffix](table))
        if show:
            self.show(table)

    @staticmethod
    def show(table: pd.DataFrame) -> None:
        """Show a table, and save nothing."""
        say(markdown_table(table))

    def credits(self, *logs: _HasDonors) -> None:
        """Thank the donors of the archive logs used, and state the software's versions."""
        donors = {name: donor for used in logs for name, donor in used.donors.items()} | self._donors
        if donors:
            say(
                "Archive logs come from the Parallel Workloads Archive (Feitelson, Tsafrir and Krakov, *Experience "
                "with using the Parallel Workloads Archive*), with thanks to "
                + "; ".join(f"{donor} ({name})" for name, donor in donors.items())
                + "."
            )
        say(", ".join(f"{name} {version}" for name, version in versions().items()))


def _further_formats(kind: str, given: str | Sequence[str], known: list[str]) -> list[str]:
    """Those asked for beside the first known one, which is always written."""
    names = [name.strip().lower() for name in (given.split(",") if isinstance(given, str) else given)]
    for name in names:
        if name and name not in known:
            raise unknown(f"{kind} format", name, known)
    return [name for name in known[1:] if name in names]


def show_figure(figure: Figure, *, title: str, data: str) -> None:
    """Show a figure as `Outputs.figure` does, and save nothing."""
    _add_heading(figure, title, data)
    display(Image(png_bytes(figure), alt=title))


def png_bytes(figure: Figure, dpi: int | None = None) -> bytes:
    """Draw a figure and close it."""
    image = BytesIO()
    figure.savefig(image, format="png", dpi=dpi, metadata={"Software": None})
    plt.close(figure)
    return image.getvalue()


def save_figure(path: Path, figure: Figure, numbers: pd.DataFrame, *, title: str, data: str) -> None:
    _add_heading(figure, title, data)
    with replacing(path) as partial:
        partial.write_bytes(png_bytes(figure))
    write_csv(_rounded(numbers), path.with_suffix(".csv"))


def _add_heading(figure: Figure, title: str, data: str) -> None:
    """Make the figure taller by the title and the note on its data, so that its axes keep their size."""
    width, height = figure.get_size_inches()
    title_lines, data_lines = textwrap.wrap(title, int(10.5 * width)), textwrap.wrap(data, int(16.5 * width))
    title_inches = 0.08 + 0.2 * len(title_lines)
    total = height + title_inches + 0.135 * len(data_lines) + 0.05
    figure.set_size_inches(width, total)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, height / total))
    figure.text(0.01, 1 - 0.07 / total, "\n".join(title_lines), va="top", weight="bold", size=11)
    figure.text(0.01, 1 - title_inches / total, "\n".join(data_lines), va="top", size=7.5, color="0.3")


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    # Digits beyond these differ between processors, and would only clutter diffs.
    return table.round(dict.fromkeys(table.select_dtypes("float").columns, 4))
