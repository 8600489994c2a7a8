"""One object for a study's set-up, outputs and scoring, so that a notebook's cells can show the experiment."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from casestudies.errors import require_whole
from casestudies.estimators.intervals import Interval, mean_interval
from casestudies.presentation import plots
from casestudies.presentation.claims import claims_markdown, claims_table, stored_scorecard
from casestudies.presentation.outputs import Outputs, say
from casestudies.presentation.real_logs import RealLogs
from casestudies.presentation.scorecard import Scorecard
from casestudies.presentation.verdicts import Ruling, judge, judge_members
from casestudies.sites.ensembles.ensemble import Ensemble
from casestudies.sites.published import published_descriptions

_FEWEST_MEMBERS = 10


def given_or(name: str, given: int | None, default: int | None, minimum: int = 1) -> int | None:
    """A notebook's parameter as the reader set it, or else its default. Only the default may depend on `quick`."""
    return default if given is None else require_whole(name, given, minimum)


class Study(Outputs):
    """Make it from `globals()`, once the notebook's parameters are settled. It sets the plot style and saves run.json.

    It reads those of these parameters that the notebook has: `seed`, `workers`, `members` and `ensemble_folder`;
    `logs`, `cores`, `timezone`, `site`, `offline` and `strict`; `out`, `table_formats` and `figure_formats`.
    The notebook STUDY_further.ipynb says `further=True`.
    """

    def __init__(self, name: str, parameters: Mapping[str, Any], further: bool = False) -> None:
        formats = [parameters.get(f"{kind}_formats", ()) for kind in ("table", "figure")]
        super().__init__(name, parameters.get("out"), formats[0], formats[1], further)
        self._parameters = dict(parameters)
        self._logs: list[RealLogs] = []
        self.card = Scorecard(name)
        self.descriptions = published_descriptions(name)
        self.rulings: dict[str, Ruling] = {}
        self.judged = pd.DataFrame()  # The value of each check that `judge` has seen, for each member.
        plots.use_style()
        self.record(parameters)
        if len(self._stored_verdicts):
            say(
                f"> This quick run has only {parameters['members']} guesses at the site, and short runs. Its numbers "
                "show how things work, but can't judge the paper. So its verdicts are quoted from the stored full run."
            )

    @cached_property
    def ensemble(self) -> Ensemble:
        given = self._parameters
        ensemble = Ensemble.load(self.study, given.get("ensemble_folder"), given.get("seed", 0), given.get("workers"))
        count = given.get("members")
        return ensemble if count is None else ensemble.first(count)

    @property
    def is_rough(self) -> bool:
        """Whether a quick run has too few members to judge the paper. The notebook then quotes the stored verdicts."""
        given = self._parameters
        return bool(given.get("quick") and (given.get("members") or _FEWEST_MEMBERS) < _FEWEST_MEMBERS)

    @cached_property
    def _stored_verdicts(self) -> pd.DataFrame:
        """The ensemble's rows of the project's own full run, by statement, if this run is rough."""
        if not self.is_rough or (rows := stored_scorecard(self.study)) is None:
            return pd.DataFrame()
        return rows[rows.members.notna()].set_index("statement", drop=False)

    def real_logs(self, shortest_days: float = 0, needs_waits: bool = False) -> RealLogs:
        given: dict[str, Any] = {name: self._parameters.get(name) for name in ("cores", "timezone", "site")}
        given |= {name: bool(self._parameters.get(name)) for name in ("offline", "strict")}
        logs = self._parameters["logs"]
        self._logs.append(RealLogs(self, logs, shortest_days=shortest_days, needs_waits=needs_waits, **given))
        return self._logs[-1]

    def judge(self, found: pd.DataFrame, own_log: str | None = None) -> dict[str, Interval]:
        """Judge each column of a table from `ensemble.run` that is named as a check. Returns the members' spreads.

        If the runs were on a log of the reader's, name it as `own_log`. They then count as that machine's evidence.
        """
        checks = [name for name in found if name in self.card.checks]
        for name in checks:
            check, values = self.card.checks[name], found.set_index("member")[name].astype(float)
            if own_log:
                ours = mean_interval(values)
                self.rulings[name] = Ruling(judge(check, ours), ours, 0, np.nan, "the log lacks it")
                self.card.add(name, ours, "other real log", own_log + ": the log lacks it" * bool(np.isnan(ours.mean)))
            else:
                is_fitted = name in self.descriptions.index
                self.judged[name], self.rulings[name] = values, judge_members(check, values, self.ensemble, is_fitted)
                self.card.add_ruling(name, self.rulings[name])
        return {name: self.rulings[name].ours for name in checks}

    def judge_logs(self, found: pd.DataFrame, logs: RealLogs, note: str) -> None:
        """Judge each check's column of a table with `log` and `source`. The values are exact for their logs."""
        for name in found:
            if (check := self.card.checks.get(name)) and check.get("elsewhere", True):
                exact = found[["log", "source"]].assign(mean=found[name], low=found[name], high=found[name])
                self.card.add_logs(name, exact, logs, note, check.get("if_missing", "the log lacks it"))

    def verdict(self, check: str) -> str:
        """The ensemble's verdict on a check in words, for a sentence that is true in any run."""
        ruling = self.rulings[check]
        if ruling.verdict == "not testable":
            return f"**not testable**: {ruling.note}"
        if not ruling.members:
            return f"**{ruling.verdict}** on your log"
        passing = f"{ruling.support * ruling.members:.0f} of {ruling.members} members pass"
        if (statement := self.card.checks[check]["statement"]) in self._stored_verdicts.index:
            full = self._stored_verdicts.loc[statement]
            counted = f"{full.support * full.members:.0f} of {full.members:.0f} members pass; " * bool(
                full.support >= 0
            )
            return f"**{full.verdict}** in the stored full run ({counted}here {passing})"
        if ruling.verdict == "depends":
            return f"**depends** {ruling.note.replace('_', ' ')} ({passing})"
        return f"**{ruling.verdict}** ({passing})"

    def show_claims(self) -> None:
        """Save the scorecard, and show a line for each claim."""
        self.table(f"scorecard{self.suffix}", numbers := self.card.table(), show=False)
        if (is_rough := numbers.members.notna() & numbers.statement.isin(self._stored_verdicts.index)).any():
            say("*The ensemble's numbers and verdicts below are STORED: those of the project's full run.*")
            stored = self._stored_verdicts.loc[numbers.statement[is_rough]].set_axis(numbers.index[is_rough])
            numbers = pd.concat([numbers[~is_rough], stored]).sort_index()
        say(claims_markdown(claims_table(numbers)))

    def credits(self, *logs: Any) -> None:
        super().credits(*self._logs, *logs)
