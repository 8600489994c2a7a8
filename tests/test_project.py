"""The layers, the pins, the docs' examples and the installed package."""

import ast
import doctest
import importlib.util
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import ROOT

import casestudies
from casestudies.commands.runner import STUDIES
from casestudies.presentation.claims import totals

LAYERS = [
    {"base", "errors", "jobs", "metadata", "exports", "cluster"},
    {"logs"},
    {"estimators"},
    {"workloads"},
    {"simulators"},
    {"sites"},
    {"presentation"},
    {"advice"},
    {"commands"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_layers(source, package):
    """The layers that a module in `package` imports, however it spells the import."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        for top, name, *_ in (name.split(".") for name in names if "." in name):
            if top == "casestudies" and name != "__version__":
                yield name if name in DEPTH else getattr(casestudies, name).__module__.split(".")[1]


@pytest.mark.parametrize(
    "source",
    [
        "from casestudies.simulators.batch import loop",
        "from casestudies import simulators",
        "from casestudies import simulate",
        "import casestudies.simulators",
        "from .. import simulators",
    ],
)
def test_every_spelling_of_an_import_is_seen(source):
    assert list(imported_layers(source, "casestudies.logs")) == ["simulators"]


def test_imports_run_one_way():
    for path in (ROOT / "casestudies").rglob("*.py"):
        parts = path.relative_to(ROOT).parts
        layer = parts[1].removesuffix(".py")
        if not layer.startswith("__"):
            for imported in imported_layers(path.read_text(encoding="utf-8"), ".".join(parts[:-1])):
                assert DEPTH[imported] <= DEPTH[layer], f"{path.name} imports {imported}"


def test_no_lecture_imports_the_operators_tool():
    importing = [
        path.name for path in ROOT.glob("notebooks/*.ipynb") if "casestudies.advice" in path.read_text("utf-8")
    ]
    assert sorted(importing) == ["report.ipynb", "wrapping_further.ipynb"]


def test_conda_and_pip_pin_the_same_versions():
    pins = re.findall(r"- ([a-z]+)(?:-base)?==?([\d.]+)", (ROOT / "environment.yml").read_text())
    wanted = {f"{name}=={version}" for name, version in pins if name != "python"}
    assert len(wanted) > 10
    assert wanted <= set((ROOT / "requirements.txt").read_text().splitlines())


# Python reads this file at its start, so pip and the build backend that it starts both see the pretence.
PRETENCES = {
    "Python 3.11 to 3.14, but this is 3.15.0": "platform.python_version = lambda: '3.15.0'\n"
    "platform.python_version_tuple = lambda: ('3', '15', '0')",
    "glibc 2.28 and later, but this system has 2.17": "platform.libc_ver = lambda: ('glibc', '2.17')",
    "no wheels for Intel Macs": "platform.system = lambda: 'Darwin'\nplatform.machine = lambda: 'x86_64'\n"
    "platform.mac_ver = lambda: ('13.0', ('', '', ''), 'x86_64')",
}


@pytest.mark.slow
@pytest.mark.parametrize("message", PRETENCES)
@pytest.mark.parametrize("route", ["make", "pip"])
def test_a_platform_without_wheels_is_told_so_before_anything_is_built(route, message, tmp_path):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    venv.create(tmp_path / "env", with_pip=route == "pip")
    places = {name: Path(path) for name, path in sysconfig.get_paths("venv", {"base": tmp_path / "env"}).items()}
    (places["purelib"] / "pretence.py").write_text(f"import platform\n{PRETENCES[message]}\n")
    (places["purelib"] / "pretence.pth").write_text("import pretence\n")
    python = places["scripts"] / "python"
    pip = [python, "-m", "pip", "install", "--no-index", "-r", "requirements.txt"]
    command = pip if route == "pip" else ["make", f"PYTHON={python}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Collecting" not in result.stdout
    assert not (tmp_path / ".venv").exists()


PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if ">>>" in path.read_text("utf-8")]


@pytest.mark.parametrize("page", [str(path.relative_to(ROOT)) for path in PAGES])
def test_the_docs_examples(page):
    text = (ROOT / page).read_text(encoding="utf-8").replace("```", "")
    examples = doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    assert attempted
    assert not failed


@pytest.mark.slow
def test_an_edit_to_any_kernel_file_is_compiled_anew(tmp_path):
    shutil.copytree(ROOT / "casestudies", tmp_path / "casestudies")
    jobs = "c.job_table({'submit': [0], 'runtime': 5, 'cores': 1}, cores=1)"
    script = f"import casestudies as c; print(c.simulate({jobs}).end[0])"

    def end():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip()

    assert end() == "5"
    kernel = tmp_path / "casestudies" / "simulators" / "batch" / "loop.py"
    kernel.write_text(kernel.read_text().replace('+ record["runtime"]', '+ record["runtime"] - 1'))
    assert end() == "4"


def committed_copy(folder):
    """A repository of the files as they are now, committed or not."""
    listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "study"), [("wheel", "nas"), ("git", "newcastle")])
def test_an_installed_package_makes_a_working_copy_that_reproduces(origin, study, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, pip = committed_copy(tmp_path / "source"), [sys.executable, "-m", "pip", "-q"]
    requirement = f"git+{source.as_uri()}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, source], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env")
    places = {name: Path(path) for name, path in sysconfig.get_paths("venv", {"base": tmp_path / "env"}).items()}
    subprocess.run([*pip, "--python", tmp_path / "env", "install", "--no-deps", requirement], check=True)
    source.rename(tmp_path / "gone")
    # This lends the dependencies, but not the checkout: .pth files in a lent folder aren't read.
    (places["purelib"] / "lent.pth").write_text(sysconfig.get_path("purelib") + "\n")
    claims = places["purelib"] / "casestudies" / "_bundled" / "data" / "published" / f"{study}.toml"
    claims.write_text(claims.read_text("utf-8").replace('statement = "', 'statement = "Installed '), "utf-8")

    assert list(tmp_path.glob("env/etc/jupyter/labconfig/default_setting_overrides.d/*.json"))
    program, course = places["scripts"] / "casestudies", tmp_path / "my course"
    subprocess.run([program, "init", course], cwd=tmp_path, check=True)
    for kind in ("notebooks/*.ipynb", "docs/*.md"):
        assert {path.name for path in course.glob(kind)} == {path.name for path in ROOT.glob(kind)}
    notebook = course / "notebooks" / f"{study}.ipynb"
    notebook.write_text(re.sub(r'"seed = \d+', '"seed = 7', notebook.read_text("utf-8")), "utf-8")
    subprocess.run([program, "reproduce", study, "--quick", "--offline"], cwd=course, check=True)
    # The alterations show that the installed data and the copy's notebook were used.
    assert "Installed " in (course / "build" / "scorecard.csv").read_text()
    assert '"seed": 7' in (course / "build" / study / "run.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_install_compiles_and_caches_where_it_can(home_is_writable, tmp_path):
    shutil.copytree(ROOT / "casestudies", tmp_path / "casestudies", ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions wouldn't stop root, but a file in the folder's place does.
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").mkdir() if home_is_writable else (tmp_path / "home").touch()
    environment = {"HOME": str(tmp_path / "home"), "PATH": "", "PYTHONDONTWRITEBYTECODE": "1"}
    jobs = "c.job_table({'submit': [0, 0], 'runtime': 5, 'cores': 1}, cores=1)"
    script = f"import casestudies as c; print(c.simulate({jobs}, 'fcfs').end[1])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment).strip() == b"10"
    assert bool(list(tmp_path.rglob("*.code"))) == home_is_writable


@pytest.mark.slow
def test_a_read_only_install_uses_what_its_owner_compiled(tmp_path):
    shutil.copytree(ROOT / "casestudies", tmp_path / "casestudies", ignore=shutil.ignore_patterns("__pycache__"))
    environment = {"HOME": str(tmp_path / "home"), "PATH": ""}
    jobs = "c.job_table({'submit': [0, 0], 'runtime': 5, 'cores': 1}, cores=1)"
    script = f"import casestudies as c; print(c.simulate({jobs}, 'easy').end[1])"
    # Permissions wouldn't stop root, so the second user is told that nothing is writable, and has no compiler.
    for who in ("", "import numba, os; os.access = lambda *_: False; numba.njit = None; "):
        output = subprocess.check_output([sys.executable, "-c", who + script], cwd=tmp_path, env=environment)
        assert output.strip() == b"10"


def test_the_reference_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "write_reference.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["reference"](), "run: python tools/write_reference.py"


def listed_in_the_reference():
    """The full path of each module, name and member."""
    for line in runpy.run_path(str(ROOT / "tools" / "write_reference.py"))["reference"]().splitlines():
        if line.startswith("## "):
            yield (module := (owner := line[3:]))
        elif line.startswith("### "):
            yield (owner := f"{module}.{line[4:]}")
        elif member := re.match(r"- `(\w+)", line):
            yield f"{owner}.{member[1]}"


def names_used(source):
    """The full path of what the code imports from the package, and of each attribute that it takes from that."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    paths = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute) and (owner := imported.get(ast.unparse(node.value))):
            paths.add(f"{owner}.{node.attr}")
    return {path for path in paths if path.partition(".")[0] == "casestudies"}


def names_used_by(lecture):
    cells = nbformat.read(ROOT / "notebooks" / f"{lecture}.ipynb", 4).cells
    return names_used("\n".join(cell.source for cell in cells if cell.cell_type == "code"))


LECTURES = ["primer", "project", *STUDIES]


@pytest.mark.parametrize(
    "source",
    [
        "from casestudies.base.clock import zone",
        "from casestudies.base import clock as c\ndef f(): c.zone('UTC')",
        "import casestudies.base.clock\ncasestudies.base.clock.zone",
    ],
)
def test_every_way_to_reach_a_name_is_seen(source):
    assert names_used(source) - set(listed_in_the_reference()) == {"casestudies.base.clock.zone"}


@pytest.mark.parametrize("lecture", LECTURES)
def test_a_lecture_uses_only_what_the_reference_lists(lecture):
    assert names_used_by(lecture) - set(listed_in_the_reference()) == set()


def test_the_reference_promises_no_more_for_the_lectures_than_they_use():
    modules = runpy.run_path(str(ROOT / "tools" / "write_reference.py"))["FOR_LECTURES"]
    promised = {f"casestudies{module}.{name}" for module, names in modules.items() for name in names.split()}
    assert promised.difference(*map(names_used_by, LECTURES)) == set()


def test_the_readme_has_the_claims_totals():
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    assert totals(pd.read_csv(ROOT / "figures" / "claims.csv")) in readme
