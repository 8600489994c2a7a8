"""One object for a study's set-up, outputs and scoring, so that a notebook's cells can show the experiment."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from casestudies.base.files import is_shipped_study
from casestudies.errors import require_whole
from casestudies.estimators.intervals import Interval, mean_interval, spread
from casestudies.logs.sources import archive_entry
from casestudies.presentation import plots
from casestudies.presentation.claims import claims_markdown, claims_table
from casestudies.presentation.outputs import Outputs, say
from casestudies.presentation.real_logs import STAND_IN, STORED, RealLogs
from casestudies.presentation.scorecard import MODEL, OTHER_LOG, OWN_LOG, Scorecard
from casestudies.presentation.verdicts import Direction, direction_of, size_of
from casestudies.sites.ensembles.ensemble import Ensemble
from casestudies.sites.ensembles.reconstruction import Reconstruction
from casestudies.sites.published import published_descriptions, read_published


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
        formats = parameters.get("table_formats", ()), parameters.get("figure_formats", ())
        super().__init__(name, parameters.get("out"), *formats, further)
        self._parameters = given = dict(parameters)
        self._loading = name, given.get("ensemble_folder"), given.get("seed", 0), given.get("workers")
        self._published = read_published(name)
        self.card = Scorecard(name)
        self.descriptions = published_descriptions(name)
        self.directions: dict[str, Direction] = {}
        self.judged = pd.DataFrame()  # The value of each check that `judge` has seen, for each member.
        plots.use_style()
        self.record(parameters)

    @cached_property
    def reconstruction(self) -> Reconstruction:
        """The site that was fitted to all the paper's numbers."""
        return Reconstruction.load(*self._loading)

    @cached_property
    def ensemble(self) -> Ensemble:
        """The guesses that were fitted only to how the machine ran."""
        ensemble, count = Ensemble.load(*self._loading), self._parameters.get("members")
        return ensemble if count is None else ensemble.first(count)

    def real_logs(self, shortest_days: float = 0, needs_waits: bool = False) -> RealLogs:
        given: dict[str, Any] = {name: self._parameters.get(name) for name in ("cores", "timezone", "site")}
        given |= {name: bool(self._parameters.get(name)) for name in ("offline", "strict")}
        logs = RealLogs(self, self._parameters["logs"], shortest_days=shortest_days, needs_waits=needs_waits, **given)
        self._donors = logs.donors | self._donors
        return logs

    def judge(self, found: pd.DataFrame, own_log: str | None = None) -> dict[str, Interval]:
        """Judge each column that is named as a check, and return its middle value and range.

        The table is from `reconstruction.run`, from `ensemble.run`, or has a column `log`, as from `RealLogs`. If the
        runs were on a log of the reader's, name it as `own_log`.
        """
        summaries = {}
        for name in found.columns.intersection(list(self.card.checks), sort=False):
            values = found[name].astype(float)
            if own_log or "log" in found:
                self._judge_logs(name, found.assign(log=own_log) if own_log else found)
                summaries[name] = mean_interval(values)
            elif "member" in found:
                summaries[name] = self._judge_members(name, values.set_axis(found.member))
            else:
                summaries[name] = Interval(values.median(), values.min(), values.max())
                self.card.add(name, summaries[name], MODEL, self._why_missing(name, values, "the runs lack it"))
        return summaries

    def _judge_logs(self, name: str, found: pd.DataFrame) -> None:
        for log, rows in found.groupby("log", sort=False):
            sources, values = set(rows.get("source", [])), rows[name].astype(float)
            is_own = log in self._published["own_logs"] or not (is_shipped_study(self.study) or archive_entry(log))
            if STAND_IN not in sources and (is_own or self.card.checks[name].elsewhere):
                note = self._why_missing(name, values, "the log lacks it")
                self.card.add(
                    name, mean_interval(values), OWN_LOG if is_own else OTHER_LOG, note, STORED in sources, log
                )

    def _judge_members(self, name: str, values: pd.Series) -> Interval:
        check, ours = self.card.checks[name], spread(values)
        direction = direction_of(check, values, self.ensemble)
        notes = [self._why_missing(name, values, "the members lack it"), check.note]
        if name in self.descriptions.index or check.follows:
            direction = Direction("", direction.members, float("nan"))
            notes = [f"it follows from {check.follows}" if check.follows else "the members were fitted to it"]
        elif direction.verdict == "depends":
            notes = [f"depends on {self.ensemble.ranges[direction.nearest_input].label}"]
        elif size_of(check, ours.mean) != "reproduced":
            notes.append(check.if_missed)
        self.judged[name], self.directions[name] = values, direction
        self.card._add_members(name, ours, direction, "; ".join(filter(None, notes)))
        return ours

    def _why_missing(self, name: str, values: pd.Series, otherwise: str) -> str:
        return self.card.checks[name].if_missing or otherwise if values.isna().all() else ""

    def verdict(self, check: str) -> str:
        """The ensemble's answer on a check in words, for a sentence that is true in any run."""
        test, direction = self.card.checks[check], self.directions.get(check)
        if direction is None:
            return "**not judged** by the ensemble"
        if not direction.verdict:
            return f"{test.is_within(self.judged[check]).sum()} of {len(self.judged)} guesses are in range"
        text = f"**{direction.verdict}**"
        if direction.verdict == "depends":
            text += f" on {self.ensemble.ranges[direction.nearest_input].label}"
        return f"{text} ({direction.support * direction.members:.0f} of {direction.members} guesses have the sign)"

    def show_numbers(self) -> None:
        """Save the scorecard, and numbers.csv: the paper's numbers beside the reconstruction's."""
        self.table(f"scorecard{self.suffix}", rows := self.card.table(), show=False)
        names = pd.Index(list(self._published["numbers"]), name="number")
        rows = rows[rows.evidence.isin([MODEL, ""])].drop_duplicates("check").set_index("check").reindex(names)
        is_run = (rows.evidence == MODEL).to_numpy()
        numbers = rows[["quantity", "published", "lowest", "highest", "ours", "low", "high"]].reset_index()
        numbers["within"] = rows["size"].isin(["reproduced", "given"]).to_numpy()
        self.table("numbers", numbers, show=False)
        text = f"**{numbers.within.sum()} of the paper's {len(numbers)} numbers are in range.** They are fitted."
        if not is_run.all():
            text += f" This run couldn't compute {(~is_run).sum()} of them."
        if self._parameters.get("quick"):
            text += " A quick run is too short to judge the fit."
        say(text)
        numbers["in range"] = numbers.within.map({True: "yes", False: "NO"}).where(is_run, "not run")
        self.show(numbers[["quantity", "published", "ours", "in range"]])

    def show_claims(self) -> None:
        """Save the scorecard, and show a line for each claim. A further notebook shows only the directions."""
        self.table(f"scorecard{self.suffix}", rows := self.card.table(), show=False)
        claims = claims_table(rows)
        if self.suffix:
            directed = claims[(claims.direction != "") | (claims.elsewhere != "")]
            self.show(directed[["statement", "direction", "elsewhere"]].rename(columns={"statement": "the paper"}))
        else:
            say(claims_markdown(claims))
