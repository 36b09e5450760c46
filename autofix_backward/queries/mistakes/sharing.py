"""How two backwards share a value that is made once, and whether that does harm."""

from __future__ import annotations

import ast

from autofix_backward.facts.events import Update, Zeroing
from autofix_backward.facts.executions import Frame
from autofix_backward.facts.graph import VIEW, Backward
from autofix_backward.queries.derivatives import uses_in_losses
from autofix_backward.queries.effects.duplicates import unscaled
from autofix_backward.queries.mistakes import handover
from autofix_backward.queries.mistakes.retention import has_flag
from autofix_backward.queries.places import frames, place_of
from autofix_backward.queries.reuse import ReuseEvidence, above, entries
from autofix_backward.queries.values import roles
from autofix_backward.queries.values.running import LINEAR
from autofix_backward.syntax.calls import last_name


def was_differentiated(evidence: ReuseEvidence) -> bool:
    return evidence.update is not None or any(
        root in evidence.nodes or any(parent in evidence.nodes for _, parent in root.parents)
        for _, root in evidence.earlier.roots
    )


def is_hidden(evidence: ReuseEvidence) -> bool:
    """No error comes, yet the gradient is wrong, or is computed only to be thrown away."""
    if all(node.operation == VIEW for node in evidence.behind):
        return False
    if not any(node.saves for node in evidence.behind):
        # A hoisted `p + 1` runs, with stale values.
        is_stale = evidence.update is not None and evidence.update.optimizer is not None
        return is_stale and evidence.repeats and not handover.is_made_again(evidence)
    if not has_flag(evidence.earlier):
        return False
    both = evidence.earlier, evidence.backward
    if not (evidence.update or evidence.repeats or any(map(evidence.owns, both))):
        return False  # Two terms of one update: the flag is the plain way to write that.
    if _is_trial_of_a_term(evidence):
        return False
    return _is_stale(evidence) or any(
        not evidence.owns(each)
        and _has_a_way_of_its_own(evidence, each)
        and not _may_be_wanted(evidence, each)
        for each in both
    )


def _is_trial_of_a_term(evidence: ReuseEvidence) -> bool:
    """A term of the later loss is differentiated alone and cleared, to measure its gradient."""
    return (
        not (evidence.repeats or evidence.update or evidence.between(Update))
        and bool(evidence.between(Zeroing))
        and all(root in evidence.graph for _, root in evidence.earlier.roots)
    )


def _is_stale(evidence: ReuseEvidence) -> bool:
    """An update between the two does no harm if the later one neither trains nor reads those."""
    if evidence.update is None or evidence.repeats:
        return evidence.update is not None
    saved = (node.saved_weights for node in evidence.behind)
    needed = evidence.ownership.seen_owner(evidence.backward).union(*saved)
    updates = evidence.updates_of(evidence.leaves & needed)
    start = min(node.time for node in evidence.behind)
    return any(start < each.time < evidence.backward.time for each in updates)


def _has_a_way_of_its_own(evidence: ReuseEvidence, non_owner: Backward) -> bool:
    """Else it gets there through a value that both need, as a Lagrange multiplier's loss does."""
    executed = evidence.lifetimes.executed
    other = set(executed[evidence.backward if non_owner is evidence.earlier else evidence.earlier])
    own = (node for node in executed[non_owner] if node not in other)
    return bool(entries(non_owner, own, evidence.behind))


def _may_be_wanted(evidence: ReuseEvidence, non_owner: Backward) -> bool:
    """A gradient that is applied or read counts as meant, unless its role shows it to be stray."""
    lifetimes, ownership = evidence.lifetimes, evidence.ownership
    if not ownership.is_used(non_owner, evidence.leaves):
        return False
    if evidence.repeats or evidence.leaves.isdisjoint(ownership.updates):
        return True  # No other loss trains those weights in its place.
    other = evidence.backward if non_owner is evidence.earlier else evidence.earlier
    head = lifetimes.leaves(above(evidence.nodes, lifetimes.executed[non_owner]) - evidence.nodes)
    if head:  # A head's may be for another optimizer's trunk; a discriminator's is not.
        return head.isdisjoint(evidence.lifetimes.leaves_of(other))
    return not roles.as_a_reference(evidence, non_owner)


def is_told_by_its_loss(evidence: ReuseEvidence) -> bool:
    """Each step's derivative and then its loss reach the value. The loss stands for both."""
    earlier, later = evidence.earlier, evidence.backward
    return (
        later.is_part_of_forward
        and evidence.update is None
        and any(x.place == later.place and x.time < earlier.time for x in evidence.backwards)
        and any(x.place == earlier.place and x.time > later.time for x in evidence.backwards)
    )


