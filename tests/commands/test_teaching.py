"""Rules of one's own, self-checks, and the copies for teachers and students."""

import re
import symtable

import nbformat
import pytest
from helpers import ROOT, SAMPLE, assert_refused, jobs_of, run, run_in_new_process
from matplotlib.figure import Figure
from nbformat.v4 import new_code_cell, new_output

from casestudies import InputError, simulate
from casestudies.commands.copies import has_tag, write_student_copy, write_working_copy
from casestudies.commands.graded import write_graded_course
from casestudies.commands.kernel import Execution
from casestudies.commands.runner import STUDIES
from casestudies.presentation import explore, outputs, self_check, teaching
from casestudies.presentation.teaching import WrongAnswer
from casestudies.simulators import Easy, Policy
from casestudies.simulators.batch.hooks import NAMES

# For each self-check in order, answers that a student might give: the wrong ones, then right ones by another method.
ANSWERS = {
    "primer": [
        (["start_hour = 6"], ["start_hour = 1.0"]),
        (["fewest_cores = 16", "fewest_cores = 100"], []),
        (
            [
                "MyEasy = Fifo",
                "class MyEasy(Scheduler):\n"
                "    def schedule(self, moment):\n"
                "        yield from (job for job in moment.waiting if job.cores <= moment.free_cores)",
            ],
            [],
        ),
    ],
    "project": [
        (["MyPredictor = Predictor", "class MyPredictor(Predictor):\n    def estimate(self, job, now): 60"], []),
        (["my_policy = 'easy'", "my_policy = Policy(Easy())"], []),
        (
            [
                "interval = lambda x: stats.norm.interval(0.95, x.mean(), stats.sem(x))",
                "interval = lambda x: (x.min(), x.max())",
                "interval = lambda x: (4, 2)",
            ],
            ["from casestudies.estimators import block_interval as interval"],
        ),
        (["verdict = 'worse'", 'verdict = "can\'t tell"'], ["verdict = 'Better'"]),
    ],
    "nas": [
        (["longest_hours = 9.9", "longest_hours = 5.5"], []),
        (["few_users = 29"], []),
        (
            ["least_work_first = lambda job, now: -job.requested_time", "least_work_first = lambda job, now: 0"],
            ["least_work_first = lambda job, now: 1 / (job.cores * job.requested_time)"],
        ),
        (
            ["symptom = len", "symptom = lambda s: (s.cores * (s.end - s.start)).sum()"],
            ["symptom = lambda s: (s.start - s.submit).median()"],
        ),
    ],
    "trestles": [
        (["start_hour = 2"], []),
        (["most_percent = 60", "most_percent = 90"], ["most_percent = 74"]),
        (
            [
                "with_better_requests = lambda jobs: jobs",
                "with_better_requests = lambda jobs: jobs.assign(requested_time=jobs.runtime)",
            ],
            [
                "def with_better_requests(j):\n"
                "    j.loc[j.requested_time / j.runtime >= 20, 'requested_time'] = j.runtime\n"
                "    return j",
                "with_better_requests = lambda j: j.assign(requested_time=np.where("
                "j.requested_time >= 20 * j.runtime, 1.5 * j.runtime, j.requested_time))",
            ],
        ),
        (
            ["with_a_cause = simulate", "with_a_cause = lambda jobs: simulate(jobs[::2])"],
            ["with_a_cause = lambda j: (s := simulate(j)).assign(start=s.start + 7200 * (s.user.cat.codes % 5 == 0))"],
        ),
    ],
    "scc": [
        (["starters = ['Cy', 'Bob']"], ["starters = {'ann', 'cy'}"]),
        (["slot_limit = 256", "slot_limit = 8"], ["slot_limit = 100"]),
        (
            ["fit_weibull = lambda x: (0.42, 6200)", "fit_weibull = lambda x: (1, x.mean())"],
            ["from scipy import stats\nfit_weibull = lambda x: stats.weibull_min.fit(x[x > 0], floc=0)[::2]"],
        ),
        (["was_held = lambda j: j.start > j.submit", "was_held = lambda j: j.start < 0"], []),
    ],
    "newcastle": [
        (["start_hour, times_evicted = 12, 0", "start_hour, times_evicted = 13, 1"], []),
        (
            ["my_seat, my_reboot = U1(), RB3()", "my_seat, my_reboot = U2(), RB3()"],
            ["my_seat, my_reboot = U3(55), RB3(60)"],
        ),
        (
            ["UnlessCrowded = U1", "UnlessCrowded = U2"],
            [
                "class UnlessCrowded(SeatPolicy):\n"
                "    def choose(self, a):\n"
                "        stays = a.wanted in [*a.free, *(a.running if len(a.free) <= 4 else [])]\n"
                "        return a.wanted if stays else max(a.free or a.running)"
            ],
        ),
        (["LateEvening = RB3", "LateEvening = lambda: RB1(22, 22)"], []),
        (["my_pool = example", "my_pool = two_days"], []),
    ],
    "wrapping": [
        (["saved_at_75, saved_at_85 = 60, 60", "saved_at_75, saved_at_85 = 0, 0"], []),
        (["four_lengths = [10, 10, 10, 10]", "four_lengths = [50, 10, 10, 60]"], ["four_lengths = (1, 3, 3, 1)"]),
        (["fair_shares = lambda usage: {user: 1 for users in usage.values() for user in users}"], []),
        (["other_jobs = job_table({'submit': [0], 'runtime': HOUR, 'cores': 4, 'user': 'a'}, cores=4)"], []),
    ],
}

