"""Composes fixes in memory: apply some, analyse again, and go on with what is left.

The prompt, `--yes`, `--dry-run` and the editor's fix-all all go through here, so they give the
same bytes. Nothing in this module writes a file.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autofix_backward.engine.check import Checker, Result
from autofix_backward.engine.past import Past, Shift
from autofix_backward.findings import Edit, Finding, Fix
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.syntax.identity import identities, with_ids

# One fix may uncover another mistake, but an engine that keeps finding more must not run for ever.
FIXES_PER_FINDING = 10


@dataclass(frozen=True)
class Choice:
    """A finding, and the fix that was taken for it."""

    finding: Finding
    fix: Fix


Chooser = Callable[[Finding], Fix | None]
Keeper = Callable[["Repairs", "Repairs"], None]  # Sees a step, before and after. May refuse it.


class FixError(Exception):
    """These fixes do not do what they promise. The message says how."""

    def __init__(self, message: str, choices: Sequence[Choice]) -> None:
        super().__init__(message)
        self.choices = choices


def best_fix(finding: Finding, *, unsafe: bool = False) -> Fix | None:
    """What `--yes` takes. An unsafe best fix is not traded for a safe one of another meaning."""
    return next((fix for fix in finding.fixes[:1] if fix.safe or unsafe), None)


def certain_fix(finding: Finding, *, unsafe: bool = False) -> Fix | None:
    """What is taken without asking: the best fix, where there is no second meaning."""
    return best_fix(finding, unsafe=unsafe) if len(finding.fixes) == 1 else None


@dataclass(frozen=True)
class Repairs:
    """A project part of the way through its repair. Each step gives a new value."""

    checker: Checker
    project: Project
    result: Result
    pending: tuple[Finding, ...]
    budget: int
    skipped: tuple[Finding, ...] = ()
    unrelated: tuple[Finding, ...] = ()  # To the crash that is repaired, or to what is new.
    applied: tuple[Choice, ...] = ()
    refusals: tuple[FixError, ...] = ()
    past: Past = field(default_factory=Past)

    @classmethod
    def start(
        cls, checker: Checker, project: Project, result: Result, unrelated: Sequence[Finding] = ()
    ) -> Repairs:
        pending = result.findings
        # A crash is evidence about the code as it was, so it must not seed a later analysis.
        suspected = checker.suspected | {each.rule for each in pending if each.suppressed_by}
        plain = replace(checker, crash=None, progress=None, suspected=suspected)
        if checker.crash:
            # Fixes take most of the time, and the other findings need none.
            result = replace(plain, fixes=False).check(project, result.files)
            if len(pending) > 1:  # After the first fix, the others come from this result.
                result = plain.recheck(project, result, result.entries_with(pending))
            related = {finding.span for finding in pending}
            unrelated = [finding for finding in result.findings if finding.span not in related]
        budget = FIXES_PER_FINDING * len(pending)
        return cls(plain, project, result, pending, budget, unrelated=tuple(unrelated))

    @property
    def findings(self) -> list[Finding]:
        """What is still wrong in `project`."""
        return sorted(self.pending + self.skipped, key=lambda finding: finding.span)

    @property
    def paths(self) -> list[Path]:
        """The files that the fixes so far have edited."""
        return edited_paths(self.applied)

    def skip(self, findings: Sequence[Finding]) -> Repairs:
        """Leave these as they are, also after later fixes have moved them."""
        chosen = set(map(id, findings))
        pending = tuple(finding for finding in self.pending if id(finding) not in chosen)
        return replace(self, pending=pending, skipped=(*self.skipped, *findings))

    def preview(self, choices: Sequence[Choice]) -> Project:
        """The project with these fixes, which is known to parse. Raises FixError."""
        try:
            project = self.project.with_edits(_edits(choices))
            for path in edited_paths(choices):
                _ = project.source(path).tree
        except (SourceError, ValueError) as error:
            raise FixError(f"the result {error}", choices) from error
        return project

    def apply(self, choices: Sequence[Choice]) -> Repairs:
        """Make independent fixes and analyse again. Raises FixError."""
        if self.budget < len(choices):
            raise FixError("each fix brings up another finding", choices)
        project = self.preview(choices)
        past = self.past.after(self.project, _edits(choices), project)
        if past is None:
            raise FixError("it would undo an earlier fix", choices)
        result = self.checker.recheck(project, self.result, set(edited_paths(choices)))
        if broken := {e.path for e in result.errors} - {e.path for e in self.result.errors}:
            raise FixError(f"{min(broken).name} cannot be analysed afterwards", choices)
        successors = _Successors(self.project, _edits(choices), project, result.findings)
        futile = [
            choice
            for choice in choices
            if any(new.message == choice.finding.message for new in successors.at(choice.finding))
        ]
        if futile:
            raise FixError("the finding is still there afterwards", futile)
        taken = {id(choice.finding) for choice in choices}
        waiting = (old for old in self.findings if old.id and id(old) not in taken)
        ids = {id(new): old.id for old, new in successors.pairs(waiting)}
        found = {id(new): replace(new, id=ids.get(id(new), "")) for new in result.findings}
        skipped, unrelated = (
            tuple(found.pop(id(new)) for _, new in successors.pairs(old) if id(new) in found)
            for old in (self.skipped, self.unrelated)
        )
        return replace(
            self,
            project=project,
            result=result,
            pending=tuple(found.values()),
            budget=self.budget - len(choices),
            skipped=skipped,
            unrelated=unrelated,
            applied=(*self.applied, *self._identified(choices)),
            past=past,
        )

    def _identified(self, choices: Sequence[Choice]) -> Iterator[Choice]:
        """A finding that an earlier fix has uncovered has no id yet."""
        fresh = iter(with_ids(self.project, [x.finding for x in choices if not x.finding.id]))
        return (x if x.finding.id else Choice(next(fresh), x.fix) for x in choices)

    def apply_all(self, choose: Chooser, keep: Keeper | None = None) -> Repairs:
        """Make every fix that `choose` gives, until none is left. One that fails is skipped."""
        repairs = self
        while choices := repairs._independent(choose):
            repairs = repairs._apply_or_skip(choices, keep)
        return repairs

    def _independent(self, choose: Chooser) -> list[Choice]:
        """As many fixes as can be made in one pass: no two of their stories meet."""
        territory = _ClaimedLines(self.project)
        chosen = [Choice(finding, fix) for finding in self.pending if (fix := choose(finding))]
        # Comments go last: another fix may uncover the finding that one is there for.
        chosen = [each for each in chosen if each.finding.rule.reads != "comments"] or chosen
        return [each for each in chosen if territory.claim(each.finding, each.fix)]

    def _apply_or_skip(self, choices: Sequence[Choice], keep: Keeper | None) -> Repairs:
        try:
            after = self.apply(choices)
            if keep:
                keep(self, after)
        except FixError as error:
            if self.budget and 1 < len(choices) == len(error.choices):  # Any one may be to blame.
                return self._apply_or_skip(choices[: len(choices) // 2], keep)
            after = self.skip([choice.finding for choice in error.choices])
            return replace(after, refusals=(*self.refusals, error))
        return after


def edited_paths(choices: Sequence[Choice]) -> list[Path]:
    return sorted({edit.path for edit in _edits(choices)})


def _edits(choices: Sequence[Choice]) -> list[Edit]:
    return [edit for choice in choices for edit in choice.fix.edits]


class _Successors:
    """Tells which findings after some edits are the ones from before."""

    def __init__(
        self, before: Project, edits: Sequence[Edit], after: Project, found: Iterable[Finding]
    ) -> None:
        self._before = before
        self._after = after
        by_file: dict[Path, list[Edit]] = defaultdict(list)
        for edit in edits:
            by_file[edit.path].append(edit)
        self._shifts = {path: Shift(own) for path, own in by_file.items()}
        self._found: dict[Path, list[tuple[int, int, Finding]]] = defaultdict(list)
        for finding in sorted(found, key=lambda finding: finding.span):
            self._found[finding.span.path].append((*_offsets(after, finding), finding))

    def pairs(self, findings: Iterable[Finding]) -> Iterator[tuple[Finding, Finding]]:
        lost, claimed = [], set[int]()
        for old in findings:
            shifted = self.at(old)
            yield from ((old, new) for new in shifted)
            claimed.update(map(id, shifted))
            if not shifted:
                lost.append(old)
        # A fix may take a statement out, and put it in somewhere else.
        found = [new for path in {x.span.path for x in lost} for *_, new in self._found[path]]
        by_id = dict(zip(identities(self._after, found), found, strict=True))
        for old, name in zip(lost, identities(self._before, lost), strict=True):
            if name in by_id and id(by_id[name]) not in claimed:
                yield old, by_id[name]

    def at(self, old: Finding) -> list[Finding]:
        """Those at the place that the edits have shifted it to."""
        path = old.span.path
        starts, ends = map(self._shifts.get(path, Shift(())), _offsets(self._before, old))
        found = self._found[path]
        first, last = (
            bisect_left(found, offset, key=lambda entry: entry[0])
            for offset in (starts.start, starts.stop)
        )
        return [
            new
            for _, end, new in found[first:last]
            if end in ends and new.rule.code == old.rule.code
        ]


def _offsets(project: Project, finding: Finding) -> tuple[int, int]:
    return project.source(finding.span.path).offsets(finding.span)


class _ClaimedLines:
    """The lines that the fixes of one pass have claimed.

    Two repairs of one graph conflict even where their edits differ. So in each function that its
    story or its edits touch, a fix claims everything from the first such line to the last, and
    whole loops.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._outlines: dict[Path, dict[int, tuple[int, range]]] = {}
        self._claimed: set[tuple[Path, int, int]] = set()

    def claim(self, finding: Finding, fix: Fix) -> bool:
        touched: dict[tuple[Path, int], list[int]] = defaultdict(list)
        for path, line in self._lines(finding, fix):
            if path not in self._outlines:
                self._outlines[path] = _outline(self._project.source(path))
            function, extent = self._outlines[path].get(line, (0, range(line, line + 1)))
            touched[path, function] += extent[0], extent[-1]
        wanted = {
            (path, function, line)
            for (path, function), lines in touched.items()
            for line in range(min(lines), max(lines) + 1)
        }
        free = self._claimed.isdisjoint(wanted)
        if free:
            self._claimed |= wanted
        return free

    def _lines(self, finding: Finding, fix: Fix) -> Iterator[tuple[Path, int]]:
        for span in (finding.span, *(step.span for step in finding.trace)):
            yield span.path, span.line
        for edit in fix.edits:
            source = self._project.source(edit.path)
            first, last = source.position(edit.start)[0], source.position(edit.end)[0]
            yield from ((edit.path, line) for line in range(first, last + 1))


def _outline(source: Source) -> dict[int, tuple[int, range]]:
    """For each line in a function or a loop: the function's first line, and the outermost loop."""
    outline: dict[int, tuple[int, range]] = {}
    blocks: list[tuple[ast.AST, int]] = [(source.tree, 0)]
    while blocks:
        node, function = blocks.pop()
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            loop = _line_range(node)
            outline.update(dict.fromkeys(loop, (function, loop)))
            continue
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not function:
            function = node.lineno
            outline.update({line: (function, range(line, line + 1)) for line in _line_range(node)})
        children = ast.iter_child_nodes(node)
        blocks += ((child, function) for child in children if not isinstance(child, ast.expr))
    return outline


def _line_range(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
