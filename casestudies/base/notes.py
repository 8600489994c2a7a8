"""Notes and progress bars. They go to standard error, except in a notebook, where red would read as a failure."""

import sys
from collections.abc import Mapping
from numbers import Number
from typing import Any, Self

from casestudies.base.table_text import plain

NOTE = "casestudies-note"  # In an output's metadata: the text that a batch run passes on to its terminal.


class Note(str):
    """A caveat: a `kind` for code to test, and `fields` that fill in its `template`. As text, it is the sentence.

    The template is the package's own words. All that comes from a user's files goes into the fields.
    """

    kind: str
    template: str
    fields: Mapping[str, Any]

    def __new__(cls, kind: str, template: str, /, **fields: Any) -> Self:
        self = super().__new__(cls, template.format(**fields))
        self.kind, self.template, self.fields = kind, template, fields
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[str, str], dict[str, Any]]:
        return (self.kind, self.template), dict(self.fields)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # pandas copies a table's notes at every step.


def words(text: str) -> Note:
    """The package's own words as a field, which `anonymous` therefore keeps."""
    return Note("words", text.replace("{", "{{").replace("}", "}}"))


def anonymous(note: str) -> Note:
    """The same note without any text from a user's files. Of a bare sentence, nothing is known to be safe."""
    if not isinstance(note, Note):
        return Note("hidden", "A note is hidden, since it may name someone.")
    return Note(note.kind, note.template, **{name: _hidden(value) for name, value in note.fields.items()})


def _hidden(value: object) -> object:
    if isinstance(value, Note):
        return anonymous(value)
    return value if isinstance(value, Number) else "..."


def to_stored(value: object) -> object:
    """A note, or one of its fields, as JSON can hold it."""
    if not isinstance(value, Note):
        return value
    fields = {name: to_stored(field) for name, field in value.fields.items()}
    return {"kind": value.kind, "template": value.template, "fields": fields}


def from_stored(value: Any) -> Any:
    """The reverse of `to_stored`."""
    if not (isinstance(value, dict) and "template" in value):
        return value
    return Note(value["kind"], value["template"], **{name: from_stored(v) for name, v in value["fields"].items()})


def is_kind(note: str, *kinds: str) -> bool:
    """A table's notes may include bare sentences, which a user added or an earlier release stored."""
    return isinstance(note, Note) and note.kind in kinds


def note(text: str, details: str = "") -> None:
    """Tell the reader something that is no error. A notebook leaves out the `details`."""
    whole = f"{details}\n{text}".strip()
    if _in_kernel():
        from IPython.display import display

        display({"text/markdown": f"> {plain(text)}"}, metadata={NOTE: whole}, raw=True)
    else:
        print(whole, file=sys.stderr)


def passing_bar() -> dict[str, Any]:
    """Keywords for a tqdm bar that appears only for slow work, and leaves nothing behind."""
    return {"delay": 2, "leave": False, "file": _OutputLine() if _in_kernel() else sys.stderr}


def _in_kernel() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _OutputLine:
    """A stream whose last line is one output of the running cell."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._output: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        content = {"text/plain": text.strip()} if text.strip() else {}
        if self._output:
            self._output.update(content, raw=True)
        elif content:
            self._output = display(content, raw=True, display_id=True)

    def flush(self) -> None:
        pass
