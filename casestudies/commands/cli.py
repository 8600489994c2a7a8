"""The `casestudies` command. Each subcommand imports what it needs when called, so that --help is quick."""

import atexit
import gc
import inspect
import json
import signal
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import casestudies
from casestudies.base import changes
from casestudies.base.guard import Guard
from casestudies.base.staging import as_folder
from casestudies.errors import InputError, NotebookFailed, printable, require_whole, unknown

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
data = typer.Typer(no_args_is_help=True, help="List and download the Parallel Workloads Archive's logs.")
app.add_typer(data, name="data")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Workers = Annotated[
    str | None,
    typer.Option(metavar="N|ADDRESS|slurm:QUEUE", help="Local processes, a Dask scheduler or a Slurm queue."),
]
Offline = Annotated[bool, typer.Option("--offline", help="Never download.")]
Anonymize = Annotated[bool, typer.Option("--anonymize", help="Replace the names of users, groups and accounts.")]


@dataclass
class Log:
    """The arguments of every command that reads a log."""

    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Logs, folders of them, or archive names.")]
    cores: Annotated[int | None, typer.Option(help="The machine's size, if not the log's own.")] = None
    timezone: Annotated[str | None, typer.Option(help="The site's time zone, such as Europe/Paris.")] = None
    site: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="A site file, or a slurm.conf.")] = None
    offline: Offline = False
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Neither use nor keep a parsed copy.")] = False

    def options(self) -> dict[str, Any]:
        """By the names that both `read_log` and the report's notebook have for them."""
        machine = {"cores": self.cores, "timezone": self.timezone, "site": self.site and str(self.site)}
        return machine | {"offline": self.offline, "cache": not self.no_cache}

    def read(self, *outputs: Path) -> "pd.DataFrame":
        """First refuse any of the command's `outputs` that would harm an input."""
        from casestudies.logs.inputs import inputs_of

        if outputs:
            Guard(inputs_of(self.logs, self.site)).reserve(*outputs)
        return casestudies.read_log(self.logs, **self.options(), progress=True)


def _log_command(command: Callable[..., None]) -> Callable[..., None]:
    """A command whose first parameter is a `Log`. typer is shown that class's fields in its place."""
    (_, *own), shared = (inspect.signature(each).parameters.values() for each in (command, Log))

    @wraps(command)
    def with_log(**given: Any) -> None:
        command(Log(*(given.pop(field.name) for field in shared)), **given)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in [*own, *shared]]
    with_log.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return app.command()(with_log)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"casestudies {casestudies.__version__}")
        raise typer.Exit


@app.callback(result_callback=lambda _result, **_options: changes.require_none_spared())
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Published studies of HPC scheduling, rebuilt as notebooks."""
    context.call_on_close(changes.stop_watching)


@app.command()
def reproduce(
    studies: Annotated[list[str] | None, typer.Argument(metavar="[STUDY...]", help="By default, all.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="The same cells on less data, into build/.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write here, not to figures/ or build/.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("-p", metavar="NAME=VALUE", help="Set a notebook parameter; writes to build/.")
    ] = None,
    papers_only: Annotated[bool, typer.Option("--papers-only", help="Leave out the further notebooks.")] = False,
    offline: Offline = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail if a log can't be had.")] = False,
    workers: Workers = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=V1,V2", help="Run with each value and join the tables; may be repeated."),
    ] = None,
) -> None:
    """Regenerate the figures, the tables and the scorecard."""
    from casestudies.commands import runner
    from casestudies.commands.grid import reproduce_grid
    from casestudies.commands.parameters import split_settings

    notebooks = [runner.StudyNotebooks(study, papers_only) for study in dict.fromkeys(studies or runner.all_studies())]
    texts = split_settings(_with_workers(settings, workers))
    flags = {"quick": quick, "offline": offline, "strict": strict}
    if "out" in texts and out:
        raise InputError("give either --out or -p out=..., not both")
    out = Path(texts.pop("out")) if "out" in texts else out
    if grid:
        reproduce_grid(notebooks, texts, flags, out, grid, needs_all=bool(studies))
    else:
        run = runner.Run(notebooks, texts, flags, out)
        run.execute()
        print(run.folder / "claims.md", run.folder / "scorecard.md", sep="\n")


@app.command()
def calibrate(
    studies: Annotated[list[str], typer.Argument(metavar="STUDY...", help="Studies that run on an ensemble.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write here, not to data/ or build/.")] = None,
    seed: Annotated[int, typer.Option(help="Another search; writes to build/.")] = 0,
    quick: Annotated[bool, typer.Option("--quick", help="A few runs, to try the command; writes to build/.")] = False,
    only: Annotated[str | None, typer.Option(metavar="KIND", help="reconstruction or ensemble, not both.")] = None,
    workers: Workers = None,
) -> None:
    """Fit a study's reconstruction and its ensemble to its paper. Run again, a stopped search goes on."""
    from casestudies.commands import calibrating

    folder = out and out.expanduser()
    for path in calibrating.calibrate(studies, folder, seed=seed, quick=quick, workers=workers, only=only):
        print(path, flush=True)


