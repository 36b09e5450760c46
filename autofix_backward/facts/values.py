"""What a variable can hold, apart from tensors, containers and definitions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol


class Value:
    __slots__ = ()


class Const(Value):
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


class CountedLoop(Protocol):
    """The loop that a counter belongs to. What is done with the counter shapes its passes."""

    def shrunk(self, other: Value) -> int | None: ...
    def reach(self, indexed: Sequence[Value]) -> None: ...


class Count(Value):
    """A counter or a length. Loops are cut short, so it is smaller here than in a real run."""

    __slots__ = ("loop", "value")

    def __init__(self, value: int, loop: CountedLoop | None = None) -> None:
        self.value = value
        self.loop = loop


class Residue(Count):
    """`counter % modulus`, with the modulus shrunk to 2."""

    __slots__ = ("modulus",)

    def __init__(self, value: int, modulus: Hashable) -> None:
        super().__init__(value % 2)
        self.modulus = modulus


class External(Value):
    """Something of a library, by its dotted name."""

    __slots__ = ("_members", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._members: dict[str, External] = {}

    @property
    def may_be_option(self) -> bool:
        """Such as `FLAGS.mode`: a test of it may turn out either way."""
        return "." in self.name and not self.name.startswith("torch.")

    def member(self, name: str) -> External:
        found = self._members.get(name)
        if found is None:
            found = self._members[name] = External(f"{self.name}.{name}")
        return found


class Bound(Value):
    """A callable with its first arguments given: a method, or a partial."""

    __slots__ = ("args", "callee", "keywords")

    def __init__(
        self, callee: Value, args: list[Value], keywords: dict[str, Value] | None = None
    ) -> None:
        self.callee = callee
        self.args = args
        self.keywords = keywords or {}


class Method(Value):
    """A method that a library provides."""

    __slots__ = ("name", "receiver")

    def __init__(self, receiver: Value, name: str) -> None:
        self.receiver = receiver
        self.name = name


class Stream(Value):
    """A lazy iterable. `drive` calls back with each item, so its code and the loop's interleave."""

    __slots__ = ("drive", "is_given_graph")

    def __init__(self, drive: Callable[[Callable[[Value], object]], object]) -> None:
        self.drive = drive
        self.is_given_graph = False


class RangeObject(Value):
    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Value, stop: Value, step: int) -> None:
        self.start = start
        self.stop = stop
        self.step = step


class Zip(Value):
    """`zip`, or with `counts_from`, `enumerate`."""

    __slots__ = ("counts_from", "sources")

    def __init__(self, sources: list[Value], counts_from: int | None = None) -> None:
        self.sources = sources
        self.counts_from = counts_from


class Call:
    __slots__ = ("args", "discarded", "keywords", "site", "spread")

    def __init__(
        self, site: ast.expr | ast.stmt, args: list[Value], keywords: dict[str, Value] | None = None
    ) -> None:
        self.site = site
        self.args = args
        self.keywords = keywords or {}
        self.spread = False  # Some arguments came from a `*` or `**` that cannot be read.
        self.discarded = False  # It is made for its effect.

    @classmethod
    def unseen(cls, site: ast.expr | ast.stmt) -> Call:
        """With arguments that are out of sight."""
        call = cls(site, [])
        call.spread = True
        return call

    @property
    def expression(self) -> ast.expr:
        """For the reads that a model makes. The site of `h += x` is a statement."""
        return self.site if isinstance(self.site, ast.expr) else ast.Constant(None)

    def get(self, position: int, *names: str) -> Value | None:
        if 0 <= position < len(self.args):
            return self.args[position]
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        return None

    @property
    def values(self) -> list[Value]:
        return [*self.args, *self.keywords.values()] if self.keywords else self.args

    def given(self, args: list[Value], keywords: dict[str, Value] | None = None) -> Call:
        call = Call(self.site, args, self.keywords if keywords is None else keywords)
        call.spread, call.discarded = self.spread, self.discarded
        return call


def boolean(truth: bool) -> Const:
    return TRUE if truth else FALSE


def text_of(value: Value | None) -> str | None:
    return value.value if type(value) is Const and isinstance(value.value, str) else None


def integer_of(value: Value | None) -> int | None:
    if isinstance(value, (Const, Count)) and isinstance(value.value, int):
        return value.value
    return None


def is_none(value: Value | None) -> bool:
    return value is None or (type(value) is Const and value.value is None)
