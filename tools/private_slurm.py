"""Run a command against a throwaway Slurm with accounting, and exit with the command's status.

    python tools/private_slurm.py --nodes 4 --set PriorityWeightAge=1000 --user ada -- sinfo

It needs root and the Debian packages in PACKAGES. The cluster has its own network, processes, mounts and host name,
and keeps its files in memory. So nothing outside can reach it, several can run at once, and none leaves anything
behind. The command sees the usual files, except under /run and /etc. Slurm's logs are beside $SLURM_CONF.
"""

import argparse
import os
import re
import resource
import shutil
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

PACKAGES = ["slurmctld", "slurmd", "slurmdbd", "slurm-client", "munge", "mariadb-server", "iproute2"]
PROGRAMS = ["slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "ip", "unshare", "mount"]
UNAVAILABLE = 69  # The exit status when no Slurm can run here: EX_UNAVAILABLE.
HOME = Path("/run/private-slurm")
HOST = "head"
FIRST_UID = 61000
PATIENCE_SECONDS = 90
NAMESPACES = ["unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"]
SETTINGS = {
    "ClusterName": "private",
    "SlurmctldHost": HOST,
    "SlurmUser": "root",
    "StateSaveLocation": f"{HOME}/state",
    "SlurmdSpoolDir": f"{HOME}/%n",
    "SlurmctldLogFile": f"{HOME}/slurmctld.log",
    "SlurmdLogFile": f"{HOME}/%n.log",
    "SlurmdPidFile": f"{HOME}/%n.pid",
    "SlurmdParameters": "config_overrides",  # Nodes may claim more than the host has.
    "ProctrackType": "proctrack/pgid",
    "MailProg": "/bin/true",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "PriorityType": "priority/multifactor",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "AccountingStorageHost": HOST,
}
DAEMONS: dict[int, subprocess.Popen[bytes]] = {}


def obstacle() -> str | None:
    """Why no Slurm can run here, if that is so."""
    if missing := [program for program in PROGRAMS if shutil.which(program) is None]:
        return f"{', '.join(missing)} not found; install {' '.join(PACKAGES)}"
    if os.geteuid() != 0:
        return "it needs root"
    mounts = "mount -t tmpfs none /run && mount -t overlay -o lowerdir=/run:/etc none /etc"
    trial = subprocess.run([*NAMESPACES, "sh", "-c", mounts], capture_output=True, text=True)
    return f"namespaces or mounts aren't allowed: {trial.stderr.strip()}" if trial.returncode else None


def call(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command[0]} failed: {result.stderr or result.stdout}")


def forbid_core_files() -> None:
    """Slurm's daemons raise their own limit to the hard one, and would dump core wherever they were started."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def last_words(name: str) -> str:
    return (HOME / f"{name}.out").read_text(errors="replace")[-2000:]


def launch(*command: str, until: list[str] | None = None, prints: str = "") -> None:
    """Start a daemon, and wait until the command `until` succeeds with that output."""
    with (HOME / f"{command[0]}.out").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        daemon = subprocess.Popen(command, **streams, cwd=HOME, start_new_session=True, preexec_fn=forbid_core_files)
    DAEMONS[daemon.pid] = daemon
    deadline = time.monotonic() + PATIENCE_SECONDS
    while until:
        answer = subprocess.run(until, capture_output=True, text=True)
        if answer.returncode == 0 and (not prints or answer.stdout.strip() == prints):
            return
        if daemon.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"{command[0]} didn't come up:\n{last_words(command[0])}{answer.stderr}")
        time.sleep(0.2)


def isolate(users: list[str]) -> None:
    call("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run")
    for folder in (HOME / "state", HOME / "etc", HOME / "overlay", Path("/run/munge"), Path("/run/mysqld")):
        folder.mkdir(parents=True)
    socket.sethostname(HOST)
    call("ip", "link", "set", "lo", "up")
    # The resolver ignores IPv4 until some interface has another address than 127.0.0.1.
    call("ip", "address", "add", "127.0.1.1/8", "dev", "lo")
    accounts = "".join(f"{name}:x:{FIRST_UID + n}:65534::/:/bin/sh\n" for n, name in enumerate(users))
    overlays = {"hosts": f"127.0.0.1 localhost {HOST}\n", "passwd": accounts + Path("/etc/passwd").read_text()}
    for name, text in overlays.items():
        (HOME / "etc" / name).write_text(text)
    # A mount on each file would vanish when the host replaced that file, as installing a package can.
    call("mount", "-t", "overlay", "-o", f"lowerdir=/etc,upperdir={HOME}/etc,workdir={HOME}/overlay", "none", "/etc")


def pretend_gpus(nodes: list[str]) -> list[str]:
    """The lines of gres.conf. Slurm ignores a GPU without a device file, but any device will do."""
    lines = []
    for node in nodes:
        for kind, count in re.findall(r"gpu(?::(\w+))?:(\d+)", node):
            for _ in range(int(count)):
                os.mknod(device := HOME / f"gpu{len(lines)}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
                lines.append(f"NodeName={node.split()[0]} Name=gpu{f' Type={kind}' if kind else ''} File={device}")
    return lines


def start_cluster(nodes: list[str], partitions: list[str], settings: dict[str, str]) -> None:
    if gpus := pretend_gpus(nodes):
        (HOME / "gres.conf").write_text("\n".join(gpus) + "\n")
        settings = {"GresTypes": "gpu", "AccountingStorageTRES": "gres/gpu"} | settings
    lines = [f"{name}={value}" for name, value in (SETTINGS | settings).items() if value]
    lines += [f"NodeName={node} NodeHostname={HOST} Port={port}" for port, node in enumerate(nodes, 20001)]
    lines += [f"PartitionName={partition}" for partition in partitions]
    (HOME / "slurm.conf").write_text("\n".join(lines) + "\n")
    (HOME / "slurmdbd.conf").touch(0o600)
    (HOME / "slurmdbd.conf").write_text(f"DbdHost={HOST}\nStorageType=accounting_storage/mysql\nStorageUser=root\n")
    os.environ["SLURM_CONF"] = str(HOME / "slurm.conf")

    call("mungekey", "--create", f"--keyfile={HOME}/key")
    launch("munged", "-F", "--force", f"--key-file={HOME}/key", f"--seed-file={HOME}/seed", until=["munge", "-n"])
    database = ["--no-defaults", "--user=root", f"--datadir={HOME}/database", f"--tmpdir={HOME}"]
    database += ["--innodb-log-file-size=8M"]
    call("mariadb-install-db", *database, "--skip-test-db")
    launch("mariadbd", *database, "--skip-grant-tables", until=["mariadb-admin", "--no-defaults", "ping"])
    launch("slurmdbd", "-D", until=["sacctmgr", "list", "cluster"])
    launch("slurmctld", "-D", until=["sinfo"])
    *others, last = (node.split()[0] for node in nodes)
    for name in others:
        launch("slurmd", "-D", "-N", name)
    launch("slurmd", "-D", "-N", last, until=["sinfo", "--noheader", "--format=%t"], prints="idle")


def run_as_init(command: list[str]) -> int:
    """As the first process of its namespace, this one inherits every orphan, and must collect them."""
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    while True:
        pid, status = os.wait()
        code = os.waitstatus_to_exitcode(status)
        if pid == child.pid:
            return code if code >= 0 else 128 - code
        if pid in DAEMONS and code:  # Its clients would only hang.
            name = DAEMONS[pid].args[0]
            sys.exit(f"{name} died with {f'signal {-code}' if code < 0 else f'status {code}'}:\n{last_words(name)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--cpus", type=int, default=1, help="of each node")
    parser.add_argument("--node", action="append", metavar="'NAME SETTING...'", help="one node, in place of those two")
    parser.add_argument(
        "--partition", action="append", metavar="'NAME SETTING...'", help="by default, one of all nodes"
    )
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a line of slurm.conf")
    parser.add_argument("--user", action="append", default=[], metavar="NAME", help="a Unix user that exists inside")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if min(options.nodes, options.cpus) < 1 or not all("=" in setting for setting in options.set):
        parser.error("--nodes and --cpus must be at least 1, and --set takes NAME=VALUE")
    if not all(name.isidentifier() for name in options.user):
        parser.error("--user takes a name of letters, digits and underscores")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if not options.inside:
        if reason := obstacle():
            print(f"No private Slurm can run here: {reason}", file=sys.stderr)
            sys.exit(UNAVAILABLE)
        os.execvp("unshare", [*NAMESPACES, sys.executable, __file__, "--inside", *sys.argv[1:]])
    if os.getpid() != 1:
        parser.error("--inside is only for the copy that this script starts in its own namespaces")
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "MYSQL_"))]:
        del os.environ[name]
    umask = os.umask(0o022)
    isolate(options.user)
    nodes = options.node or [f"n{n} CPUs={options.cpus} RealMemory=1000000" for n in range(1, options.nodes + 1)]
    partitions = options.partition or ["batch Nodes=ALL Default=YES"]
    start_cluster(nodes, partitions, dict(setting.split("=", 1) for setting in options.set))
    os.umask(umask)
    sys.exit(run_as_init(options.command))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
