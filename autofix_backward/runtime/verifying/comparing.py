"""Compares the gradients, losses and printed numbers of two runs."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from autofix_backward.runtime.verifying.records import Record, Sketch, Update

_TOLERANCE, _ROUNDINGS = 1e-3, 8  # Of a gradient's length; in units of a coarse type's precision.
_NOISE = 1e-5  # Of the step's longest gradient: a bias before a norm layer has nothing else.
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_ABOUT_THE_MACHINE = re.compile(
    r"(?i)\d ?(m?s|sec\w*|[kmg]i?b)\b|/s\b|\d:\d\d|time|elapsed|took|\beta\b|mem|speed|pid"
)


class Difference(NamedTuple):
    step: int  # From 0.
    key: str | None  # None: one run has this step and the other has not.


def first_difference(
    expected: Sequence[Update], found: Sequence[Update], but: Collection[str] = ()
) -> Difference | None:
    for number, (old, new) in enumerate(zip(expected, found, strict=False)):
        floor = _NOISE * max((each[0] for each in old.gradients.values() if each), default=0)
        for key in {**old.gradients, **new.gradients}:
            if key not in but and not _agree(old.gradients.get(key), new.gradients.get(key), floor):
                return Difference(number, key)
    return None if len(expected) == len(found) else Difference(min(len(expected), len(found)), None)


def _agree(old: Sketch | None, new: Sketch | None, floor: float) -> bool:
    if not old or not new:
        return not (old or new) or (old or new or [0])[0] <= floor
    if not (math.isfinite(old[0]) and math.isfinite(new[0])):
        return math.isfinite(old[0]) == math.isfinite(new[0])
    tolerance = max(_TOLERANCE, _ROUNDINGS * old[1]) * old[0] + floor
    return math.dist(old[2:], new[2:]) <= tolerance and abs(old[0] - new[0]) <= tolerance


def is_same_loss(old: float, new: float) -> bool:
    return math.isclose(old, new, rel_tol=_TOLERANCE / 10, abs_tol=1e-7)


def trained(steps: Sequence[Update]) -> set[str]:
    """The weights that any of these steps has a gradient for."""
    return {key for step in steps for key, each in step.gradients.items() if each and each[0]}


def changed_lines(old: Record, new: Record) -> Iterator[tuple[str, str]]:
    """Printed lines with the same words and other numbers, up to the first with other words."""
    for before, after in zip(old.output.splitlines(), new.output.splitlines(), strict=False):
        before, after = (re.sub(r", grad_fn=<\w+>", "", line) for line in (before, after))
        if _NUMBER.sub("", before).split() != _NUMBER.sub("", after).split():
            return
        pairs = zip(_NUMBER.findall(before), _NUMBER.findall(after), strict=True)
        if not _ABOUT_THE_MACHINE.search(before) and not all(
            _shows(a, float(b), 1.5) for a, b in pairs
        ):
            yield before.strip(), after.strip()


def prints(text: str, value: float) -> bool:
    return any("." in number and _shows(number, value, 0.51) for number in _NUMBER.findall(text))


def _shows(number: str, value: float, last_digits: float) -> bool:
    digits, _, exponent = number.partition("e")
    unit = 10.0 ** (min(int(exponent or 0), 300) - len(digits.partition(".")[2]))
    slack = last_digits * unit if "." in digits else 0
    return math.isclose(float(number), value, rel_tol=_TOLERANCE / 10, abs_tol=slack)
