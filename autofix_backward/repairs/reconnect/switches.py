"""Turns gradients on again, after a `set_grad_enabled(False)` that was left in force."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

from autofix_backward.facts.events import ModeSwitch, Write
from autofix_backward.facts.executions import FOREVER
from autofix_backward.facts.graph import Computation
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.exports import is_export, refusals
from autofix_backward.queries.cut.losses import Severed, ends_the_graph
from autofix_backward.queries.cut.trail import maker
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
                _unneeded(found, list(_returns(found.run, switch))),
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
                [_unneeded(found, [point.time])],
            )


def _has_one_caller(paths: Sequence[Run], switch: ModeSwitch) -> bool:
    calls = {
        x.execution.frame.call
        for run in paths
        for x in run.trace.mode_switches
        if x.site is switch.site
    }
    return len(calls) == 1


def _returns(run: Run, switch: ModeSwitch) -> Iterator[int]:
    """Each time that the function with the switch returns."""
    for each in (x.execution for x in run.trace.mode_switches if x.site is switch.site):
        later = run.history.started(each.start, each.parent.end if each.parent else FOREVER)
        yield max(x.end for x in later if x.is_beside(each) and x.is_statement)


def _unneeded(found: Severed, times: Sequence[int]) -> Obligation:
    """From each time until the next switch, only the training meets gradients that are off."""
    run = found.run
    switches = [each.time for each in run.trace.mode_switches]
    spans = [(time, next((x for x in switches if x > time), FOREVER)) for time in times]

    def is_freed(step: Computation | Write) -> bool:
        is_in_span = any(since < step.time < until for since, until in spans)
        return is_in_span and not modes.regions(step.execution)

    dark = [x for x in run.trace.computations if not x.grad_enabled and is_freed(x)]
    relying: list[Computation | Write] = [
        *(each for each in dark if is_export(run, each) and not _follows_a_cut(each)),
        *(each for each in run.trace.writes if each.leaf and is_freed(each)),
    ]
    users = [locate(each.execution, each.site) for each in relying]
    users += refusals(run, [x.result for x in dark if not ends_the_graph(x)])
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
    return all(x not in live and (not by or ends_the_graph(by)) for x, by in made)
