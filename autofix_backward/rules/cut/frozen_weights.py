"""Nothing that a loss is computed from asks for a gradient."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule, Step
from autofix_backward.queries import gaps
from autofix_backward.queries.cut import frozen, losses
from autofix_backward.queries.cut.frozen import Frozen
from autofix_backward.queries.places import locate
from autofix_backward.repairs.reconnect import requires_grad, unfreeze
from autofix_backward.rules.cut import description
from autofix_backward.rules.cut.description import Failure
from autofix_backward.rules.diagnosis import Diagnosis, Program


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for failure in program.once(description.failures):
        if failure.cut:
            continue
        found = frozen.frozen(failure.run, failure.backward, failure.trail)
        if found is None or frozen.never_asked(failure.run, failure.backward, failure.trail):
            yield from _never_asked(rule, program, failure)
        elif program.tries_weak or _is_certain(found, program):
            yield _frozen(rule, program, failure, found)


def _is_certain(found: Frozen, program: Program) -> bool:
    """A test on a parameter's name, or code out of sight, may leave some of them to learn."""
    run, backward, until = found.run, found.backward, found.first_use.time
    freezings = {found.freezing(each) for each in found.weights}
    since = min(each.start for each in freezings)
    unseen = (x for x in gaps.unfollowed(run, program.paths) if since < x.time < until)
    return not (
        any(losses.is_optional(each, backward, in_turn=False) for each in freezings)
        or any(not leaf.is_known or (leaf.model and not _is_whole(found)) for leaf in found.weights)
        or not all(frozen.is_unconditional(each) for each in freezings)
        or losses.may_be_skipped(run, since, backward)
        or any(
            gaps.leaves_within(run, x.values, x.time).intersection(found.weights) for x in unseen
        )
    )


def _is_whole(found: Frozen) -> bool:
    """One leaf stands for all the weights of a model that cannot be read."""
    return not any(
        "requires_grad" in locate(each).text
        for each in found.run.history.started(0, found.first_use.time)
        if each.is_statement and not hasattr(each.syntax, "body")
        if each.start > max(found.freezing(leaf).start for leaf in found.weights)
    )


def _frozen(rule: Rule, program: Program, failure: Failure, found: Frozen) -> Diagnosis:
    freezing = max(map(found.freezing, found.stepped or found.weights), key=lambda x: x.start)
    use = locate(found.first_use.execution, found.first_use.site)
    return Diagnosis(
        rule,
        found.run,
        program.paths,
        locate(freezing),
        "every weight behind the loss is frozen, so the loss has no graph",
        "freezes the weights that are meant to learn",
        [Step(use.span, "so this forward builds no graph"), description.raising(found.backward)],
        "call `requires_grad_(True)` on the layers that are meant to learn",
        lambda: [unfreeze.repairs(found)],
        failure.basis,
        backwards=[found.backward],
        raises=True,
        error="no_graph",
    )


def _never_asked(rule: Rule, program: Program, failure: Failure) -> Iterator[Diagnosis]:
    run, backward = failure.run, failure.backward
    tensors = frozen.never_asked(run, backward, failure.trail)
    store = next((each for each in run.trace.stores if each.value in tensors), None)
    if store is None or gaps.reaching(run, tensors, until=backward.time):
        return
    name = locate(store.execution, store.target).quoted
    if not losses.is_open_to_branches(run, program.paths, tensors, lambda x: x < backward.time):
        yield Diagnosis(
            rule,
            run,
            program.paths,
            locate(store.execution),
            f"{name} never asks for a gradient, so the loss has no graph",
            "makes a tensor without `requires_grad`",
            [description.raising(backward)],
            "call `.requires_grad_()` on it before the forward",
            lambda: [requires_grad.where_made(run, tensors)],
            failure.basis,
            backwards=[backward],
            raises=True,
            error="no_graph",
        )
