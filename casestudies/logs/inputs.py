"""The files and folders that reading a log may open."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from casestudies.logs import archive
from casestudies.logs.site_file import read_site
from casestudies.logs.sources import Source


def inputs_of(logs: Iterable[Source], site: Source | None = None) -> Iterator[tuple[Path, str]]:
    """Each with the words for what it is."""
    for log in filter(None, logs):
        yield Path(log).expanduser(), "the log"
    for entry in archive.catalogue():
        for copy in filter(None, [archive.own_copy(entry), archive.cache_folder() / entry.file_name]):
            yield copy, "the archive's log"
    if site and (path := Path(site).expanduser()).is_file():  # A pipe can be read only once.
        yield path, "the site file"
        if slurm := read_site(path).get("slurm_conf"):
            for file in filter(Path.is_file, slurm.paths):
                yield file, "Slurm's file"
