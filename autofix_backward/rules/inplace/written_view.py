"""One of the views that `chunk`, `split` or `unbind` gives is changed in place, or its base is."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.facts.events import Write
from autofix_backward.facts.graph import Node
from autofix_backward.findings import Basis, Rule, Step
from autofix_backward.queries.inplace import certainty, writers
from autofix_backward.queries.inplace.parts import StalePart, stale_parts
from autofix_backward.queries.places import locate
from autofix_backward.queries.run import Run
from autofix_backward.repairs.inplace import clones, out_of_place
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.syntax.calls import callee


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for run in program.paths:
        writes = (x for x in reversed(run.trace.writes) if x.raises and not x.leaf)
        for write in {each.execution.syntax: each for each in writes}.values():
            if split := write.split:
                basis = certainty.of_part_write(run, write, split)
                if program.backs(basis):
                    yield _diagnosis(rule, program, run, write, split, basis)
        for stale in {each.split.site: each for each in stale_parts(run)}.values():
            basis = certainty.of_part_write(run, stale.write, stale.split)
            if program.backs(basis):
                yield _stale(rule, program, run, stale, basis)


def _origin(split: Node) -> str:
    return f"`{callee(split.site)}`" if callee(split.site) else "iterating over a tensor"


def _stale(rule: Rule, program: Program, run: Run, stale: StalePart, basis: Basis) -> Diagnosis:
    split, write, use = stale
    return Diagnosis(
        rule,
        run,
        program.paths,
        where=locate(split.execution, split.site),
        message=f"a view from {_origin(split)} is used after its base has changed in place",
        label="makes several views of one tensor",
        story=[
            Step(writers.writer(write).span, "writes to that tensor"),
            Step(locate(use.execution, use.site).span, "uses one of the views, and raises"),
        ],
        advice="take the views from a clone, or take slices in their place",
        meanings=lambda: [clones.before_split(run, stale)],
        basis=basis,
        raises=True,
        error="unwritable",
        raised_in=use.execution,
    )


def _diagnosis(
    rule: Rule, program: Program, run: Run, write: Write, split: Node, basis: Basis
) -> Diagnosis:
    paths, name = program.paths, writers.written(write).quoted
    story = [Step(locate(split.execution, split.site).span, "makes several views of one tensor")]
    if write.layer:
        story.append(Step(writers.writer(write).span, "runs that layer on one of them"))
    return Diagnosis(
        rule,
        run,
        paths,
        where=writers.cause(write),
        message=f"{name} is a view from {_origin(split)}, which may not be changed in place",
        label="works in place" if write.layer else "raises while gradients are on",
        story=story,
        advice="make a new tensor here, or take a slice in place of the view",
        meanings=lambda: [out_of_place.by_any_means(run, paths, write)],
        basis=basis,
        raises=True,
        error="unwritable",
        raised_in=write.execution,
    )
