"""Columns that check each other, units that the table shows, and rows unlike the rest."""

import json

import numpy as np
import pandas as pd
import pytest
from log_helpers import FAULTS, T, condor, grid_engine, jobcomp, lsf, notes, pbs, qacct, read, rows, sacct

from casestudies import InputError, read_log
from casestudies.commands.cli import _as_text
from casestudies.estimators import summarize
from casestudies.logs import text

EXPECTED = json.loads((FAULTS / "expected.json").read_text())
WILD = "wildly unlike the other jobs"


@pytest.mark.parametrize("name", EXPECTED)
def test_files_that_are_easily_misread(name):
    expected = {key: value for key, value in EXPECTED[name].items() if key not in ("kind", "or_names")}
    jobs = read_log(FAULTS / name, timezone=expected.get("timezone"), cache=False)
    totals = summarize(jobs) | {"requested_seconds": jobs.requested_time.sum()}
    assert {key: totals[key] for key in expected} == expected
    assert "unreadable line" not in totals["skipped"]
    if not expected:
        assert EXPECTED[name]["or_names"][0] in notes(jobs)
        assert totals["skipped"] == {WILD: 1}


@pytest.fixture
def truth():
    """Most jobs are far shorter than their limits, and a few are killed at them."""
    rng = np.random.default_rng(0)
    limit = rng.choice([1800, 7200, 36000, 86400], 60)
    runtime = np.minimum(rng.lognormal(6, 2.5, 60).astype(int) + 1, limit + 7)
    submit = T + np.arange(60) * 600
    start = submit + rng.integers(0, 5000, 60)
    columns = {"submit": submit, "start": start, "end": start + runtime, "wait": start - submit, "runtime": runtime}
    return pd.DataFrame(columns).assign(requested_time=limit, cores=2)


def assert_true(jobs, truth):
    assert jobs[truth.columns].to_numpy().tolist() == truth.to_numpy().tolist()


def assert_asks(tmp_path, table, name, unit, seconds):
    """The reader asks for the column's unit, and is right once it is told."""
    with pytest.raises(InputError, match=rf'column "{name}".*\[columns\].*{name} = '):
        read(tmp_path, table.to_csv(index=False))
    jobs = read(tmp_path, table.to_csv(index=False), columns={name: {"name": name, "unit": unit}})
    assert jobs[name].tolist() == seconds.tolist()


def test_a_consistent_table_gets_no_note(truth, tmp_path):
    assert read(tmp_path, truth.to_csv(index=False)).attrs["notes"] == []


@pytest.mark.parametrize(
    ("name", "unit", "seconds"),
    [
        *[("runtime", "milliseconds", 1e-3), ("runtime", "nanoseconds", 1e-9), ("runtime", "minutes", 60)],
        *[("runtime", "hours", 3600), ("requested_time", "minutes", 60), ("requested_time", "hours", 3600)],
        ("requested_time", "milliseconds", 1e-3),
    ],
)
def test_other_columns_show_a_unit(name, unit, seconds, truth, tmp_path):
    jobs = read(tmp_path, truth.assign(**{name: (truth[name] / seconds).round(2)}).to_csv(index=False))
    assert_true(jobs, truth)
    assert f'"{name}" was read as {unit}' in notes(jobs)


def test_limits_that_a_spreadsheet_shows_as_hours_and_minutes(truth, tmp_path):
    limits = [
        f"{limit // 3600:02}:{limit // 60 % 60:02}" if limit < 86400 else "1-00:00:00" for limit in truth.requested_time
    ]
    assert_true(read(tmp_path, truth.assign(requested_time=limits).to_csv(index=False)), truth)


