"""The numbers on SWF lines, in one pass over the bytes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from casestudies.base.jit import cached_jit
from casestudies.jobs.table import Integers

FIELD_COUNT = 18
BLANK, UNREADABLE = 0, 1
TOO_LARGE = 10**14
# Under this size, plain Python is done before numba has loaded.
_COMPILE_FROM_BYTES = 200_000


def scan(block: bytes, positions: list[int]) -> tuple[Integers, Integers]:
    """The fields at `positions` (a row each) of the lines with 18 numbers or more, and each line's kind.

    A kind is BLANK, UNREADABLE, the count of numbers, or for a comment the complement (~) of its offset in the block.
    Decimals are rounded, negative ones away from 0, and no size exceeds TOO_LARGE + 1.
    """
    block = block if block.endswith(b"\n") else block + b"\n"
    targets = np.full(FIELD_COUNT + 1, len(positions))  # Unwanted fields go to a spare row.
    targets[positions] = np.arange(len(positions))
    kinds = np.empty(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")), np.int64)
    fields = np.empty((len(positions) + 1, min(len(kinds), len(block) // (2 * FIELD_COUNT)) + 1), np.int64)
    if len(block) >= _COMPILE_FROM_BYTES or _compiled.cache_info().currsize:
        rows = _compiled()(np.frombuffer(block, np.uint8), targets, fields, kinds)
    else:
        rows = _scan(block, targets, fields, kinds)
    return fields[:-1, :rows], kinds


@cache
def _compiled() -> Callable[..., int]:
    from numba.extending import register_jitable

    register_jitable(_decimal)
    return cached_jit(_scan, _nrt=False)


def _scan(text: Any, targets: Integers, fields: Integers, kinds: Integers) -> int:
    at = row = 0
    for line in range(len(kinds)):
        count, is_readable, byte = 0, True, text[at]
        while True:
            while byte == 32 or byte == 9:
                at += 1
                byte = text[at]
            if byte == 10 or byte == 59:  # The line's end, or a comment.
                break
            is_negative = byte == 45
            if is_negative or byte == 43:
                at += 1
                byte = text[at]
            first, value = at, 0
            while 48 <= byte <= 57 and at - first < 14:
                value = value * 10 + (byte - 48)
                at += 1
                byte = text[at]
            if at == first or (byte != 32 and byte != 10):
                at, value = _decimal(text, first, is_negative)
                byte = text[at]
                if value < 0 or not (byte == 32 or byte == 9 or byte == 10 or byte == 59):
                    is_readable = count >= FIELD_COUNT  # A site's own columns may follow.
                    break
            fields[targets[min(count, FIELD_COUNT)], row] = -value if is_negative else value
            count += 1
        if is_readable and count >= FIELD_COUNT:
            kinds[line] = count
            row += 1
        elif is_readable and count == 0:
            kinds[line] = ~at if byte == 59 else BLANK
        else:
            kinds[line] = UNREADABLE
        while text[at] != 10:
            at += 1
        at += 1
    return row


def _decimal(text: Any, at: int, rounds_up: bool) -> tuple[int, int]:
    """Where the unsigned number at `at` ends, and its rounded value; -1 if there is none."""
    mantissa, digits, power, has_point = 0.0, 0, 0, False
    while 48 <= text[at] <= 57 or (text[at] == 46 and not has_point):
        if text[at] == 46:
            has_point = True
        elif mantissa < 1e17:
            mantissa, digits, power = mantissa * 10 + (text[at] - 48), digits + 1, power - has_point
        else:
            power += not has_point
        at += 1
    if digits and (text[at] == 69 or text[at] == 101):
        sign = -1 if text[at + 1] == 45 else 1
        at += 2 if text[at + 1] == 45 or text[at + 1] == 43 else 1
        exponent = digits = 0
        while 48 <= text[at] <= 57:
            exponent, digits, at = min(exponent * 10 + (text[at] - 48), 999), digits + 1, at + 1
        power += sign * exponent
    scale = 10.0 ** min(abs(power), 99)
    value = min(mantissa / scale if power < 0 else mantissa * scale, TOO_LARGE + 1.0)
    return at, (int(np.ceil(value) if rounds_up else np.rint(value)) if digits else -1)
