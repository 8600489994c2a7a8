"""A reader's own pool: three CSV files, as people save them."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from desktop_helpers import pool_of, random_pool
from helpers import ROOT

from casestudies import InputError
from casestudies.simulators.desktop import read_pool, simulate_pool, write_pool

SAMPLE, LONDON = ROOT / "tests" / "data" / "pool", "Europe/London"
MIDNIGHT = 1276470000  # 14 June 2010 in London, an hour ahead of UTC.


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "pool")


def edit(path, change, encoding="utf-8"):
    path.write_bytes(change(path.read_text(encoding="utf-8")).encode(encoding))


def assert_same(one, other):
    for name in ("computers", "logins", "jobs"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name))


def test_the_sample():
    pool = read_pool(SAMPLE, LONDON)
    assert (pool.start, pool.end) == (MIDNIGHT, MIDNIGHT + 2 * 86400)
    assert pool.computers[["computer", "location", "active_watts", "opens", "closes"]].to_numpy().tolist() == [
        ["oak-1", "Library", 57, 8.5, 22], ["007", "Library", 57, 8.5, 22], ["café-1", "Café", 140.5, 0, 24],
    ]  # fmt: skip
    assert list((pool.logins.login - MIDNIGHT) / 3600) == [9, 9.25, 10.5, 23]
    assert list(simulate_pool(pool).jobs.outcome) == ["completed", "terminated", "completed"]


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: "sep=;\nMy pool;;\n" + text.replace(",", ";").replace(".", ",") + ";;\n\n", "utf-8"),
        (lambda text: text.replace(",", " , ").replace("active_watts", "Active Watts").replace("\n", ",\n"), "utf-8"),
        (lambda text: text.replace("2010-06-14 09:00:00", "2010-06-14T08:00Z").replace("08:30", "8.5"), "utf-8"),
        (lambda text: text.replace("2010-06-14 09:00:00", "Mon Jun 14 09:00:00 BST 2010"), "utf-8"),
        (lambda text: text.replace("2010-06-14 23:00:00", "14 June 2010 11:00 PM GMT+1"), "utf-8"),
        (lambda text: text.replace("2010-06-14 08:00:00", str(MIDNIGHT + 8 * 3600)), "cp1252"),
        (lambda text: text.replace("2010-06-14 09:15:00", "40343.3854167"), "utf-8"),
        (lambda text: text.replace(",", ";").replace("2010-06-14 09:00:00", "40343,375"), "utf-8"),
    ],
)
def test_files_as_people_save_them(folder, change, encoding):
    for path in folder.iterdir():
        edit(path, change, encoding)
    assert_same(read_pool(folder, LONDON), read_pool(SAMPLE, LONDON))


def test_faults_are_reported_together_by_row(folder):
    extra = [
        "",
        "oak-1,2010-06-14 09:10,2010-06-14 09:20",
        "oak-1,2010-06-14 10:00,2010-06-14 10:05",  # Within row 2, though not within the login just before it.
        "elm-9,2010-06-14 09:00,2010-06-14 10:00",
        "007,2010-06-14 13:00,2010-06-14 12:00",
    ]
    edit(folder / "logins.csv", lambda text: text + "\n".join(extra))
    edit(folder / "jobs.csv", lambda text: text.replace("16:00", "07:00"))
    with pytest.raises(InputError) as error:
        read_pool(folder, LONDON)
    assert [line.removeprefix(str(folder))[1:] for line in str(error.value).splitlines()] == [
        "logins.csv row 9: unknown computer 'elm-9'",
        "logins.csv row 10: logout is before login",
        "logins.csv row 7: overlaps row 2 on 'oak-1'",
        "logins.csv row 8: overlaps row 2 on 'oak-1'",
        "jobs.csv row 3: terminated is before submit",
    ]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("computers", "007", "oak-1", "row 4: the computer 'oak-1' is listed twice"),
        ("computers", "007,Oak,Library", "007,Oak,Annex", "row 4: location differs"),
        ("computers", "007,Oak", "007,OAK", "row 4: cluster is spelt almost as in an earlier row"),
        ("computers", "140.5", "lots", "row 3: active_watts must be a number"),
        ("computers", "4,,,", "4,09:00,,", "row 3: give both opens and closes"),
        ("computers", "4,,,", "4,9 am,25:00,", "row 3: opens must be"),
        ("computers", "idle_watts", "idle", "lacks the column idle_watts"),
        ("computers", "days_per_week", "day_per_week", "did you mean days_per_week"),
        ("logins", "2010-06-14 09:15:00", "06/07/2010 09:15", "row 3: cannot read login '06/07/2010 09:15'"),
        ("logins", "2010-06-14 09:15:00", "Jun 14 09:15", "row 3: cannot read login"),
        ("logins", "2010-06-14 09:15:00", "2010.06", "row 3: cannot read login"),
        ("logins", "2010-06-14 09:15:00", "2010-06-14 09:15 CST", "row 3: cannot read login"),
        ("logins", "2010-06-14 09:15:00", "20100614", "row 3: cannot read login"),
        ("logins", "2010-06-14 09:15:00", "2010-10-31 01:30", "row 3: login .* falls in a change of the clocks"),
        ("logins", ",2010-06-14 09:45:30", "", "row 3: logout is empty"),
        ("logins", "2010-06-14 09:15:00", "1980-06-14 09:15:00", "from 1980-06-14 to 2010-06-16 is over 20 years"),
        ("jobs", "7200", "-1", "row 2: runtime must be a number"),
        ("jobs", "14400", "", "row 4: needs a runtime"),
        ("jobs", "12.5", "12,5", "row 2: has more cells"),
        ("jobs", "14400", '"14400', "has an unclosed quote"),
    ],
)
def test_bad_files_are_refused(folder, name, old, new, cause):
    edit(folder / f"{name}.csv", lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_pool(folder, LONDON)


def test_missing_files_are_named(folder):
    (folder / "jobs.csv").unlink()
    for path, cause in [(folder, r"cannot read .*jobs\.csv"), (folder / "logins.csv", "is not a folder")]:
        with pytest.raises(InputError, match=cause):
            read_pool(path)


def test_a_pool_without_logins_runs(folder):
    (folder / "logins.csv").write_text("computer,login,logout\n")
    summary = simulate_pool(read_pool(folder)).summary()
    assert np.isnan(summary["moved_percent"])
    assert summary["completed_jobs"] == 2


def test_a_pool_without_jobs_runs(folder):
    edit(folder / "jobs.csv", lambda text: text.splitlines()[0])
    assert simulate_pool(read_pool(folder)).summary()["htc_kwh"] == 0


def test_an_accent_is_the_same_however_it_is_stored(folder):
    edit(folder / "logins.csv", lambda text: text.replace("\u00e9", "e\u0301"))
    assert_same(read_pool(folder, LONDON), read_pool(SAMPLE, LONDON))


def test_a_point_that_may_separate_thousands_is_not_guessed(folder):
    edit(folder / "jobs.csv", lambda text: text.replace(",", ";").replace("7200", "7.200"))
    with pytest.raises(InputError, match="row 2: the point in runtime could separate thousands"):
        read_pool(folder)


def test_the_day_comes_first_if_only_that_suits_all_dates(folder):
    for name in ("logins", "jobs"):
        edit(folder / f"{name}.csv", lambda text: re.sub(r"2010-06-(\d\d)", r"\1/06/2010", text))
    assert_same(read_pool(folder, LONDON), read_pool(SAMPLE, LONDON))


def test_a_row_may_leave_out_its_last_empty_cells(folder):
    edit(folder / "computers.csv", lambda text: re.sub(r",+\n", "\n", text))
    assert_same(read_pool(folder, LONDON), read_pool(SAMPLE, LONDON))


def test_many_faults_are_counted():
    with pytest.raises(InputError, match="and 15 more rows like that"):
        pool_of(logins=[(1, 0, 1)] * 25)


def test_a_record_outside_the_period_is_not_dropped():
    with pytest.raises(InputError, match="jobs row 1: submit lies outside the period"):
        pool_of(jobs=[(0, 1), (48, 1)])


def test_what_is_written_reads_back_and_holds_no_formula(tmp_path):
    pool = random_pool(1)
    pool = pool.replace(computers=pool.computers.assign(cluster="=" + pool.computers.cluster))
    write_pool(pool, tmp_path)
    assert ",=" not in (tmp_path / "computers.csv").read_text()
    assert_same(read_pool(tmp_path, "Asia/Tokyo"), pool)
