"""Results on real logs: computed where the log is at hand, and else taken from the last full run."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY
from casestudies.base.files import study_data, write_text
from casestudies.base.notes import note
from casestudies.base.table_text import read_csv, write_csv
from casestudies.errors import InputError
from casestudies.jobs.table import machine_cores
from casestudies.logs import LogUnavailable, read_log
from casestudies.logs.sources import Source, archive_entry
from casestudies.metadata import Metadata
from casestudies.presentation.outputs import Outputs
from casestudies.presentation.provenance import log_list

COMPUTED, STORED, STAND_IN = "computed", "stored", "site model"
RESULTS_FOLDER = "real_logs"
_STORED_FORMAT = 1


class RealLogs:
    """The logs that a notebook was asked for. `jobs` holds those that could be had; `missing` says why the rest not.

    An archive log that can't be had, or an `unsuitable` log (under `shortest_days`, or without the waits that the study
    needs), is reported and set aside, unless `strict` makes that an error. A bad file is always an error. `cores`,
    `timezone` and `site` apply to the reader's own files. What `reported` has already tried is not tried again.
    """

    def __init__(
        self,
        outputs: Outputs,
        logs: Source | Iterable[Source],
        *,
        offline: bool = False,
        strict: bool = False,
        cores: int | None = None,
        timezone: str | None = None,
        site: Source | None = None,
        shortest_days: float = 0,
        needs_waits: bool = False,
        reported: "RealLogs | None" = None,
    ) -> None:
        self._outputs, self._strict = outputs, strict
        self.names: list[str] = []
        self.jobs: dict[str, pd.DataFrame] = {}
        self.missing: dict[str, str] = {}
        self.unsuitable: set[str] = set()
        self.donors: dict[str, str] = {}
        entries = {source: archive_entry(source) for source in log_list(logs)}
        if not entries:
            raise InputError("logs is empty; name an archive log or a file")
        if all(entries.values()) and (cores, timezone, site) != (None, None, None):
            raise InputError("cores, timezone and site describe your own files, but logs names only archive logs")
        for source, entry in entries.items():
            if entry is None:
                name = Path(source).resolve().name
                name = source if name in self.names else name
                self.jobs[name] = read_log(source, cores=cores, timezone=timezone, site=site)
                machine_cores(self.jobs[name])
                self.names.append(name)
                for text in Metadata(self.jobs[name]).notes:
                    note(f"{name}: {text}")
            elif entry.name not in self.names:
                self.names.append(entry.name)
                self.donors[entry.name] = entry.donor
                if reported and entry.name in reported.missing:
                    self.missing[entry.name] = reported.missing[entry.name]
                    continue
                try:
                    self.jobs[entry.name] = read_log(source, offline=offline)
                    Metadata(self.jobs[entry.name]).forget("covered")  # Each study trims these logs' ends itself.
                except LogUnavailable as error:
                    self._set_aside(entry.name, str(error))
        self._note_absent([name for name in self.missing if not (reported and name in reported.missing)], offline)
        for name, jobs in list(self.jobs.items()):
            if (days := (jobs.submit.max() - jobs.submit.min()) / DAY) < shortest_days:
                self._set_aside(name, f"{name} covers {days:.2g} days, and this study needs {shortest_days:g} or more.")
            elif needs_waits and jobs.wait.isna().all():
                lost = "expansion factors, days with excellent turnaround, the knee and outliers can't be computed"
                self._set_aside(name, f"{name} records no waits, so its {lost}.")

    def _set_aside(self, name: str, reason: str) -> None:
        if self._strict:
            raise LogUnavailable(f"{reason} (A strict run needs every log.)")
        if self.jobs.pop(name, None) is not None:
            self.unsuitable.add(name)
            note(reason)
        self.missing[name] = reason

    def _note_absent(self, names: list[str], offline: bool) -> None:
        if not names:
            return
        others = f" The same goes for {', '.join(names[1:])}." if names[1:] else ""
        cause = f"Working offline, without {', '.join(names)}." if offline else self.missing[names[0]] + others
        note(
            f"{cause} Stored results stand in where they fit this run, and are marked as stored. "
            "With a network, the command 'casestudies data fetch' gets the logs.",
            details="\n".join(self.missing[name] for name in (names if offline else names[1:])),
        )

    def results(
        self,
        name: str,
        compute: Callable[[dict[str, pd.DataFrame]], pd.DataFrame],
        parameters: Mapping[str, Any] | None = None,
        stand_in: Mapping[str, pd.DataFrame] | None = None,
    ) -> pd.DataFrame:
        """`compute(jobs)`, a table with a `log` column, plus missing logs' rows stored for these `parameters`.

        The column `source` says which each row is. If there is no row at all, `stand_in` takes the logs' place.
        """
        plain = json.loads(json.dumps(parameters or {}, default=np.generic.item))
        key = {"format": _STORED_FORMAT, "parameters": plain}
        parts = [compute(self.jobs).round(6).assign(source=COMPUTED)] if self.jobs else []
        if len(stored := self._stored(name, key)):
            parts.append(stored.assign(source=STORED))
        if not parts:
            if not stand_in:
                raise LogUnavailable(f"no log is at hand for {name!r}, and no stored result fits these parameters")
            return compute(dict(stand_in)).assign(source=STAND_IN)
        table = pd.concat(parts).sort_values("log", key=lambda logs: logs.map(self.names.index), kind="stable")
        write_csv(table.drop(columns="source"), self._outputs.path(f"{RESULTS_FOLDER}/{name}.csv"))
        write_text(self._outputs.path(f"{RESULTS_FOLDER}/{name}.json"), json.dumps(key, indent=1) + "\n")
        return table.reset_index(drop=True)

    def each(
        self,
        name: str,
        compute: Callable[[pd.DataFrame], pd.DataFrame],
        stand_in: Mapping[str, pd.DataFrame] | None = None,
    ) -> pd.DataFrame:
        """As `results`, for a table that is computed from one log at a time and depends on no parameter."""

        def stacked(logs: dict[str, pd.DataFrame]) -> pd.DataFrame:
            return pd.concat({log: compute(jobs) for log, jobs in logs.items()}, names=["log"]).reset_index("log")

        return self.results(name, stacked, stand_in=stand_in)

    def describe(self, results: pd.DataFrame) -> str:
        """What a table from `results` rests on, for a figure's note."""
        logs = {source: list(rows.log.unique()) for source, rows in results.groupby("source")}
        if STAND_IN in logs:
            return "SYNTHETIC: the site model stands in, because no suitable real log was available."
        shown = set(results.log)
        origins = ["Parallel Workloads Archive"] if shown & set(self.donors) else []
        if shown - set(self.donors):
            origins.append("the reader's own")
        text = f"Real {'logs' if len(shown) > 1 else 'log'} ({' and '.join(origins)})."
        if STORED in logs:
            text += f" STORED, not recomputed: {', '.join(logs[STORED])}."
        if absent := [name for name in self.names if name not in shown]:
            text += f" Not run: {', '.join(absent)}."
        return text

    def _stored(self, name: str, key: dict[str, Any]) -> pd.DataFrame:
        """The rows of the archive logs that are missing."""
        path = study_data(self._outputs.study, "stored", self._outputs.study, f"{name}.json")
        if not self.missing or not path.exists() or json.loads(path.read_text(encoding="utf-8")) != key:
            return pd.DataFrame()
        stored = read_csv(path.with_suffix(".csv"))
        return stored[stored.log.isin(self.missing.keys() & self.donors.keys())]
