"""Tells that one loss is differentiated twice, and which of the two calls can go."""

from __future__ import annotations

from autofix_backward.facts.events import GradientRead, Update, Zeroing
from autofix_backward.facts.graph import Backward
from autofix_backward.queries.effects import duplicates
from autofix_backward.queries.mistakes import sharing
from autofix_backward.queries.places import is_timed
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.running import LINEAR
from autofix_backward.repairs.backwards.delete_backward import Deletion, is_automatic


def _is_wrapped(backward: Backward) -> bool:
    return bool(backward.framework) or any(node.operation == "scale" for _, node in backward.roots)


def is_one_loss(evidence: ReuseEvidence) -> bool:
    """The earlier backward's loss is the later one's, or a term of it."""
    earlier, later = evidence.earlier, evidence.backward
    if evidence.repeats or earlier.returns or later.returns or earlier.inputs or later.inputs:
        return False
    if not evidence.is_freed and (is_timed(earlier.execution) or is_timed(later.execution)):
        return False  # It is repeated only to be timed.
    if not evidence.is_freed and _has_a_loop_of_its_own(evidence):
        return False  # The author asks for a multiple of the gradient.
    losses = {duplicates.unscaled(root) for _, root in earlier.roots}
    if losses != evidence.nodes or any(node.operation not in LINEAR for node in evidence.path):
        return False
    if is_automatic(later):
        return True
    if not evidence.is_freed and not _is_stepped(evidence):
        return False  # It runs, and no weight learns from the doubled gradient.
    if evidence.between(Update):
        return False
    if evidence.between(Zeroing) and evidence.ownership.is_used(earlier, evidence.leaves):
        if not (evidence.is_freed and sharing.is_applied_twice(evidence)):
            return False
    if evidence.between(GradientRead):
        if evidence.between(Zeroing) or not evidence.is_freed or not _is_stepped(evidence):
            return False  # The first gradient is only looked at, or nothing trains on both.
    is_same_loss = all(node.operation == "scale" for node in evidence.path)
    return not (earlier.is_weighted or later.is_weighted) and (evidence.is_freed or is_same_loss)


def _has_a_loop_of_its_own(evidence: ReuseEvidence) -> bool:
    """One of the two is repeated on a loss that was made before its loop."""
    made = max(node.time for node in evidence.nodes)
    loops = [
        {x.parent for x in each.execution.passes()}
        for each in (evidence.earlier, evidence.backward)
    ]
    return any(loop and loop.start > made for loop in loops[0] ^ loops[1])


def _is_stepped(evidence: ReuseEvidence) -> bool:
    return not evidence.leaves.isdisjoint(evidence.ownership.updates)


def best_deletion(evidence: ReuseEvidence) -> Deletion:
    """A framework's call stays. Of two plain ones a helper's does, as other callers may need it."""
    earlier, later = evidence.earlier, evidence.backward
    first = Deletion(evidence, earlier, later)
    is_term = any(node.operation != "scale" for node in evidence.path)
    if is_term or is_automatic(later) or evidence.between(Zeroing):
        return first
    second = Deletion(evidence, later, earlier)
    if _is_wrapped(earlier) != _is_wrapped(later):
        return second if _is_wrapped(earlier) else first
    is_in_helper = second.statement.frame.depth > first.statement.frame.depth
    options = [first, second] if is_in_helper else [second, first]
    options.sort(key=lambda each: each.is_needed)
    return next((each for each in options if each.is_proved), options[0])