# Appended to a student's notebook: everything that they can do once all its cells have run.
AFTERWARDS = """
from casestudies.presentation import teaching

teaching._someone_is_watching = lambda: True
teaching.display = (_shown := []).append
exec({widget!r})
*_knobs, _status, _box = _shown[0].children if _shown else (None, None)
for _knob in _knobs:
    _pictures, _first = set(), _knob.value
    for _value in [*(getattr(_knob, "options", None) or (_knob.min, _knob.max)), _first]:
        _knob.value = _value
        assert not _status.value, _status.value
        _pictures.add(bytes(_box.children[0].value))
    assert len(_pictures) > 1, _knob.description + " changes nothing"

teaching.say = (_verdicts := []).append
for _check, (_wrong, _right) in zip({checks!r}, {answers!r}, strict=True):
    for _answer in _wrong + _right:
        try:
            exec(_answer + "\\n" + _check)
        except teaching.WrongAnswer as _error:
            assert _answer in _wrong and str(_error), f"{{_answer}} was refused: {{_error}}"
        else:
            assert _answer in _right and _verdicts.pop() == "**Correct.**", _answer + " was accepted, or not seen"
"""


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if has_tag(cell, tag)]


def shown_text(cell):
    return "".join(output.get("data", {}).get("text/markdown", "") for output in cell.outputs)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def said(monkeypatch):
    texts = []
    monkeypatch.setattr(outputs, "display", lambda shown: texts.append(shown.data))
    return texts


