"""Rows with named columns as runs: `sacct` in any layout, and other tables with usual or mapped names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import MINUTE
from casestudies.base.notes import words
from casestudies.jobs.schema import Kind, columns_of
from casestudies.jobs.table import Integers
from casestudies.logs.columns import is_sacct, is_slurm_database, overlooked, recognise, require_essentials
from casestudies.logs.formats import slurm
from casestudies.logs.runs import NEVER_STARTED, PENDING, STILL_RUNNING, Reading
from casestudies.logs.text import quoted
from casestudies.logs.times import Clock
from casestudies.logs.units import Quantities
from casestudies.logs.values import (
    Batches,
    Cells,
    Flags,
    Floats,
    equals,
    first_known,
    flags,
    matches,
    positive,
    relabel,
)

_Amounts = Mapping[str, Floats]

_ADVICE = 'A site file can give a date_format, and name columns under [columns], such as submit = "Queued at".'


class Table:
    """The rows under one header. A reader gives `read` the text of the columns at the `wanted` positions.

    A reader that translates its log's names into a header of its choice accounts for the columns itself.
    """

    def __init__(
        self,
        reading: Reading,
        kind: str,
        header: Sequence[str],
        points_may_group: bool = False,
        is_own_header: bool = True,
    ) -> None:
        self._from_sacct = from_sacct = is_sacct(header)
        reading.format, reading.advice = ("slurm", slurm.ADVICE) if from_sacct else (kind, _ADVICE)
        mapping = reading.options.columns if is_own_header else {}
        self._found = found = recognise(header, mapping)
        require_essentials(found, header, mapping, reading.file.name, reading.advice)
        reading.ids_are_unique = from_sacct and "job_id" in found
        if "start" in found and found["start"].position == found["submit"].position:
            del found["start"]
        if is_own_header:
            reading.saw_columns(filter(None, header), [column.name for column in found.values()])
        for name, column in ({} if from_sacct else overlooked(header, found)).items():
            reading.note("column_unknown", column=quoted(column), name=words(name))
        if "cores" not in found and "tres" not in found:
            reading.note("requested_cores")
        if from_sacct and "job_id" not in found:
            reading.note("no_job_id")
        self.wanted = {name: column.position for name, column in found.items()}
        self._reading, self._clock = reading, Clock(reading)
        self._state = slurm.numbered_state if is_slurm_database(header) else slurm.state
        self._quantities = Quantities(reading, found, points_may_group, from_sacct)

    def read(self, batches: Batches) -> None:
        for lines, cells in batches:
            if "job_id" in cells and len(lines) and (is_step := slurm.is_step(cells, self._from_sacct)).any():
                self._reading.skip("job step", is_step)
                lines, cells = lines[~is_step], {name: text.filter(~is_step) for name, text in cells.items()}
            if len(lines):
                self._add(lines, cells)
        if self._from_sacct:
            slurm.warn_of_narrow_exports(self._reading)

    def _add(self, lines: Integers, cells: Cells) -> None:
        blank = pa.repeat("", len(lines))
        status = relabel(_plain_ids(cells.get("status", blank)), self._state)
        times, (allocated, resources) = self._times(lines, cells), self._resources(lines, cells)
        # A job cancelled while pending can have a start, equal to its end, and its requested CPUs.
        got_nothing = equals(pc.ascii_lower(cells.get("node_list", blank)), "none assigned") | (allocated == 0)
        if "tres" in cells and "node_list" not in cells:
            is_called_off = equals(status, "cancelled", "deadline") & (times["runtime"] == 0)
            got_nothing = got_nothing | is_called_off & equals(cells["tres"], "")
        ids = _plain_ids(cells["job_id"]) if "job_id" in cells else pa.array(lines).cast(pa.string())
        columns = {
            **{name: _plain_ids(cells[name]) for name in columns_of(Kind.LABEL) if name in cells},
            **{name: slurm.stated_names(cells[name]) for name in ("node_list", "constraints") if name in cells},
            **self._asked_gpu_type(cells),
            **times,
            **resources,
            "job_id": ids,
            "requested_time": self._quantities.limit(cells),
            "exclusive": equals(pc.ascii_lower(cells.get("exclusive", blank)), "true", "yes", "1", "node"),
            "array_id": self._array_ids(cells, ids),
            "status": status,
        }
        has_no_end = equals(cells.get("end", blank), "")
        rules = {
            "revoked copy on another cluster": equals(status, "revoked"),
            PENDING: (has_no_end | ~(times["runtime"] > 0)) & equals(status, "pending"),
            NEVER_STARTED: got_nothing & ~(times["runtime"] > 0),
            STILL_RUNNING: has_no_end & equals(status, "running", "suspended"),
        }
        stored_before = len(self._reading.store)
        self._reading.add(lines, columns, rules, cells)
        if times["start"] is None:
            self._reading.count("no_wait", len(self._reading.store) - stored_before)

    def _asked_gpu_type(self, cells: Cells) -> dict[str, pa.Array]:
        """From the request. The allocation has a type even where any would have done."""
        asked = next((cells[name] for name in ("requested_tres", "gres_per_node") if name in cells), None)
        if asked is None or "gpu_type" in cells or equals(types := slurm.gpu_type(asked), "").all():
            return {}
        return {"gpu_type": types}

    def _array_ids(self, cells: Cells, ids: pa.Array) -> Floats:
        if "array_id" not in cells:
            return slurm.array_ids(ids)
        stated = self._quantities.count(cells, "array_id")
        return positive(stated) if self._state is slurm.numbered_state else stated

    def _times(self, lines: Integers, cells: Cells) -> dict[str, Any]:
        quantities = self._quantities
        moments = self._clock.moments(cells, lambda: quantities.duration(cells, "runtime"))
        submit, start, unknown = moments["submit"], moments.get("start"), np.full(len(lines), np.nan)
        end = moments.get("end", unknown)
        quantities.settle(cells, moments, self._clock.unit_seconds)
        wait = quantities.duration(cells, "wait")
        if start is not None and "wait" in cells:
            self._reading.count("wait_differs", _differ(wait, start - submit, MINUTE), lines, column=self._name("wait"))
        elif "wait" in cells:
            start = submit + wait
        elif start is None and "end" in cells:
            self._reading.note("no_start")
            start = np.where(np.isnan(end), submit, end - quantities.duration(cells, "runtime"))
            cells = {name: text for name, text in cells.items() if name != "runtime"}  # Without an end, it still runs.
        span = unknown if start is None else np.where(np.isinf(end), np.inf, end - start)
        if "suspended" in cells and "runtime" not in cells:
            span = span - np.nan_to_num(quantities.duration(cells, "suspended"), posinf=0).clip(0, span.clip(0))
        times = {"submit": submit, "start": start, "runtime": quantities.runtime(cells, span, lines)}
        return times | ({"eligible": moments["eligible"]} if "eligible" in moments else {})

    def _resources(self, lines: Integers, cells: Cells) -> tuple[Floats, dict[str, Floats]]:
        """The allocated cores as stated; and what each job held, for which its request may stand in."""
        count, unknown = self._quantities.count, defaultdict[str, Floats](lambda: np.full(len(lines), np.nan))
        held, asked = (
            slurm.trackable(cells[name]) if name in cells else unknown for name in ("tres", "requested_tres")
        )
        stated = count(cells, "cores")
        allocated = first_known(stated, held["cores"])
        cores = first_known(positive(allocated), count(cells, "requested_cores"), asked["cores"], allocated)
        nodes = first_known(count(cells, "nodes"), held["nodes"], asked["nodes"])
        if "tres" in cells and "cores" in cells:
            differs = _differ(positive(stated), held["cores"], 0)
            self._reading.count("cores_differ", differs, lines, column=self._name("tres"), cores=self._name("cores"))
        self._reading.count("more_nodes_than_cores", np.isfinite(nodes) & (nodes > positive(cores)), lines)
        return allocated, {
            "cores": cores,
            "nodes": nodes,
            "shards": first_known(held["shards"], asked["shards"]),
            "gpus": first_known(count(cells, "gpus"), self._listed_gpus(cells, held, asked, nodes)),
            "memory_mb": self._memory(
                cells, first_known(positive(held["memory_mb"]), asked["memory_mb"]), cores, nodes
            ),
        }

    def _listed_gpus(self, cells: Cells, held: _Amounts, asked: _Amounts, nodes: Floats) -> Floats:
        """A site's accounting may leave GPUs out of one list and not of another, so the first that has any counts."""
        counts = [held["gpus"], asked["gpus"]]
        if "gres" in cells:
            counts.insert(1, slurm.gpus_by_type(cells["gres"]))
        if "gres_per_node" in cells:
            counts.append(slurm.gpus_by_type(cells["gres_per_node"]) * first_known(positive(nodes), np.ones(1)))
        if (held["site"] > 0).any() and "gpus" not in cells and not (np.array(counts) > 0).any():
            counts.append(held["site"])
            self._reading.note("numbered_resources", column=self._name("tres"))
        return first_known(*map(positive, counts), *counts)

    def _memory(self, cells: Cells, listed: Floats, cores: Floats, nodes: Floats) -> Floats:
        if "memory_mb" not in cells:
            return listed
        unit = self._found["memory_mb"].unit
        stated = slurm.requested_memory(self._quantities.text(cells, "memory_mb"), unit or np.nan, cores, nodes)
        if unit is None and (np.isnan(listed) & matches(cells["memory_mb"], r"^[1-9][\d.]*$")).any():
            self._reading.note("memory_without_unit", column=self._name("memory_mb"))
        return first_known(stated, listed) if unit else first_known(listed, stated)

    def _name(self, name: str) -> str:
        return quoted(self._found[name].name)


def _differ(values: Floats, others: Floats, slack: int) -> Flags:
    return np.isfinite(values - others) & (abs(values - others) > slack)


def _plain_ids(ids: pa.Array) -> pa.Array:
    """A program that took the ids for decimals has written 7 as 7.0."""
    if flags(pc.ends_with(ids, ".0")).any() and matches(ids, r"^(?:\d+\.0)?$").all():
        return pc.utf8_slice_codeunits(ids, 0, -2)
    return ids
