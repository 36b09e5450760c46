"""Runs each program that starts in a file, and has the rules look at those that are suspect."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from autofix_backward.engine.callers import Callers, Program, entry_of
from autofix_backward.engine.entries import Reach
from autofix_backward.engine.mentions import Defined
from autofix_backward.facts.executions import Syntax
from autofix_backward.findings import FileError, Finding, Kind, Report
from autofix_backward.interpreter.outline import Outline
from autofix_backward.interpreter.starts.blocks import Block
from autofix_backward.interpreter.starts.entry_points import MAIN, Start
from autofix_backward.libraries.alone import Alone
from autofix_backward.libraries.dispatch import DIFFERENTIATING, Torch
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.project.source import SourceError
from autofix_backward.queries.coverage import reached_in
from autofix_backward.queries.run import Explorer, Run
from autofix_backward.rules import dispatch

if TYPE_CHECKING:
    from autofix_backward.engine.files import ProjectFiles
    from autofix_backward.facts.observations import Crash
    from autofix_backward.project.workspace import Project
    from autofix_backward.rules.diagnosis import Diagnosis

_UNCLEARED = "missing-zero-grad"
_SHOWN_BY_A_BLOCK = ("reuse", "inplace")  # The others claim that something never happens.
# Imported files that are read ahead, to tell which branches lead to a backward.
_MOST_OUTLINED = 16


class Programs:
    def __init__(
        self,
        project: Project,
        files: ProjectFiles,
        path: Path,
        imported: Sequence[Path],
        crash: Crash | None = None,
        tries_weak: bool = False,
        alone: frozenset[str] = frozenset(),
        first_look: bool = True,
    ) -> None:
        self._first_look = first_look and not crash
        self._alone = alone  # The classes that are tried by themselves, for want of a program.
        self._project = project
        self._files = files
        self._path = path
        self._imported = {path: imported[:_MOST_OUTLINED]}
        self._crash = crash
        self._tries_weak = tries_weak  # A crash that nothing else explains backs weak assumptions.

    def _outlined(self, path: Path) -> Sequence[Path]:
        if path not in self._imported:
            self._imported[path] = self._reach.imported_backwards(path, self._path)
        return self._imported[path]

    def _key(self, path: Path, start: Start) -> Hashable:
        """All that a program's runs depend on, but for the sources."""
        return path, start, tuple(self._outlined(path)), self._tries_weak, self._crash, self._alone

    def _program(self, project: Project, path: Path, start: Start) -> Program:
        program = self._files.memo.find(project, Program, self._key(path, start))
        if program is None:
            program = Program(self._explorer(project, path).paths(start), self._diagnoses)
            if project is self._project:
                self._share(program)
        return program

    def _share(self, program: Program) -> None:
        key = self._key(entry_of(program.runs[0]), program.runs[0].start)
        self._files.memo.keep(self._project, key, program, [run.trace for run in program.runs])

    def _concerns_others(self, runs: Sequence[Run], found: Sequence[Diagnosis]) -> bool:
        """It trains or goes wrong in another file, whose callers another entry may ask for."""
        is_whole = all(run.trace.is_whole for run in runs)
        kept = runs if self._files.is_small and is_whole else ()
        trainers = (each.execution.source for run in kept for each in run.lifetimes.backwards)
        culprits = (each.where.source for each in found)
        return any(each.path != self._path for each in chain(trainers, culprits))

    def _explorer(self, project: Project, path: Path) -> Explorer:
        seen = self._crash.library_calls if self._crash else ()
        outline = Outline(DIFFERENTIATING.union(each.name for each in seen), REPORTING)
        for each in self._outlined(path):
            with suppress(SourceError):
                outline.learn(project.source(each))
        library = Alone(self._alone) if self._alone else Torch()
        if self._crash:
            from autofix_backward.libraries.crashed.library import Crashed

            library = Crashed(self._crash, self._tries_weak)
        return Explorer(
            project, project.source(path), library, outline, self._tries_weak, self._first_look
        )

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self._project)

    def _callers_in(self, project: Project) -> Callers:
        return Callers(project, self._files, self._program, self._diagnoses)

    def report(self, fixes: bool) -> Report:
        notes: dict[str, None] = {}
        cut_short: dict[str, None] = {}
        unparsed: set[Path] = set()
        ran: set[Path] = set()
        mistakes: list[list[Diagnosis]] = []
        callers = self._callers_in(self._project)
        suspect: list[Run] = []  # Those that no other entry is given.
        known = self._files.memo.find(self._project, Program, self._key(self._path, MAIN))
        explorer = self._explorer(self._project, self._path)
        for runs in explorer.programs(known.runs if known else ()):
            for run in runs:
                notes.update(dict.fromkeys(f"{self._path}: {each}" for each in _unread(run)))
                cut_short.update(dict.fromkeys(_cut_short(run)))
                unparsed.update(run.unparsed)
                ran.update(each.source.path for each in run.modules)
            if known and known.runs == runs:
                found = known.diagnoses
            else:
                runs, found = self._examined(explorer, runs)
            if runs[0].start == MAIN and not known and self._concerns_others(runs, found):
                self._share(callers.know(runs))
            elif found and not known:
                suspect += runs
            elif not known:
                _release(runs)
            if found:
                mistakes += self._mistakes(found, callers)
        for backward in (x for group in mistakes for x in group[0].backwards if not x.roots):
            explorer.coverage.explain(backward)
        for start in explorer.left_out:
            cut_short[f"the file's budget ran out before {_name(start)}"] = None
        findings = self._findings(mistakes, callers, fixes)
        for block, runs, calls in explorer.last_resorts():
            if found := self._examined(explorer, runs, block)[1]:
                findings += self._findings_in_block(found, block, calls, explorer, callers)
        _release(suspect)
        if self._crash and not findings and not self._tries_weak:
            imported = self._imported[self._path]
            again = Programs(self._project, self._files, self._path, imported, self._crash, True)
            return again.report(fixes)
        distinct = {(each.span, each.rule.code): each for each in reversed(findings)}
        ordered = tuple(distinct[key] for key in sorted(distinct))
        if self._alone:
            return Report(ordered, errors=tuple(self._parse_errors(unparsed)), is_of_modules=True)
        return Report(
            ordered,
            errors=tuple(self._parse_errors(unparsed)),
            backward_calls=frozenset(explorer.coverage.reached.values()),
            unreached=tuple(explorer.coverage.unreached()),
            cut_short=tuple(f"{self._path}: {each}" for each in cut_short),
            notes=tuple(notes),
            ran=frozenset(ran),
        )

    def _examined(
        self, explorer: Explorer, runs: list[Run], block: Block | None = None
    ) -> tuple[list[Run], list[Diagnosis]]:
        """Runs with summaries only show whether to look closer. Nothing reported rests on them."""
        found = self._diagnoses(runs)
        whole = explorer.in_full(runs, block) if found else runs
        _release(run for run in runs if not (run.trace.is_whole or run in whole))
        return whole, found if whole is runs else self._diagnoses(whole)

    def probe(self, fixes: bool) -> Report:
        """What goes wrong when a class is trained by itself, or a step gets other options."""
        from autofix_backward.engine import probes

        callers = self._callers_in(self._project)
        explorer = self._explorer(self._project, self._path)
        assert self._crash
        programs = probes.programs(
            self._project, self._path, explorer, self._crash, self._tries_weak
        )
        mistakes = [group for runs in programs for group in probes.mistakes(self._diagnoses(runs))]
        findings = self._findings(mistakes, callers, fixes)
        if not self._tries_weak:
            again = Programs(self._project, self._files, self._path, (), self._crash, True)
            findings += again.probe(fixes).findings
        return Report(tuple(findings))

    def _parse_errors(self, paths: Iterable[Path]) -> Iterator[FileError]:
        for path in sorted(paths):
            try:
                _ = self._project.source(path).tree
            except SourceError as error:
                yield FileError(path, error.message)

    def _findings_in_block(
        self,
        found: Sequence[Diagnosis],
        block: Block,
        calls: set[Syntax],
        explorer: Explorer,
        callers: Callers,
    ) -> list[Finding]:
        """A block shows a reuse, but neither that a graph is never needed nor how to repair it.

        A whole one also shows a missing clearing, if none is written in its surroundings.
        """
        from autofix_backward.engine import crashes
        from autofix_backward.rules.diagnosis import by_mistake

        is_uncleared = block.is_whole and self._is_never_cleared(found, explorer, callers)

        def are_about_calls(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
            return [
                each
                for each in diagnoses
                if each.rule.family in _SHOWN_BY_A_BLOCK
                or (is_uncleared and each.rule.name == _UNCLEARED)
                if any(x.site in calls for x in each.backwards)
            ]

        found = are_about_calls(found)
        if found and (start := found[0].run.start) != MAIN:
            real = self._real_callers(explorer.paths(start), calls, callers)
            found = are_about_calls(chain(*real)) if real else found
        mistakes = by_mistake(found)
        shown = crashes.explaining(mistakes, self._crash) if self._crash else mistakes
        return [self._finding(group[0]) for group in shown]

    def _is_never_cleared(
        self, found: Sequence[Diagnosis], explorer: Explorer, callers: Callers
    ) -> bool:
        """A block sees neither the methods, decorators nor callers that may clear for it."""
        from autofix_backward.queries.order.unseen import CLEARS

        uncleared = [each for each in found if each.rule.name == _UNCLEARED]
        if not uncleared:
            return False
        start = uncleared[0].run.start
        runs = [*uncleared[0].paths, *explorer.paths(start)]
        around = {module.source for run in runs for module in run.modules}
        if any(x.kind is Kind.CALLER for each in uncleared for x in each.basis):
            around |= callers.sources(Defined(self._path, *start))
        return not any(CLEARS.search(source.code) for source in around)

    def _diagnoses(self, runs: Sequence[Run]) -> list[Diagnosis]:
        found = dispatch.diagnoses(runs, self._tries_weak)
        if not found:
            return []
        from autofix_backward.engine import claims, crashes

        if self._alone:
            found = list(filter(None, map(claims.if_trained, found)))
        if self._tries_weak and self._crash and not self._crash.probes:
            found = list(map(crashes.as_guess, found))
        return list(filter(None, map(claims.under_handlers, found)))

    def _mistakes(self, found: Sequence[Diagnosis], callers: Callers) -> list[list[Diagnosis]]:
        """Those of one program, as far as the rest of the project bears them out."""
        from autofix_backward.engine import claims
        from autofix_backward.rules.diagnosis import by_mistake

        mistakes: dict[object, list[Diagnosis]] = {}
        for program in self._with_real_arguments(found, callers):
            held = filter(None, (claims.for_all_callers(each, callers) for each in program))
            for group in by_mistake(list(held)):
                key = group[0].where, group[0].rule.code
                mistakes[key] = min(mistakes.get(key, group), group, key=_doubt)
        return list(mistakes.values())

    def _with_real_arguments(
        self, found: Sequence[Diagnosis], callers: Callers
    ) -> list[Sequence[Diagnosis]]:
        """A function's real arguments count, not assumed ones, if the project calls it."""
        paths = found[0].paths
        if paths[0].start == MAIN:
            return [found]
        own = {each.site for each in paths[0].lifetimes.backwards}
        return self._real_callers(paths, own, callers) or [found]

    def _real_callers(
        self, paths: Sequence[Run], calls: set[Syntax], callers: Callers
    ) -> list[Sequence[Diagnosis]]:
        """The diagnoses of each other program that takes these paths' function to these calls."""
        real: list[Sequence[Diagnosis]] = []
        for program in callers.of(Defined(self._path, *paths[0].start), paths).programs:
            cls, name = program.runs[0].start
            only_inherits = (
                bool(cls) and name == paths[0].start[1]
            )  # Its arguments are assumed too.
            if calls <= reached_in(run.lifetimes for run in program.runs) and not only_inherits:
                real.append(list(filter(self._is_about_this_file, program.diagnoses)))
        return real

    def _is_about_this_file(self, diagnosis: Diagnosis) -> bool:
        story = (step.span.path for step in diagnosis.story)
        return self._path in (diagnosis.where.source.path, *story)

    def _findings(
        self, mistakes: Sequence[list[Diagnosis]], callers: Callers, fixes: bool
    ) -> list[Finding]:
        if not mistakes:
            return []
        from autofix_backward.engine import crashes, elsewhere, settled
        from autofix_backward.engine.replays import Runner
        from autofix_backward.engine.verification import Surroundings, Verifier

        explorer = lru_cache(maxsize=1)(self._explorer)
        after_edits = lru_cache(maxsize=2)(self._callers_in)

        def replay(project: Project, run: Run) -> Run:
            return explorer(project, entry_of(run)).run(run.start, run.replay)

        def paths(project: Project, runs: Sequence[Run]) -> list[Run]:
            return explorer(project, entry_of(runs[0])).paths(runs[0].start, runs)

        runner = Runner(replay, paths, self._diagnoses)
        surroundings = Surroundings(
            lru_cache(self._files.may_write),
            lambda changes, attempts: elsewhere.outcome(
                callers if changes.before is self._project else after_edits(changes.before),
                runner,
                changes,
                attempts,
            ),
        )
        shown = crashes.explaining(mistakes, self._crash) if self._crash else mistakes
        verifier = Verifier(self._project, runner, surroundings, mistakes)
        found = [self._finding(group[0]) for group in shown]
        # What an importer has by itself is never shown, and fixes take most of the time.
        is_own = not self._files.reasons_for(self._path)
        wanted = [n for n, x in enumerate(found) if fixes and (is_own or x.involves_named)]
        groups = [shown[n] for n in wanted]
        repairs = settled.fixes(self._project, self._files.memo, verifier, groups) if groups else []
        for n, own in zip(wanted, repairs, strict=True):
            found[n] = replace(found[n], fixes=own, advice=None) if own else found[n]
        return found

    def _finding(self, diagnosis: Diagnosis) -> Finding:
        from autofix_backward.engine.involvement import involves

        named = self._files.reasons_for(self._path)
        return replace(_finding(diagnosis), involves_named=involves(diagnosis, named))


def _release(runs: Iterable[Run]) -> None:
    for run in runs:
        run.trace.release()


def _doubt(group: Sequence[Diagnosis]) -> tuple[bool, int]:
    return not group[0].raises, len(group[0].basis)


def _name(start: Start) -> str:
    return "the top level" if start == MAIN else f"`{'.'.join(filter(None, start))}`"


def _cut_short(run: Run) -> Iterator[str]:
    if run.trace.gave_up:
        yield f"the analysis of {_name(run.start)} ran out of its budget"
    for function in run.trace.left_unread:
        yield f"`{function}` ran out of its budget, and is treated as code that cannot be read"


def _unread(run: Run) -> Iterator[str]:
    for node in run.lifetimes.reached_by:
        if node.callee and node.callee.is_model and node.callee.name:
            yield f"`{node.callee.name}` cannot be read, so state inside it is not seen"


def _finding(diagnosis: Diagnosis) -> Finding:
    return Finding(
        diagnosis.rule,
        diagnosis.where.span,
        diagnosis.message,
        diagnosis.label,
        tuple(diagnosis.story),
        (),
        diagnosis.advice,
        tuple({each.text: each for each in sorted(diagnosis.basis)}.values()),
        diagnosis.raises,
    )
