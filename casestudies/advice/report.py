"""What the report needs beyond a study: findings that rise to the top, sections that may not apply, and names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd
from IPython.display import Markdown, display
from matplotlib import font_manager

from casestudies.advice.what_ifs import Answer
from casestudies.advice.wording import duration as duration
from casestudies.base.table_text import plain
from casestudies.errors import InputError
from casestudies.presentation.outputs import say
from casestudies.simulators.replay_rules import accounts_of

_LONGEST_LABEL = 16


class Findings:
    """A list that stands where it was made, and grows as later cells add to it. Lower ranks come first."""

    def __init__(self) -> None:
        self._items: list[tuple[int, str]] = []
        self._place = display(Markdown(""), display_id=True)

    def add(self, text: str, rank: int = 9) -> None:
        if text and self._place is not None:
            self._items.append((rank, " ".join(text.split())))
            self._place.update(Markdown("\n".join(f"- {item}" for _, item in sorted(self._items, key=lambda i: i[0]))))


@contextmanager
def if_supported(left_out: list[str] | None = None) -> Iterator[None]:
    """Where the log can't support a section, say why in its place, or else add the reason to `left_out`."""
    try:
        yield
    except InputError as error:
        if left_out is None:
            say(f"*Not shown: {plain(str(error).rstrip('.'))}.*")
        else:
            left_out.append(str(error).rstrip("."))


def needs(condition: object, otherwise: str) -> None:
    if not condition:
        raise InputError(otherwise)


class Names:
    """What to call a log's users, accounts and partitions. Given its `anonymous` copy, they get the names there."""

    def __init__(self, jobs: pd.DataFrame, anonymous: pd.DataFrame | None = None) -> None:
        self._hidden: dict[str, dict[str, str]] | None = None
        self._keys: dict[str, str] = {}
        if anonymous is not None:
            self._hidden = {"user": {}, "account": {}, "partition": {}}
            pairs = [("account", accounts_of(jobs), accounts_of(anonymous)), ("user", jobs.user, anonymous.user)]
            pairs += [("partition", jobs[name], anonymous[name]) for name in ("queue", "partition") if name in jobs]
            for kind, real, shown in pairs:
                is_first = (real.notna() & ~real.duplicated()).to_numpy()
                self._hidden[kind] |= dict(zip(real[is_first], shown[is_first], strict=True))

    def of(self, kind: str, name: Any) -> Any:
        if self._hidden is None or pd.isna(name) or name == "":
            return name
        known = self._hidden[kind]
        return known.setdefault(name, f"{kind}-x{len(known) + 1}")

    def within(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with its columns `user`, `account` and `partition` renamed."""
        kinds = table.columns.intersection(["user", "account", "partition"])
        return table.assign(**{kind: [self.of(kind, name) for name in table[kind]] for kind in kinds})

    def within_answer(self, answer: Answer) -> Answer:
        tables = {kind: getattr(answer, f"{kind}s").reset_index() for kind in ("partition", "account")}
        renamed: dict[str, Any] = {f"{kind}s": self.within(table).set_index(kind) for kind, table in tables.items()}
        return replace(answer, **renamed, notes=answer.notes * (self._hidden is None))

    def in_figure(self, names: Iterable[Any]) -> list[str]:
        """A name that is long, or that the figures' font can't draw, becomes a number that `explain` looks up."""
        drawable = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
        return [
            name
            if len(name) <= _LONGEST_LABEL and all(ord(char) in drawable for char in name)
            else self._keys.setdefault(name, f"#{len(self._keys) + 1}")
            for name in map(str, names)
        ]

    def explain(self) -> None:
        """Say what the last figure's numbers stand for."""
        if self._keys:
            say(f"*In the figure, {plain('; '.join(f'{key} is {name}' for name, key in self._keys.items()))}.*")
        self._keys = {}