@pytest.fixture(scope="module")
def student_notebooks(tmp_path_factory):
    return write_student_copy(tmp_path_factory.mktemp("students"))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda job, now: job.requested, "attribute 'requested'. Did you mean 'requested_time'?"),
        (lambda job, now: job.runtime, "which a scheduler can't know"),
        (lambda job, now: job["cores"], "Write job.cores"),
        (lambda job, now: job.cores.size_of, "failed with AttributeError: 'int' object"),
        (lambda job, now: 1 / (now - job.submit), "failed with ZeroDivisionError: division by zero\nIt was given Job("),
        (lambda job, now: None, "Is `return` missing?"),
        (lambda job, now: [1], "must return a number"),
        (lambda job: 1, "must take (job, now), not (job)"),
        (lambda job, now, queue: 1, "must take (job, now), not (job, now, queue)"),
    ],
)
def test_a_mistake_in_a_priority_rule_is_named_in_a_line_or_two(rule, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        simulate(jobs_of((0, 5, 1), (0, 5, 1), cores=1), Policy(Easy(), rule))
    assert str(caught.value).startswith("the priority rule <lambda>")
    assert len("\n".join(caught.value._render_traceback_())) < 300


@pytest.mark.parametrize("misplace", [Policy, lambda rule: simulate(jobs_of((0, 5, 1), cores=1), rule)])
def test_a_rule_in_the_wrong_place_is_shown_the_right_one(misplace):
    with pytest.raises(InputError, match=re.escape("Policy(Easy(), ")):
        misplace(lambda job, now: 0)


def test_a_self_check_tells_missing_from_wrong_from_right(said):
    def unwritten(job, now):
        raise NotImplementedError

    def is_four(answer):
        assert answer + 0 == 4, "Count again."

    self_check(...)(is_four)
    self_check(unwritten)(lambda rule: simulate(jobs_of((0, 5, 1), cores=1), Policy(Easy(), rule)))
    self_check(4.0)(is_four)
    with pytest.raises(WrongAnswer, match="Count again"):
        self_check(5)(is_four)
    with pytest.raises(InputError, match="couldn't use this answer: TypeError"):
        self_check("four")(is_four)
    assert said == ["*Not answered yet.*", "*Not answered yet.*", "**Correct.**"]


def test_a_forgotten_return_is_named():
    def doubled(values):
        [2 * value for value in values]

    def by_index(answer):
        assert answer([2])[0] == 4

    def by_value(answer):
        assert answer([2]) == [4], "Double each."

    for check in (by_index, by_value):
        with pytest.raises(WrongAnswer, match="Is `return` missing"):
            self_check(doubled)(check)
    with pytest.raises(WrongAnswer, match="Double each"):
        self_check(lambda values: values)(by_value)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_solution_leaves_the_students_answer_alone(name):
    def assigned(cell):
        symbols = symtable.symtable(cell.source, "cell", "exec").get_symbols()
        return {symbol.get_name() for symbol in symbols if symbol.is_assigned()}

    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    students = set().union(*map(assigned, tagged(notebook, "exercise")))
    solutions = [cell for cell in tagged(notebook, "solution") if cell.cell_type == "code"]
    for number, cell in enumerate(solutions, 1):
        assert not students & assigned(cell)
        assert cell.source.splitlines()[-1].startswith(f"check_{number}(")


def test_a_slider_draws_once_for_each_move(monkeypatch):
    def draw(load=2):
        drawn.append(load)
        return Figure((1, 1))

    drawn, shown = [], []
    monkeypatch.setattr(teaching, "_someone_is_watching", lambda: True)
    monkeypatch.setattr(teaching, "display", shown.append)
    explore(draw, load=(0, 9, 1))
    shown[0].children[0].value = 3
    assert drawn == [2, 3]


def test_a_saved_widget_becomes_a_note_in_a_copy(tmp_path, monkeypatch):
    primer = write_working_copy(tmp_path / "course") / "primer.ipynb"
    notebook = nbformat.read(primer, 4)
    saved = {"text/plain": "VBox(children=(", "application/vnd.jupyter.widget-view+json": {"model_id": "1"}}
    tagged(notebook, "widget")[0].outputs = [new_output("display_data", saved)]
    nbformat.write(notebook, primer)
    monkeypatch.chdir(primer.parent)
    copy = write_student_copy(tmp_path / "class") / "primer.ipynb"
    assert "VBox" not in copy.read_text("utf-8")
    assert "live figure" in shown_text(*tagged(nbformat.read(copy, 4), "widget"))


@pytest.mark.parametrize("write_copy", [write_working_copy, write_student_copy])
def test_every_link_of_a_copys_notebooks_leads_to_a_file(write_copy, tmp_path):
    notebooks = write_copy(tmp_path)
    for path in notebooks.iterdir():
        prose = "".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
        assert not [link for link in re.findall(r"\]\((?!http)([^)#]+)", prose) if not (notebooks / link).is_file()]
    assert "STORED" in (tmp_path / "figures" / "claims.md").read_text("utf-8")


def test_a_handout_holds_nothing_for_the_teacher(student_notebooks):
    assert {path.stem for path in student_notebooks.iterdir()} == {"index", *ANSWERS}
    pages = list(student_notebooks.parent.glob("docs/*"))
    for page in pages:
        text = page.read_text("utf-8")
        assert not re.search(r"class \w+\((Scheduler|Predictor|\w+Policy)\)", text), page
        assert all((page.parent / link).is_file() for link in re.findall(r"\]\((?!http)([^)#]+)", text)), page
    assert pages
    index = (student_notebooks / "index.ipynb").read_text("utf-8")
    assert ("lecturer" in index, "closing project" in index) == (False, True)


def test_a_working_copy_has_the_example_cluster(tmp_path):
    write_working_copy(tmp_path)
    result = run("summary", "data/example/jobs.txt.gz", "--site", "data/example/site.toml", "--no-cache", cwd=tmp_path)
    assert "of GPUs" in result.stdout


def test_a_widget_draws_nothing_outside_jupyter(said):
    explore(lambda load=1: pytest.fail("drawn"), load=(0, 2, 1))
    assert "`load`" in said[0]


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_is_ready_to_teach_from(study):
    notebook = nbformat.read(ROOT / "notebooks" / f"{study}.ipynb", 4)
    text = "\n".join(cell.source for cell in notebook.cells)
    kinds = re.findall(r"(?m)^### \d\. ([\w ]+) \(\d+ minutes\)", text)
    assert (kinds[0], kinds[-1]) == ("Predict", "Open question")
    assert len(kinds) == len(tagged(notebook, "exercise")) == len(tagged(notebook, "self-check")) >= 4
    assert re.search(r"\*\*Learning goals.\*\*|After (it|Part 1) you can:", text)
    assert re.search(r"= Outputs\(.*\noutputs.record\(globals\(\)\)|= Study\(.*, globals\(\)\)", text)
    assert not [cell.id for cell in tagged(notebook, "solution") if re.search(r"\.(figure|table)\(", cell.source)]
    assert not [cell.id for cell in notebook.cells if cell.cell_type == "code" and len(cell.source.splitlines()) > 25]
    assert f"]({study}.ipynb)" in (ROOT / "notebooks" / "index.ipynb").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ANSWERS)