def is_applied_twice(evidence: ReuseEvidence) -> bool:
    """The later loss is the earlier one, and some step would get the gradients of both."""
    earlier, later = evidence.earlier, evidence.backward
    if evidence.repeats or earlier.returns or later.returns or earlier.inputs or later.inputs:
        return False
    if any(isinstance(x, Update) and x.optimizer is None for x in evidence.between(Update)):
        return False  # The weights are perturbed, so that a new forward gives another loss.
    losses = {unscaled(root) for _, root in earlier.roots}
    if not losses <= evidence.nodes or any(x.operation not in LINEAR for x in evidence.path):
        return False
    clears = evidence.history.events(Zeroing, earlier.time)
    for leaf in evidence.leaves:
        steps = (x.time for x in evidence.updates_of([leaf]) if x.time > later.time)
        until = next(steps, 0)
        if until and all(leaf not in (x.leaves or [leaf]) for x in clears if x.time < until):
            return True
    return False


def are_stepped(evidence: ReuseEvidence) -> bool:
    updates = evidence.ownership.updates
    return all(leaf in updates for leaf in evidence.leaves)


def is_hoisted(evidence: ReuseEvidence) -> bool:
    """Made outside the training loop, and not the whole forward."""
    if not evidence.repeats or any(root in evidence.nodes for _, root in evidence.backward.roots):
        return False
    passes = evidence.earlier.execution.passes()
    if passes and isinstance(passes[0].syntax, ast.Call) and not evidence.earlier.framework:
        return False  # An optimizer's closure.
    return not any(each.covers(evidence.origin.time) for each in passes)


def is_used_as_a_leaf(evidence: ReuseEvidence) -> bool:
    """The loop wants the gradient of the value itself, and of nothing behind it."""
    ownership = evidence.ownership
    read = evidence.behind & {x for each in evidence.backwards for x in ownership.inspected(each)}
    wanted = {leaf for each in evidence.backwards for leaf in ownership.seen_owner(each)}
    return evidence.nodes == read and wanted.isdisjoint(evidence.leaves) and is_hoisted(evidence)


def carries_a_derivative(evidence: ReuseEvidence) -> bool:
    """Each step's loss holds a derivative that is taken through it, as a PINN's residual does."""
    return (
        evidence.update is None
        and any(x.is_part_of_forward and x.time > evidence.earlier.time for x in evidence.backwards)
        and is_hoisted(evidence)
    )


def is_left_by_later_calls(evidence: ReuseEvidence) -> bool:
    """The function that stored it has run again since, and has left it as it was."""
    hop = evidence.held_by
    if not (hop and hop.store) or isinstance(hop.store.target, ast.Call):
        return False
    frame = hop.store.execution.frame
    return hop.load.holder is not frame.scope and any(
        each.frame.function is frame.function is not None
        and each.frame.receiver is frame.receiver
        and each.frame is not frame
        and not each.covers(evidence.backward.time)
        for each in evidence.history.started(evidence.earlier.time + 1, evidence.backward.time)
    )


def is_made_later(evidence: ReuseEvidence) -> bool:
    """Whether the forward runs again, at the same place, after the earlier backward."""
    place = place_of(evidence.origin)
    later = (node for node in evidence.trace.nodes if node.time > evidence.earlier.time)
    return any(node.site is evidence.origin.site and place_of(node) == place for node in later)


def frees_the_loss(evidence: ReuseEvidence) -> bool:
    """That call's derivative enters a loss on its own graph, in any pass."""
    earlier, executed = evidence.earlier, evidence.lifetimes.executed
    if not (earlier.returns and evidence.is_freed) or earlier.creates_graph:
        return False
    return any(
        not set(executed[each.source]).isdisjoint(executed[each.backward])
        for each in uses_in_losses(evidence.run, earlier.site)
    )


def caching_decorator(evidence: ReuseEvidence) -> tuple[Frame, ast.FunctionDef, int] | None:
    """The remembered call that made the graph, with the decorator's position."""
    latest = max(evidence.nodes, key=lambda node: node.time)
    for frame in frames(latest.execution):
        function = frame.definition
        if isinstance(function, ast.FunctionDef):
            for position, each in enumerate(function.decorator_list):
                if last_name(getattr(each, "func", each)) in (
                    "cached_property",
                    "lru_cache",
                    "cache",
                ):
                    return frame, function, position
    return None
