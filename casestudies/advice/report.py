"""What the report needs beyond a study: sections that may not apply, and names that may be hidden."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd

from casestudies.advice.what_ifs.answers import Answer
from casestudies.base.notes import Note, anonymous, is_kind, words
from casestudies.base.table_text import plain
from casestudies.errors import InputError
from casestudies.estimators.conflicts import SLIGHT, conflicts, several_clusters
from casestudies.estimators.waits import summarize
from casestudies.metadata import Metadata
from casestudies.simulators.replay_rules import accounts_of


class _Unsupported(InputError):
    """A section needs something that the log lacks. The message is in our own words."""


@contextmanager
def if_supported(left_out: list[Note]) -> Iterator[None]:
    """Where the log can't support a section, add the reason to `left_out`."""
    try:
        yield
    except _Unsupported as error:
        left_out.append(words(str(error)))
    except InputError as error:  # Its text may name a node or a person.
        left_out.append(Note("failed_section", "a section that failed ({reason})", reason=str(error).rstrip(".")))


def needs(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Unsupported(otherwise)


def without_contradiction(log: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """If the log contradicts the description of its machine, it loses that description. The notes say why."""
    if note := several_clusters(log):
        raise InputError(note)
    totals = summarize(log)
    if any(own.share > SLIGHT for own in conflicts(log)) or (totals["cores"] and totals["utilization"] is None):
        log = log.copy(deep=False)
        Metadata(log).cores = Metadata(log).cluster = None
        return log, [note for note in totals["notes"] if is_kind(note, "conflict")]
    return log, [note for note in totals["notes"] if is_kind(note, "faulty_slurm_files")]


class Names:
    """What to call a log's users, accounts and partitions. Given its `anonymized` copy, they get the names there."""

    def __init__(self, jobs: pd.DataFrame, anonymized: pd.DataFrame | None = None) -> None:
        self._hidden: dict[str, dict[str, str]] | None = None
        if anonymized is not None:
            self._hidden = {"user": {}, "account": {}, "partition": {}, "gpu_type": {}}
            pairs = [("account", accounts_of(jobs), accounts_of(anonymized)), ("user", jobs.user, anonymized.user)]
            pairs += [("partition", jobs[name], anonymized[name]) for name in ("queue", "partition") if name in jobs]
            pairs += [("gpu_type", jobs.gpu_type, anonymized.gpu_type)] if "gpu_type" in jobs else []
            for kind, real, shown in pairs:
                is_first = (real.notna() & ~real.duplicated()).to_numpy()
                self._hidden[kind] |= dict(zip(real[is_first], shown[is_first], strict=True))

    def of(self, kind: str, name: Any) -> Any:
        if self._hidden is None or pd.isna(name) or name == "":
            return name
        known = self._hidden[kind]
        return known.setdefault(name, f"{kind}-x{len(known) + 1}")

    def of_thing(self, name: str) -> str:
        """A partition, or else a type of GPU or a feature, which no table of the log need have."""
        if self._hidden is None:
            return name
        return self._hidden["partition"].get(name) or self._hidden["gpu_type"].get(name, "unnamed")

    def within(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with its columns `user`, `account` and `partition` renamed."""
        kinds = table.columns.intersection(["user", "account", "partition"])
        return table.assign(**{kind: [self.of(kind, name) for name in table[kind]] for kind in kinds})

    def within_answer(self, answer: Answer) -> Answer:
        tables = {kind: getattr(answer, f"{kind}s").reset_index() for kind in ("partition", "account")}
        renamed: dict[str, Any] = {f"{kind}s": self.within(table).set_index(kind) for kind, table in tables.items()}
        return replace(answer, **renamed, notes=self.within_notes(answer.notes))

    def within_notes(self, notes: Iterable[Any]) -> list[Any]:
        return list(notes if self._hidden is None else map(anonymous, notes))

    def bullets(self, notes: Iterable[str]) -> str:
        """The notes as a list in Markdown."""
        return "\n".join(dict.fromkeys(f"- {plain(note)}" for note in self.within_notes(notes)))
