import csv
import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from helpers import SAMPLE
from hypothesis import assume, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml

from casestudies import InputError
from casestudies.base.table_text import latex_table, plain, read_csv, write_csv
from casestudies.presentation import Outputs, RealLogs, plots, real_logs


def test_text_from_a_log_stays_text(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-cmd|x", r"<b>$\nonsense{$ *a*", "-5"]
    table = pd.DataFrame({"log": names, "policy": "FIFO", "x": -1, "mean": 50.0, "low": 40.0, "high": 60.0})
    outputs = Outputs("nas", tmp_path, "md,tex")
    plots.use_style()
    outputs.figure("picture", plots.panels(table.log, "x", "y")[0], table, title=names[3], data=names[3])
    outputs.table("table", table, show=False)
    with (outputs.folder / "picture.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["log"] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-cmd|x", names[3], "-5"]
    assert rows[0]["x"] == "-1"
    assert not set("<>$*\\") & set((outputs.folder / "table.md").read_text())
    assert r"\$\textbackslash{}nonsense\{\$" in (outputs.folder / "table.tex").read_text()


def test_names_stay_text_in_latex():
    lines = latex_table(pd.DataFrame({"[a]": ["[b]", "*<c>|", "d--e\n\nf"], "n": [1.234, 2, None]})).splitlines()
    cells = [line.removesuffix(r" \\").split(" & ") for line in lines if " & " in line]
    assert cells == [
        ["{[}a]", "n"],
        ["{[}b]", "1.23"],
        [r"{*}\textless{}c\textgreater{}\textbar{}", "2.00"],
        ["d-{-}e f", ""],
    ]


@given(st.text("ab1 _*[]()<>!&#;:@`^~|$\\\\=/") | st.sampled_from(["[a]: b", "<1@a.b>", "&amp;", "a_b_c", "__a__ # #"]))
def test_plain_text_is_shown_as_it_is(text):
    expected, render = escapeHtml(" ".join(text.split())), MarkdownIt().enable("strikethrough").render
    assume(re.search("[ab]", text) and not re.match(r" *\d+\)", text))
    assert render(plain(text)) == f"<p>{expected}</p>\n"
    assert render(f"# {plain(text)}") == f"<h1>{expected}</h1>\n"


def test_ordinary_names_and_ranges_stay_readable_in_a_saved_table():
    text = "mean_wait_hours 3 [2, 4] & job #7 > 1 < 2"
    assert plain(text) == text


def test_vector_figures_have_their_caption_in_a_file(tmp_path):
    def saved(folder):
        plots.use_style()
        figure, ax = plt.subplots()
        ax.plot([1, 2])
        Outputs("nas", folder, figure_formats="png, PDF,svg").figure(
            "one", figure, pd.DataFrame({"y": [1, 2]}), title="It rises", data="Invented."
        )
        return {path.suffix: path.read_bytes() for path in (folder / "nas").iterdir()}

    files = saved(tmp_path / "first")
    assert sorted(files) == [".csv", ".pdf", ".png", ".svg", ".txt"]
    assert files[".txt"] == b"It rises\n\nInvented.\n"
    assert b"<!-- 1.0 -->" in files[".svg"]  # matplotlib notes each text that it draws.
    assert b"It rises" not in files[".svg"]
    assert b"/Type3" not in files[".pdf"]
    assert saved(tmp_path / "second") == files
    with pytest.raises(InputError, match="unknown figure format 'eps'"):
        Outputs("nas", tmp_path, figure_formats="eps")


def test_guarded_text_reads_back_as_it_was(tmp_path):
    table = pd.DataFrame({"text": ["+ draining", "'=quoted", "'plain", "NA", "-1", None], "x": -0.5})
    write_csv(table, tmp_path / "table.csv")
    pd.testing.assert_frame_equal(read_csv(tmp_path / "table.csv"), table)


def test_stored_results_serve_only_their_own_parameters_and_logs(tmp_path, monkeypatch):
    stored = tmp_path / "data" / "stored" / "nas"
    stored.mkdir(parents=True)
    (stored / "sizes.csv").write_text("log,jobs\nKTH-SP2,7\nRICC,8\n")
    (stored / "sizes.json").write_text('{"format": 1, "parameters": {"seed": 1}}')
    monkeypatch.setattr(real_logs, "study_data", lambda _, *parts: tmp_path.joinpath("data", *parts))

    def sizes(logs):
        return pd.DataFrame({"log": list(logs), "jobs": map(len, logs.values())})

    logs = RealLogs(Outputs("nas", tmp_path), f"KTH-SP2,{SAMPLE},LCG", offline=True)
    table = logs.results("sizes", sizes, {"seed": 1})
    assert table.to_numpy().tolist() == [["KTH-SP2", 7, "stored"], [SAMPLE.name, 3, "computed"]]
    assert "STORED, not recomputed: KTH-SP2. Not run: LCG." in logs.describe(table)
    assert logs.results("sizes", sizes, {"seed": 2}).log.tolist() == [SAMPLE.name]
    with pytest.raises(InputError, match="strict"):
        RealLogs(Outputs("nas", tmp_path), "KTH-SP2", offline=True, strict=True)
