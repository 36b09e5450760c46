"""Turns a diagnosis's candidate repairs into fixes, by analysing each repaired program again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise, tee
from pathlib import Path
from typing import NamedTuple

from autofix_backward.engine.replays import (
    NEEDLESS_FLAG,
    Attempt,
    Outcome,
    Runner,
    all_proved,
    is_within_a_gap,
    known_crashes,
    marks,
    replayed,
)
from autofix_backward.findings import Edit, Fix
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.queries.mistakes.retention import FLAG, has_flag
from autofix_backward.queries.run import Run
from autofix_backward.repairs.backwards.flags import without_retain
from autofix_backward.repairs.edits import Changes, compose, edits_for
from autofix_backward.repairs.obligations import make_fix
from autofix_backward.repairs.repair import Obligation, Plans, Repair
from autofix_backward.rules.diagnosis import Diagnosis
from autofix_codemods.plans import Declined, Keyword, Repeat

_MOST_ANALYSES = 60  # For one meaning of one finding.
_MOST_FOLLOW_UPS = 4
_MANY = 8  # From this many findings on, their first proved candidates are tried in one analysis.
_LEAK = "graph-leak"
_ORDER = "order"
_CARRYING = ("accumulated-loss", "carried-state", "fed-back-output")
_OTHER_MEANING = "you mean this: the code gives more evidence for the first fix"
_SECOND_CHOICE = "you mean this: the repair that the code gives evidence for cannot be written"


class Surroundings(NamedTuple):
    """What a fix must respect in the rest of the project."""

    may_write: Callable[[Path], bool]
    outcome: Callable[[Changes, Sequence[Attempt]], Outcome | None]  # None if it breaks a caller.


class _Trial(NamedTuple):
    project: Project
    edits: Sequence[Edit] = ()  # From the project that the finding was made in.
    left: Sequence[Diagnosis] = ()  # What belongs to this mistake and is still there, or has come.
    steps: Sequence[Attempt] = ()
    owed: Sequence[Obligation] = ()  # By the steps.

    @property
    def is_proved(self) -> bool:
        """But for the first diagnosis, which is the same for every candidate."""
        later = [step.diagnosis for step in self.steps[1:]]
        return all_proved(self.owed) and all(
            not each.basis and all_proved(each.obligations) for each in later
        )


class _Meaning:
    def __init__(self, group: Sequence[Diagnosis], candidates: Iterable[Repair]) -> None:
        self.group = group  # The diagnoses of one mistake. The first stands for all.
        self.candidates: Iterator[Repair] = iter(candidates)
        self.found: _Trial | None = None


class Verifier:
    def __init__(
        self,
        project: Project,
        runner: Runner,
        surroundings: Surroundings,
        groups: Sequence[Sequence[Diagnosis]],
    ) -> None:
        self._project = project
        self._runner = runner
        self._surroundings = surroundings
        self._may_write = surroundings.may_write
        self._known = {mark for group in groups for each in group for mark in marks(each)}
        self._own: set[object] = set()
        self._budget = 0

    def fixes(self, groups: Sequence[Sequence[Diagnosis]]) -> list[tuple[Fix, ...]]:
        meanings = [[_Meaning(group, each) for each in group[0].meanings()] for group in groups]
        # These come in rows, and one's fix leaves the others be.
        for name in (NEEDLESS_FLAG, _LEAK):
            row = [each[0] for each in meanings if each and each[0].group[0].rule.name == name]
            if len(row) > 1:
                self._settle_together(row)
        for rank in range(2):
            left = [each[rank] for each in meanings if each[rank:] and not each[rank].found]
            if len(left) >= _MANY:
                self._settle_together(left)
        for meaning in chain.from_iterable(meanings):
            if meaning.found is None:
                self._settle(meaning)
        return [_as_fixes(self._project, each) for each in meanings]

    def _settle_together(self, meanings: Sequence[_Meaning]) -> None:
        """One analysis for each candidate would take time in the square of the file's length."""
        batch: list[tuple[_Meaning, _Trial]] = []
        for meaning in meanings:
            meaning.candidates, ahead = tee(meaning.candidates)
            steps = (Attempt(meaning.group[0], repair) for repair in ahead)
            if step := next((each for each in steps if all_proved(each.obligations)), None):
                try:
                    edits = edits_for(step.repair.plans + _flag_removals(step.diagnosis))
                except Declined:
                    continue
                alone = _Trial(self._project, edits, (), [step], step.obligations)
                batch += [(meaning, alone)] if edits else []
        pending = [batch]
        while pending:
            batch = pending.pop()
            self._own = {mark for each, _ in batch for d in each.group for mark in marks(d)}
            edits = sorted(edit for _, own in batch for edit in own.edits)
            trial = self._trial(_Trial(self._project), [own.steps[0] for _, own in batch], edits)
            if trial and trial.is_proved:
                for meaning, own in batch:
                    meaning.found = own
            elif len(batch) >= _MANY:
                pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]

    def _settle(self, meaning: _Meaning) -> None:
        self._own = {mark for each in meaning.group for mark in marks(each)}
        start, diagnosis = _Trial(self._project), meaning.group[0]
        candidates, again = tee(meaning.candidates)
        self._budget = _MOST_ANALYSES
        meaning.found = self._best(start, diagnosis, candidates, _MOST_FOLLOW_UPS)
        ran = (module.source.path for module in diagnosis.run.modules)
        if meaning.found is None and not all(map(self._may_write, ran)):
            # The checker turns such a fix into advice.
            self._budget, self._may_write = _MOST_ANALYSES, lambda path: True
            meaning.found = self._best(start, diagnosis, again, _MOST_FOLLOW_UPS)
            self._may_write = self._surroundings.may_write

    def _best(
        self, start: _Trial, diagnosis: Diagnosis, candidates: Iterable[Repair], depth: int
    ) -> _Trial | None:
        """The first candidate that is proved and settles it; or else the first that settles it."""
        best: _Trial | None = None
        unfinished: list[_Trial] = []
        tried: list[Plans] = []
        # A loss that gets its own pass still shares what lies below that.
        again = diagnosis.rule if diagnosis.rule.name == "shared-forward" else None
        for repair in candidates:
            if not repair.plans or repair.plans in tried:
                continue
            step = Attempt(diagnosis, repair)
            owed = step.obligations
            if best and not all_proved(owed):
                continue
            tried.append(repair.plans)
            trial = self._try(start, step)
            if trial is None:
                continue
            trial = trial._replace(owed=[*owed, *trial.owed])
            if _adds_flag(repair) and any(_repeats(each.repair) for each in start.steps):
                continue  # A forward that has to be kept was not put where it is needed.
            moves_code = not all(isinstance(plan, Keyword) for _, plan in repair.plans)
            now_carries = any(each.rule.name in _CARRYING for each in trial.left)
            if moves_code and now_carries and diagnosis.rule.name not in _CARRYING:
                continue  # It has put the forward where its result comes a step late.
            if not all(each.rule.only_wastes_memory or each.rule == again for each in trial.left):
                unfinished.append(trial)
            elif finished := self._finish(trial, depth):
                is_best = finished.is_proved or (diagnosis.basis and all_proved(owed))
                if is_best or not start.is_proved:
                    return finished
                best = best or finished
        for trial in unfinished[:3]:
            if (not best or trial.is_proved) and (finished := self._finish(trial, depth)):
                if finished.is_proved:
                    return finished
                best = best or finished
        return best

    def _finish(self, trial: _Trial, depth: int) -> _Trial | None:
        if not trial.left:
            return trial
        if depth and (finished := self._cut_together(trial)):
            return finished
        diagnosis = min(trial.left, key=lambda each: bool(each.basis))
        candidates = next(iter(diagnosis.meanings()), ()) if depth else ()
        return self._best(trial, diagnosis, candidates, depth - 1)

    def _cut_together(self, trial: _Trial) -> _Trial | None:
        """Any number of calls may feed one total, and each needs its own cut."""
        feeders = {each.where: each for each in reversed(trial.left)}.values()
        if len(feeders) < 2 or any(each.rule.name != _LEAK for each in feeders):
            return None
        firsts = ((each, next(chain.from_iterable(each.meanings()), None)) for each in feeders)
        steps = [Attempt(each, repair) for each, repair in firsts if repair]
        self._budget -= 1
        try:
            plans = [plan for step in steps for plan in step.repair.plans]
            edits = edits_for(list(dict.fromkeys(plans))) if self._budget >= 0 else []
        except Declined:
            return None
        found = self._trial(trial, steps, edits)
        if found is None:
            return None
        return found._replace(owed=[*(x for step in steps for x in step.obligations), *found.owed])

    def _try(self, start: _Trial, step: Attempt) -> _Trial | None:
        """With each `retain_graph=True` that hid the mistake removed, if it can be."""
        own, removals = step.repair.plans, _flag_removals(step.diagnosis)
        for plans in [own + removals, own][0 if removals else 1 :]:
            self._budget -= 1
            try:
                edits = edits_for(plans) if self._budget >= 0 else []
            except Declined:
                continue
            if trial := self._trial(start, [step], edits, must_settle=plans is not own):
                return trial
        return None

    def _trial(
        self, start: _Trial, steps: Sequence[Attempt], edits: list[Edit], must_settle: bool = True
    ) -> _Trial | None:
        """None if the edits break a path, or leave one of these diagnoses just as it was.

        With `must_settle`, also if they leave anything else.
        """
        if not all(map(self._may_write, {edit.path for edit in edits})):
            return None
        if not edits or any(a.path == b.path and a.end > b.start for a, b in pairwise(edits)):
            return None
        total = compose(start.edits, edits, self._project)
        try:
            project = start.project.with_edits(edits)
            changes = Changes(start.project, project, edits)
            left = self._left(steps, changes, Changes(self._project, project, total), must_settle)
        except SourceError:
            return None
        if left is None or (elsewhere := self._surroundings.outcome(changes, steps)) is None:
            return None
        left += [each for each in elsewhere.left if self._is_due(each, steps[0].diagnosis, changes)]
        if must_settle and left:
            return None
        return _Trial(project, total, left, [*start.steps, *steps], [*start.owed, *elsewhere.owed])

    def _left(
        self, steps: Sequence[Attempt], changes: Changes, overall: Changes, must_settle: bool
    ) -> list[Diagnosis] | None:
        """What the steps' own programs still show. None if that rejects the trial."""
        runner = self._runner
        untouched = {(each.message, marks(each)) for each, _ in steps}

        def judged(found: Iterable[Diagnosis]) -> list[Diagnosis] | None:
            ours = [each for each in found if self._is_ours(marks(each, overall.original))]
            if any((each.message, marks(each, changes.original)) in untouched for each in ours):
                return None
            due = [each for each in ours if self._is_due(each, steps[0].diagnosis, changes)]
            return None if must_settle and due else due

        by_program: dict[Run, list[Attempt]] = {}
        for step in steps:
            by_program.setdefault(step.diagnosis.paths[0], []).append(step)
        remaining: list[Diagnosis] = []
        for own in by_program.values():
            # The path that showed the mistake is the likeliest to reject a repair.
            witness, *others = dict.fromkeys([own[0].diagnosis.run, *own[0].diagnosis.paths])
            first = replayed(runner, changes, [witness], own)
            if first is None or (others and judged(known_crashes(runner, *first)) is None):
                return None
            rest = replayed(runner, changes, others, own)
            if rest is None:
                return None
            remaining += runner.diagnoses(runner.paths(changes.after, first + rest))
        return judged(remaining)

    def _is_ours(self, found: frozenset[object]) -> bool:
        """Those of the mistake that is being repaired, or of a new one."""
        return not (found.isdisjoint(self._own) and found <= self._known)

    def _is_due(self, found: Diagnosis, repaired: Diagnosis, changes: Changes) -> bool:
        """Whether the same fix has to repair it."""
        if found.rule.name == NEEDLESS_FLAG:
            # Waste in a file that no fix may write is not reported, and stays.
            is_writable = self._may_write(found.where.source.path)
            return is_writable and not _is_unrelated_flag(found, repaired, changes)
        # A crash is repaired by itself. The order of the update is then a finding of its own.
        return found.rule.family != _ORDER or repaired.rule.family == _ORDER


