"""Removes each `zero_grad()`, one at a time, and lists the needed ones that draw no new finding.

    python -m benchmarks.uncleared PROJECT... [--every N]

Each PROJECT is the folder of one repository or unpacked wheel. Mutants exist only in memory.
"""

from __future__ import annotations

import ast
import gc
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from zlib import crc32

from autofix_backward.engine.dump import programs_in
from autofix_backward.findings import Edit
from autofix_backward.project.collector import relaxed_collector
from autofix_backward.project.source import Source, SourceError
from autofix_backward.queries.order.timelines import Act, Action, Timeline, timelines
from autofix_backward.queries.places import FileLine, Location, line_of
from autofix_backward.syntax.backwards import is_other_framework
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.recursion import on_deep_stack
from autofix_backward.syntax.scanning import statements_in
from benchmarks.mutations import Subject, projects_parser


def removals(source: Source) -> Iterator[tuple[int, Edit]]:
    if "zero_grad(" not in source.text or is_other_framework(source.text):
        return
    for statement in statements_in(source.tree.body):
        if isinstance(statement, ast.Expr) and callee(statement.value) == "zero_grad":
            yield statement.lineno, Edit(source.path, *Location(source, statement).range, "pass")


def _is_idle(timeline: Timeline, clear: Action) -> bool:
    """The gradient is empty already, or is cleared again before anything uses it."""
    others = timeline._replace(actions=[x for x in timeline.actions if x.site is not clear.site])
    before = others.before(clear, Act.FILL, Act.CLEAR)
    after = others.after(clear, Act.CLEAR, Act.STEP, Act.READ)
    return any(each and each.act is Act.CLEAR for each in (before, after))


def _needs(timeline: Timeline) -> Iterator[tuple[FileLine, bool]]:
    """Where the run starts or ends, only a call that is made once for the whole run is judged."""
    for clear in timeline.all(Act.CLEAR):
        is_first = not timeline.before(clear, Act.FILL)
        if _is_idle(timeline, clear):
            yield line_of(clear.location), False
        elif not is_first and timeline.after(clear, Act.STEP, Act.READ):
            yield line_of(clear.location), True
        elif is_first and not clear.execution.passes() and not timeline.run.start[1]:
            yield line_of(clear.location), False


class Needs:
    """A call counts as needed unless the unchanged code runs it, and always in vain."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._seen_from = cache(self._judge)

    def _judge(self, entry: Path) -> set[tuple[FileLine, bool]]:
        def needs() -> set[tuple[FileLine, bool]]:
            runs = (run for each in programs_in(self._subject.project, entry) for run in each)
            return {x for run in runs for timeline in timelines(run) for x in _needs(timeline)}

        try:
            return on_deep_stack(needs)
        except SourceError:
            return set()

    def is_needed(self, path: Path, line: int) -> bool:
        seen = {
            is_needed
            for entry in self._subject.entries_through(path)
            for place, is_needed in self._seen_from(entry)
            if place == (path, line)
        }
        return seen != {False}


def outcomes(subject: Subject, every: int = 1) -> Iterator[tuple[str, str]]:
    needs = Needs(subject)
    for place, line, edit in subject.mutants(removals):
        if crc32(place.encode()) % every:
            continue
        if any(code.startswith("AB2") for code in subject.new_codes([edit])):
            yield place, "found"
        else:
            yield place, "missed" if needs.is_needed(edit.path, line) else "not needed"


def main() -> None:
    parser = projects_parser(__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="sample one call in N")
    options = parser.parse_args()
    tally = Counter[str]()
    with relaxed_collector():
        for folder in options.projects:
            for place, outcome in outcomes(Subject(folder), options.every):
                tally[outcome] += 1
                if outcome != "found":
                    print(f"{place}\t{outcome}", flush=True)
            gc.collect()  # A project's runs outlive the youngest generation.
    found, needed = tally["found"], tally["found"] + tally["missed"]
    print(f"{tally['not needed']} calls are not needed")
    print(f"{found} of {needed} removals draw a new finding ({found / max(needed, 1):.1%})")


if __name__ == "__main__":
    main()
