"""Small logs in each scheduler's format, written from the format's description."""

from datetime import UTC, datetime

from helpers import ROOT

from casestudies import read_log

CASES = ROOT / "tests" / "data" / "logs"
FAULTS = ROOT / "tests" / "data" / "faults"
T = 1_705_312_800  # 15 January 2024, 10:00 UTC.


def read(tmp_path, content, name="log", **keywords):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log(tmp_path / name, **{"cache": False} | keywords)


def rows(jobs, names):
    """The named columns as lists, with None for missing and times counted from T."""
    table = jobs[names.split()].assign(
        **{name: jobs[name] - T for name in {"submit", "eligible", "start", "end"} & set(names.split())}
    )
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


def notes(jobs):
    return " ".join(jobs.attrs["notes"])


def sacct(*records, delimiter="|"):
    """Each record is what differs from a plain job. A number is seconds after T, if its column is a time."""
    plain = {"User": "ana", "Partition": "batch", "Submit": 0, "Start": 10, "End": 110, "AllocCPUS": 2}
    jobs = [{"JobID": n, **plain, **record} for n, record in enumerate(records, 1)]
    header = [name for name in dict.fromkeys(name for job in jobs for name in job) if jobs[0].get(name, "") is not None]

    def cell(name, value):
        return str(T + value if isinstance(value, int) and name in ("Submit", "Eligible", "Start", "End") else value)

    lines = [header, *([cell(name, job.get(name, "")) for name in header] for job in jobs)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def grid_engine(job=1, *, name="run", task=0, start=10, end=110, failed=0, category="NONE", scale=1, **more):
    fields = {
        "host": "n1",
        "pe": "NONE",
        "slots": 1,
        "pe_task": "NONE",
        "project": "NONE",
        "tail": ":0:0",
        "maxvmem": 0,
    } | more
    times = ":".join(str(0 if time is None else (T + time) * scale) for time in (0, start, end))
    return (
        f"all.q:{fields['host']}:lab:ana:{name}:{job}:sge:0:{times}:{failed}:0:0{':0' * 17}:{fields['project']}:dept:"
        f"{fields['pe']}:{fields['slots']}:{task}:0:0:0:{category}:0.000000:{fields['pe_task']}:{fields['maxvmem']}"
        f"{fields['tail']}\n"
    )


def pbs(job="1.server", kind="E", start=10, end=110, **pairs):
    pairs = {"user": "ana", "group": "lab", "queue": "batch", "ctime": T, "start": T + start, "end": T + end} | pairs
    text = " ".join(
        f"{key.replace('R_', 'Resource_List.')}={value}" for key, value in pairs.items() if value is not None
    )
    return f"01/15/2024 10:00:00;{kind};{job};{text}\n"


def lsf(job=1, *, hosts=("n1",), asked=(), start=10, end=110, status=64, task=0, reason=0, command="./fit", **more):
    """A JOB_FINISH record of LSF 10. With `is_old`, it stops after maxRSwap."""
    more = {"request": "", "limit": -1, "options": 4194304, "runtime": end - (start or 0), "is_old": False} | more
    times = [T, 0, 0, 0 if start is None else T + start]
    fields = [
        "JOB_FINISH",
        "10.108",
        T + end,
        job,
        700,
        more.get("bits", 0),
        1,
        *times,
        "ana",
        "normal",
        more["request"],
        *[""] * 8,
    ]
    fields += [len(asked), *asked, len(hosts), *hosts, status, 1.0, "fit", command, *[-1] * 19]
    fields += ["", "bio", 0, 1, "", "", task, 2048, 0]
    if not more["is_old"]:
        fields += ["", "", "", "", 0, "", reason, "", -1, "", "", "", "", -1, "", "", 5136, "", 0, "", "", 1, 1032, "0"]
        fields += [0, more["limit"], more["options"], 1024, f"select[type == any] {more['request']}"]
        fields += ["", -1, "", -1, 0, "", 0, 0, "", more["runtime"], "/home", 0, "", *[0.0] * 5]
        fields += [len(held := more.get("held", hosts)), *held, -1, 0, 0, 1, "schedulingOverhead", "0.00"]
    return " ".join('"' + f.replace('"', '""') + '"' if isinstance(f, str) else str(f) for f in fields) + "\n"


def qacct(job=1, spelling="%a %b %e %H:%M:%S %Y", start=10, end=110, **more):
    def date(seconds):
        return "-/-" if seconds is None else f"{datetime.fromtimestamp(T + seconds, UTC):{spelling}}"

    fields = {"qname": "all.q", "hostname": "n1", "owner": "ana", "jobnumber": job, "taskid": "undefined"}
    fields |= {"qsub_time": date(0), "start_time": date(start), "end_time": date(end), "slots": 1, "failed": 0} | more
    return "=" * 62 + "\n" + "".join(f"{name:<12} {value}   \n" for name, value in fields.items())


def jobcomp(job=1, **more):
    pairs = {"JobId": job, "UserId": "ana(701)", "GroupId": "lab(900)", "Name": "fit", "JobState": "COMPLETED"}
    pairs |= {"TimeLimit": 60, "StartTime": "2024-01-15T10:00:10", "EndTime": "2024-01-15T10:01:50", "NodeList": "n1"}
    pairs |= {"NodeCnt": 1, "ProcCnt": 2, "WorkDir": "/home/ana", "SubmitTime": "2024-01-15T10:00:00"} | more
    return "".join(f"{name}={value} " for name, value in pairs.items() if value is not None) + "\n"


def condor(cluster=1, **attributes):
    plain = {"ClusterId": cluster, "ProcId": 0, "Owner": '"ana"', "JobStatus": 4, "QDate": T, "RequestCpus": 1}
    ad = plain | {"JobCurrentStartDate": T + 10, "CompletionDate": T + 110, "NumJobStarts": 1} | attributes
    return "".join(f"{name} = {value}\n" for name, value in ad.items() if value is not None) + "\n"
