"""Lists of host names, as Slurm writes them: `n[01-04,7],gpu1`."""

import math
import re
from collections.abc import Iterator
from itertools import product

from casestudies.errors import InputError

MOST_HOSTS = 200_000

_RANGES = r"\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*"
_BRACKETS = r"\[(.*?)\]"
_ITEM = rf"(?:[^\s,\[\]]|\[{_RANGES}\])+"


def count_hosts(text: str) -> int:
    """How many names the list has, without writing them out. It refuses more than `MOST_HOSTS`."""
    if not isinstance(text, str) or re.sub(rf"{_ITEM}|[\s,]", "", text):
        raise InputError(f"expected names of nodes, such as 'n[1-4],gpu1', not {str(text)[:80]!r}")
    count = 0
    for item in re.findall(_ITEM, text):
        count += math.prod(sum(len(span) for span, _ in _spans(ranges)) for ranges in re.findall(_BRACKETS, item))
        if count > MOST_HOSTS:
            raise InputError(f"{text[:80]} names more than {MOST_HOSTS:,} nodes")
    return count


def expand_hosts(text: str) -> list[str]:
    """The names, in the order given."""
    count_hosts(text)
    names: list[str] = []
    for item in re.findall(_ITEM, text):
        pieces = [_numbers(piece) if n % 2 else [piece] for n, piece in enumerate(re.split(_BRACKETS, item))]
        names += map("".join, product(*pieces))
    return names


def _spans(ranges: str) -> Iterator[tuple[range, int]]:
    """Each range, and the digits to which its numbers are padded."""
    for first, _, last in (part.partition("-") for part in ranges.split(",")):
        if not (span := range(int(first), int(last or first) + 1)):
            raise InputError(f"the range of nodes {first}-{last} must rise")
        yield span, len(first)


def _numbers(ranges: str) -> list[str]:
    return [str(number).zfill(digits) for span, digits in _spans(ranges) for number in span]


def natural_order(name: str) -> list[str | int]:
    """A key that puts n2 before n10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


def split_host(name: str) -> tuple[str, str]:
    """The name without its last digits, and those."""
    prefix = name.rstrip("0123456789")
    return prefix, name[len(prefix) :]


def follows(name: str, previous: str) -> bool:
    """Whether a range can go on from the previous name to this one."""
    prefix, digits = split_host(previous)
    return bool(digits) and name == f"{prefix}{int(digits) + 1:0{len(digits)}}"
