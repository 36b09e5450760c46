"""Gradients that a step would apply, although their loss may lack a `detach()`."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations

from autofix_backward.facts.graph import Backward, Leaf
from autofix_backward.facts.values import Value
from autofix_backward.queries.reuse import ReuseEvidence, above
from autofix_backward.queries.values import roles


def doubtful(evidence: ReuseEvidence) -> list[Backward]:
    """Where all the backwards come before the steps, their order tells nothing of their owners."""
    group = [each for each in evidence.backwards if not (each.returns or each.inputs)]
    if evidence.repeats or not _optimizers(evidence, evidence.leaves):
        return []
    found = [x for x in group if roles.as_a_target(evidence, x) or _judges(evidence, x)]
    return found or _beyond_their_optimizers(evidence, group)


def _optimizers(evidence: ReuseEvidence, leaves: Iterable[Leaf]) -> set[Value]:
    return {each.optimizer for each in evidence.updates_of(leaves) if each.optimizer}


def _judges(evidence: ReuseEvidence, backward: Backward) -> bool:
    """It runs one network on data and on what another optimizer's network has made."""
    lifetimes, graph = evidence.lifetimes, evidence.lifetimes.executed[backward]
    for optimizer in _optimizers(evidence, evidence.leaves):
        making = {x for x in graph if optimizer in _optimizers(evidence, x.leaves)}
        made = above(making, graph)
        on_data = lifetimes.leaves(node for node in graph if node not in made)
        if _optimizers(evidence, on_data & lifetimes.leaves(made - making)):
            return True
    return False


def _beyond_their_optimizers(evidence: ReuseEvidence, group: list[Backward]) -> list[Backward]:
    """There is an optimizer for each loss, and one loss reaches another's too, as a probe does."""
    reached = {x: _optimizers(evidence, evidence.lifetimes.leaves_of(x)) for x in group}
    taken = {x for each in reached.values() if len(each) == 1 for x in each}
    if len(set().union(*reached.values())) != len(group):
        return []
    makers = (evidence.lifetimes.leaves(evidence.lifetimes.behind([x])) for x in evidence.nodes)
    sides = [own for leaves in makers if (own := _optimizers(evidence, leaves))]
    if not taken and any(first.isdisjoint(second) for first, second in combinations(sides, 2)):
        return group  # Peers, each of which may be the other's teacher.
    return [backward for backward, own in reached.items() if own & taken and own - taken]


def is_wasted(evidence: ReuseEvidence, backward: Backward) -> bool:
    """Its gradient is for weights that are trained, yet it is cleared before anything uses it."""
    ownership, leaves = evidence.ownership, evidence.lifetimes.leaves_of(backward)
    if backward.returns or ownership.inspected(backward) or ownership.is_used(backward, leaves):
        return False
    return bool(_optimizers(evidence, leaves))
