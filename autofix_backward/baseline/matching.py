"""Pairs the findings of a revision with today's, through moves, renames and edits.

Each old finding accounts for one of today's at most, so a copy is new.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autofix_backward.findings import Finding
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.syntax.identity import Outline, Scope, Statement, Words

_NEIGHBOURS = 3  # Statements on each side.
_SIMILAR = 0.5  # As git has it for a renamed file.


@dataclass(frozen=True, eq=False)
class Located:
    """A finding, in the code around it."""

    finding: Finding
    path: Path  # The real one in the work tree, also for a file of the revision.
    statement: Statement
    block: Sequence[Statement]  # All of its scope.

    @property
    def home(self) -> tuple[Path, Scope]:
        return self.path, self.statement.scope

    @cached_property
    def neighbours(self) -> frozenset[Words]:
        index = self.statement.index
        near = self.block[max(0, index - _NEIGHBOURS) : index + _NEIGHBOURS + 1]
        return frozenset(each.words for each in near)

    @cached_property
    def surroundings(self) -> frozenset[Words]:
        return frozenset(each.words for each in self.block)

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset().union(*self.surroundings)


class Outlines:
    """Those of one tree. `place` gives the path that a file of it has in the work tree."""

    def __init__(self, project: Project, place: Callable[[Path], Path]) -> None:
        self._project = project
        self._place = place
        self._known: dict[Path, Outline] = {}

    def of(self, path: Path) -> Outline:
        if path not in self._known:
            try:
                source = self._project.source(path)
            except SourceError:
                source = Source.from_text(path, "")
            self._known[path] = Outline(source)
        return self._known[path]

    def locate(self, findings: Iterable[Finding]) -> list[Located]:
        located = []
        for finding in findings:
            path = finding.span.path
            if statement := self.of(path).statement(finding.span):
                block = self.of(path).scopes[statement.scope]
                located.append(Located(finding, self._place(path), statement, block))
        return located


@dataclass(frozen=True)
class _Fate:
    """What has become of an old finding's code."""

    old: Located
    block: Sequence[Statement]  # What its scope has today.

    @cached_property
    def is_gone(self) -> bool:
        """A statement that was only repaired is still there."""
        statement = self.old.statement
        then, now = (sum(x.covers(statement) for x in b) for b in (self.old.block, self.block))
        return now < then

    @cached_property
    def has_moved(self) -> bool:
        then, now = (Counter(x.words for x in block) for block in (self.old.block, self.block))
        lost = self.old.neighbours.intersection(then - now)
        return self.is_gone and len(lost) > _SIMILAR * len(self.old.neighbours)

    def may_be(self, new: Located) -> bool:
        old = self.old
        if old.finding.rule.code != new.finding.rule.code:
            return False
        if old.home == new.home:
            return self._became(new)
        return (
            self.has_moved
            and self._became(new)
            and _overlap(old.surroundings, new.surroundings) >= _SIMILAR
        )

    def _became(self, new: Located) -> bool:
        """Whether that is its statement: as it was, edited, or with its variables renamed."""
        before, after = self.old.statement, new.statement
        if before.subject == after.subject:
            return after.covers(before) or self.is_gone
        return len(before.words) == len(after.words) and all(
            was == word or was not in new.vocabulary
            for was, word in zip(before.words, after.words, strict=True)
        )


def accounted_for(
    old: Iterable[Located], new: Collection[Located], today: Outlines
) -> set[Located]:
    """Those of `new` that are among `old`. The most alike are paired first."""
    fates = (_Fate(each, today.of(each.path).scopes[each.statement.scope]) for each in old)
    pairs = [(fate.old, each) for fate in fates for each in new if fate.may_be(each)]
    paired: set[Located] = set()
    for pair in sorted(pairs, key=lambda pair: _likeness(*pair), reverse=True):
        if paired.isdisjoint(pair):
            paired.update(pair)
    return paired.intersection(new)


def _likeness(old: Located, new: Located) -> tuple[float, ...]:
    return (
        old.home == new.home,
        old.statement.words == new.statement.words,
        _overlap(old.neighbours, new.neighbours),
        _overlap(old.surroundings, new.surroundings),
        old.finding.message == new.finding.message,
        old.path.name == new.path.name,
    )


def _overlap(some: Set[Words], others: Set[Words]) -> float:
    return len(some & others) / max(1, min(len(some), len(others)))