def _is_unrelated_flag(found: Diagnosis, repaired: Diagnosis, changes: Changes) -> bool:
    """The cut of a leak says nothing of a backward that has no part in its story."""
    if repaired.rule.name != _LEAK:
        return False
    told = {(each.span.path, each.span.line) for each in repaired.story}
    return all(changes.original(line) not in told for line, _ in found.marks)


def _repeats(repair: Repair) -> bool:
    return any(isinstance(plan, Repeat) for _, plan in repair.plans)


def _adds_flag(repair: Repair) -> bool:
    keywords = (plan for _, plan in repair.plans if isinstance(plan, Keyword))
    return any(each.name == FLAG and each.value for each in keywords)


def _flag_removals(diagnosis: Diagnosis) -> Plans:
    if diagnosis.rule.family == _ORDER:
        return []
    flagged = {each.site: each for each in diagnosis.backwards if has_flag(each)}
    free = (each for each in flagged.values() if not is_within_a_gap(diagnosis.paths, each.site))
    return [plan for each in free for plan in without_retain(each)]


def _as_fixes(project: Project, meanings: Sequence[_Meaning]) -> tuple[Fix, ...]:
    fixes: dict[tuple[Edit, ...], Fix] = {}
    for rank, meaning in enumerate(meanings):
        if trial := meaning.found:
            settled = [*_standing_for(meaning.group), *(s.diagnosis for s in trial.steps[1:])]
            owed = [each for diagnosis in settled for each in diagnosis.obligations]
            owed += [*trial.owed, Obligation(not rank, _OTHER_MEANING if fixes else _SECOND_CHOICE)]
            assumes = {each for diagnosis in settled for each in diagnosis.basis}
            effect = trial.steps[0].repair.meaning
            fix = make_fix(_title(project, trial), effect, trial.edits, assumes, owed)
            fixes.setdefault(fix.edits, fix)
    return tuple(fixes.values())


def _standing_for(group: Sequence[Diagnosis]) -> list[Diagnosis]:
    """The first, and those that it does not speak for: other graphs, or paths that do not fail."""
    chosen = [group[0]]
    for each in group[1:]:
        is_new = not each.marks <= {mark for other in chosen for mark in other.marks}
        changes_numbers = not any(
            all_proved(other.obligations) for other in group if other.run is each.run
        )
        if changes_numbers or (is_new and each.basis):
            chosen.append(each)
        elif is_new:  # What it would change comes to nothing, as its run fails anyway.
            chosen.append(each._replace(obligations=()))
    return chosen


def _title(project: Project, trial: _Trial) -> str:
    titles = list(dict.fromkeys(step.repair.title for step in trial.steps))
    if not any(FLAG in each for each in titles) and _drops_flag(project, trial.edits):
        titles.append("drop `retain_graph=True`")
    return ", and ".join(filter(None, [", ".join(titles[:-1]), titles[-1]]))


def _drops_flag(project: Project, edits: Sequence[Edit]) -> bool:
    """One that is only moved to another line is still there."""
    old = "\n".join(project.source(edit.path).text[edit.start : edit.end] for edit in edits)
    return old.count(FLAG) > sum(edit.text.count(FLAG) for edit in edits)
