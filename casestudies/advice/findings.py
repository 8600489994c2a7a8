"""The sentences of a report's Findings. Each function gives nothing where the log doesn't bear its sentence out."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from casestudies.advice.what_ifs.answers import Answer
from casestudies.advice.what_ifs.trust import Scored
from casestudies.advice.wording import RESOURCE_WORDS, called, change, counted, duration, from_to, memory, side_effects
from casestudies.base.clock import DAY, MINUTE
from casestudies.base.table_text import plain
from casestudies.estimators.conflicts import UNSEEN_GPUS
from casestudies.estimators.knee import Knee

_NOTABLE_WAIT_SECONDS = 5 * MINUTE
_FEWEST_OUTLIERS = 10
_CAUSES = {
    "flooding": "Many of that user's own jobs were waiting at the time.",
    "overlong requests": "Those jobs asked for far more time than they used.",
    "both": "Many of that user's own jobs were waiting at the time, and they asked for far more time than they used.",
}


def use(share: float, machine: str, days: float, running: int) -> str:
    counting = f", counting {counted(running, 'job')} still running at the export" if running else ""
    return f"On average **{share:.0%}** of the {machine} were in use over {duration(days * DAY)}{counting}."


def shortage(table: pd.DataFrame, is_inferred: bool, unseen: Collection[str] = (), why: str = UNSEEN_GPUS) -> list[str]:
    """From `estimators.shortages`: a sentence for each partition that has much of the waiting, or of the work.

    The `unseen` partitions have GPUs whose use the log can't show, and `why` says so.
    """
    sentences, overall_seconds = [], 1 / max((table.share_of_waiting / table.mean_wait_seconds).sum(), 1e-12)
    is_slow = table.mean_wait_seconds >= overall_seconds
    matters = (table.share_of_waiting >= 0.15) | (table.share_of_work >= 0.3) & is_slow
    for _, row in table[matters & (table.mean_wait_seconds >= _NOTABLE_WAIT_SECONDS)].iterrows():
        place = _place(row.partition)
        busy = {word: row[f"busy_{name}"] for name, word in RESOURCE_WORDS.items() if pd.notna(row[f"busy_{name}"])}
        if is_inferred and row.short_of:  # The others' peaks say nothing of their capacity.
            busy = {word: share for word, share in busy.items() if word == RESOURCE_WORDS[row.short_of]}
        in_use = ", ".join(f"{share:.0%} of the {word}" for word, share in busy.items())
        if is_inferred:
            in_use += " (inferred)"
        part = f"It has {row.share_of_waiting:.0%} of the recorded waiting. " if row.partition else ""
        evidence = f"{part}While jobs waited, this much was in use on the nodes that suited them: {in_use}."
        is_blind = (row.partition in unseen and is_inferred) or not row.short_of
        if is_blind and (row.partition in unseen or (unseen and not row.partition)):
            sentences.append(f"**We can't see what {place} is short of.** {part}{why}")
        elif row.or_of:
            rivals = " and ".join(RESOURCE_WORDS[name] for name in row.or_of.split())
            doubt = f"The log alone can't rule out its {rivals}; a site file with your nodes would settle that."
            guess = f"most likely short of {_scarce(row)}"
            sentences.append(f"**{_capital(place)} is full, and {guess}.** {evidence} {doubt}")
        elif row.short_of:
            sentences.append(f"**{_capital(place)} is short of {_scarce(row)}.** {evidence}")
        elif row.at_own_limit >= 0.5:
            steady = f"For {row.at_own_limit:.0%} of the waiting, the user had one and the same number of jobs running."
            sentences.append(
                f"**Jobs in {place} seem to wait behind a limit for each user.** {steady} Check that before you buy."
            )
        else:
            where_to_look = "Look at limits, reservations and downtime before you buy."
            if row.busy_gpus > 0:
                where_to_look += " Only an export with ReqTRES shows a wait for one model of GPU."
            sentences.append(f"**Jobs waited although {place} mostly had room for them.** {evidence} {where_to_look}")
    return sentences


def _scarce(row: pd.Series) -> str:
    resource = RESOURCE_WORDS[row.short_of]
    if row.needs == "gpu_type":
        return f"{plain(row.needed)} GPUs" if row.short_of == "gpus" else f"{resource} on its {plain(row.needed)} nodes"
    if row.needs == "constraints":
        return f"{resource} on nodes with {plain(row.needed)}"
    if row.needs:
        return f"nodes with {memory(row.needed) if row.needs == 'memory' else counted(row.needed, 'core')}"
    return resource


def backlog(pending: pd.DataFrame, other_seconds: float) -> str:
    """`pending` has each such job's `wait`, `user`, `account` and `partition`. `other_seconds` is all other waiting."""
    if pending.wait.sum() < other_seconds / 10 or pending.wait.mean() < _NOTABLE_WAIT_SECONDS:
        return ""
    times = pending.wait.sum() / max(other_seconds, 1)
    size = f"{times:,.1f} times" if times >= 1 else f"{times:.0%} of"
    text = f"**{counted(len(pending), 'job')} still waited at the export**, for {duration(pending.wait.mean())} on "
    text += f"average. That is {size} all other waiting, and the recorded waits below leave it out."
    shares = {
        kind: pending.wait.groupby(pending[kind]).sum() / pending.wait.sum()
        for kind in ("user", "account", "partition")
    }
    most = [f"{plain(called(kind, own.idxmax()))} has {own.max():.0%}" for kind, own in shares.items() if len(own)]
    return f"{text} Of it, {', '.join(most)}." if most else text


