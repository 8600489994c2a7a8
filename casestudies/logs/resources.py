"""What a job held besides cores: Slurm's lists of trackable resources, memory, and the names of nodes."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.jobs.table import Integers
from casestudies.logs.values import (
    Floats,
    distinct,
    each_distinct,
    equals,
    extract,
    flags,
    matches,
    megabytes,
    numbers,
    relabel,
)

# Slurm's database has numbers for names. Those from 1001 on are each site's own.
_TRES_NAMES = {"cores": "cpu|1", "nodes": "node|4", "gpus": "gres/gpu", "memory_mb": "mem|2"}
_SITE_TRES = r"(?:^|,)1\d{3}=(?P<n>\d{1,4})(?:,|$)"
# 7696487 is how some versions of sacct print "gpu".
_GPUS = re.compile(r"(?i)(?:^|[,/:])(?:gpu|7696487)(?::(?!\d+(?:[,(]|$))[^,=:(]+)?(?:[=:](\d{1,9}))?(?=[,(]|$)")
_GPU_TYPE = re.compile(r"(?i)(?:^|[,/:])gpu:(?!\d+(?:[,(]|$))([^,=:(+]+)(?=[,=:(]|$)")
_NOTHING = {"none assigned", "(null)", "\\n", "none", "null", "nan"}


def trackable(tres: pa.Array) -> dict[str, Floats]:
    """Cores, nodes, GPUs and memory in `cpu=8,gres/gpu=2,mem=4G,node=1`, and as `site` the first in `1001=2`."""
    values, position = distinct(tres)
    texts = {name: extract(values, f"(?i)(?:^|,)(?:{key})=(?P<n>[^,]*)")["n"] for name, key in _TRES_NAMES.items()}
    memory = texts.pop("memory_mb")
    counts = {name: numbers(text) for name, text in texts.items()}
    counts["memory_mb"] = np.where(flags(pc.ends_with(memory, "+")), np.nan, megabytes(memory, bare_unit=1))
    counts["site"] = numbers(extract(values, _SITE_TRES)["n"])
    lacks_total = np.isnan(counts["gpus"]) & flags(pc.match_substring(values, "gres/gpu:"))
    counts["gpus"][lacks_total] = gpus_by_type(values.filter(lacks_total))
    counts["gpus"][np.isnan(counts["gpus"]) & ~equals(values, "")] = 0
    is_cut = flags(pc.ends_with(values, "+"))  # By a narrow column.
    counts["gpus"][is_cut & (counts["gpus"] == 0)] = np.nan
    return {name: column[position] for name, column in counts.items()}


def gpus_by_type(text: pa.Array) -> Floats:
    """The sum in `gres/gpu:a100=2,gres/gpu:t4=1`, or in the older `gpu`, `gpu:2` and `gpu:k80:2`."""
    return each_distinct(text, lambda cell: sum(int(count or 1) for count in _GPUS.findall(cell)))


def gpu_type(text: pa.Array) -> pa.Array:
    """That in `gres/gpu:a100=2` or `gpu:k80:2`. It is empty for none, and for several."""
    return relabel(text, lambda cell: found.pop() if len(found := set(_GPU_TYPE.findall(cell))) == 1 else "")


def requested_memory(text: pa.Array, bare_unit: float, cores: Floats, nodes: Floats) -> Floats:
    """The job's total, where `4Gc` is for each core and `4Gn` for each node."""
    values, position = distinct(text)
    each = megabytes(pc.replace_substring_regex(values, r"([\dKMGT])[cn?]$", r"\1"), bare_unit)[position]
    is_per_core, is_per_node = (matches(values, rf"[\dKMGT]{mark}$")[position] for mark in "cn")
    return each * np.select([is_per_core, is_per_node], [cores, nodes], 1)


def stated_names(text: pa.Array) -> pa.Array:
    """Nodes or features without Slurm's words for none, and with a list such as `['a', 'b']` as `a,b`."""

    def plain(cell: str) -> str:
        is_list = cell.startswith("[") and (cell[1:2] in "']" or re.fullmatch(r"\[[\d, ]*\]", cell) or '"' in cell)
        return "" if cell.lower() in _NOTHING else re.sub(r"[\[\]'\" ]", "", cell) if is_list else cell

    return relabel(text, plain)


def host_lists(hosts: pa.Array, rows: Integers, row_count: int) -> tuple[Floats, pa.Array]:
    """For each row, how many different hosts it has, and their names in order of appearance."""
    names, host = distinct(hosts)
    firsts = np.sort(np.unique(rows * len(names) + host, return_index=True)[1])
    firsts = firsts[~equals(names, "")[host[firsts]]]
    counts = np.bincount(rows[firsts], minlength=row_count)
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), hosts.take(firsts))
    return np.where(counts > 0, counts, np.nan), pc.binary_join(lists, ",")
