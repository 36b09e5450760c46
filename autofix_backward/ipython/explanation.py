"""From a cell's crash to its findings, with the engine that checks files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autofix_backward.engine.check import Checker, Result
from autofix_backward.facts.observations import OF_A_REUSE, Crash
from autofix_backward.findings import FileError, Finding, Fix, Step
from autofix_backward.ipython.history import CellRun, Failure
from autofix_backward.ipython.live import LiveObjects
from autofix_backward.ipython.program import CellProgram
from autofix_backward.ipython.reruns import Reruns
from autofix_backward.project.discovery import Files
from autofix_backward.project.settings import Settings
from autofix_backward.project.workspace import Project
from autofix_backward.runtime import advice, tracebacks

_MOST_HOLDERS = 8
_SEEN_LATE = "check that the live objects, which it rests on, were built as the crash left them"
_OUTDATED = "the kernel runs an older version than the one that was analysed: restart the kernel"


@dataclass(frozen=True)
class Offer:
    """A fix, as the cells and the files that it changes."""

    finding: Finding
    fix: Fix
    after: Project
    cells: Mapping[CellRun, str]
    files: Sequence[Path]
    to_run: Sequence[CellRun]


@dataclass(frozen=True)
class Explanation:
    program: CellProgram
    findings: Sequence[Finding] = ()
    offers: Sequence[Offer] = ()
    cause: str | None = None  # Where no finding tells it.
    steps: Sequence[Step] = ()
    advice: str | None = None
    errors: Sequence[FileError] = ()


def explain(failure: Failure, runs: Sequence[CellRun], variables: dict[str, Any]) -> Explanation:
    """First as if the crashed cell had run once: a mistake that is still there is in the code."""
    runs = [run for run in runs if run.number <= failure.number]
    whole = CellProgram(runs)
    own = {run for run in whole.history[:-1] if whole.latest(run) is whole.crashed}
    once = CellProgram([run for run in runs if run not in own]) if own else whole
    live = LiveObjects(once, variables, failure.frames)
    holders = live.holders()
    reruns = Reruns(whole, holders)
    outdated = [FileError(path, _OUTDATED) for path in live.outdated()]

    crash, remedy = _crash(failure, once, live)
    result = _settled(once, crash)
    if not result.findings and reruns.previous:
        again, _ = _crash(failure, whole, LiveObjects(whole, variables, failure.frames))
        if explanation := _of_a_rerun(whole, again, reruns):
            return replace(explanation, errors=outdated)
    if not result.findings:
        guesser = Checker(Settings(once.project.root), crash=crash, jobs=1)
        loaded = Files((once.path, *live.modules().values()))
        result = guesser.guess(once.project, replace(result, files=loaded))
    if result.findings:
        offers = list(_offers(once, result.findings, reruns))
        return Explanation(once, result.findings, offers, errors=outdated)
    held = [name for each in sorted(reruns.stale) for name in holders[each]][:_MOST_HOLDERS]
    cause = "The cause cannot be told from the cells that ran."
    if held and crash.error in OF_A_REUSE:
        cause += f" Of what this cell uses, these hold a graph now: `{'`, `'.join(held)}`."
    return Explanation(once, cause=cause, advice=remedy, errors=[*outdated, *result.errors])


def _of_a_rerun(program: CellProgram, crash: Crash, reruns: Reruns) -> Explanation | None:
    """The engine takes each run for another cell, so its places hold, but not its repairs."""
    finding = next(iter(_check(program, crash).findings), None)
    previous = reruns.previous
    went_through = previous and previous.text == program.crashed.text and not previous.has_failed
    if not (finding or (crash.error == "freed" and went_through and reruns.stale)):
        return None
    cause, remedy = reruns.mistake(is_reuse=crash.error in OF_A_REUSE)
    steps = finding.trace if finding else ()
    if finding and finding.rule.name == "double-backward":  # Its words are for a framework's call.
        first, *_, last = sorted([finding.span, *(step.span for step in steps)])
        steps = Step(first, "frees the graph"), Step(last, "reaches it again")
    return Explanation(program, cause=cause, steps=steps, advice=remedy)


def _crash(failure: Failure, program: CellProgram, live: LiveObjects) -> tuple[Crash, str]:
    files = list(live.modules().values())
    reading = tracebacks.read(failure.log, program.project, files, program.locate)
    assert reading is not None  # A failure is made only of a log with a known error.
    crash = replace(reading.crash, observed=live.observations())
    return crash, reading.advice.replace(f" {advice.WATCH}", "")


def _settled(program: CellProgram, crash: Crash) -> Result:
    """The live objects settle what reading leaves open. They are no witness against it."""
    read = _check(program, replace(crash, observed=None))
    if read.findings and not any(finding.assumes for finding in read.findings):
        return read
    seen = _check(program, crash)
    known = {fix.edits for finding in read.findings for fix in finding.fixes}

    def doubted(fix: Fix) -> Fix:
        is_sure = fix.edits in known or not fix.safe
        return fix if is_sure else replace(fix, unsafe_because=_SEEN_LATE)

    findings = tuple(replace(x, fixes=tuple(map(doubted, x.fixes))) for x in seen.findings)
    return replace(seen, findings=findings) if findings else read


def _check(program: CellProgram, crash: Crash) -> Result:
    # One job, as a kernel with threads and a GPU must not be forked.
    checker = Checker(Settings(program.project.root), crash=crash, jobs=1)
    return checker.check(program.project, Files((program.path,)))


def _offers(program: CellProgram, findings: Sequence[Finding], reruns: Reruns) -> Iterator[Offer]:
    for finding in findings:
        for fix in finding.fixes:
            after = program.project.with_edits(fix.edits)
            cells = program.edited(after)
            files = [path for path in fix.paths if path != program.path]
            yield Offer(finding, fix, after, cells, files, reruns.after(cells))
