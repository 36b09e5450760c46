"""What the engine tells the terminal, CI and the editor.

Lines and offsets refer to `Source.text`, which for a notebook is its code cells joined.
Columns and offsets count code points.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]


class Span(NamedTuple):
    """A range of source text. Lines and columns start at 1, and the end column is exclusive."""

    path: Path
    line: int
    column: int
    end_line: int
    end_column: int


class Kind(IntEnum):
    """What an assumption is about. The earlier ones are shown first."""

    MAKES_GRAPH = auto()
    PASSES_GRAPH = auto()
    IS_TORCH = auto()
    TYPE = auto()
    UPDATES = auto()
    NO_EFFECT = auto()
    CALLER = auto()
    PATH = auto()


class Assumption(NamedTuple):
    kind: Kind
    span: Span
    text: str  # Completes "assuming that ...", in the user's own names.
    is_weak: bool = False  # It is wrong too often to back a finding, unless a crash has happened.


Basis = frozenset[Assumption]
KNOWN: Basis = frozenset()
_LONGEST_QUOTE = 40


def quoted(code: str) -> str:
    text = " ".join(code.split())
    return f"`{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`"


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("x") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


class Step(NamedTuple):
    """One place in a finding's story: made here, freed here, carried by this, reached again."""

    span: Span
    message: str


class Edit(NamedTuple):
    """Replaces `Source.text[start:end]`. It never crosses from one notebook cell to another."""

    path: Path
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Fix:
    """One repair: sorted edits that do not overlap, to be applied together or not at all."""

    title: str
    meaning: str  # One line on what the program does afterwards.
    edits: tuple[Edit, ...]
    unsafe_because: str | None

    @property
    def safe(self) -> bool:
        return self.unsafe_because is None

    @property
    def paths(self) -> list[Path]:
        return sorted({edit.path for edit in self.edits})


class Rule(NamedTuple):
    code: str
    name: str
    severity: Severity  # The most that a finding of it can have.
    summary: str
    family: str  # The folder of its module, its page and its tests.
    trigger: str  # A function of `queries/triggers/<reads>.py`. Comments are judged by the checker.
    reads: Literal["runs", "text", "comments"] = "runs"

    @property
    def page(self) -> str:
        return f"{self.family}/{self.name}.md"

    @property
    def only_wastes_memory(self) -> bool:
        return self.family == "memory"


@dataclass(frozen=True)
class Finding:
    rule: Rule
    span: Span
    message: str
    label: str  # Shown under the span.
    trace: tuple[Step, ...] = ()  # In the order of execution.
    fixes: tuple[Fix, ...] = ()  # Best first. Several fixes have several meanings.
    advice: str | None = None  # What to do by hand where there is no fix.
    assumes: tuple[Assumption, ...] = ()
    raises: bool = True  # False where the program runs, and only learns or keeps the wrong thing.
    involves_named: bool = False  # In an importer: a named file has a part in it.
    suppressed_by: str | None = None  # `noqa`, or a setting. Only a crash brings it to light.
    id: str = ""  # While fixes are applied: the one that it had before the first of them.

    @property
    def severity(self) -> Severity:
        """Only a known crash is an error."""
        return self.rule.severity if self.raises and not self.assumes else "warning"

    @property
    def is_guess(self) -> bool:
        """It rests on something that only a crash makes likely."""
        return any(each.is_weak for each in self.assumes)

    @property
    def assumed(self) -> list[str]:
        """What it assumes, each thing once, though several places may rest on it."""
        return list(dict.fromkeys(each.text for each in self.assumes))


class FileError(NamedTuple):
    """A file that could not be analysed."""

    path: Path
    message: str


class Unreached(NamedTuple):
    """A backward call that no run has checked together with its graph."""

    span: Span
    reason: str


@dataclass(frozen=True)
class Report:
    """The result of analysing the program that starts in one file."""

    findings: tuple[Finding, ...] = ()
    errors: tuple[FileError, ...] = ()
    backward_calls: frozenset[Span] = frozenset()  # Those that are reached with a graph.
    unreached: tuple[Unreached, ...] = ()  # Another file's program may yet reach them.
    cut_short: tuple[str, ...] = ()  # Where a budget ran out.
    reads: frozenset[Path] = frozenset()  # The result holds until one of these files changes.
    notes: tuple[str, ...] = ()  # What cannot be read; shown under --verbose.
    ran: frozenset[Path] = frozenset()  # The files whose code its programs have run.
    is_of_modules: bool = False  # The file trains nothing, and its modules were tried alone.
