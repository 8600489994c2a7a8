"""Slurm's Fair Tree: an account tree, and the rank that its shares and usage give each user."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from casestudies.base.jit import call_compiled
from casestudies.errors import InputError, require_whole
from casestudies.simulators.compiling import kernel

ROOT = "root"
# A user or an account in Slurm's tree. Siblings are neighbours, and come after their parent.
ASSOCIATION = np.dtype(
    [
        ("is_user", "i8"),
        ("first_child", "i8"),
        ("children", "i8"),
        ("users", "i8"),  # At or below it.
        ("share", "f8"),  # Of its siblings' shares. Infinite for "parent".
        ("usage", "f8"),
        ("ended_usage", "f8"),  # Of jobs that ended in this period.
        ("level_fs", "f8"),
        ("fair_share", "f8"),
        ("users_ahead", "i8"),
        ("is_tied", "i8"),  # With the user ahead.
        ("ranked", "i8"),  # Down a run of siblings: their rows, best first.
        ("visited", "i8"),  # Down the whole array: the users' rows, best first.
    ]
)


@dataclass(frozen=True)
class _Association:
    name: str
    parent: str = ROOT
    shares: int | Literal["parent"] = 1

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.parent, str):
            raise InputError(f"users and accounts are named by text, as in the job table: {self!r}")
        if self.shares != "parent":
            require_whole(f"the shares of {self.name}, unless 'parent',", self.shares, minimum=0)


@dataclass(frozen=True)
class Account(_Association):
    """With the shares "parent", an account is transparent: its children compete with its siblings."""


@dataclass(frozen=True)
class User(_Association):
    """A user in the account `parent`, with past `usage` in core-seconds. With the shares "parent", it ranks first."""

    usage: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.usage, Real) or not 0 <= self.usage < math.inf:
            raise InputError(f"the usage of {self.name} must be a number from 0 up, not {self.usage!r}")


def fair_tree(associations: Sequence[Account | User]) -> pd.DataFrame:
    """What `sshare` would show: each one's `usage`, `level_fs` and, for a user, `fair_share`."""
    tree = AccountTree(associations)
    records = tree.records()
    call_compiled(rank_users, records)
    return tree.table(records)


class AccountTree:
    """A checked tree, laid out breadth first so that siblings are neighbours. Row 0 is the root."""

    def __init__(self, associations: Sequence[Account | User]) -> None:
        self.entries = _checked(associations)
        self._accounts = {entry.name: entry for entry in self.entries if isinstance(entry, Account)}
        self._children = defaultdict(list)
        for entry in sorted(self.entries, key=lambda entry: entry.name):  # Slurm visits tied accounts by name.
            parent = self._competing_parent(entry)
            if isinstance(entry, User) or entry.shares != "parent":
                self._children[parent].append(entry)
        self._order: list[Account | User] = [Account(ROOT)]
        for entry in self._order:
            self._order += self._below(entry)
        self.rows = {entry: row for row, entry in enumerate(self._order)}

    def records(self) -> np.ndarray:
        records = np.zeros(len(self._order), ASSOCIATION)
        records["ranked"] = np.arange(len(records))
        records["users"] = records["is_user"] = [isinstance(entry, User) for entry in self._order]
        records["usage"] = [getattr(entry, "usage", 0) for entry in self._order]
        for row in reversed(range(len(records))):
            if children := self._below(self._order[row]):
                first = self.rows[children[0]]
                shares = np.array([np.inf if child.shares == "parent" else child.shares for child in children])
                below = records[first : first + len(children)]
                below["share"] = shares / max(shares[np.isfinite(shares)].sum(), 1)
                records["first_child"][row], records["children"][row] = first, len(children)
                records["users"][row] = below["users"].sum()
        return records

    def table(self, records: np.ndarray) -> pd.DataFrame:
        rows = []
        for entry in self.entries:
            is_user = isinstance(entry, User)
            values = records[["usage", "level_fs", "fair_share"]][self.rows[entry]] if entry in self.rows else None
            usage, level, share = (np.nan,) * 3 if values is None else values.item()
            kind = "user" if is_user else "account"
            rows.append((entry.name, entry.parent, kind, entry.shares, usage, level, share if is_user else np.nan))
        return pd.DataFrame(rows, columns=["name", "parent", "kind", "shares", "usage", "level_fs", "fair_share"])

    def _below(self, entry: Account | User) -> list[Account | User]:
        return self._children.get(entry.name, []) if isinstance(entry, Account) else []

    def _competing_parent(self, entry: Account | User) -> str:
        """The nearest account above that isn't transparent."""
        above, name = [], entry.parent
        while name != ROOT:
            if name not in self._accounts:
                raise InputError(f"{entry.name} is under the account {name!r}, which is not in the tree")
            if self._accounts[name] in above:
                raise InputError(f"the account {name!r} is under itself")
            above.append(self._accounts[name])
            name = above[-1].parent
        return next((account.name for account in above if account.shares != "parent"), ROOT)


def _checked(associations: Sequence[Account | User]) -> list[Account | User]:
    entries = list(associations)
    seen: set[object] = {ROOT}
    for entry in entries:
        if not isinstance(entry, Account | User):
            raise InputError(f"an account tree is a list of Account(...) and User(...), not {entry!r}")
        key = entry.name if isinstance(entry, Account) else (entry.name, entry.parent)
        if key in seen:
            raise InputError(f"{entry.name!r} is in the account tree twice (the root needs no entry)")
        seen.add(key)
    return entries


@kernel
def rank_users(tree: Any) -> None:
    """Slurm walks the tree depth first. Counting the users ahead of each row gives the same order without a stack."""
    for row in range(len(tree) - 1, -1, -1):
        node = tree[row]
        if not node["is_user"]:
            total = 0.0
            for child in range(node["first_child"], node["first_child"] + node["children"]):
                total += tree[child]["usage"]
            node["usage"] = total
    for row in range(len(tree)):
        node = tree[row]
        if node["is_user"]:
            tree[node["users_ahead"]]["visited"] = row
            continue
        first, last = node["first_child"], node["first_child"] + node["children"]
        # An insertion sort from the previous order, which has seldom changed much.
        for place in range(first, last):
            child, hole = tree[place]["ranked"], place
            this = tree[child]
            used = this["usage"] / node["usage"] if this["usage"] > 0 else 0.0
            this["level_fs"] = level = this["share"] / used if this["share"] > 0 else 0.0
            while hole > first:
                other = tree[hole - 1]["ranked"]
                if level < tree[other]["level_fs"] or (
                    level == tree[other]["level_fs"] and (tree[other]["is_user"], child) > (this["is_user"], other)
                ):
                    break
                tree[hole]["ranked"] = other
                hole -= 1
            tree[hole]["ranked"] = child
        ahead, previous = node["users_ahead"], 0.0
        for place in range(first, last):
            this = tree[tree[place]["ranked"]]
            this["is_tied"] = node["is_tied"] if place == first else np.int64(this["level_fs"] == previous)
            this["users_ahead"], previous = ahead, this["level_fs"]
            ahead += this["users"]
    users = rank = tree[0]["users"]
    for ahead in range(users):
        this = tree[tree[ahead]["visited"]]
        if not this["is_tied"]:
            rank = users - ahead
        this["fair_share"] = rank / users
