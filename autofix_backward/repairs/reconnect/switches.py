"""Turns gradients on again, after a `set_grad_enabled(False)` that was left in force."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

from autofix_backward.facts.events import ModeSwitch
from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.graph import FOREIGN, Computation
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.losses import Severed, is_explicit
from autofix_backward.queries.cut.trail import FLAT, maker
from autofix_backward.queries.places import (
    Location,
    body_of,
    locate,
    place_of,
    torch_name,
)
from autofix_backward.queries.run import Run
from autofix_backward.repairs.insertion import before_use
from autofix_backward.repairs.reconnect.intent import is_one_cut
from autofix_backward.repairs.repair import (
    Obligation,
    Repair,
    deleting,
    none_of,
    under_no_grad,
    unproved,
)


def repairs(found: Severed, switch: ModeSwitch, paths: Sequence[Run]) -> Iterator[Repair]:
    first, execution = found.cuts[0], switch.execution
    frame, source = execution.frame, execution.source
    body = body_of(frame)
    ends = [x.end for x in found.run.trace.executions if x.frame is frame]
    if (
        frame.function
        and max(ends) < first.time
        and execution.syntax in body[:-1]
        and torch_name(execution)
    ):
        _, *rest = dropwhile(lambda each: each is not execution.syntax, body)
        enclosing = under_no_grad(Location(source, rest[0]), Location(source, rest[-1]))
        name = frame.function_name
        yield Repair(
            f"turn gradients off for `{name}` alone, with `torch.no_grad()`",
            f"gradients are on again once `{name}` returns",
            [deleting(execution), enclosing],
            [
                _unneeded(found, max(ends)),
                Obligation(
                    _has_one_caller(paths, switch),
                    f"no other caller of `{name}` needs gradients to stay off",
                ),
            ],
        )
    for point in islice(before_use(first.execution, switch.time, into_loops=True), 1):
        if torch := torch_name(point.execution):
            yield Repair(
                "turn gradients on again before the training",
                "the forward builds its graph",
                [point.inserting(f"{torch}.set_grad_enabled(True)")],
                [_unneeded(found, point.time)],
            )


def _has_one_caller(paths: Sequence[Run], switch: ModeSwitch) -> bool:
    calls = {
        x.execution.frame.call
        for run in paths
        for x in run.trace.mode_switches
        if x.site is switch.site
    }
    return len(calls) == 1


def _unneeded(found: Severed, since: int) -> Obligation:
    """Until the next switch, nothing but the training relies on gradients being off."""
    run = found.run
    until = next((x.time for x in run.trace.mode_switches if x.time > since), FOREVER)
    lost = [x for x in run.trace.computations if since < x.time < until and not x.grad_enabled]
    relying: list[tuple[Execution, ast.expr | ast.stmt]] = [
        (x.execution, x.site)
        for x in lost
        if x.operation in ("numpy", FOREIGN) and not _follows_a_cut(x)
    ]
    relying += [
        (x.execution, x.site) for x in run.trace.writes if x.leaf and since < x.time < until
    ]
    users = [locate(*each) for each in relying if not modes.regions(each[0])]
    if not (_had_graphs(found) or is_one_cut(found)):
        return unproved("no part of the loss is a target that is meant to have no graph")
    return none_of(users, "does not need gradients to be off")


def _had_graphs(found: Severed) -> bool:
    """Each forward in the loss has been trained through before, so none is a target."""
    trained = {place_of(each) for each in found.run.lifetimes.reached_by}
    return all(place_of(each) in trained for each in found.cuts if each in found.trail.passable)


def _follows_a_cut(step: Computation) -> bool:
    """Its operands have no graph in either mode."""
    made = ((x, maker(x, step.time)) for x in step.operands if not getattr(x, "is_plain", False))
    live = [each for each, _ in step.lost]
    return all(
        x not in live and (not by or is_explicit(by) or by.operation in FLAT) for x, by in made
    )