def test_a_student_copy_lacks_only_the_solutions(name, student_notebooks):
    solved, copy = (nbformat.read(folder / f"{name}.ipynb", 4) for folder in (ROOT / "notebooks", student_notebooks))
    nbformat.validate(copy)
    assert tagged(solved, "solution")
    link = r"\[([^][]+)\]\([^)]*\)"  # Of a file that students don't get, only the name stays.
    kept = [re.sub(link, r"\1", cell.source) for cell in solved.cells if not has_tag(cell, "solution")]
    assert [re.sub(link, r"\1", cell.source) for cell in copy.cells] == kept
    assert not [cell for cell in tagged(copy, "self-check") if cell.outputs]


def test_init_keeps_what_exists_and_restores_what_is_missing(tmp_path):
    notebooks = write_working_copy(tmp_path / "my course")
    (notebooks / "nas.ipynb").write_text("my work")
    (notebooks / "primer.ipynb").unlink()
    result = run("init", tmp_path / "my course")
    assert (result.returncode, result.stdout) == (0, f"{notebooks}\n")
    assert [line.count("nas.ipynb") for line in result.stderr.splitlines()] == [1]
    assert (notebooks / "nas.ipynb").read_text() == "my work"
    assert (notebooks / "primer.ipynb").read_bytes() == (ROOT / "notebooks" / "primer.ipynb").read_bytes()


def test_no_copy_is_made_over_a_file_or_over_solutions(tmp_path):
    write_working_copy(tmp_path)
    (tmp_path / "notebooks" / "index.ipynb").unlink()
    before = contents(tmp_path)
    assert_refused(run("students", tmp_path), "exists and differs")
    assert_refused(run("init", tmp_path / "docs" / "teaching.md"), "needs a folder")
    assert contents(tmp_path) == before


