"""A leaf that requires grad is changed in place, with gradients on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from autofix_backward.facts.events import Write
from autofix_backward.facts.graph import Leaf
from autofix_backward.findings import Basis, Rule, Step
from autofix_backward.queries.inplace import certainty, leaves, writers
from autofix_backward.queries.inplace.leaves import Purpose
from autofix_backward.queries.places import locate
from autofix_backward.queries.run import Run
from autofix_backward.repairs.inplace import leaves as leaf_repairs
from autofix_backward.repairs.inplace import out_of_place
from autofix_backward.repairs.repair import Obligation, Repair, unproved
from autofix_backward.rules.diagnosis import Diagnosis, Program


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for run in program.paths:
        for row in leaves.rows_of_writes(run):
            write = row[0]
            assert write.leaf
            basis = certainty.of_leaf_write(run, write, write.leaf)
            if program.backs(basis):
                yield _diagnosis(rule, program, run, row, write.leaf, basis)


def _diagnosis(
    rule: Rule, program: Program, run: Run, row: Sequence[Write], leaf: Leaf, basis: Basis
) -> Diagnosis:
    write = row[0]
    is_view = write.target is not None and write.target.leaf is None
    store = leaves.birth(run, leaf)
    story = [Step(locate(store.execution).span, "makes the leaf")] if store else []
    story += [Step(writers.writer(each).span, "would raise too") for each in row[1:]]
    name = writers.written(write).quoted
    what = "a view of a leaf" if is_view else "a leaf"
    return Diagnosis(
        rule,
        run,
        program.paths,
        where=writers.writer(write),
        message=f"{name} is {what} that requires grad, and is changed in place",
        label="raises while gradients are on",
        story=story,
        advice="update it under `torch.no_grad()`, or compute a new tensor from it",
        meanings=lambda: _meanings(run, program.paths, row, leaf),
        basis=basis,
        raises=True,
        error="unwritable",
        raised_in=write.execution,
    )


def _meanings(
    run: Run, paths: Sequence[Run], row: Sequence[Write], leaf: Leaf
) -> list[Iterable[Repair]]:
    write = row[0]
    purposes = {leaves.purpose(run, paths, each, each.leaf or leaf) for each in row}
    in_place = leaf_repairs.without_grad(row)
    if purposes == {Purpose.SETTING}:
        adds_up = any(leaves.applies_old_gradients(run, each) for each in row)
        fresh = Obligation(not adds_up, "the gradients are meant to add up: nothing clears them")
        return [(each.owing(fresh) for each in in_place)]
    ways = out_of_place.by_any_means(run, paths, write)
    anew = (each._replace(remakes_leaves=True) for each in ways)
    if leaves.purpose(run, paths, write, leaf) is Purpose.COLLECTING:
        unflagged = leaf_repairs.without_flag(run, write, leaf)
        return [chain(anew, unflagged) if writers.is_whole(write) else chain(unflagged, anew)]
    name = writers.written(write).quoted
    stays = unproved(f"{name} is meant to keep its old values for the next step")
    changes = unproved(f"{name} is meant to change for good, with no gradient for that")
    return [(x.owing(stays) for x in anew), (x.owing(changes) for x in in_place)]
