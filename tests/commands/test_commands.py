import json

import pandas as pd
import pytest
from helpers import SAMPLE, assert_refused, run, run_in_new_process

from casestudies import InputError
from casestudies.commands.parameters import split_settings, typed_parameters


def test_the_program_starts_and_its_status_says_how_it_ended():
    assert run_in_new_process("--version").returncode == 0
    assert_refused(run_in_new_process("summary", "absent.swf"), "no such file")


def test_summary():
    totals = json.loads(run("summary", SAMPLE, "--json").stdout)
    assert (totals["format"], totals["jobs"], totals["core_seconds"], totals["wait_seconds"]) == ("swf", 3, 6200, 55)
    assert totals["skipped"] == {"cancelled while pending": 1}
    text = run("summary", SAMPLE, "--timezone", "Asia/Tokyo").stdout
    assert "2024-01-15 19:00 JST" in text
    assert "1 cancelled while pending" in text


def test_simulate(tmp_path):
    result = run("simulate", SAMPLE, "--policy", "fcfs", "--cores", 4, "--out", tmp_path / "new" / "s.csv", "--json")
    totals, schedule = json.loads(result.stdout), pd.read_csv(tmp_path / "new" / "s.csv")
    assert (totals["wait_seconds"], totals["skipped"]["wider than the machine"]) == (940, 1)
    assert schedule[["job_id", "cores", "wait"]].to_numpy().tolist() == [[1, 4, 0], [3, 2, 940]]
    assert (schedule.end - schedule.start).tolist() == [1000, 300]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["summary", "absent.swf"], "absent.swf: no such file"),
        (["summary", __file__], "not a log in a known format"),
        (["summary", SAMPLE, "--timezone", "Mars"], "unknown time zone 'Mars'"),
        (["summary", "KTH-SP2", "--offline"], "To get it by hand"),
        (["simulate", SAMPLE, "--policy", "best"], "unknown policy 'best'"),
        (["simulate", SAMPLE, "--policy", "easy", "--cores", 0], "cores must be"),
        (["simulate", SAMPLE, "--policy", "easy", "--cores", 1], "every job is wider"),
        (["simulate", SAMPLE, "--policy", "easy", "--out", SAMPLE], "must name a .csv file"),
        (["data", "fetch", "KTH"], "unknown archive log"),
        (["reproduce", "nass"], "unknown study 'nass'"),
        (["reproduce", "-p", "sede=1"], "Did you mean 'seed'"),
        (["reproduce", "--out", SAMPLE], "is a file"),
    ],
)
def test_a_mistake_gets_one_message(arguments, cause, tmp_path):
    result = run(*arguments, cwd=tmp_path)
    assert_refused(result, cause)
    assert len(result.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


DEFAULTS = {"a": {"n": 1, "x": 1.5, "on": False, "name": "", "logs": ["l"], "sizes": [1], "cores": None}, "b": {"n": 2}}


def test_parameters_take_the_type_of_their_default():
    texts = split_settings(["n=3", "x=2", "on=TRUE", "name=007", "logs=a=b.swf", "sizes=1,2", "cores=8"])
    expected = {"n": 3, "x": 2.0, "on": True, "name": "007", "logs": "a=b.swf", "sizes": [1, 2], "cores": 8}
    assert typed_parameters(texts, DEFAULTS) == {"a": expected, "b": {"n": 3}}
    assert typed_parameters({"logs": '["a,b", "c"]'}, DEFAULTS)["a"] == {"logs": ["a,b", "c"]}


@pytest.mark.parametrize("settings", [["n=1.5"], ["x=nan"], ["on=maybe"], ["sizes=1,x"], ["n"], ["n=1", "n=2"]])
def test_bad_parameters(settings):
    with pytest.raises(InputError, match=settings[0].split("=")[0]):
        typed_parameters(split_settings(settings), DEFAULTS)