def typical_wait(totals: dict[str, Any]) -> str:
    """From `estimators.summarize`."""
    if not totals["jobs_with_wait"]:
        return ""
    if totals["mean_wait_seconds"] < MINUTE:
        return f"**Jobs hardly waited:** {duration(totals['mean_wait_seconds'])} on average."
    median, tail, mean = (duration(totals[f"{name}_wait_seconds"]) for name in ("median", "p95", "mean"))
    has_tail = totals["jobs_with_wait"] >= 20 and totals["p95_wait_seconds"] > totals["median_wait_seconds"]
    half = f"waited **{median} or less**" if totals["median_wait_seconds"] else "**started at once**"
    if has_tail:
        half += f", and one in twenty waited **{tail} or more**"
    return f"Half of the jobs {half}. The mean is {mean}."


def longest_wait(table: pd.DataFrame, kind: str) -> str:
    """Of those with a twentieth of the jobs, work or waiting, one that waits at least twice as long as the rest."""
    jobs, work = (table[name] / table[name].sum() for name in ("jobs_with_wait", "core_hours"))
    waiting = jobs * table.mean_wait_seconds
    is_large = (jobs >= 0.05) | (work >= 0.05) | (waiting >= 0.05 * waiting.sum())
    common = table[is_large & (table.jobs_with_wait >= 10) & table[kind].notna()]
    if common.empty:
        return ""
    worst = table.loc[(row := common.mean_wait_seconds.idxmax())]
    if not (others := table.drop(index=row)).jobs_with_wait.sum():
        return ""
    rest = (others.mean_wait_seconds * others.jobs_with_wait).sum() / others.jobs_with_wait.sum()
    if worst.mean_wait_seconds < max(2 * rest, _NOTABLE_WAIT_SECONDS):
        return ""
    return (
        f"**{_capital(plain(called(kind, worst[kind])))} waits longest:** "
        f"{duration(worst.mean_wait_seconds)} on average once eligible, against {duration(rest)} for all others. "
        f"It has {_percent(jobs[row])} of the jobs and {_percent(work[row])} of the core-hours."
    )


def holds(held_seconds: pd.Series, wait_seconds: pd.Series) -> str:
    if held_seconds.mean() < MINUTE or held_seconds.sum() < wait_seconds.sum() / 10:
        return ""
    share = held_seconds.sum() / wait_seconds.sum()
    return f"**{share:.0%} of the waiting** was on holds and dependencies, which no more hardware would shorten."


def knee(found: Knee) -> str:
    if found.reason != "knee":
        return ""
    interval = f"95% interval {found.low:.0f}-{found.high:.0f}%"
    return f"Turnaround worsens on days over **{found.at:.0f}% utilization** ({interval})."


def outliers(jobs: pd.DataFrame, by_user: pd.DataFrame) -> str:
    """Of all the jobs that waited over a hundred times their runtime. `by_user` is from `estimators.outlier_users`."""
    slow = jobs[(jobs.wait > 100 * jobs.runtime).fillna(False) & (jobs.status != "interrupted")]
    if len(slow) < _FEWEST_OUTLIERS or slow.wait.median() < MINUTE:
        return ""
    brief = int((slow.runtime < MINUTE).sum())
    text = f"**{len(slow):,} jobs waited over a hundred times their runtime**"
    text += f"; {brief:,} of them ran for under a minute." if brief else "."
    first, second = [*by_user.outliers, 0, 0][:2]
    if first >= max(_FEWEST_OUTLIERS, len(slow) / 4, 1.5 * second):
        top = by_user.iloc[0]
        text += f" {_capital(plain(called('user', top.user)))} has the most: {first:,}. {_CAUSES.get(top.cause, '')}"
    return text.strip()


