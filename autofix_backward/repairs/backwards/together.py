"""What must hold for several backwards to be merged, reordered or kept on one graph."""

from __future__ import annotations

import ast

from autofix_backward.facts.executions import Execution
from autofix_backward.queries.effects import gradients, overwrites
from autofix_backward.queries.mistakes import probes, sharing
from autofix_backward.queries.places import locate
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.repair import (
    Obligation,
    none_of,
    unproved,
)


def loop_of(evidence: ReuseEvidence) -> Execution | None:
    """The one `for` statement in whose passes all the backwards are."""
    passes = (each.execution.innermost_pass for each in evidence.backwards)
    loops = {each.parent if each else None for each in passes}
    loop = loops.pop()
    return loop if loop and not loops and isinstance(loop.syntax, ast.For) else None


def are_alone(evidence: ReuseEvidence) -> bool:
    """In this run, nothing reads, clears or applies a gradient between the backwards."""
    group, events = evidence.backwards, evidence.trace.events
    return group == [each for each in events if group[0].time <= each.time <= group[-1].time]


def has_no_hooks(evidence: ReuseEvidence) -> Obligation:
    """A hook that clips, say, does to a sum what it does not do to each term."""
    custom = [locate(n.execution, n.site) for n in evidence.behind if n.operation == "function"]
    found = gradients.hooks(evidence.paths) + custom
    return none_of(found, "may see one gradient in place of several")


def leaves_gradients_alone(evidence: ReuseEvidence, since: int, until: int) -> Obligation:
    touches = gradients.touches(
        evidence.run, evidence.lifetimes.leaves_of(*evidence.backwards), since, until
    )
    return none_of([x.place for x in touches], "neither reads nor changes a gradient")


def keeps_what_is_saved(evidence: ReuseEvidence) -> Obligation:
    """The last backward needs the tensors that its graph saved as they were."""
    first, last = evidence.backwards[0], evidence.backwards[-1]
    saving = [node for node in evidence.lifetimes.executed[last] if node.saves]
    for place, execution, written in overwrites.between(evidence.run, first.time, last.time):
        if any(node.time < execution.start and written in node.operands for node in saving):
            return unproved(f"the graph does not need {place.quoted} as it was")
    return Obligation(True, "no tensor that the graph saved is changed in place")


def all_train(evidence: ReuseEvidence) -> Obligation:
    """Each of the gradients that a step will apply is meant for it."""
    probe = probes.first(evidence)
    call = backward_location(probe.backward if probe else evidence.earlier).quoted
    if probe and probe.is_used:
        return unproved(f"the loss is meant to take the gradient from {call} as a constant")
    return Obligation(not probe, f"{call} is meant to train the weights too")


def counts_once(evidence: ReuseEvidence) -> Obligation:
    """Where both calls stay."""
    claim = "a step is meant to apply the gradient of this loss twice"
    return Obligation(not sharing.is_applied_twice(evidence), claim)
