"""Write tables so that text from a log stays text, in a spreadsheet, in Markdown and in LaTeX."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from casestudies.base.files import replacing

# Text that starts like a formula, behind any apostrophes. Guarding those too lets `read_csv` undo it exactly.
_FORMULA = r"^'*(?:[=+@\t\r]|-(?![\d.]+$))"
# Only where a character could be markup, so that a saved table can be read as text too.
_MARKUP = re.compile(
    r"""[\\`*|$~]
    | (?<![^\W_])_ | _(?![^\W_])  # Inside a word, it starts no emphasis.
    | ^[\[>\#] | \[(?=\^) | \](?=[(\[:]) | \#$
    | <(?![ =\d][^@]*$) | (?<![ ])> | &(?![ ])""",
    re.VERBOSE,
)
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = str.maketrans({c: rf"\{c}" for c in "&%$#_{}"} | {c: rf"\text{name}{{}}" for c, name in _NAMED.items()})


def plain(text: object) -> str:
    """Escape text for Markdown, HTML and formulas included."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(str(text).split()))


def spreadsheet_text(text: pd.Series) -> pd.Series:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return text.mask(text.str.contains(_FORMULA, na=False), "'" + text)


def original_text(text: str) -> str:
    """The reverse of `spreadsheet_text`."""
    return text.removeprefix("'") if re.match(_FORMULA, text) else text


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Save a table without its index, and with its text made safe for a spreadsheet."""
    table = table.copy(deep=False)
    for name in [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]:
        table[name] = spreadsheet_text(table[name].astype("str"))
    with replacing(path) as partial:
        table.to_csv(partial, index=False, float_format="%.10g", lineterminator="\n", encoding="utf-8")


def read_csv(path: Path, text_columns: Iterable[str] = ()) -> pd.DataFrame:
    """A table as it was before `write_csv`. Only an empty cell is missing."""
    types = dict.fromkeys(text_columns, "str")
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""], float_precision="round_trip")
    for name in table.select_dtypes("str"):
        table[name] = table[name].map(original_text, na_action="ignore")
    return table


def markdown_table(table: pd.DataFrame) -> str:
    cells = table.astype(object).map(_cell).rename(columns=plain)
    return cells.to_markdown(index=False, disable_numparse=True) + "\n"


def latex_table(table: pd.DataFrame) -> str:
    style = table.map(_latex_text).rename(columns=_latex_text).style
    return style.hide().format(precision=2, na_rep="").to_latex(hrules=True)


def _latex_text(value: object) -> object:
    if not isinstance(value, str):
        return value
    return re.sub(r"^[\[*]|(?<=-)-|`", r"{\g<0>}", " ".join(value.split()).translate(_LATEX))  # No option or ligature.


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{round(value, 2) + 0:,.10g}"
    return "" if value is None or value is pd.NA else plain(value)