def test_students_get_the_teachers_edits(tmp_path, monkeypatch):
    primer = write_working_copy(tmp_path / "course") / "primer.ipynb"
    primer.write_text(primer.read_text("utf-8").replace("## Five jobs", "## Week one"), "utf-8")
    monkeypatch.chdir(primer.parent)
    assert "## Week one" in (write_student_copy(tmp_path / "class") / "primer.ipynb").read_text("utf-8")
    primer.write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match=r"primer\.ipynb is not a notebook"):
        write_student_copy(tmp_path / "another")


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_the_student_form_runs_and_judges_answers(name, student_notebooks, tmp_path, tmp_path_factory):
    notebook = nbformat.read(student_notebooks / f"{name}.ipynb", 4)
    widgets, checks = ([cell.source for cell in tagged(notebook, tag)] for tag in ("widget", "self-check"))
    graded = nbformat.read(write_graded_course(tmp_path_factory.mktemp("graded")) / f"source/{name}/{name}.ipynb", 4)
    solutions = [cell.source.partition("### BEGIN SOLUTION")[2] for cell in tagged(graded, "exercise")]
    answers = [(wrong, [*right, ours]) for (wrong, right), ours in zip(ANSWERS[name], solutions, strict=True)]
    notebook.cells.append(new_code_cell(AFTERWARDS.format(widget="".join(widgets), checks=checks, answers=answers)))
    parameters = {"quick": True, "out": str(tmp_path)} | ({"offline": True, "workers": 1} if name in STUDIES else {})
    parameters |= {"offline": True} if name == "project" else {}
    executed = Execution(notebook, name, parameters).run()
    assert {shown_text(cell) for cell in tagged(executed, "self-check")} == {"*Not answered yet.*"}
    has_notes = ["In JupyterLab" in shown_text(cell) for cell in tagged(executed, "widget")]
    assert has_notes == ([] if name == "project" else [True])
    shown = [output for cell in executed.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in shown if output.get("name") == "stderr"]
    assert any(tmp_path.iterdir()) == (name in STUDIES)


@pytest.mark.slow
def test_prediction_pays_on_the_projects_stand_in_with_any_seed():
    notebook = nbformat.read(ROOT / "notebooks" / "project.ipynb", 4)
    wanted = ("from numbers import", "def generated_jobs", "class OurPredictor")
    cells = [cell.source.partition("check_1(")[0] for cell in notebook.cells if cell.source.startswith(wanted)]
    exec("\n".join(cells), names := {})
    for names["seed"] in range(10):
        practice = names["generated_jobs"]()[:6000]
        easy, ours = (
            simulate(practice, Policy(Easy(), predictor=predictor)) for predictor in (None, names["OurPredictor"]())
        )
        assert (1 + ours.wait / ours.runtime).mean() < 0.8 * (1 + easy.wait / easy.runtime).mean()


@pytest.mark.slow
def test_nothing_is_left_to_compile_after_the_command(tmp_path, monkeypatch):
    notebooks = write_working_copy(tmp_path / "course")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache := tmp_path / "compiled"))
    result = run_in_new_process("compile", cwd=notebooks)
    assert (result.returncode, "for you alone" in result.stdout) == (0, True), result.stderr
    compiled = set(cache.rglob("*.code"))
    Execution(nbformat.read(notebooks / "primer.ipynb", 4), "primer", {}).run()
    assert run_in_new_process("simulate", SAMPLE, "--policy", "conservative", "--cores", 8).returncode == 0
    hooks = "|".join(NAMES)
    source = "".join(path.read_text("utf-8") for path in (ROOT / "casestudies" / "simulators" / "batch").rglob("*.py"))
    names = [path.name.partition(".")[0] for path in compiled]
    assert sorted(re.findall(rf"def ({hooks})\(self, s:", source)) == sorted(name for name in names if name in NAMES)
    assert set(cache.rglob("*.code")) == compiled


@pytest.mark.slow
def test_the_index_counts_the_scorecard_at_hand(student_notebooks, tmp_path, monkeypatch):
    def index_text(**parameters):
        executed = Execution(nbformat.read(student_notebooks / "index.ipynb", 4), "index", parameters).run()
        return "".join(shown_text(cell) for cell in executed.cells if cell.cell_type == "code")

    monkeypatch.chdir(student_notebooks)
    assert re.search("By size, of 61 claims: .* STORED", index_text())
    rows = (ROOT / "figures" / "scorecard.csv").read_text(encoding="utf-8").splitlines()[:3]
    (tmp_path / "scorecard.csv").write_text("\n".join(rows), encoding="utf-8")
    assert "By size, of 1 claims: 1 reproduced." in index_text(out=str(tmp_path))
