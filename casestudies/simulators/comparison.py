"""Compare scheduling policies over logs, with paired intervals."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.notes import Note, is_kind
from casestudies.base.sweeps import Workers, sweep
from casestudies.cluster import cluster_of
from casestudies.errors import InputError, require_whole, unknown
from casestudies.estimators.intervals import Interval, jackknife, jackknife_sums
from casestudies.estimators.usage import utilization
from casestudies.estimators.waits import bounded_slowdown
from casestudies.logs import read_log
from casestudies.metadata import Metadata
from casestudies.simulators.replay import named_policy, simulate
from casestudies.simulators.site_rules import WITHOUT_LIMITS, runs_on_nodes


def compare_policies(
    logs: Any,
    policies: Mapping[str, Any] | Sequence[Any],
    *,
    baseline: str | None = None,
    blocks: int = 20,
    workers: Workers = 1,
    **options: Any,
) -> pd.DataFrame:
    """Replay each log under each policy, and set every measure against that under the `baseline`, by default the first.

    `logs` are job tables, files or archive names: one, a list, or a mapping by name. `options` go to `simulate`. A row
    has the `log`, `policy`, `measure`, its `value`, and its `change` from the baseline with a 95% interval from `low`
    to `high`. Waits come in spells, so the interval is the jackknife's over `blocks` stretches of submissions, each
    left out of both schedules at once. The tail of the waits gets none. The replays' notes are in `attrs`. See
    docs/extending.md.
    """
    require_whole("blocks", blocks, minimum=2)
    logs = _by_name([logs] if isinstance(logs, str | Path | pd.DataFrame) else logs, "log")
    policies = {name: named_policy(policy) for name, policy in _by_name(policies, "policy").items()}
    if len(policies) < 2 or not logs:
        raise InputError("a comparison needs a log and at least two policies")
    if (baseline := baseline or next(iter(policies))) not in policies:
        raise unknown("baseline", baseline, policies)
    tables = {name: log if isinstance(log, pd.DataFrame) else read_log(log) for name, log in logs.items()}
    if not (options.get("cores") or options.get("machine")) and any(map(cluster_of, tables.values())):
        counting = [name for name, policy in policies.items() if not runs_on_nodes(policy)]
        if 0 < len(counting) < len(policies):
            raise InputError(
                f"{counting[0]} counts cores, while others would run on the site's nodes. "
                "Give cores, to compare all on one pool"
            )
    runs = sweep(
        partial(_measured, blocks=blocks, options=options), {"log": tables, "policy": policies}, workers=workers
    )
    rows = []
    for run in runs.itertuples():
        first = runs[(runs.log == run.log) & (runs.policy == baseline)].iloc[0]
        if run.jobs != first.jobs:
            raise InputError(
                f"{run.policy} runs {run.jobs:,} jobs of {run.log} and {baseline} {first.jobs:,}, "
                "so they can't be paired"
            )
        if run.has_limits != first.has_limits:
            raise InputError(f"only one of {run.policy} and {baseline} can follow the site's limits on {run.log}")
        for measure, values in run.measures.items():
            changes = np.atleast_2d(values - first.measures[measure])
            rows.append((run.log, run.policy, measure, values.flat[0], *_narrowest_interval(changes)))
    table = pd.DataFrame(rows, columns=["log", "policy", "measure", "value", "change", "low", "high"])
    table.attrs["notes"] = [
        Note("of_replay", "{log}, {policy}: {note}", log=run.log, policy=run.policy, note=note)
        for run in runs.itertuples()
        for note in run.notes
    ]
    return table


def _narrowest_interval(changes: np.ndarray) -> Interval:
    """Each row is a change on the whole log, and then without each block of one way of cutting it."""
    if changes.shape[1] == 1:  # The tail comes from one or two spells, which are too few to resample.
        return Interval(float(changes[0, 0]), np.nan, np.nan)
    return min(map(jackknife, changes), key=lambda interval: interval.high - interval.low)


def _by_name(things: Any, kind: str) -> dict[str, Any]:
    if isinstance(things, Mapping):
        return {str(name): thing for name, thing in things.items()}
    if isinstance(things, str) or not isinstance(things, Sequence):
        raise InputError(f"expected a list, or a mapping from a name to each {kind}, not {things!r}")

    def name_of(thing: Any) -> str:
        if isinstance(thing, pd.DataFrame):
            return Metadata(thing).source
        return str(thing) if isinstance(thing, str | Path) else type(getattr(thing, "backfilling", thing)).__name__

    if len(named := {name_of(thing): thing for thing in things}) < len(things):
        raise InputError(f"two would have the same name, so give a mapping from a name to each {kind}")
    return named


def _measured(
    log: pd.DataFrame, policy: Any, rng: Any, blocks: int, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Each measure on the whole log, and then without each block in turn."""
    schedule = simulate(log, policy, **options)
    jobs = schedule[(schedule.status != "interrupted") & schedule.start.notna()]
    if len(jobs) < 2 * blocks:
        raise InputError(f"{len(jobs)} jobs are too few for {blocks} blocks")
    block = np.argsort(np.argsort(jobs.submit.to_numpy(), kind="stable")) * blocks // len(jobs)
    slowdown, user = bounded_slowdown(jobs).to_numpy(), jobs.user.cat.codes.to_numpy(np.int64) + 1

    waits, users = jobs.wait.to_numpy(float), user.max() + 1
    sums = partial(jackknife_sums, block=block, blocks=blocks)
    with np.errstate(invalid="ignore", divide="ignore"):
        by_user = (sums(slowdown, group=user, groups=users) / sums(None, group=user, groups=users))[:, 1:]
        jain = np.nansum(by_user, axis=1) ** 2 / np.nansum(by_user**2, axis=1) / np.isfinite(by_user).sum(axis=1)
        measures = {
            "mean_wait_seconds": (sums(waits) / sums(None)).ravel(),
            "p99_wait_seconds": np.quantile(waits, [0.99]),
            "longest_wait_seconds": waits.max(keepdims=True),
            "mean_bounded_slowdown": (sums(slowdown) / sums(None)).ravel(),
            "utilization": _utilizations(jobs, log.submit, blocks),
            "fairness": jain,
        }
    notes = Metadata(schedule).notes
    has_limits = not any(is_kind(note, WITHOUT_LIMITS.kind) for note in notes)
    yield {"jobs": len(jobs), "measures": measures, "notes": notes, "has_limits": has_limits}


def _utilizations(jobs: pd.DataFrame, submit: pd.Series, blocks: int) -> np.ndarray:
    """Two rows: a block's work is what ran in it, or what was submitted in it.

    Each overstates the noise in one case. By the first, work that was only put off for a while looks like two large
    differences. By the second, a policy that falls steadily behind seems to lose everything in the last few blocks.
    """
    edges = np.unique(np.linspace(submit.min(), submit.max() + 1, blocks + 1).astype(np.int64))
    windows = utilization(jobs, edges)
    start, end = (jobs[name].to_numpy(np.int64).clip(max=edges[-1]) for name in ("start", "end"))
    submitted_in = (np.searchsorted(edges, jobs.submit, "right") - 1).clip(max=len(windows) - 1)
    ran = jackknife_sums(windows.used_core_seconds, np.arange(len(windows)), blocks)
    submitted = jackknife_sums(jobs.cores.to_numpy(float) * (end - start), submitted_in, blocks)
    available = jackknife_sums(windows.available_core_seconds, np.arange(len(windows)), blocks)
    return (np.hstack([ran, submitted]) / available).T
