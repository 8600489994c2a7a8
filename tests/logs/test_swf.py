import bz2
import csv
import gzip
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import SAMPLE, swf_line
from hypothesis import given
from hypothesis import strategies as st

from casestudies import InputError, read_log, simulate
from casestudies.estimators import summarize, utilization
from casestudies.logs import archive
from casestudies.logs.formats import swf

TEXT = SAMPLE.read_text()


def read(tmp_path, content, name="log.swf", **keywords):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log(tmp_path / name, **keywords)


def test_the_sample():
    jobs = read_log(SAMPLE)
    assert jobs.job_id.tolist() == ["1", "3", "4"]
    assert (jobs.start - 1705312800).tolist() == [10, 100, 95]
    assert jobs.cores.tolist() == [4, 2, 8]
    assert jobs.status.tolist()[:2] == ["completed", "cancelled"]
    assert pd.isna(jobs.status[2])
    assert jobs.attrs["skipped"] == {"cancelled while pending": 1}
    assert jobs[jobs.cores > 2].attrs["cores"] == 64


def test_the_shared_cases(shared):
    expected = json.loads((shared / "logs" / "cases" / "expected.json").read_text())
    names = [name for name in expected if name.endswith(".swf")]
    assert names
    for name in names:
        totals = summarize(read_log(shared / "logs" / "cases" / name))
        assert all(totals[key] == expected[name][key] for key in ["jobs", "core_seconds", "wait_seconds"])