def requests(median_share: float) -> str:
    if not median_share < 0.25:
        return ""
    return f"The median job used **{_percent(median_share)} of its requested time**."


def borrowing(percent_used: pd.Series) -> str:
    """From `estimators.class_utilization`."""
    if not percent_used["public"] > 0:
        return ""
    return (
        f"Owners used {percent_used['buy-in']:.0f}% of the buy-in nodes, and public jobs {percent_used['public']:.0f}%."
    )


def wrapping(advice: pd.DataFrame) -> str:
    """From `wrapping_advice`, with a column `workflow`."""
    clear = advice[advice.advice.isin(["wrap", "don't wrap"]) & (advice["mean"].abs() >= 1)]
    return " ".join(
        f"Wrapping {row.workflow} into one job {'saves' if row.mean > 0 else 'loses'} "
        f"{duration(abs(row.mean) * MINUTE)}."
        for row in clear.itertuples()
    )


def withheld(what: str, reason: str) -> str:
    return f"**{plain(what)}**, because {plain(reason.removesuffix('.'))}."


def trust(score: Scored) -> str:
    if score.failure:
        return withheld("No what-ifs are given", score.failure)
    if unexplained := [note for note in score.notes if note.kind == "backlog_unexplained"]:
        return f"**The what-ifs are directions at best.** {unexplained[0]}"
    if score.is_trusted:
        return f"The what-ifs come from a model that gives the log's mean waits within a factor of {score.factor:.2f}."
    miss = f"Their model misses the log's mean waits by a factor of {score.factor:.1f}."
    return f"**The what-ifs are directions at best.** {miss}"


def best_change(answers: list[Answer]) -> str:
    """From `WhatIfs.likely`."""
    if not answers or answers[0].before_seconds < MINUTE:
        return ""
    clear = [own for own in answers if own.change.high < 0 and own.delay_seconds <= -0.05 * own.before_seconds]
    if not clear:
        return f"None of the {counted(len(answers), 'change')} that we tried clearly cuts the mean wait."
    best, *others = clear
    following = "".join(f" Next is {plain(answer.name)}: {answer.change.mean:+.0%}." for answer in others[:1])
    doubt = "" if best.trusted else " That is a direction at best."
    return f"**What would help most: {plain(best.name)}.** {_effect(best)}{doubt}{_losers(best)}{following}"


def own_change(answer: Answer, days: float) -> str:
    doubt = "" if answer.trusted else " This answer is not trusted."
    effects = side_effects(answer.totals, days)
    return f"**{plain(answer.name)}:** {_effect(answer)}{_losers(answer)} {effects}{doubt}".strip()


def room(table: pd.DataFrame) -> str:
    """From `WhatIfs.room_for_work`."""
    fits, last = table.more_work[~table.is_broken].max(), table.iloc[-1]
    if not last.is_broken:
        return f"**At least {fits:.0%} more work fits** before turnaround is half as long again."
    broken = f"With {last.more_work:.0%} more, turnaround would be {last.turnaround:.1f} times as long."
    if last.fullest >= 1:
        needed = f"{last.fullest:.0%} of its {RESOURCE_WORDS[last.resource]}"
        broken = f"With {last.more_work:.0%} more, {_place(last.partition)} would need {needed}."
    verdict = "There is no room for more work" if pd.isna(fits) else f"{fits:.0%} more work fits"
    return f"**{verdict}.** {broken}"


def power(answer: Answer | None, days: float) -> str:
    if answer is None or answer.totals.get("node_hours_off", 0) < days:  # Under an hour a day.
        return ""
    cost = f"The mean wait would go from {from_to(answer.before_seconds, answer.after_seconds)}."
    return f"**{_capital(answer.name)}:** {side_effects(answer.totals, days)} {cost}"


def _effect(answer: Answer) -> str:
    waits = f"from {from_to(answer.before_seconds, answer.after_seconds)}"
    return f"In the model, the mean wait goes {waits}: {plain(change(vars(answer) | answer.change._asdict()))}."


def _losers(answer: Answer) -> str:
    """The partition, or else the account, that clearly loses most."""
    for kind, table in {"partition": answer.partitions, "account": answer.accounts}.items():
        loss = (table.after_seconds - table.before_seconds)[(table.low > 0) & (table["mean"] >= 0.1)]
        if len(table) > 1 and (loss >= MINUTE).any():
            row, name = table.loc[loss.idxmax()], _capital(plain(called(kind, loss.idxmax())))
            return f" {name} would wait longer: {duration(row.after_seconds)}, not {duration(row.before_seconds)}."
    return ""


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def _place(partition: str) -> str:
    return plain(called("partition", partition)) if partition else "the machine"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