def test_a_stated_unit_is_kept_and_doubted(truth, tmp_path):
    content = truth.assign(requested_time=truth.requested_time // 600).to_csv(index=False)
    jobs = read(tmp_path, content, columns={"requested_time": {"name": "requested_time", "unit": "seconds"}})
    assert jobs.requested_time.max() == 144
    assert "far beyond" in notes(jobs)


def test_limits_that_a_site_does_not_enforce_stay_seconds(truth, tmp_path):
    truth.loc[::3, "runtime"] = truth.requested_time * 3 // 2
    truth["end"] = truth.start + truth.runtime
    assert_true(read(tmp_path, truth.to_csv(index=False)), truth)


@pytest.mark.parametrize("options", [{"date_unit": "ms"}, {"date_unit": "us"}, {"date_format": "iso"}])
@pytest.mark.filterwarnings("ignore:The default 'epoch'")
def test_the_json_of_pandas(options, truth, tmp_path):
    durations = {name: pd.to_timedelta(truth[name], "s") for name in ("wait", "runtime", "requested_time")}
    table = pd.DataFrame({"submit": pd.to_datetime(truth.submit, unit="s", utc=True), **durations, "cores": 2})
    assert_true(read(tmp_path, table.to_json(orient="records", **options)), truth)


def test_limits_in_minutes_that_a_site_does_not_enforce_are_not_taken_for_hours(truth, tmp_path):
    truth["runtime"] = truth.requested_time * np.where(truth.index % 3, 0.5, 1.5)
    table = truth[["submit", "runtime", "cores"]].assign(requested_time=truth.requested_time // 60)
    assert_asks(tmp_path, table, "requested_time", "minutes", truth.requested_time)


def test_runtimes_of_many_months_are_asked_about(truth, tmp_path):
    table = truth[["submit", "cores"]].assign(runtime=truth.requested_time * 1000 + 123)
    assert_asks(tmp_path, table, "runtime", "milliseconds", truth.requested_time)


def test_durations_beside_times_in_another_unit_are_asked_about(truth, tmp_path):
    table = truth[["runtime", "cores"]]
    assert_asks(tmp_path, table.assign(submit=truth.submit * 1000), "runtime", "seconds", truth.runtime)
    table = table.assign(submit=truth.submit / 86400 + 25569)
    assert read(tmp_path, table.to_csv(index=False)).runtime.tolist() == truth.runtime.tolist()
    assert_asks(tmp_path, table.assign(runtime=truth.runtime / 86400), "runtime", "days", truth.runtime)


@pytest.mark.parametrize(("unit", "seconds"), [("days", 86400), ("hours", 3600), ("minutes", 60)])
def test_small_runtimes_with_fractions_are_asked_about(unit, seconds, truth, tmp_path):
    assert_asks(
        tmp_path, truth[["submit", "cores"]].assign(runtime=truth.runtime / seconds), "runtime", unit, truth.runtime
    )


def test_limits_that_most_jobs_outrun_are_asked_about(truth, tmp_path):
    table = truth.assign(requested_time=np.where(truth.index % 2, 1, 10**6))
    assert_asks(tmp_path, table, "requested_time", "seconds", table.requested_time)


@pytest.mark.parametrize(("delimiter", "mark"), [(";", "."), (";", ","), (",", "."), ("|", ","), ("\t", " ")])
def test_end_minus_start_shows_a_thousands_separator(delimiter, mark, truth, tmp_path):
    grouped = {name: truth[name].map(lambda n: f"{n:,}".replace(",", mark)) for name in ("runtime", "requested_time")}
    assert_true(read(tmp_path, truth.drop(columns="wait").assign(**grouped).to_csv(index=False, sep=delimiter)), truth)


def test_a_contradiction_names_the_column_and_the_line(truth, tmp_path):
    table = truth.copy()
    table.loc[10, "runtime"] *= 1000
    table.loc[20, "wait"] += 999
    jobs = read(tmp_path, table.to_csv(index=False))
    assert_true(jobs, truth)
    assert '"runtime" can\'t be right, and end minus start counts instead. The first is line 12 ' in notes(jobs)
    assert '"wait" differs from start minus submit, which counts. The first is line 22 ' in notes(jobs)
    jobs = read(tmp_path, sacct({"AllocTRES": "cpu=2", "NNodes": 1}, {"AllocTRES": "cpu=8", "NNodes": 8}))
    assert '"AllocTRES" has other cores than "AllocCPUS", which counts. The first is line 3 ' in notes(jobs)
    assert "more nodes than cores" in notes(jobs)


def swf(n, shift, cores):
    return f"{n} {T + shift} 10 100 {cores}" + " -1" * 13 + "\n"


def iso(seconds):
    return pd.Timestamp(T + seconds, unit="s").isoformat()


# Job n of each format, with its times shifted.
WRITERS = {
    "swf": swf,
    "gwf": lambda *job: swf(*job).rstrip().replace(" ", "\t") + "\t-1" * 11 + "\n",
    "grid-engine": lambda n, shift, cores: grid_engine(n, start=shift + 10, end=shift + 110, slots=cores),
    "qacct": lambda n, shift, cores: qacct(n, start=shift + 10, end=shift + 110, slots=cores),
    "pbs": lambda n, shift, cores: pbs(n, ctime=T + shift, start=shift + 10, end=shift + 110, R_ncpus=cores),
    "htcondor": lambda n, shift, cores: (
        condor(n, JobCurrentStartDate=T + shift + 10, RequestCpus=cores)
        if shift < 0
        else condor(n, CompletionDate=T + shift + 110, RequestCpus=cores)
    ),
    "lsf": lambda n, shift, cores: lsf(n, start=shift + 10, end=shift + 110, hosts=[f"{cores}*n1"]),
    "jobcomp": lambda n, shift, cores: jobcomp(n, StartTime=iso(shift + 10), EndTime=iso(shift + 110), ProcCnt=cores),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_wild_row_is_named_in_every_format(kind, tmp_path, monkeypatch):
    write = WRITERS[kind]
    monkeypatch.setattr(text, "BLOCK_BYTES", 1500)
    above = "".join(write(n, 0, 4) for n in range(1, 12))
    line = above.count("\n") + 1 + (kind == "qacct")
    for shift, cores in [(-(10**9) // 2, 4), (10**9, 4), (0, 10**9)]:
        jobs = read(tmp_path, above + write(12, shift, cores) + write(13, 0, 4))
        assert (len(jobs), jobs.attrs["skipped"]) == (12, {WILD: 1})
        assert f'line {line} of "log"' in notes(jobs)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"Submit": -400 * 86400}, "submit or start is over 30 days before"),
        ({"End": 200 * 86400}, "end is over 30 days after"),
        ({"AllocCPUS": 50_000}, "cores is over 50 times"),
        ({"AllocTRES": "gres/gpu=99999"}, "gpus is over 50 times"),
        ({"AllocTRES": "mem=900T"}, "memory_mb is over 50 times"),
    ],
)
def test_an_odd_row_that_could_be_true_is_kept_and_named(odd, cause, tmp_path):
    jobs = read(tmp_path, sacct({}, {}, {}, odd, {}, {}))
    assert len(jobs) == 6
    assert notes(jobs).startswith('Kept, but check: line 5 of "log", whose ')
    assert cause in notes(jobs)


def test_a_wide_job_that_the_machine_holds_is_not_odd(tmp_path):
    assert notes(read(tmp_path, sacct({}, {}, {}, {"AllocCPUS": 50_000}), cores=50_000)) == ""


def test_several_wild_rows_in_the_second_of_two_files(tmp_path):
    (tmp_path / "a").write_text(sacct(*[{}] * 10))
    (tmp_path / "b").write_text(sacct({"Submit": 1}, {"Submit": 3600 - T}, {"Submit": 1}, {"Submit": 7200 - T}))
    assert 'line 3, 5 of "b"' in notes(read_log(tmp_path))


@pytest.mark.parametrize("block_bytes", [70, 4096])
def test_joined_exports_may_differ_in_columns_and_layout(block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    fixed = (
        f"JobID NCPUS     Submit      Start        End\n----- -----{' ----------' * 3}\n    4     5 {T} {T} {T + 9}\n"
    )
    content = sacct({"NNodes": 1}) + f"End;Start;Submit;NNodes;AllocCPUS;JobID\n{T + 7};{T};{T};1;3;2\n" + fixed
    jobs = read(tmp_path, content + sacct({"JobID": 3, "NNodes": 1}))
    assert rows(jobs, "job_id cores runtime") == [["1", 2, 100], ["2", 3, 7], ["4", 5, 9], ["3", 2, 100]]
    assert jobs.attrs["skipped"] == {}


@pytest.mark.parametrize(
    ("content", "used", "ignored"),
    [
        (sacct({"MaxRSS": "4K"}), "AllocCPUS", "MaxRSS"),
        (swf(1, 0, 1), "partition", "think time"),
        (grid_engine(), "slots", "ru_wallclock"),
        (qacct(cpu=5), "qsub_time", "cpu"),
        (pbs(exec_host="a/0", session=7), "exec_host", "session"),
        (condor(Cmd='"fit"'), "QDate", "Cmd"),
        (lsf(), "execHosts", "maxRMem"),
        (jobcomp(), "ProcCnt", "WorkDir"),
        (json.dumps([{"submit": T, "runtime": 1, "cores": 1, "colour": 2}]), "runtime", "colour"),
    ],
    ids=lambda value: value[:9],
)
def test_a_summary_lists_the_columns_used_and_ignored(content, used, ignored, tmp_path):
    totals = summarize(read(tmp_path, content))
    assert (used in totals["columns_used"], ignored in totals["columns_ignored"]) == (True, True)
    assert not set(totals["columns_used"]) & set(totals["columns_ignored"])
    first, _, second = _as_text(totals).partition("columns used")[2].partition("columns ignored")
    assert (used in first, ignored in " ".join(second.split())) == (True, True)


@pytest.mark.parametrize("limit", [90 * 86400, 365 * 86400, 2**31 - 1])
def test_a_default_limit_of_months_stays_seconds(limit, truth, tmp_path):
    truth["requested_time"] = limit
    jobs = read(tmp_path, truth.to_csv(index=False))
    assert_true(jobs, truth)
    assert notes(jobs) == ""


@pytest.fixture
def short_jobs(truth):
    """None outruns its limit, whatever the limit's unit."""
    return truth.assign(runtime=120, end=truth.start + 120)


def test_times_in_milliseconds_leave_limits_in_seconds(short_jobs, tmp_path):
    table = short_jobs.assign(**{name: short_jobs[name] * 1000 for name in ("submit", "start", "end")})
    assert_true(read(tmp_path, table.to_csv(index=False)), short_jobs)


def test_runtimes_and_limits_both_in_minutes(short_jobs, tmp_path):
    table = short_jobs.assign(runtime=2, requested_time=short_jobs.requested_time // 60)
    assert_true(read(tmp_path, table.to_csv(index=False)), short_jobs)
    assert_asks(tmp_path, table.drop(columns="end"), "requested_time", "minutes", short_jobs.requested_time)


def test_limits_in_days(truth, tmp_path):
    assert_true(read(tmp_path, truth.assign(requested_time=truth.requested_time / 86400).to_csv(index=False)), truth)


@pytest.mark.parametrize(("wait_unit", "runtime_unit"), [(1, 1), (60, 1), (1e-3, 1), (60, 60), (1, 3600)])
def test_without_a_start_the_end_shows_the_units(wait_unit, runtime_unit, truth, tmp_path):
    table = truth.drop(columns="start").assign(wait=truth.wait / wait_unit, runtime=truth.runtime / runtime_unit)
    jobs = read(tmp_path, table.to_csv(index=False))
    assert_true(jobs, truth)
    assert "suspended" not in notes(jobs)


def test_waits_alone_in_milliseconds(truth, tmp_path):
    table = truth.drop(columns=["start", "end"]).assign(wait=truth.wait * 1000)
    assert_true(read(tmp_path, table.to_csv(index=False)), truth)


def test_an_end_and_a_runtime_give_the_start(tmp_path):
    jobs = read(tmp_path, sacct({"Start": None, "Elapsed": "01:40"}, {"End": "Unknown", "Elapsed": "00:05"}))
    assert (rows(jobs, "wait runtime"), jobs.attrs["skipped"]) == ([[10, 100]], {"still running": 1})


def test_some_runs_of_months_among_short_ones_are_asked_about(truth, tmp_path):
    truth.loc[::5, "runtime"] = 120 * 86400 + 7
    assert_asks(tmp_path, truth[["submit", "runtime", "cores"]], "runtime", "seconds", truth.runtime)


@pytest.mark.parametrize("wild", [{"Submit": 3601 - T}, {"AllocCPUS": 10**9}])
@pytest.mark.parametrize(("good", "bad"), [(1, 1), (2, 1), (40, 15)])
def test_impossible_rows_in_a_tiny_log_or_in_numbers(wild, good, bad, tmp_path):
    jobs = read(tmp_path, sacct(*[{}] * good, *[wild] * bad))
    assert (len(jobs), jobs.attrs["skipped"]) == (good, {WILD: bad})


@pytest.mark.parametrize(("recent", "old"), [(6, 2), (400, 15), (30, 20)])
def test_an_older_part_of_a_log_is_kept_and_named(recent, old, tmp_path):
    shift = -6 * 365 * 86400
    jobs = read(tmp_path, sacct(*[{}] * recent, *[{"Submit": shift, "Start": shift, "End": shift + 9}] * old))
    assert (len(jobs), "Kept, but check" in notes(jobs)) == (recent + old, True)


@pytest.mark.parametrize("offset", [3600, 19800, -18000])
def test_time_zero_on_a_local_clock_is_not_set(offset, tmp_path):
    jobs = read(tmp_path, qacct(1) + qacct(2, start=offset - T, end=offset - T, failed=1))
    assert (len(jobs), jobs.attrs["skipped"]) == (1, {"never started": 1})
    jobs = read(tmp_path, sacct({"Start": iso(10)}, {"Start": iso(offset - T)}))
    assert (len(jobs), jobs.attrs["skipped"]) == (1, {"never started": 1})


def test_a_schedule_beside_its_log_gets_a_note(truth, tmp_path):
    truth = truth.drop(columns="wait").assign(job_id=truth.index)
    truth.to_csv(tmp_path / "jan.csv", index=False)
    truth.to_csv(tmp_path / "copy.csv", index=False)
    assert notes(read_log(tmp_path)) == ""
    truth.assign(start=truth.start + 1, end=truth.end + 1).to_csv(tmp_path / "schedule.csv", index=False)
    assert notes(read_log(tmp_path)).startswith("60 jobs are in two files")
