"""What is left to check about a repeated forward, beyond its inputs: modes, contexts, hooks."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence

from autofix_backward.facts.containers import Object
from autofix_backward.facts.executions import FOREVER, Execution, Frame, Syntax
from autofix_backward.facts.values import Value
from autofix_backward.queries.effects import inputs, surroundings
from autofix_backward.queries.effects.actions import Action, seen_in
from autofix_backward.queries.effects.purity import REPLACING_WEIGHTS, CallEffect
from autofix_backward.queries.gaps import leaves_within, within_reach
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.run import Run
from autofix_backward.repairs.forwards.slices import Refused, Slice
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import header


def of_modes(
    slice_: Slice, execution: Execution, times: Sequence[int], later: Sequence[Action]
) -> Iterator[str]:
    """Dropout and BatchNorm must be in the mode that they were in."""
    run = slice_.evidence.run
    switches = [each for each in later if each.does is CallEffect.SWITCHES]
    if not switches:
        return
    called = _called_by(run, execution)
    before = slice_.actions.between(0, execution.start)
    earlier = [each for each in before if each.does is CallEffect.SWITCHES]
    for model in {each.values[0] for each in switches if each.values}:
        parts = within_reach(run, [model], execution.start)
        if not any(parts & within_reach(run, [each], execution.start) for each in called):
            continue
        own = [each for each in (*earlier, *switches) if model in each.values]
        made = [each for each in own if each.has_run]
        first = next(each for each in switches if model in each.values)
        if any(_mode(made, time) != _mode(made, execution.start) for time in times):
            if isinstance(model, Object):
                raise Refused
        elif all(_mode(own, time + 1) == _mode(made, execution.start) for time in times):
            continue
        yield f"the forward runs in the mode that it had before {first.location.quoted}"


def of_frozen(slice_: Slice, execution: Execution, until: int) -> Iterator[str]:
    """Weights that were frozen for the forward would get a gradient from its repeat."""
    run = slice_.evidence.run
    trained = {x for node in run.trace.nodes if execution.covers(node.time) for x in node.leaves}
    left_out = leaves_within(run, _called_by(run, execution), execution.start) - trained
    for each in slice_.history.started(execution.end, until) if left_out else ():
        for node in header(each.syntax):
            if isinstance(node, ast.Attribute) and node.attr.startswith("requires_grad"):
                owner = slice_.lookup.value_before(each, node.value)
                if owner and left_out & leaves_within(run, [owner], each.start):
                    line = each.source.line_name(node.lineno)
                    yield f"the forward may train what {line} unfreezes"


def of_weights(slice_: Slice, later: Sequence[Action]) -> Iterator[str]:
    """A result taken just before its weights are replaced is most likely taken to outlive them."""
    behind = slice_.evidence.lifetimes.leaves(slice_.stale)
    for action in later if slice_.is_at_home else ():
        if callee(action.site) in REPLACING_WEIGHTS and action.time < slice_.evidence.earlier.time:
            if behind & leaves_within(slice_.evidence.run, action.values[:1], action.time):
                giver = action.location.quoted
                yield f"the forward is meant to use the weights that {giver} gives it"


def of_contexts(slice_: Slice, execution: Execution) -> Iterator[str]:
    for context in slice_.contexts(execution):
        for action in slice_.actions.within(context):
            site = seen_in(context.frame, action.execution, action.site)
            if site in header(context.syntax):
                yield claim(action)


def of_surroundings(slice_: Slice, execution: Execution) -> Iterator[str]:
    own = [each.syntax for each in slice_.contexts(execution)]
    paths, new = slice_.evidence.paths, slice_.point.execution
    return map(mode_claim, surroundings.differences(paths, slice_.lookup, execution, new, own))


def mode_claim(setter: Location) -> str:
    return f"{setter.quoted} does not change what the forward computes at its new place"


def of_later_calls(slice_: Slice) -> Iterator[str]:
    """The next call of the function may be given another model or transform, which does more."""
    statements = {each.syntax for each in slice_.executions}
    by_frame: dict[Frame, dict[Syntax, Execution]] = defaultdict(dict)
    for each in slice_.history.started(slice_.executions[-1].end, FOREVER):
        if each.syntax in statements and each.is_statement and each.frame is not slice_.home:
            by_frame[each.frame].setdefault(each.syntax, each)

    def effects(executions: Sequence[Execution]) -> list[Action]:
        is_ours = inputs.covered_by(executions)
        return [
            x for each in executions for x in inputs.side_effects(slice_.actions, each, is_ours)
        ]

    known = {(each.site, each.does) for each in effects(slice_.executions)} if by_frame else ()
    for own in by_frame.values():
        yield from (claim(x) for x in effects([*own.values()]) if (x.site, x.does) not in known)


def of_results(slice_: Slice, later: Sequence[Action]) -> Iterator[str]:
    """What else has worked on a result would be lost with it."""
    stores = (each for each in slice_.evidence.trace.stores if slice_.covers(each.time))
    results = {s.value for s in stores if s.execution.frame is slice_.home and s.had_graph}
    changes = (x for x in later if x.does is CallEffect.MUTATES and not slice_.covers(x.time))
    found = [each.location for each in changes if results.intersection(each.values)]
    backwards = {each.site for each in slice_.evidence.lifetimes.backwards}
    for execution, call, receiver in slice_.evidence.trace.calls:  # `out.register_hook(scale)`
        is_for_effect = execution.expression is call and call not in backwards
        if is_for_effect and isinstance(execution.syntax, ast.Expr) and receiver in results:
            if execution.start < slice_.point.time and not slice_.covers(execution.start):
                found.append(locate(execution))
    yield from (f"the new result does not need {each.quoted}" for each in found)


def _called_by(run: Run, execution: Execution) -> set[Value]:
    return {target for each, _, target in run.trace.calls if execution.covers(each.start)}


def _mode(switches: Sequence[Action], time: int) -> object:
    return next((each.key for each in reversed(switches) if each.time < time), "True")


def claim(action: Action) -> str:
    """What to check before a statement with this side effect is run again."""
    subject = action.location.quoted
    if action.does is CallEffect.DRAWS:
        return f"{subject} may draw new random numbers"
    if action.does is CallEffect.MUTATES and isinstance(action.site, ast.Call):
        return f"{subject} may change a value in place once more"
    if action.does in (CallEffect.SETS, CallEffect.MUTATES):
        return f"{subject} may be changed once more"
    return f"{subject} only computes, and may be called once more"


def is_known_harm(action: Action) -> bool:
    return action.has_run and action.does in (CallEffect.MUTATES, CallEffect.ADVANCES)
