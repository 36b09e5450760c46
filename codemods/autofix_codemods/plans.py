"""The edits that repairs are made of. This module is data only, and does not import libcst.

A plan names an expression or a statement by its `Range`: the offsets, in code points, that the
standard `ast` gives it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Range(NamedTuple):
    start: int
    end: int


class Change(NamedTuple):
    """Replaces `text[start:end]`."""

    start: int
    end: int
    text: str


class Declined(Exception):
    """The code is not what the plan expects. The message says how."""


@dataclass(frozen=True)
class One:
    """A tensor: `x.detach()`, `x.item()`, `x.detach().requires_grad_()` or `x.clone()`."""

    method: Literal["detach", "item", "leaf", "clone"] = "detach"


@dataclass(frozen=True)
class Each:
    """Like parts: `tuple(t.detach() for t in x)`, the same as a list, or a dict's values."""

    kind: Literal["tuple", "list", "dict"]
    part: Shape


@dataclass(frozen=True)
class Named:
    """A named tuple of like parts: `type(x)(*(t.detach() for t in x))`."""

    part: Shape


@dataclass(frozen=True)
class Fields:
    """A tuple of unlike parts, where None is left alone: `(x[0].detach(), x[1])`."""

    parts: tuple[Shape | None, ...]


@dataclass(frozen=True)
class Entries:
    """Some entries of a dict: `{**x, "loss": x["loss"].detach()}`."""

    parts: tuple[tuple[str, Shape], ...]


@dataclass(frozen=True)
class Maybe:
    """A value that can be None, and then stays None."""

    value: Shape


@dataclass(frozen=True)
class TensorOrTuple:
    """The state of a model that cannot be read: it is tested with `isinstance(x, tuple)`."""


@dataclass(frozen=True)
class TensorOrNumber:
    """A value that can be a plain number: it is tested with `torch.is_tensor(x)`."""

    cut: One
    torch: str = "torch"  # Its name in that file.


Shape = One | Each | Named | Fields | Entries | Maybe | TensorOrTuple | TensorOrNumber


@dataclass(frozen=True)
class Anchor:
    """A place for new statements, in the block that holds `statement`."""

    statement: Range
    side: Literal["before", "after"]


@dataclass(frozen=True)
class Cut:
    """Cuts the graph of an expression where it stands."""

    expression: Range
    shape: Shape


@dataclass(frozen=True)
class Clone:
    """Copies a tensor where it stands, and keeps its graph."""

    expression: Range


@dataclass(frozen=True)
class Rebind:
    """Turns `target += value` into `target = target + value`, and `call` into `target = call`."""

    statement: Range
    target: str


@dataclass(frozen=True)
class CutVariable:
    """Adds `target = target.detach()`; for `Maybe` and `TensorOrNumber`, under their test."""

    anchor: Anchor
    target: str
    shape: Shape
    each: tuple[str, str] | None = None  # Puts it under `for {0} in {1}:`.


@dataclass(frozen=True)
class Insert:
    """Adds one simple statement. Its string literals take the file's quotes."""

    anchor: Anchor
    statement: str
    each: tuple[str, str] | None = None  # Puts it under `for {0} in {1}:`.
    test: str = ""  # Puts it under `if {test}:`, within that loop.
    context: str = ""  # Puts it under `with {context}:`, within both.


@dataclass(frozen=True)
class Replace:
    """Puts another expression in an expression's place, in parentheses only where it needs them."""

    expression: Range
    replacement: str


@dataclass(frozen=True)
class Delete:
    """Removes a statement. A block that it leaves empty gets `pass`."""

    statement: Range


@dataclass(frozen=True)
class Repeat:
    """Writes a statement again at another place, as it is written, with its comments.

    `within` holds the `with` and `if` statements, outermost first, whose headers it needs there;
    neighbouring repeats with the same `within` share them. `replacements` change the copy alone.
    With `move` the original goes, and so does a header that is left with nothing under it.
    """

    statement: Range
    anchor: Anchor
    move: bool = False
    within: tuple[Range, ...] = ()
    replacements: tuple[Replace, ...] = ()


@dataclass(frozen=True)
class Enclose:
    """Puts the statements from `first` to `last`, of one block, under `with {context}:`."""

    first: Range
    last: Range
    context: str


@dataclass(frozen=True)
class Unguard:
    """Replaces an `if` statement that has no `else`, or a `with` statement, by its body."""

    statement: Range


@dataclass(frozen=True)
class Undecorate:
    """Removes a function's decorator, by its position."""

    function: Range
    position: int


@dataclass(frozen=True)
class Keyword:
    """Sets a call's keyword argument, or with None removes it."""

    call: Range
    name: str
    value: str | None


@dataclass(frozen=True)
class SplitSum:
    """Turns `total += term` or `total = total + term` into `step = term` and a total of `step`.

    `term` may be several (`total = total + a + b`), or subtracted. The total keeps the statement's
    form and its comment, and adds `step` cut as `kept` says.
    """

    statement: Range
    step: str
    kept: One


Plan = (
    Cut
    | Clone
    | Rebind
    | CutVariable
    | Insert
    | Replace
    | Delete
    | Repeat
    | Enclose
    | Unguard
    | Undecorate
    | Keyword
    | SplitSum
)
