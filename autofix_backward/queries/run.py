"""The finished runs of a file's programs, which every query starts from."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.values import Value
from autofix_backward.interpreter.choices import Scenario
from autofix_backward.interpreter.machine import Library, Machine
from autofix_backward.interpreter.outline import Outline
from autofix_backward.interpreter.starts import blocks
from autofix_backward.interpreter.starts.blocks import Block
from autofix_backward.interpreter.starts.entry_points import MAIN, EntryPoints, Start, start_of
from autofix_backward.interpreter.starts.paths import combine, explore
from autofix_backward.libraries.summaries.calls import Summaries
from autofix_backward.project.source import Source
from autofix_backward.project.workspace import Project
from autofix_backward.queries.coverage import Coverage, reached_in
from autofix_backward.queries.history import History
from autofix_backward.queries.lifetimes import Lifetimes
from autofix_backward.syntax.backwards import backward_calls

if TYPE_CHECKING:
    from autofix_backward.queries.premises import Premises

_MOST_RUNS = 8
_COMBINED_BUDGETS = 3


class Run:
    """One path through one program."""

    def __init__(self, start: Start, m: Machine, result: Value | None, tries_weak: bool) -> None:
        self.start = start
        self.trace = m.trace
        self.choices = m.choices
        self.modules = [module for module in m.modules.values() if module]
        self.unparsed = [path for path, module in m.modules.items() if module is None]
        self.result = result  # What a function gives to a caller that is out of sight.
        self.lifetimes = Lifetimes(m.trace, tries_weak)

    @cached_property
    def history(self) -> History:
        return History(self.trace)

    @cached_property
    def premises(self) -> Premises:
        from autofix_backward.queries.premises import (
            Premises,  # A clean file needs none.
        )

        return Premises(self.lifetimes)

    def holds_for(self, project: Project) -> bool:
        """Whether the files that it ran are the same there."""
        return all(project.source(each.source.path) is each.source for each in self.modules)

    @property
    def replay(self) -> Scenario:
        """The same path, for a repaired program."""
        return Scenario(self.choices.scenario.outcomes, self.choices.passes)


class Explorer:
    def __init__(
        self,
        project: Project,
        source: Source,
        library: Library,
        outline: Outline,
        tries_weak: bool = False,
        summarises: bool = False,
    ) -> None:
        self._summarises = summarises  # In `programs` and `last_resorts`.
        self._entry_points = EntryPoints(project, source, library, outline)
        self._outline = outline
        self._source = source
        self._tries_weak = tries_weak
        self.left_out: list[Start] = []  # Callers that the file's budget had no room for.

    @cached_property
    def coverage(self) -> Coverage:
        """Of `programs` and `last_resorts`, as far as they have come."""
        return Coverage(self._source)

    def programs(self, known: Sequence[Run] = ()) -> Iterator[list[Run]]:
        """The module as a script, then whatever may differentiate and has not run yet."""
        for module in (module for run in known for module in run.modules):
            self._outline.learn(module.source)
        runs = self._covering(self._first_look(MAIN, known))
        entered = set().union(*(run.trace.entered for run in runs))
        yield runs
        left = self._entry_points.budget_for_others
        for start, functions in self._entry_points.others():
            if not entered.isdisjoint(functions):
                continue
            if left > 0 or not start[1] or start in map(start_of, self.coverage.missing):
                runs = self._covering(self._first_look(start))
                left -= sum(run.trace.cost for run in runs)
                entered.update(*(run.trace.entered for run in runs))
                yield runs
            else:
                self.left_out.append(start)

    def combined(self, start: Start, text: str) -> list[Run]:
        """A mistake often takes several options to turn on. Those in the text come first."""
        budget = self._entry_points.budget(start) * (1 if start == MAIN else _COMBINED_BUDGETS)
        return combine(partial(self.run, start), text, budget)

    def under_options(self) -> Iterator[list[Run]]:
        """Each function that differentiates, apart from its callers in other files."""
        source, entered = self._source, set[object]()
        for start, functions in self._entry_points.others():
            if start[1] and entered.isdisjoint(functions):
                yield (runs := self.combined(start, source.code))
                entered.update(*(run.trace.entered for run in runs))
        if any(start_of(call) == MAIN for call in backward_calls(source)):
            yield self.combined(MAIN, source.code)

    def last_resorts(self) -> Iterator[tuple[Block, list[Run], set[Syntax]]]:
        """Blocks around the calls that `programs` has missed, each with those that it reaches."""
        pending: set[Syntax] = {call.syntax for call in self.coverage.missing}
        tried: set[tuple[ast.stmt, int, bool]] = set()
        for call in self.coverage.missing:
            for block in blocks.around(call):
                key = block.statements[0], len(block.statements), block.given is None
                if call.syntax not in pending or key in tried:
                    continue
                tried.add(key)
                runs = self._first_look(start_of(call), block=block)
                reached = pending & reached_in(run.lifetimes for run in runs)
                pending -= reached
                if block.is_whole:
                    self._covering(runs)
                if reached:
                    yield block, runs, reached

    def _covering(self, runs: list[Run]) -> list[Run]:
        for run in runs:
            self.coverage.add(run.lifetimes)
        return runs

    def _first_look(
        self, start: Start, known: Sequence[Run] = (), block: Block | None = None
    ) -> list[Run]:
        return self.paths(start, known, block, self._summarises)

    def in_full(self, runs: list[Run], block: Block | None) -> list[Run]:
        """The same program, with every call run."""
        whole = [run for run in runs if run.trace.is_whole]
        return runs if whole == runs else self.paths(runs[0].start, whole, block)

    def paths(
        self,
        start: Start,
        known: Sequence[Run] = (),
        block: Block | None = None,
        summarises: bool = False,
    ) -> list[Run]:
        """`known` are runs that have been made already, and hold for the files as they are."""
        most = _MOST_RUNS if start == MAIN and not block else _MOST_RUNS // 2
        make = partial(self.run, start, block=block, summarises=summarises)
        return explore(make, known, most, self._entry_points.budget(start, block))

    def run(
        self, start: Start, scenario: Scenario, block: Block | None = None, summarises: bool = False
    ) -> Run:
        m, result = self._entry_points.run(
            start, scenario, block, Summaries() if summarises else None
        )
        run = Run(start, m, result, self._tries_weak)
        vars(m).clear()  # Counters and generators refer back to it.
        return run
