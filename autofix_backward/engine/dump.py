"""For contributors: `python -m autofix_backward.engine.dump FILE` prints the facts of each run."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from autofix_backward.facts.dump import dump
from autofix_backward.interpreter.outline import Outline
from autofix_backward.libraries.dispatch import DIFFERENTIATING, Torch
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.queries.run import Explorer, Run
from autofix_backward.syntax.recursion import on_deep_stack


def programs_in(project: Project, path: Path) -> Iterator[list[Run]]:
    outline = Outline(DIFFERENTIATING, REPORTING)
    return Explorer(project, project.source(path), Torch(), outline).programs()


def dump_file(path: Path) -> Iterator[str]:
    for runs in programs_in(Project(path.parent), path):
        for number, run in enumerate(runs, 1):
            yield f"{'.'.join(filter(None, run.start)) or 'top level'}, path {number}"
            for (_, line), outcome in run.choices.scenario.outcomes.items():
                yield f"  with {outcome} at `{line}`"
            yield from (f"  {line}" for line in dump(run.trace))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m autofix_backward.engine.dump FILE")
    try:
        on_deep_stack(lambda: print(*dump_file(Path(sys.argv[1]).resolve()), sep="\n"))
    except SourceError as error:
        sys.exit(f"{error.path}: {error.message}")
