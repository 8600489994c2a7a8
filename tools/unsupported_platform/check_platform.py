"""Stop where the pinned versions have no wheels. make runs this file, and pip loads it as a build backend."""

import platform
import sys
import zipfile
from pathlib import Path


def obstacle():
    if platform.system() == "Darwin" and platform.machine() == "x86_64":
        return (
            "The pinned numba has no wheels for Intel Macs, so pip would try to compile it and LLVM. "
            "On Apple silicon, use an arm64 Python. Otherwise use a Linux container, or try conda with environment.yml."
        )
    if not (3, 11) <= tuple(map(int, platform.python_version_tuple()[:2])) <= (3, 14):
        return (
            f"The pinned versions have wheels for Python 3.11 to 3.14, but this is {platform.python_version()}. "
            "Use one of those, as in make PYTHON=python3.13, or conda: conda env create -f environment.yml."
        )
    library, version = platform.libc_ver()
    if library == "glibc" and tuple(map(int, version.split(".")[:2])) < (2, 28):
        return (
            f"The pinned versions have wheels for glibc 2.28 and later, but this system has {version}, so pip would "
            "try to compile them. Use a newer machine, a container, or conda: conda env create -f environment.yml."
        )
    return None


def build_wheel(wheel_directory, *arguments, **options):
    """pip has no marker for glibc, so it builds this on every platform. Where all is well, the wheel is empty."""
    if obstacle():  # Old login nodes have Python 3.6, which must still be able to read this file.
        sys.exit(obstacle())
    name = "casestudies_platform_check-0"
    files = {
        "METADATA": "Metadata-Version: 2.1\nName: casestudies-platform-check\nVersion: 0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    path = Path(wheel_directory, f"{name}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{name}.dist-info/{file}", text)
    return path.name


if __name__ == "__main__":
    sys.exit(obstacle())
