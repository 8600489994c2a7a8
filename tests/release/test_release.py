"""What commit 60f3954 stored still opens. Its code wrote version_1/."""

import json
import shutil

import pandas as pd
import pytest
import stored
from stored import VERSION_1, lost

from casestudies import InputError
from casestudies.base.guard import Guard
from casestudies.commands.publishing import publish
from casestudies.logs import site_file
from casestudies.logs.formats import parquet
from casestudies.presentation import Outputs, RealLogs, real_logs
from casestudies.presentation.provenance import read_record

CONTENTS = json.loads((VERSION_1 / "contents.json").read_bytes())
STUDIES = ["nas", "trestles", "scc", "newcastle", "wrapping"]


@pytest.mark.parametrize("name", stored.PARQUET_LOGS)
def test_a_parquet_log_opens_whole(name):
    assert lost(CONTENTS[name], stored.parquet_log(name)) == []


def test_a_site_file_means_what_it_meant():
    assert lost(CONTENTS["site.toml"], stored.log_with_site_file()) == []


def files_after_a_new_run(folder):
    for name in ("nas/earlier.csv", "nas/mine.csv", "made/new.csv"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    shutil.copy(VERSION_1 / "run.json", folder / "nas")
    publish(folder / "made", folder / "nas", Guard())
    return {path.name for path in (folder / "nas").glob("*.csv")}


def test_a_run_record_opens_whole_and_todays_has_all_its_keys(tmp_path):
    released = json.loads((VERSION_1 / "run.json").read_bytes())
    assert read_record(VERSION_1) == released
    assert files_after_a_new_run(tmp_path) == {"mine.csv", "new.csv"}
    Outputs("nas", tmp_path).record(released["parameters"])
    today = read_record(tmp_path / "nas")
    assert lost({key: released[key] for key in ("format", "study", "parameters")}, today) == []
    assert all(set(released[key]) <= set(today[key]) for key in ("sha256", "versions"))


def stored_result(path, monkeypatch, scratch):
    """What a notebook gets from this file when none of its logs can be had."""
    monkeypatch.setattr(real_logs, "study_data", lambda *parts: path.with_name(parts[-1]))
    logs = RealLogs(Outputs("nas", scratch), pd.read_csv(path).log.unique().tolist(), offline=True)
    parameters = json.loads(path.with_suffix(".json").read_bytes())["parameters"]
    return logs.results(path.stem, None, parameters).drop(columns="source")


def test_a_stored_result_opens_whole(monkeypatch, tmp_path):
    assert lost(CONTENTS["ladder"], stored.plain(stored_result(VERSION_1 / "ladder.csv", monkeypatch, tmp_path))) == []


@pytest.fixture(scope="module", params=["60f3954", "db184a4"])
def released(request, tmp_path_factory):
    return stored.release(request.param, tmp_path_factory.mktemp("released"))


def test_every_stored_result_of_the_release_opens_whole(released, monkeypatch, tmp_path):
    paths = sorted(released.glob("data/stored/*/*.csv"))
    assert len(paths) > 5
    for path in paths:
        expected = pd.read_csv(path, keep_default_na=False, na_values=[""])
        found, expected = (
            table.sort_values("log", kind="stable", ignore_index=True)
            for table in (stored_result(path, monkeypatch, tmp_path), expected)
        )
        pd.testing.assert_frame_equal(found, expected, obj=path.name)


def test_a_stored_file_that_opens_in_part_or_not_at_all_is_noticed(monkeypatch, tmp_path):
    whole = parquet._column
    monkeypatch.setattr(parquet, "_column", lambda values, *rest: whole(values[::-1], *rest))
    assert "/columns/gpus/values" in lost(CONTENTS["every_column.parquet"], stored.parquet_log("every_column.parquet"))
    monkeypatch.setattr(site_file, "unix_seconds", lambda day, timezone: 0)
    assert lost(CONTENTS["site.toml"], stored.log_with_site_file()) == ["/attrs/capacity/buy-in"]
    monkeypatch.setattr("casestudies.presentation.provenance.read_record", lambda folder, suffix: {})
    assert "earlier.csv" in files_after_a_new_run(tmp_path)
    monkeypatch.setattr(real_logs, "_STORED_FORMAT", 2)
    with pytest.raises(InputError, match="no stored result"):
        stored_result(VERSION_1 / "ladder.csv", monkeypatch, tmp_path)
