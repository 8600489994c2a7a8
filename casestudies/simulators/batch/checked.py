"""Settings whose annotations say which numbers they take."""

import math
from dataclasses import dataclass, fields
from functools import partial
from numbers import Real
from types import NoneType
from typing import Annotated, Any, Union, get_args, get_origin

from casestudies.errors import InputError, require_positive, require_whole


def _require_finite(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")


FromOne = Annotated[int, require_whole]
FromZero = Annotated[int, partial(require_whole, minimum=0)]
Finite = Annotated[float, _require_finite]
Positive = Annotated[float, require_positive]
Share = Annotated[float, partial(require_positive, at_most=1)]


@dataclass(frozen=True)
class Checked:
    """Each field of one of those types is checked, unless it may be None and is."""

    def __post_init__(self) -> None:
        for field in fields(self):
            kinds = get_args(field.type) if get_origin(field.type) is Union else [field.type]
            if (value := getattr(self, field.name)) is not None or NoneType not in kinds:
                for require in getattr(kinds[0], "__metadata__", ()):
                    require(field.name, value)
