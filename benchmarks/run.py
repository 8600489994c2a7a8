"""Measure everything in docs/benchmarks.md, in about 40 minutes. Needs the archive's logs, Unix and 5 GB of disk."""

import argparse
import subprocess
import sys
from pathlib import Path

import commands
import replay

PARTS = [
    replay.speed,
    replay.scaling,
    replay.overload,
    commands.start,
    commands.report,
    commands.what_if,
    commands.lectures,
    commands.fresh_clone,
]
TABLES = {part.__name__: part for part in PARTS}
SCRIPTS = ["reading", "nodes", "newcastle", "wrapping", "what_ifs_on_slurm"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join([*TABLES, *SCRIPTS])}; by default, all")
    names = parser.parse_args().parts or [*TABLES, *SCRIPTS]
    if not set(names) <= {*TABLES, *SCRIPTS}:
        parser.error(f"choose from {', '.join([*TABLES, *SCRIPTS])}")
    for name in names:
        print(f"## {name}\n", flush=True)
        if name in TABLES:
            print(f"{TABLES[name].__doc__}\n\n{TABLES[name]().to_markdown(floatfmt=',.3f')}\n", flush=True)
        else:
            subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)


if __name__ == "__main__":
    main()
