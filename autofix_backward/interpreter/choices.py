"""Decides the tests that the source leaves open, so that one run stays one possible path.

The same test on the same operands has the same outcome. Counters are compared with thresholds
and moduli that are shrunk to fit the few passes that a loop gets.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autofix_backward.facts.containers import Container, Object, identity
from autofix_backward.facts.graph import Condition, Tensor, Unknown
from autofix_backward.facts.values import Const, Count, External, Residue, Value

_MOST_FACTS = 12
Key = tuple[str, str]  # A function's name and a line's text: the same after a repair elsewhere.

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Scenario:
    """What sets one run apart from the default."""

    outcomes: Mapping[Key, bool] = field(default_factory=dict)  # Forced, where a test is open.
    passes: Mapping[Key, list[int]] = field(default_factory=dict)  # To repeat an earlier run.


class BranchPreference(NamedTuple):
    """The outcome that a branch would like, if nothing has settled it yet."""

    key: Key | None
    outcome: bool
    alternates: bool = False  # A test on changing data is false and true in turn.
    forced: bool = False
    is_rare: bool = False  # `if done: reset()` must also stay false for a whole rollout.
    skips_backward: bool = (
        False  # `if args.test: ...; return` holds only if it is on changing data.
    )


NO_PREFERENCE = BranchPreference(None, True)


class Period(NamedTuple):
    """A guess that a modulus of unknown size is more than 1."""

    modulus: Hashable


class UntakenBranch(NamedTuple):
    """A side of a branch that this run left out, and the outcomes that lead to it."""

    side: tuple[Key, bool]
    outcomes: dict[Key, bool]
    alone: bool  # It replaces a side with a backward, so it gets a run of its own.
    to_backward: bool
    remote: Sequence[ast.AST] = ()  # Its code, if that names neither a model nor a graph.


class Choices:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.taken: set[tuple[Key, bool]] = set()
        self.untaken: dict[tuple[Key, bool], UntakenBranch] = {}
        self.passes: dict[Key, list[int]] = {}
        # Since the current test began: the open questions that it met, and who settled the last.
        self.guesses: list[Hashable] = []
        self.settled_by: BranchPreference | None = None
        self.saw_change = False
        self.preference = NO_PREFERENCE
        self.changing_tests = 0  # So far, of those that may turn out otherwise the next time.
        self._terms: dict[Hashable, object] = {}
        self._outcomes: dict[Hashable, tuple[bool, BranchPreference]] = {}
        self._facts: dict[Hashable, list[tuple[str, Any, bool]]] = {}
        self._turns: dict[Key | None, int] = {}
        self._thresholds: dict[Hashable, tuple[float, BranchPreference]] = {}
        self._residues: dict[Hashable, Hashable] = {}

    def term(self, *parts: Hashable) -> Hashable:
        """One object for each distinct computation, so that deep terms hash quickly."""
        found = self._terms.get(parts)
        if found is None:
            found = self._terms[parts] = object()
        return found

    def truth(self, value: Value, wanted: bool) -> bool:
        if type(value) is Const:
            return bool(value.value)
        if type(value) is Condition:
            return self._condition(value, wanted)
        if isinstance(value, Tensor):
            return self._fact(value, "truth", None, wanted)
        if isinstance(value, Count):
            self.saw_change = True
            return bool(value.value)
        if type(value) is External and value.may_be_option:
            return self._fact(value, "truth", None, wanted)
        if isinstance(value, Object) and value.content is not None:
            value = value.content
        if isinstance(value, Container):
            return bool(value.entries())
        return True

    def _condition(self, test: Condition, wanted: bool) -> bool:
        kind, operands = test.operator, test.operands
        if kind == "not":
            return not self.truth(operands[0], not wanted)
        if kind == "and":
            return all(self.truth(operand, wanted) for operand in operands)
        if kind == "or":
            return any(self.truth(operand, wanted) for operand in operands)
        left, right = operands
        if kind in COMPARISONS and isinstance(right, Const):
            return self._fact(left, kind, right.value, wanted)
        if kind in (">", "<="):
            kind, left, right = MIRRORED[kind], right, left
        negated = kind in ("!=", ">=")
        kind = {"!=": "==", ">=": "<"}.get(kind, kind)
        pair = identity(left), identity(right)
        question = (kind, frozenset(pair) if kind == "==" else pair)
        return self._settle(question, test.varies, wanted != negated) != negated

    def _fact(self, subject: Value, kind: str, constant: Any, wanted: bool) -> bool:
        """A test against a constant must agree with the earlier ones on the same subject."""
        key = identity(subject)
        facts = self._facts.setdefault(key, [])
        question = (key, kind, constant)
        varies = subject.varies if isinstance(subject, Unknown) else type(subject) is not External
        if facts and question not in self._outcomes:
            possible = _outcomes(facts, kind, constant)
            if len(possible) == 1:
                first = self._outcomes[(key, *facts[0][:2])]
                self._outcomes[question] = possible.pop(), first[1]
        is_new = question not in self._outcomes
        outcome = self._settle(question, varies, wanted)
        if is_new and len(facts) < _MOST_FACTS:
            facts.append((kind, constant, outcome))
        return outcome

    def _settle(self, question: Hashable, varies: bool, wanted: bool) -> bool:
        self.guesses.append(question)
        self.saw_change = self.saw_change or varies
        if question not in self._outcomes:
            preference = self.preference
            if varies:
                self.changing_tests += 1
                wanted ^= preference.alternates and not self._is_its_turn(preference)
            else:
                wanted ^= preference.skips_backward
            self._outcomes[question] = wanted, preference
        outcome, self.settled_by = self._outcomes[question]
        return outcome

    def _is_its_turn(self, preference: BranchPreference) -> bool:
        turn = self._turns.get(preference.key, 0)
        return turn % (4 if preference.is_rare else 2) == 1

    def end_turn(self, preference: BranchPreference) -> None:
        self._turns[preference.key] = self._turns.get(preference.key, 0) + 1

    def compare_count(self, count: Count, kind: str, other: Value) -> bool | None:
        """None for `done = steps >= limit`, which the branch that reads it is to decide."""
        self.saw_change = True
        compare = COMPARISONS[kind]
        if isinstance(count, Residue):
            return self._compare_residue(count, kind, other)
        bound = count.loop.shrunk(other) if count.loop else None
        if bound is not None:
            return bool(compare(count.value, bound))
        if isinstance(other, (Const, Count)):
            if not isinstance(other.value, (int, float)):
                return kind == "!="
            if isinstance(other, Count) or other.value <= 1:
                return bool(compare(count.value, other.value))
        key = identity(other)
        if key not in self._thresholds:
            if self.preference is NO_PREFERENCE and count.loop is None:
                return None
            self._thresholds[key] = self._threshold(count.value, kind), self.preference
        threshold, self.settled_by = self._thresholds[key]
        return bool(compare(count.value, threshold))

    def _threshold(self, count: int, kind: str) -> float:
        """Puts a distant threshold just ahead of the counter, unless the run is to avoid that."""
        preference = self.preference
        if preference.forced and kind not in ("==", "!="):
            return math.inf if preference.outcome == (kind in ("<", "<=")) else -math.inf
        if (
            not preference.alternates
            and preference.key
            and COMPARISONS[kind](0, math.inf) == preference.outcome
        ):
            return math.inf  # `if step > limit: break`
        crossing = min(count + 1, 2)
        return crossing - 1 if kind in (">", "<=") else crossing

    def _compare_residue(self, residue: Residue, kind: str, other: Value) -> bool:
        if not isinstance(residue.modulus, int) and self.preference is not NO_PREFERENCE:
            self.guesses.append(Period(residue.modulus))
        if isinstance(other, Const) and other.value == 0:
            return bool(COMPARISONS[kind](residue.value, 0))
        if kind not in ("==", "!="):
            return bool(COMPARISONS[kind](residue.value, 0.5))
        # Only one other residue fits into a period of 2: the first that the program asks for.
        asked = identity(other)
        fires = self._residues.setdefault(residue.modulus, asked) == asked and residue.value == 1
        return fires == (kind == "==")


def _outcomes(facts: list[tuple[str, Any, bool]], kind: str, constant: Any) -> set[bool]:
    """The outcomes of a test, over sample values that pass all the earlier ones."""
    samples: list[Any] = [None, 0, 1, object()]
    for each in (constant, *(fact[1] for fact in facts)):
        is_number = isinstance(each, (int, float))
        samples += [each, each - 1, each + 1, each + 1e-9] if is_number else [each]

    def test(sample: Any, kind: str, constant: Any) -> bool | None:
        try:
            return bool(sample if kind == "truth" else COMPARISONS[kind](sample, constant))
        except TypeError:
            return None

    for *fact, outcome in facts:
        samples = [sample for sample in samples if test(sample, *fact) == outcome]
    return {found for sample in samples if (found := test(sample, kind, constant)) is not None}