@pytest.mark.parametrize("log", archive.catalogue(), ids=lambda log: log.name)
def test_every_archive_record_is_a_job_or_counted(log, shared, real_logs):
    with (shared / "traces" / "catalogue.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["file"] == log.file_name)
    jobs = read_log(log.name)
    assert len(jobs) + sum(jobs.attrs["skipped"].values()) == int(row["records"])
    assert "unreadable line" not in jobs.attrs["skipped"]
    assert jobs.attrs["cores"] == int(row["cores"])
    assert jobs.attrs["timezone"]
    assert [note for note in jobs.attrs["notes"] if "line " in note or "truncated" in note] == []
    assert jobs.wait.isna().all() == (row["has_waits"] == "0%")
    assert simulate(jobs).start.notna().all()


def test_known_facts_of_archive_logs(real_logs):
    assert utilization(read_log("NASA-iPSC")).utilization.item() == pytest.approx(0.466, abs=0.0005)
    gaia = read_log("UniLu-Gaia")  # Its 127 partial runs stand alone; 28 of them never ended.
    assert ((gaia.status == "partial").sum(), gaia.attrs["skipped"]) == (127 - 28, {"no runtime": 28})


SAVED_AS = {
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "Mac line ends": TEXT.replace("\n", "\r"),
    "tabs": TEXT.replace(" ", "\t"),
    "no-break spaces": TEXT.replace(" ", "\N{NO-BREAK SPACE}"),
    "blank and padded lines": "\n" + TEXT.replace("\n", "  \n\n  "),
    "no last line end": TEXT.rstrip(),
    "Latin-1 comment": ("; Installation: Université\n" + TEXT).encode("latin-1"),
    "header in capitals": TEXT.upper(),
    "partition sizes": TEXT.replace("64", "64 (32 + 32)"),
    "decimals": TEXT.replace(" 1000 ", " 999.7 ").replace(" -1", " -1.00").replace("3600", "3.6e3"),
    "comment after a record": TEXT.replace("-1\n", "-1 ; fine\n"),
    "a site's own columns": TEXT.replace("-1\n", "-1 {3,3} short\n", 2).replace("-1\n", "-1 long\n"),
    "many more columns": TEXT.replace("-1\n", "-1" + " x" * 15 + "\n"),
    "an extra column": TEXT.replace("-1\n", "-1 7\n"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_users_save_it_gives_the_same_table(form, tmp_path):
    jobs, clean = read(tmp_path, SAVED_AS[form], SAMPLE.name), read_log(SAMPLE)
    pd.testing.assert_frame_equal(jobs, clean)
    assert jobs.attrs == clean.attrs


def test_a_zip_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as packed:
        packed.write(SAMPLE, "log.swf")
    assert len(read_log(tmp_path / "log.zip")) == 3


def test_counting_rules(tmp_path):
    lines = [
        swf_line(1, 0, 0, 0, 4),  # A zero runtime counts.
        swf_line(2, 0, 0, 0, 4, status=5),
        swf_line(3, 0, 0, 9, -1, asked=4, status=5),
        swf_line(4, 0, 0, 9, -1, asked=3, status=0),
        swf_line(5, 0, 0, 9, -1),
        swf_line(6, 0, 0, -1, 4),
        swf_line(7, -1, 0, 9, 4),
        swf_line(8, 0, 0, 9, 1),
        swf_line(8, 0, 0, 4, 1, status=2),
        swf_line(8, -1, 5, 5, 1, status=3),
        swf_line(9, 10, 1, 4, 2, status=2),
        swf_line(9, -1, 5, 6, 2, status=3),
    ]
    jobs = read(tmp_path, "".join(lines))
    expected = [["1", 0, 4], ["4", 0, 3], ["8", 0, 1], ["9", 11, 2], ["9", 20, 2]]
    assert jobs[["job_id", "start", "cores"]].to_numpy().tolist() == expected
    assert jobs.attrs["skipped"] == {
        "cancelled while pending": 2,
        "partial run with a summary line": 2,
        "no submit time": 1,
        "no runtime": 1,
        "no core count": 1,
    }


def test_unknown_is_missing_not_zero(tmp_path):
    jobs = read(tmp_path, swf_line(1, 7, -1, 9, 4, user=-1))
    assert jobs.loc[0, ["wait", "requested_time", "user"]].isna().all()
    assert (jobs.submit[0], jobs.start[0], jobs.end[0]) == (7, 7, 16)
    assert jobs.attrs["cores"] is None
    assert summarize(jobs)["wait_seconds"] is None


@pytest.mark.parametrize("line", ["oops\n", "5 1 2\n", swf_line(5, "nan", 0, 1, 1), swf_line(5, 0, 0, "1e99", 1)])
def test_a_bad_line_is_counted_and_named(line, tmp_path):
    jobs = read(tmp_path, TEXT + line + swf_line(6, 99, 0, 1, 1))
    assert len(jobs) == 4
    assert jobs.attrs["skipped"]["unreadable line"] == 1
    assert "line 9 " in jobs.attrs["notes"][0]


def test_a_cut_last_line_is_reported(tmp_path):
    assert "may be truncated" in read(tmp_path, TEXT[:-12]).attrs["notes"][0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (" \n", "is empty"),
        ("; MaxProcs: 4\n", "no jobs"),
        ("<html><body>Forbidden</body></html>\n", "not a log in a known format"),
        ("id,submit\n1,2\n", "no column for the runtime"),
        (bytes(range(256)), "not a log in a known format"),
        (gzip.compress(TEXT.encode())[:-20], "truncated"),
        (lzma.compress(TEXT.encode())[:-20], "truncated"),
        ("; MaxRecords: 900\n" + TEXT[:-12], "truncated: it stops in the middle of line 9"),
        (swf_line(1, 0, 0, -1, -1, status=5), "no job that ran"),
    ],
)
def test_bad_files_are_refused_with_the_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_a_missing_file_suggests_an_archive_name():
    with pytest.raises(InputError, match=r"no such file.*Did you mean KTH-SP2"):
        read_log("KTH-SP")


def test_options_override_the_site_file_which_overrides_the_header(tmp_path):
    site = tmp_path / "site.toml"
    site.write_text('cores = 10\ntimezone = "Asia/Tokyo"\n')
    jobs = read_log(SAMPLE, site=site, cores=20)
    assert (jobs.attrs["cores"], jobs.attrs["timezone"]) == (20, "Asia/Tokyo")
    for text, cause in [("core = 1", "`core`"), ("cores = ", "not valid TOML"), ("timezone = 3", "zone")]:
        site.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_log(SAMPLE, site=site)


def test_overlapping_files_count_a_job_once(tmp_path):
    (tmp_path / "a.swf").write_text(
        "; UnixStartTime: 100\n; MaxProcs: 4\n" + swf_line(1, 0, 0, 5, 1) + swf_line(2, 50, 0, 5, 1)
    )
    (tmp_path / "b.swf").write_text(
        "; UnixStartTime: 150\n" + swf_line(2, 0, 0, 5, 1) + swf_line(1, 9, 0, 5, 1, user=7)
    )
    (tmp_path / ".DS_Store").write_text("junk")
    jobs = read_log(tmp_path)
    assert jobs.submit.tolist() == [100, 150, 159]
    assert jobs.user.tolist() == ["1", "1", "7"]
    assert (jobs.attrs["cores"], jobs.attrs["skipped"]) == (4, {"repeated in another file": 1})
    with pytest.raises(InputError, match="disagree on cores"):
        read_log([tmp_path, SAMPLE])


@given(st.lists(st.tuples(st.integers(0, len(TEXT)), st.text("0123456789-+.e ;:\n\x00é\u2003\u0663\x0b", max_size=14))))
def test_damage_gives_a_table_or_a_message(tmp_path_factory, edits):
    text = TEXT
    for position, insertion in edits:
        text = text[:position] + insertion + text[position + 1 :]
    try:
        jobs = read(tmp_path_factory.getbasetemp(), text)
    except InputError:
        return
    assert (jobs.end - jobs.start == jobs.runtime).all()
    json.dumps(summarize(jobs), allow_nan=False)


@pytest.mark.parametrize("separator", [" ", "   ", "\t", ",", ";"])
@pytest.mark.parametrize("runtime", ["0x10", "1-6", "--16", "-", "1.6.0"])
def test_what_only_looks_like_a_number_is_unreadable(runtime, separator, tmp_path):
    lines = swf_line(1, 0, 0, 5, 1) + swf_line(2, 0, 0, runtime, 1) + swf_line(3, 0, 0, 7, 1)
    jobs = read(tmp_path, lines.replace(" ", separator))
    assert jobs.runtime.tolist() == [5, 7]


def test_the_short_cut_reads_lines_as_the_general_way_does(monkeypatch):
    rng, short_cut, taken = np.random.default_rng(0), swf._plain_fields, 0
    monkeypatch.setattr(swf, "_plain_fields", lambda text, separator: None)
    odd = ["", "1 2", "2.5", ".5", "-.5", "5.", "1.2.3", "-", "-0", "007", "1-", "1e3", "0x1", "9" * 19]
    for _ in range(200):
        cells = rng.integers(-5, 10 ** rng.integers(1, 14, (3, 18))).astype(str).astype(object)
        for _ in range(rng.integers(3)):
            cells[rng.integers(3), rng.integers(18)] = rng.choice(odd)
        text = pa.array([(" " * rng.integers(1, 4)).join(row).strip() for row in cells])
        if quick := short_cut(text, " "):
            general, counts = swf._swf_fields(text, " ")
            assert counts.tolist() == [18] * 3
            assert all(np.array_equal(quick[name], values) for name, values in general.items())
            taken += 1
    assert 50 < taken < 150
