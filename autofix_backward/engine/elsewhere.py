"""Holds a repair against the other programs that run the code which it edits."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from autofix_backward.engine import locality, replays
from autofix_backward.engine.callers import Callers, Program, defined_at, entry_of
from autofix_backward.engine.mentions import Defined
from autofix_backward.engine.replays import Attempt, Outcome, Runner, all_proved
from autofix_backward.queries.derivatives import other_uses, uses_in_losses
from autofix_backward.queries.run import Run
from autofix_backward.repairs.cuts import cut_types
from autofix_backward.repairs.edits import Changes
from autofix_backward.repairs.repair import Obligation, Plans
from autofix_backward.rules.diagnosis import Diagnosis
from autofix_backward.syntax.scanning import Definition, definitions, text_between
from autofix_codemods.plans import Cut, CutVariable, Keyword, Plan

_MOST_CANDIDATES = 60
# Statements of other programs, for a fix that is unsafe whatever they show. A safe one faces all.
_MOST_REPLAYED_IN_VAIN = 10_000


def outcome(
    callers: Callers, runner: Runner, changes: Changes, attempts: Sequence[Attempt]
) -> Outcome | None:
    """None if the edits break another program."""
    owed: list[Obligation] = []
    left: list[Diagnosis] = []
    plans = _depending_on_callers(attempts)
    programs: dict[Program, str] = {}
    for defined, function in dict.fromkeys(_edited(changes)):
        users = callers.of(defined, attempts[0].diagnosis.paths)
        name = ".".join(filter(None, defined[1:]))
        programs.update(dict.fromkeys(users.programs, name))
        for place in users.unfollowed[:1] if plans else ():
            edited = function and _after(changes, defined.path, function)
            is_local = bool(function and edited and locality.is_local(plans, function, edited))
            owed.append(Obligation(is_local, f"this also suits the use of `{name}` at {place}"))
    verified = {each.diagnosis.paths[0] for each in attempts}
    is_unsafe = not all_proved(owed) or all(map(_is_unsafe, attempts))
    budget = _MOST_REPLAYED_IN_VAIN if is_unsafe else math.inf
    for program, name in programs.items():
        if program.runs[0] not in verified:
            user = f"the use of `{name}` by {callers.name(entry_of(program.runs[0]))}"
            budget -= program.size
            if budget < 0:
                owed.append(Obligation(False, f"this also suits {user}"))
                continue
            found = _for_program(program, user, runner, changes, attempts)
            if found is None:
                return None
            owed += found.owed
            left += found.left
    return Outcome(owed, left)


def _depending_on_callers(attempts: Sequence[Attempt]) -> Plans:
    return [plan for _, each in attempts if not each.suits_any_caller for plan in each.plans]


def _is_unsafe(attempt: Attempt) -> bool:
    owed = (*attempt.obligations, *attempt.diagnosis.obligations)
    return bool(attempt.diagnosis.basis) or not all_proved(owed)


def _edited(changes: Changes) -> Iterator[tuple[Defined, Definition | None]]:
    """The functions that the edits are in; at the top level, the variables that they are about."""
    for edit in changes.edits:
        source = changes.before.source(edit.path)
        first, last = (source.position(offset)[0] for offset in (edit.start, edit.end))
        if not edit.start == edit.end == source.offset(first, 1):
            lines = range(first, last + 1)
        else:  # New lines belong to the statement above if they are indented.
            above = (n for n in range(first - 1, 0, -1) if _has_code(source.lines[n - 1]))
            line = next(above, first) if edit.text.lstrip("\r\n")[:1].isspace() else 0
            lines = range(line, line + 1)
        found = list(filter(None, (defined_at(source, line) for line in lines)))
        yield from found
        for statement in () if found else source.tree.body:
            if statement.lineno < lines.stop and lines.start <= (statement.end_lineno or 0):
                targets = statement.targets if isinstance(statement, ast.Assign) else ()
                names = (each.id for each in targets if isinstance(each, ast.Name))
                yield from ((Defined(source.path, "", name), None) for name in names)


def _after(changes: Changes, path: Path, function: Definition) -> Definition | None:
    """Found by its line, as several may have its name."""
    found = (each for each, _ in definitions(changes.after.source(path).tree.body))
    return next(
        (x for x in found if changes.original((path, x.lineno))[1] == function.lineno), None
    )


def _has_code(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _for_program(
    program: Program, user: str, runner: Runner, changes: Changes, attempts: Sequence[Attempt]
) -> Outcome | None:
    twins = [_twin(program, attempt) for attempt in attempts]
    shared = list(filter(None, twins))
    runs = replays.replayed(runner, changes, program.runs, shared)
    if runs is None:
        return None
    known = {mark for each in program.diagnoses for mark in replays.marks(each)}
    left = runner.diagnoses(runner.paths(changes.after, runs))
    new = [each for each in left if not replays.marks(each, changes.original) <= known]
    if new and not shared:
        return None
    # The same mistake is one finding, whichever program shows it.
    places = {replays.place(each.diagnosis) for each in (*attempts, *shared)}
    left = new + [each for each in left if replays.place(each, changes.original) in places]
    owed = [each for twin in shared for each in (*twin.obligations, *twin.diagnosis.obligations)]
    others = [each for each, twin in zip(attempts, twins, strict=True) if not twin]
    plans = _depending_on_callers(others)
    owed += _derivatives_stay_constants(program.runs, runs, user) if others else []
    pairs = zip(program.runs, runs, strict=True)
    if plans and any(_differ(old, new, changes) for old, new in pairs):
        keeps_values = all(_keeps_values(plan) for _, plan in plans)
        owed += cut_types.obligations(program.runs, plans)
        owed.append(Obligation(keeps_values, f"this also suits {user}"))
    return Outcome(owed, left)


def _keeps_values(plan: Plan) -> bool:
    """It can change a gradient or a type, and no more."""
    return (
        plan.name != "inplace" if isinstance(plan, Keyword) else isinstance(plan, Cut | CutVariable)
    )


def _derivatives_stay_constants(
    before: Sequence[Run], after: Sequence[Run], user: str
) -> Iterator[Obligation]:
    """A derivative that gains a graph enters no loss there, and goes only where one is accepted."""
    for old, new in zip(before, after, strict=True):
        pairs = zip(old.lifetimes.backwards, new.lifetimes.backwards, strict=False)
        for site in {was.site for was, now in pairs if now.creates_graph and not was.creates_graph}:
            is_idle = not (uses_in_losses(old, site) or any(other_uses(old, site)))
            yield Obligation(is_idle, f"a derivative that requires grad also suits {user}")


def _twin(program: Program, attempt: Attempt) -> Attempt | None:
    """The same edit, where it is also what that program's own mistake calls for."""
    ours = attempt.diagnosis
    sites = {each.site for each in ours.backwards}
    for theirs in sorted(program.diagnoses, key=lambda each: each.where != ours.where):
        is_near = theirs.where == ours.where or any(b.site in sites for b in theirs.backwards)
        for rank, candidates in enumerate(theirs.meanings() if is_near else ()):
            for repair in islice(candidates, _MOST_CANDIDATES):
                if repair.plans == attempt.repair.plans:
                    claim = f"{entry_of(theirs.run).name} means this too"
                    return Attempt(theirs, repair.owing(Obligation(not rank, claim)))
    return None


def _differ(old: Run, new: Run, changes: Changes) -> bool:
    """It runs other statements, or the same ones in another grad mode."""
    before, after = (sum(not x.grad_enabled for x in run.trace.computations) for run in (old, new))
    return before != after or _statements(old, changes) != _statements(new, changes)


def _statements(run: Run, changes: Changes) -> list[str]:
    """What it ran of the edited files."""
    paths = {edit.path for edit in changes.edits}
    return [
        text_between(execution.source, execution.syntax, execution.syntax)
        for execution in run.trace.executions
        if not hasattr(execution.syntax, "body") and execution.source.path in paths
    ]