@_log_command
def report(
    log: Log,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets report.html, and its figures and tables in report/.")],
    what_ifs: Annotated[
        list[Path] | None,
        typer.Option("--what-if", metavar="CHANGED.toml", help="An edited copy of the site file; may be repeated."),
    ] = None,
    anonymous: Anonymize = False,
    settings: Annotated[
        list[str] | None, typer.Option("-p", metavar="NAME=VALUE", help="Set a what-if, such as more_cores=0.25.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Ask the studies' questions of your own log, and save the answers as one web page."""
    from casestudies.commands import runner

    given = {"logs": log.logs, "anonymize": anonymous, **log.options()}
    given |= {"what_ifs": list(map(str, what_ifs))} if what_ifs else {}
    print(runner.report(given, _with_workers(settings, workers), out.expanduser()))


@_log_command
def what_if(
    log: Log,
    to: Annotated[Path, typer.Option(metavar="CHANGED.toml", help="An edited copy of the site file or slurm.conf.")],
    as_json: AsJson = False,
) -> None:
    """Say what a change to the site would do to its waits, by partition and account."""
    from casestudies.commands.what_if import answer_as_text, answer_totals

    _report(answer_totals(log.read(), to.expanduser()), as_json, answer_as_text)


@_log_command
def summary(log: Log, as_json: AsJson = False) -> None:
    """Count a log's jobs, work and waits, and what was left out."""
    from casestudies.estimators import summarize

    _report(summarize(log.read()), as_json, _as_text)


@_log_command
def convert(
    log: Log,
    out: Annotated[Path, typer.Option(metavar="FILE.swf|FILE.parquet", help="The ending chooses the format.")],
    anonymous: Anonymize = False,
) -> None:
    """Save a log as SWF, or whole as Parquet."""
    from casestudies.logs import anonymize, write_log
    from casestudies.logs.writing import check_target
    from casestudies.metadata import Metadata

    check_target(out := out.expanduser())
    jobs = log.read(out)
    write_log(anonymize(jobs) if anonymous else jobs, out)
    left_out = [f"{count:,} left out: {reason}" for reason, count in Metadata(jobs).skipped.items()]
    for note in [*Metadata(jobs).notes, *left_out]:
        print(f"note: {note}", file=sys.stderr)
    print(f"{out}: {len(jobs):,} jobs")


@_log_command
def fit(
    log: Log,
    of: Annotated[
        str, typer.Option(metavar="QUANTITY", help="runtime, wait, interarrival, hourly-interarrival or demand.")
    ],
    censor: Annotated[bool, typer.Option("--censor", help="Treat runtimes at their limit as cut off.")] = False,
    screen: Annotated[bool, typer.Option("--screen", help="Try further families, with fitter.")] = False,
    resamples: Annotated[int, typer.Option(help="For the plot of shapes; 0 also skips the intervals.")] = 200,
    seed: int = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save survival, Q-Q and shape plots here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fit Weibull, log-normal, gamma and exponential laws, in seconds."""
    from casestudies.commands.fitting import fit_files, fit_totals, fits_as_text, save_fit_figures
    from casestudies.estimators.fits import fit_quantity

    require_whole("resamples", resamples, minimum=0)
    if screen and censor:
        raise InputError("fitter can't take values that were cut off, so give either --screen or --censor")
    out = out and as_folder(out.expanduser())
    jobs = log.read(*(fit_files(out, of) if out else []))
    fits = fit_quantity(jobs, of, censor=censor, resamples=resamples, seed=seed)
    totals = fit_totals(jobs, of, fits, screen)
    if out is not None:
        save_fit_figures(out, totals, fits)
    _report(totals, as_json, fits_as_text)


@_log_command
def simulate(
    log: Log,
    policy: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="fcfs, first-fit, easy, conservative, dynamic, catalina, share-tree or slurm. "
            "The last follows the site file's slurm_conf, if it has one.",
        ),
    ],
    max_job_cores: Annotated[int | None, typer.Option(help="Narrow wider jobs to this, keeping their work.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Save the schedule, a row for each job.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a log under a scheduling policy."""
    from casestudies.base.table_text import write_csv
    from casestudies.cluster import cluster_of
    from casestudies.estimators import summarize
    from casestudies.metadata import Metadata
    from casestudies.simulators.replay import named_policy

    named_policy(policy)  # A misspelling is refused before the log is read.
    if out and ((out := out.expanduser()).suffix.lower() != ".csv" or out.is_dir()):
        raise InputError(f"--out must name a .csv file, not {out}")
    jobs = log.read(out) if out else log.read()
    pool_cores = None if (cluster := cluster_of(jobs)) and cluster.cores == log.cores else log.cores
    schedule = casestudies.simulate(jobs, policy, pool_cores, max_job_cores=max_job_cores, progress=True)
    if schedule.empty and cluster_of(schedule):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in Metadata(schedule).skipped.items())
        raise InputError(f"no job can run on the site's nodes. Left out: {reasons}")
    if schedule.empty:
        raise InputError(f"every job is wider than the machine's {Metadata(schedule).cores} cores")
    if out is not None:
        write_csv(schedule, out)
    _report(
        {"policy": policy.lower(), **summarize(schedule), "requests": Metadata(schedule).requests}, as_json, _as_text
    )


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a working copy of the notebooks and docs. Files that exist are kept."""
    from casestudies.commands.copies import write_working_copy

    print(write_working_copy(folder.expanduser()))


@app.command()
def students(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    graded: Annotated[bool, typer.Option("--graded", help="Make an nbgrader course, with hidden tests.")] = False,
) -> None:
    """Make a working copy without the exercises' solutions."""
    from casestudies.commands.copies import write_student_copy
    from casestudies.commands.graded import write_graded_course

    print((write_graded_course if graded else write_student_copy)(folder.expanduser()))


@app.command("compile")
def compile_all() -> None:
    """Compile the simulators ahead of a class, for everyone who uses this install."""
    from casestudies.commands.ahead import compile_ahead

    print(compile_ahead())


@app.command()
def slides(notebooks: list[Path], out: Annotated[Path, typer.Option(metavar="DIR")]) -> None:
    """Save each notebook's text and saved outputs as slides, in one web page that needs no network."""
    from casestudies.commands.website import write_slides

    print(*write_slides(notebooks, out.expanduser()), sep="\n")


@app.command("site")
def build_site(out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or an earlier site.")]) -> None:
    """Build a static web site from the executed notebooks and the docs."""
    from casestudies.commands.website import write_site

    print(write_site(out.expanduser()))


@data.command("list")
def list_logs() -> None:
    """Show the archive's logs, and which are on this computer."""
    from tabulate import tabulate

    from casestudies.logs import archive

    def place(log: archive.ArchiveLog) -> str:
        is_cached = (archive.cache_folder() / log.file_name).exists()
        return "CASESTUDIES_DATA" if archive.own_copy(log) else "cache" if is_cached else "not fetched"

    rows = [(log.name, log.file_name, log.cores, place(log), log.donor) for log in archive.catalogue()]
    print(tabulate(rows, headers=["name", "file", "cores", "copy", "thanks to"]))


@data.command()
def fetch(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]", help="By default, all.")] = None,
) -> None:
    """Download archive logs into the cache, check them, and print where they are."""
    from casestudies.logs import LogUnavailable, archive

    logs = {name: archive.find(name) for name in names or [log.name for log in archive.catalogue()]}
    if strangers := [name for name, log in logs.items() if log is None]:
        raise unknown("archive log", strangers[0], [log.name for log in archive.catalogue()])
    failed = False
    for log in filter(None, logs.values()):
        try:
            print(archive.fetch(log))
        except LogUnavailable as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
    raise typer.Exit(int(failed))


def _report(totals: dict[str, Any], as_json: bool, as_text: Callable[[dict[str, Any]], str]) -> None:
    for note in totals["notes"]:
        print(f"note: {note}", file=sys.stderr)
    print(json.dumps(totals, indent=2, allow_nan=False) if as_json else as_text(totals))


def _with_workers(settings: list[str] | None, workers: str | None) -> list[str]:
    return [*(settings or []), *([] if workers is None else [f"workers={workers}"])]


def _as_text(totals: dict[str, Any]) -> str:
    from casestudies.base.clock import HOUR, zone

    def moment(seconds: int) -> str:
        try:
            return f"{datetime.fromtimestamp(seconds, UTC).astimezone(zone(totals['timezone'])):%Y-%m-%d %H:%M %Z}"
        except (ValueError, OverflowError, OSError):
            return f"second {seconds}"

    def shown(key: str, pattern: str, unit: float = 1) -> str:
        return "unknown" if totals[key] is None else pattern.format(totals[key] / unit)

    def listed(names: list[str]) -> str:
        text = printable(", ".join(names))
        return ("\n" + " " * 18).join(textwrap.wrap(text, 100, max_lines=8, placeholder=" ... (--json has all)"))

    def in_partition(name: str, own: dict[str, Any]) -> str:
        wait = [] if own["mean_wait_seconds"] is None else [f"mean wait {own['mean_wait_seconds']:,.0f} s"]
        shares = [
            f"{share:.1%} of {resource.replace('gpus', 'GPUs')}" for resource, share in own["utilization"].items()
        ]
        jobs = "1 job" if own["jobs"] == 1 else f"{own['jobs']:,} jobs"
        return listed([f"{name}: {jobs}", *wait, *shares])

    lines = [
        ("log", f"{totals['source']} ({totals['format']})"),
        *([("policy", totals["policy"])] if "policy" in totals else []),
        ("machine", shown("cores", "{:,.0f} cores")),
        ("submitted", f"{moment(totals['first_submit'])} to {moment(totals['last_submit'])}"),
        ("jobs", f"{totals['jobs']:,}"),
        ("users", f"{totals['users']:,}" if totals["users"] else "unknown"),
        ("work", shown("core_seconds", "{:,.1f} core-hours", HOUR)),
        *([("GPU work", shown("gpu_seconds", "{:,.1f} GPU-hours", HOUR))] if totals["gpu_seconds"] else []),
        ("utilization", shown("utilization", "{:.1%}")),
        ("mean wait", shown("mean_wait_seconds", "{:,.0f} s")),
        ("median wait", shown("median_wait_seconds", "{:,.0f} s")),
        ("95% wait", shown("p95_wait_seconds", "{:,.0f} s")),
        ("bounded slowdown", shown("mean_bounded_slowdown", "{:,.2f}")),
        *(("partition", in_partition(name, own)) for name, own in totals["partitions"].items() if own["utilization"]),
        *(("left out", f"{count:,} {reason}") for reason, count in totals["skipped"].items()),
        *((f"columns {kind}", listed(names)) for kind in ("used", "ignored") if (names := totals[f"columns_{kind}"])),
    ]
    return "\n".join(f"{label:<18}{value}" for label, value in lines)


def main(arguments: list[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that being stopped cleans up as Ctrl-C does.
    # Python would search the libraries' objects for garbage again and again as they load, and once more at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(arguments)
    except (InputError, NotebookFailed) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: there is too little memory for a run of this size")
    except OSError as error:
        sys.exit(f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
