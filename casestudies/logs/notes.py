"""What the readers can note about a log: each kind of note, and its sentence."""

from typing import Any

from casestudies.base.notes import Note

_PER = "{count:,} jobs of several slots ask for {request}, which was taken as for each {usual}. "
_SENTENCES = {
    # Records and files.
    "left_out": "Left out ({reason}): {place} {lines} of {file}.{example}",
    "value_unreadable": "Kept without {column}, which can't be read: {place} {lines} of {file}.{example}",
    "impossible_rows": "Left out (wildly unlike the other jobs): {place} {lines} of {file}, whose {fault}.",
    "odd_rows": "Kept, but check: {place} {lines} of {file}, whose {fault}.",
    "cut_in_a_number": "The last line of {file} stops in a number, without a line end. "
    "If the file is truncated, that number may be cut short.",
    "list_never_closed": "The list of jobs is never closed, so the file may be truncated.",
    "files_passed_over": "{count:,} files are empty or in no known format, and weren't read: {names}.",
    "columns_lost": "Merging left out the columns {names}.",
    "in_two_files": "{count:,} jobs are in two files with the same runtime but different starts, and count twice. "
    "If one file is a simulated schedule, move it away.",
    "several_clusters": "The log spans {count} clusters or sites ({names}). Choose one with cluster in a site file.",
    "letter_case": "Some {column} names differ only in letter case, and count as two: {one} and {other}.",
    # Times.
    "no_zone": "The log's times name no time zone, and were read as UTC. If they are local, give the time zone, or "
    "durations across a clock change are an hour off.",
    "skipped_hour": "{count:,} times fall in the hour that the clocks skipped; check the time zone.",
    "repeated_hour": "{count:,} records have a time in the hour that the clocks repeated; the order of their times and "
    "their runtime decided which was meant, or else the shorter wait.",
    "day_numbers": "Times were read as a spreadsheet's day numbers, on which 45292 is 1 January 2024.",
    "no_seconds": "The log's times have no seconds, as when a spreadsheet saves them, so waits are rough.",
    "no_wait": "{count:,} jobs have no wait; their recorded time is both submit and start.",
    "no_start": "The log has no start, so that is taken as the end minus the runtime.",
    "early_start": "{count:,} jobs started before they were submitted; "
    "their wait is unknown, and their start stands in.",
    "suspended": "{count:,} jobs were suspended. The time that they ran counts as their runtime.",
    # A table's columns.
    "unit_found": "The column {column} was read as {unit}, since {reason}. A site file's [columns] can give the unit.",
    "column_unknown": "{column} isn't read. If it holds the jobs' {name}, say so under [columns] in a site file.",
    "limits_outrun": "Many jobs ran far beyond their {column}; check its unit, and that of the runtime.",
    "memory_without_unit": "{column} has no unit, so it isn't read. A site file's [columns] can give one.",
    "runtime_off_an_hour": "{count:,} runtimes in {column} differ by exactly an hour from end minus start, "
    "so the time zone is probably not the one that the log was written in.",
    "runtime_wrong": "{count:,} runtimes in {column} can't be right, and end minus start counts instead.",
    "runtime_differs": "{count:,} runtimes in {column} differ from end minus start, as a suspended job's does. "
    "The stated runtime counts.",
    "wait_differs": "In {count:,} rows, {column} differs from start minus submit, which counts.",
    "cores_differ": "In {count:,} rows, {column} has other cores than {cores}, which counts.",
    "more_nodes_than_cores": "{count:,} jobs have more nodes than cores; check those columns.",
    "requested_cores": "The log has no allocated cores, so the requested ones stand in.",
    "ambiguous_fields": "{count:,} rows have the delimiter in one of several columns of free text, so some of their "
    "values are unknown. Export with only one such column, or with a rarer --delimiter.",
    # Slurm.
    "no_job_id": "The export has no JobID, so steps can't be told from jobs. Export with -X, or add JobID.",
    "cut_names": "sacct cut long {column} names, so different ones may look alike. Export with -P.",
    "clipped_times": "Several jobs start on the log's first full hour. If sacct ran with -T, their times are clipped.",
    "one_user": "All jobs are one user's. sacct needs -a, and with PrivateData an operator's rights, to show others.",
    "resized": "A resized job has a row for each size, and only the first has a wait.",
    "numbered_resources": "{column} has numbers for names, and each site gives those from 1001 on its own meaning. "
    "A job's first was taken as its GPUs; check that with: sacctmgr show tres",
    "xdmod_zone": "Open XDMoD's export command sets TZ=UTC. If yours did, set log_timezone to UTC in a site file.",
    # The other formats.
    "exclusive_nodes": "{count:,} jobs had whole nodes, so they may have blocked more cores than are counted.",
    "usual_memory_unit": "{count:,} jobs give {request} without a unit, which was taken as {usual}. "
    'Set memory_unit in a site file to "KB", "MB", "GB" or "TB", as {source} says.',
    "usual_memory_per": _PER + 'Set memory_per in a site file to "slot", "node" or "job", as {source} says.',
    "usual_gpus_per": _PER + 'Set gpus_per in a site file to "slot", "node" or "job", as {source} says.',
    "earlier_runs": "Jobs that restarted count as their last run. "
    "Their earlier runs, about {count:,} core-hours, are left out.",
    "one_core_assumed": "{count:,} jobs give no number of CPUs, and count as one core, HTCondor's default.",
    "no_origin": "The log has no UnixStartTime, so its dates and hours of day count from 1 January 1970.",
    "size_in_nodes": "The header has no MaxProcs, so the machine's size is its MaxNodes.",
    "header_not_a_number": "The header's {key} is not a whole number and was ignored.",
    "header_zone_unknown": "The header's time zone {zone} is unknown and was ignored.",
}


def log_note(kind: str, **fields: Any) -> Note:
    """A note that counts rows may name the `first_line` of them, with its `place` and `file`."""
    first = " The first is {place} {first_line} of {file}." if "first_line" in fields else ""
    return Note(kind, _SENTENCES[kind] + first, **fields)
