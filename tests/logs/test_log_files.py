"""Logs as people save them: other spellings, damage, several files, and limits."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import threading
import zipfile
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, SAMPLE
from hypothesis import given, settings
from hypothesis import strategies as st
from log_helpers import CASES, FAULTS, T, condor, grid_engine, notes, pbs, read, rows, sacct

from casestudies import InputError, job_table, read_log
from casestudies.base.files import read_text
from casestudies.estimators import summarize
from casestudies.logs import text

SAMPLES = [SAMPLE, *sorted(set(CASES.iterdir()) - {CASES / "expected.json"})]
SAMPLES += [ROOT / "tests" / "data" / "sacct" / name for name in ("parsable.txt", "fixed_width.txt", "xdmod.txt")]
SAMPLES += [FAULTS / name for name in ("lsf_lsb.acct", "uge_qacct.txt", "slurm_jobcomp.log", "pbs_suspended.log")]
SAMPLES += [FAULTS / name for name in ("slurm_pipes_in_three_columns.txt", "supercloud_layout.csv")]
CSV = "job,user,submit,start,end,cores\n"
SAVED_AS = {
    "on Windows": lambda clean: ("\n" + clean + "\n \n").replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda clean: clean.replace("\n", "\r\n").encode("utf-16"),
    "without a byte-order mark": lambda clean: clean.replace("\n", "\r\n").encode("utf-16-le"),
    "under a title": lambda clean: gzip.compress(f"Jobs of January 2024\n\n{clean}".encode()),
}


def assert_same(jobs, clean):
    pd.testing.assert_frame_equal(jobs, clean)
    assert jobs.attrs["skipped"] == clean.attrs["skipped"]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_neither_the_saving_nor_the_blocks_matter(path, tmp_path, monkeypatch):
    clean, content = read_log(path, cache=False), path.read_text(encoding="utf-8")
    for save in SAVED_AS.values():
        assert_same(read(tmp_path, save(content)), clean)
    monkeypatch.setattr(text, "BLOCK_BYTES", 211)
    assert_same(read(tmp_path, SAVED_AS["on Windows"](content)), clean)


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.replace("|", ";"),
        lambda t: "$ sacct -P -o JobID,User,Partition,Submit,Start,End,AllocCPUS\n" + t,
        lambda t: "Cluster,Account\nalpha,all\n\n" + t.replace("|", ","),
        lambda t: "sep=,\n" + t.replace("|", ", ").replace("\n", ",\n") + ",,,,\n",
        lambda t: "".join('"' + line.replace("|", '","') + '"\n' for line in t.splitlines()),
        lambda t: t.replace("|", "\t").upper().replace("ANA", "ana").replace("BO", "bo").replace("|BATCH", "|batch"),
        lambda t: t.replace("|", ",").replace(",run", ',"a, ""b""\nc"').replace("101.0,", "101,"),
        lambda t: t.replace("JobID", "Job ID").replace("|8|", "|8.0|").replace("|2|", "|2E+00|"),
        lambda t: t + t.partition("\n")[0] + "\n",
    ],
)
def test_through_a_spreadsheet(save, tmp_path):
    path, names = CASES / "slurm_steps.txt", "job_id user submit start end cores requested_time status"
    jobs = read(tmp_path, save(path.read_text()))
    assert (rows(jobs, names), jobs.attrs["skipped"]) == (rows(read_log(path), names), {"job step": 4})


def test_names_in_other_spellings(tmp_path):
    jobs = read(tmp_path, sacct({"User": "zo\xeb"}, {"User": " zoe\u0308 "}, {"User": "Zo\xeb"}))
    assert jobs.user.tolist() == ["zo\xeb", "zo\xeb", "Zo\xeb"]
    assert "differ only in letter case" in notes(jobs)
    assert read(tmp_path, sacct({"User": "zo\xeb"}).encode("cp1252")).user.item() == "zo\xeb"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["zo\xeb", "\xc5sa M\xfcller", "x\u20ac"])
def test_encodings(encoding, name, tmp_path):
    for content in (sacct({"User": name}), condor(Owner=f'"{name}"'), pbs(user=f'"{name}"', R_ncpus=1)):
        assert read(tmp_path, content.replace("\n", "\r\n").encode(encoding)).user.tolist() == [name]
        assert read_text(tmp_path / "log") == content.replace("\n", "\r\n")


@pytest.mark.parametrize("stray", [b"\xfc", "\xfc".encode()[:1]])
def test_a_stray_byte_garbles_no_other_name(stray, tmp_path):
    content = sacct({"User": "zo\xeb"}, {"User": "x!"}).encode().replace(b"!", stray)
    assert read(tmp_path, content).user[0] == "zo\xeb"
    assert "zo\xeb" in read_text(tmp_path / "log")


def test_utf_16_that_was_cut_inside_a_letter(tmp_path):
    jobs = read(tmp_path, (sacct({"User": "zo\xeb"}, {}) + "3").encode("utf-16")[:-1])
    assert (jobs.job_id.tolist(), jobs.user[0]) == (read(tmp_path, sacct({}, {})).job_id.tolist(), "zo\xeb")


def test_names_in_another_encoding_far_into_a_log_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 50)
    jobs = read(tmp_path, sacct({}, {"User": "zo\xeb"}, {"User": "zo\xe9"}).encode("cp1252"))
    assert jobs.user.tolist() == ["ana", r"zo\xeb", r"zo\xe9"]


def test_an_old_macs_last_line_end_counts(tmp_path):
    assert notes(read(tmp_path, sacct({}, {}).replace("\n", "\r"))) == ""


def test_a_code_fence_costs_no_job(tmp_path):
    jobs = read(tmp_path, f"```text\n{sacct({}, {})}```\n")
    assert (len(jobs), 'line 5 of "log"' in notes(jobs)) == (2, True)


def test_swf_through_a_spreadsheet(tmp_path):
    lines = [line if line[0] == ";" else line.replace(" ", ";") for line in SAMPLE.read_text().splitlines()]
    assert_same(read(tmp_path, "\n".join(lines)), read_log(SAMPLE))


@pytest.mark.parametrize(
    "spelling",
    [
        *["2024-01-15 15:04:05", "2024-01-15T16:04:05.25+01:00", "2024-01-15T15:04:05Z", "2024/01/15 15:04:05"],
        *["15/01/2024 15:04:05", "1/15/24 3:04:05 PM", "15.01.2024 15:04:05", "15-Jan-2024 15:04:05"],
        *["Mon Jan 15 15:04:05 2024", "January 15, 2024 15:04:05", "45306.62783565", "45306,62783565"],
        *["15.1.2024 15.04.05", "2024-01-15 15.04.05", "15. 1. 2024 15:04:05"],
        *["2024-01-15T16:04:05 CET", "2024-01-15 10:04:05 EST", "2024-01-16T00:04:05JST", "2024-01-15T18:04:05 +03"],
        *["Mon Jan 15 04:04:05 PM CET 2024", "2024-01-15 20:34:05 GMT+5:30", "2024-01-15 16:04:05 +0100 CET"],
        *["1705331045", "1705331045000", "1705331045.4", "1.705331045E+09", "1,705,331,045"],
    ],
)
def test_date_spellings(spelling, tmp_path):
    jobs = read(tmp_path, f"submit\truntime\tcores\n{spelling}\t00:00:05\t1\n")
    assert jobs.submit.item() == datetime(2024, 1, 15, 15, 4, 5, tzinfo=UTC).timestamp()


def test_day_or_month_first(tmp_path, monkeypatch):
    content = "submit,runtime,cores\n" + "01/02/2024 00:00,5,1\n" * 30
    with pytest.raises(InputError, match=r'"01/02/2024".*date_format'):
        read(tmp_path, content)
    assert read(tmp_path, content, date_format="%d/%m/%Y %H:%M").submit[0] == 1706745600
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    jobs = read(tmp_path, content + "01/13/2024 00:00,5,1\n")
    assert jobs.submit[0] == 1704153600
    assert "no seconds" in notes(jobs)


@pytest.mark.parametrize(
    "pattern", ["%y-%m-%d", "%d-%m-%y", "%m-%d-%y", "%y/%m/%d", "%d/%m/%y", "%y.%m.%d", "%d.%m.%y"]
)
def test_two_digit_years_are_told_by_how_the_dates_move(pattern, tmp_path, monkeypatch):
    days = pd.date_range("2024-01-09 10:00", periods=9)
    content = "submit,runtime,cores\n" + "".join(f"{day:{pattern} %H:%M:%S},5,1\n" * 3 for day in days)
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    assert read(tmp_path, content).submit.unique().tolist() == days.as_unit("s").asi8.tolist()


@pytest.mark.parametrize("day", ["24-01-15", "15/01/24"])
def test_one_day_with_a_two_digit_year_is_not_guessed(day, tmp_path):
    with pytest.raises(InputError, match="date_format"):
        read(tmp_path, f"submit,runtime,cores\n{day} 10:00:00,5,1\n")


@pytest.mark.parametrize(("name", "zone", "hours"), [("CST", "America/Chicago", -6), ("CST", "Asia/Shanghai", 8)])
def test_a_zone_name_with_several_meanings_needs_the_time_zone(name, zone, hours, tmp_path):
    content = f"submit,runtime,cores\n2024-01-15 10:00:00 {name},5,1\n"
    assert read(tmp_path, content, timezone=zone).submit.item() == T - hours * 3600
    with pytest.raises(InputError, match=r"10:00:00 cst.*--timezone"):
        read(tmp_path, content)


def test_numbers_with_two_meanings_are_not_guessed(tmp_path):
    cells = ["1 234,5", "1.234.000", "12,5"]
    jobs = read(tmp_path, "submit;runtime;cores\n" + "".join(f"{T};{cell};1\n" for cell in cells))
    assert jobs.runtime.tolist() == [1234, 1234000, 12]
    for cell in ("1.234", "1,234"):
        with pytest.raises(InputError, match=f'"runtime" of log has "{cell}".*thousands separator'):
            read(tmp_path, f"submit;runtime;cores\n{T};{cell};1\n")
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        read(tmp_path, "submit,runtime,cores\n" + "1.70531E+09,5,1\n" * 2)


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago"])
def test_clock_changes_bend_nothing(zone, tmp_path):
    hours = pd.date_range("2024", "2025", freq="h", tz="UTC", unit="s")
    changes = hours.asi8[1:][np.diff(hours.tz_convert(zone).tz_localize(None).asi8) != 3600]
    rng = np.random.default_rng(0)
    submit = np.sort(rng.choice(changes, 400) + rng.integers(-9000, 9000, 400))
    wait, runtime = rng.integers(0, 1500, 400), rng.integers(0, 9000, 400)
    shown = [
        [f"{datetime.fromtimestamp(time, ZoneInfo(zone)):%Y-%m-%dT%H:%M:%S}" for time in times]
        for times in (submit, submit + wait, submit + wait + runtime)
    ]
    table = pd.DataFrame(dict(zip(["submit", "start", "end"], shown, strict=True))).assign(runtime=runtime, cores=1)
    jobs = read(tmp_path, table.to_csv(index_label="job"), timezone=zone).sort_values("job_id", key=pd.to_numeric)
    assert (jobs.wait.tolist(), jobs.runtime.tolist()) == (wait.tolist(), runtime.tolist())
    assert "differ" not in notes(jobs)
    assert "differ" in notes(read(tmp_path, table.to_csv(index_label="job")))


def test_the_log_may_be_in_another_zone_than_the_site(tmp_path):
    (site := tmp_path / "site.toml").write_text('timezone = "Asia/Tokyo"\nlog_timezone = "UTC"')
    jobs = read_log(CASES / "slurm_steps.txt", site=site)
    assert (jobs.submit[0], jobs.attrs["timezone"]) == (T, "Asia/Tokyo")


def test_a_column_mapping(tmp_path):
    content = f"Wer;Eingang;Dauer;Kerne;user;limit (h)\nana;{T};1,5;4;x;2\n"
    (site := tmp_path / "site.toml").write_text(
        '[columns]\nsubmit = "eingang"\ncores = "Wer"\nuser = 1\nruntime = { name = "Dauer", unit = "minutes" }\n'
    )
    jobs = read(tmp_path, content, site=site, columns={"cores": "Kerne"})
    assert rows(jobs, "user submit runtime cores wait") == [["ana", 0, 90, 4, None]]
    positions = {"submit": 2, "runtime": 3, "cores": 4}
    assert rows(read(tmp_path, f"ana|{T}|7|4\n", columns=positions), "runtime cores") == [[7, 4]]
    for columns, cause in [
        ({"core": "x"}, "Did you mean 'cores'"),
        ({"cores": "x"}, "no column 'x'"),
        ({"end": 0}, "from 1"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path, content, site=site, columns=columns)


def test_units_in_a_header(tmp_path):
    content = "submit,wait,runtime,cores,requested time\n" + "0,3,6000,1,120\n" * 10
    jobs = read(tmp_path, content.replace("d time", "d time (min)"))
    assert (jobs.requested_time[0], jobs.start[0], len(jobs), jobs.attrs["notes"]) == (7200, 3, 10, [])


def test_another_programs_parquet(tmp_path):
    submit = pd.to_datetime([T, T], unit="s", utc=True).as_unit("ms")
    columns = {
        "submit_time": submit,
        "start_time": submit.tz_convert("Asia/Tokyo").tz_localize(None),
        "cpus": [2.0, None],
    }
    pd.DataFrame(columns).assign(runtime=pd.Timedelta("90s"), user=7, tags=[[1], []]).to_parquet(tmp_path / "t")
    jobs = read_log(tmp_path / "t", timezone="Asia/Tokyo")
    assert rows(jobs, "submit wait runtime cores user") == [[0, 0, 90, 2, "7"]]
    assert "(no core count): row 2 " in notes(jobs)


JSON_JOB = json.dumps({"ClusterId": 1, "QDate": T, "JobStartDate": T, "CompletionDate": T + 1, "RequestCpus": 1})


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (sacct({}, {"Start": "soon"}, {}), 3),
        (sacct({}, {"AllocCPUS": "2.5"}, {}), 3),
        (sacct({}, {"End": 5}, {}), 3),
        (sacct({}, {"Submit": ""}, {}), 3),
        (sacct({}, {"Start": "2024-02-30T10:00:00"}, {}), 3),
        (sacct({}, {}) + "3|ana|bat", 4),
        (sacct({}, {}) + "Total||||||4\n", 4),
        (f'{CSV}1,a,{T},{T},{T},1\n2,"a,{T}\n3,a,{T},{T},{T},1\n', 3),
        (grid_engine(1) + grid_engine(2)[:70] + "\n" + grid_engine(3), 2),
        (grid_engine(1)[30:] + grid_engine(2) + grid_engine(3), 1),
        (grid_engine(1) + grid_engine(2)[:-9] + grid_engine(4) + grid_engine(3), 2),
        (grid_engine(1) + grid_engine(2)[:80] + grid_engine(4) + grid_engine(3), 2),
        (pbs(1, R_ncpus=1) + pbs(2, R_ncpus=1)[:-30] + "\n" + pbs(3, R_ncpus=1), 2),
        (pbs(1, R_ncpus=1) + pbs(2, exec_host="a/3-1") + pbs(3, R_ncpus=1), 2),
        (condor(1) + condor(2, QDate="soon") + condor(3), 11),
        (f"{JSON_JOB}\n{JSON_JOB[:30]}\n{JSON_JOB.replace(': 1,', ': 3,')}\n", 2),
        (f"[{JSON_JOB},\n{JSON_JOB.replace(':', '', 1)},\n{JSON_JOB.replace(': 1,', ': 3,')}]", 2),
    ],
    ids=lambda value: value if isinstance(value, int) else value[:5],
)
def test_a_bad_row_is_counted_with_its_line(content, line, tmp_path):
    jobs = read(tmp_path, content)
    assert (len(jobs), sum(jobs.attrs["skipped"].values())) == (2, 1)
    assert f': line {line} of "log"' in notes(jobs)


def test_a_bad_optional_value_costs_only_that_value(tmp_path):
    jobs = read(tmp_path, sacct({"Timelimit": "#REF!"}, {"Start": -5, "Timelimit": "10:00"}))
    assert rows(jobs, "submit wait requested_time") == [[-5, None, 600], [0, 10, None]]
    assert 'On line 2, requested_time is "#REF!"' in notes(jobs)
    assert "1 jobs started before they were submitted" in notes(jobs)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sacct({}, {"Start": "x"}, {"Start": "x"}), "2 of 3 records.*line 3.*Export with"),
        (lambda: sacct({}) + "x" * (text.MAX_LINE_BYTES + 1), "line longer than the limit of 8 MiB"),
        (lambda: "x" * 2 * text.MAX_LINE_BYTES, "not a log in a known format"),
        (lambda: "[" * 10**5, "not a list of jobs"),
        (lambda: JSON_JOB[:-1] + ', "x": ' + '{"a":' * 10**5, "nested too deeply"),
        (lambda: JSON_JOB + "{x" * 10**5, "line 1 of log is cut short or not JSON"),
        (lambda: json.dumps([json.loads(JSON_JOB)] * 3, indent=1)[:-30], "cut short or not JSON"),
        (lambda: sacct({"User": "\x1b[32mana\x1b[0m"}, {}), "colour codes"),
        (lambda: '{"a": 1}', "not a list of jobs"),
        (lambda: ",".join("abcdefghijklmnopqr") + "\n" + ",".join("1" * 18), "not a log in a known format"),
        (lambda: '{"submit": {"0": 5}, "runtime": {"0": 5}, "cores": {"0": 1}}', 'orient="records"'),
        (lambda: CSV, "no job that ran"),
        (lambda: b"PAR1 and nothing", "truncated or damaged"),
    ],
)
def test_refusals(make, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, make())


def packed(kind, content):
    stream = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as bundle:
            bundle.writestr("log", content)
    elif kind == "tgz":
        with tarfile.open(fileobj=stream, mode="w:gz") as tar:
            member = tarfile.TarInfo("log")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    else:
        return {"gz": gzip, "bz2": bz2, "xz": lzma}[kind].compress(content)
    return stream.getvalue()


@pytest.mark.parametrize("kind", ["gz", "bz2", "xz", "zip", "tgz"])
def test_the_limits_on_unpacked_size(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**16)
    blank = packed(kind, sacct({}, {}).encode() + b"\n" * 2**20)
    assert len(read(tmp_path, blank)) == 2
    monkeypatch.setattr(text, "_ALWAYS_ALLOWED_BYTES", 2**17)
    with pytest.raises(InputError, match="limit of 500 times its size"):
        read(tmp_path, blank)
    real = packed(kind, sacct(*({"Submit": -n} for n in range(5000))).encode())
    assert len(read(tmp_path, real)) == 5000
    monkeypatch.setattr(text, "MAX_UNPACKED_BYTES", 2**17)
    with pytest.raises(InputError, match="GiB, unpacked"):
        read(tmp_path, real)


def test_compression_is_told_by_content_not_by_name(tmp_path):
    assert len(read(tmp_path, sacct({}), "log.gz")) == len(read(tmp_path, packed("xz", sacct({}).encode()), "log.gz"))


def test_text_after_the_nuls_of_a_rotated_log(tmp_path):
    assert len(read(tmp_path, "\0" * 999 + sacct({}))) == 1


@pytest.mark.parametrize(
    "setting",
    ["cores = " + "[" * 5000 + "]" * 5000, "cluster" + ".a" * 2000 + " = 1", "columns" + ".cores" * 2000 + " = 1"],
    ids=["lists", "keys", "columns"],
)
def test_a_deeply_nested_site_file(setting, tmp_path):
    (site := tmp_path / "site.toml").write_text(setting)
    with pytest.raises(InputError, match=r"site\.toml"):
        read_log(SAMPLE, site=site)


@pytest.mark.parametrize(
    "content",
    [
        sacct({}, {"AllocCPUS": 128}),
        pbs(exec_host="a/0", Exit_status=271),
        condor(RequestMemory=4096).rstrip() + "\n",
        SAMPLE.read_text().rstrip().removesuffix("-1") + "120\n",
    ],
    ids=["sacct", "pbs", "htcondor", "swf"],
)
def test_a_last_line_cut_inside_a_number(content, tmp_path):
    assert "cut short" not in notes(read(tmp_path, content))
    assert "that number may be cut short" in notes(read(tmp_path, content[:-2]))


@pytest.mark.parametrize(
    "content",
    [
        "Job <7>, User <ana>, Project <default>, Status <DONE>, Queue <normal>\n",
        "; note: a settings file\n[main]\nkey = 1\n",
        "job 1 2 3 4 " + "word " * 30 + "\n",
        "01/15/2024 10:00:00;0008;Server@head;Job;1.head;Job Queued\n",
        "Job Id: 1.head\n    Job_Name = fit\n    job_state = R\n",
    ],
)
def test_a_refusal_names_no_format_that_the_file_is_not(content, tmp_path):
    with pytest.raises(InputError, match="is not a log in a known format"):
        read(tmp_path, content)


def test_overlapping_exports(tmp_path):
    first, second = sacct({}, {"End": "Unknown"}, {}), sacct({"JobID": 2}, {"JobID": 3}, {"JobID": 1, "Submit": 5})
    (folder := tmp_path / "logs").mkdir()
    for name, content in {
        "a": first,
        "b.gz": second,
        "quiet": sacct({}).partition("\n")[0],
        "README": "Our logs",
    }.items():
        (folder / name).write_bytes(gzip.compress(content.encode()) if "gz" in name else content.encode())
    with tarfile.open(tmp_path / "logs.tgz", "w:gz") as tar, zipfile.ZipFile(tmp_path / "logs.zip", "w") as bundle:
        for path in folder.iterdir():
            tar.add(path, path.name)
            bundle.write(path, path.name)
    for source in (folder, tmp_path / "logs.tgz", tmp_path / "logs.zip"):
        jobs = read_log(source)
        assert sorted(rows(jobs, "job_id submit")) == [["1", 0], ["1", 5], ["2", 0], ["3", 0]]
        assert jobs.attrs["skipped"] == {"still running": 1, "repeated in another file": 1}
        assert "README" in notes(jobs)
    assert read(tmp_path, first + second).attrs["skipped"] == {"still running": 1, "repeated in the same file": 1}
    with pytest.raises(InputError, match="README is not a log"):
        read_log([folder / "a", folder / "README"])


def test_zstandard(tmp_path):
    assert len(read(tmp_path, pa.compress(sacct({}).encode(), "zstd", asbytes=True))) == 1


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[sacct({}, {})], daemon=True).start()
    assert len(read_log(pipe)) == 2


@given(st.floats(0, 1e8) | st.integers(0, 10**8), st.sampled_from(["", ".2f", ".3E"]))
def test_swf_numbers_agree_with_python(tmp_path_factory, runtime, style):
    word = format(runtime, style)
    jobs = read(tmp_path_factory.getbasetemp(), f"1 0 0 {word} 1{' -1' * 13} ;x\n\n;\n")
    assert jobs.runtime.item() == round(float(word))


PIECES = [
    *"|:;,\"'\n\t =.-+_[]{}/*\\#09eé\0",
    "",
    "NONE",
    "-1",
    "1e999",
    "9" * 25,
    "\ud800",
    "\r",
    "nan",
    "\u0663",
    "null",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 1, 3, 10, 80]), st.sampled_from(PIECES)), max_size=6)


def check_damage(folder, path, edits):
    content = path.read_bytes()
    for share, length, piece in edits:
        at = int(share * len(content))
        content = content[:at] + piece.encode(errors="surrogatepass") + content[at + length :]
    try:
        jobs = read(folder, content, timezone="Europe/Paris")
    except InputError:
        return
    pd.testing.assert_frame_equal(jobs, job_table(jobs))
    assert (jobs.end - jobs.start == jobs.runtime).all()
    json.dumps(summarize(jobs), allow_nan=False)


@given(st.sampled_from(SAMPLES), EDITS)
def test_damage_gives_a_table_or_a_message(tmp_path_factory, path, edits):
    check_damage(tmp_path_factory.getbasetemp(), path, edits)


@pytest.mark.slow
@settings(max_examples=1000)
@given(st.sampled_from(SAMPLES), EDITS)
def test_much_damage(tmp_path_factory, path, edits):
    check_damage(tmp_path_factory.getbasetemp(), path, edits)


def test_json_lines_under_a_shells_prompt(tmp_path):
    record = '{"job_id": 1, "submit": 1700000000, "start": 1700000060, "runtime": 600, "cores": 2}\n'
    assert read(tmp_path, "[me@login ~]$ cat jobs\n" + record).wait.tolist() == [60]
