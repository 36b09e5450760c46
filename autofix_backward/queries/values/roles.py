"""The part that a shared value plays in a loss: one that learns from it, or one that guides it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from autofix_backward.facts.graph import LAYER, LOSS, Backward, Node, ancestors
from autofix_backward.libraries.torch.operations import REDUCTIONS
from autofix_backward.queries.effects.gradients import values_named
from autofix_backward.queries.gaps import leaves_within
from autofix_backward.queries.reuse import ReuseEvidence, above
from autofix_backward.queries.values.running import LINEAR
from autofix_backward.syntax.calls import callee

_LOGARITHMS = ("log", "log_prob", "log_softmax")
_SUBTRACTIONS = ("sub", "subtract", "rsub")
_DISTANCES = ("cdist", "pairwise_distance", "PairwiseDistance")
_SUMS = ("add", "stack", "cat", *_SUBTRACTIONS)
_GATES = ("softmax", "gumbel_softmax", "sigmoid", "Softmax", "Sigmoid")


def guides(evidence: ReuseEvidence, backward: Backward) -> list[Node]:
    """Where the old value meets a side that learns anyway, and is not shown to learn with it."""
    graph, lifetimes = evidence.lifetimes.executed[backward], evidence.lifetimes
    weighted = {node for node in evidence.own_nodes(backward) if lifetimes.leaves([node])}
    learning = above(weighted, graph)
    old = above(evidence.behind, graph) - learning
    return [
        node
        for node in graph
        if any(x in old for _, x in node.parents) and any(x in learning for _, x in node.parents)
        if node not in weighted and not _learns_at(graph, node, weighted)
    ]


def _learns_at(graph: Sequence[Node], joint: Node, weighted: set[Node]) -> bool:
    """It is a term of its own, or a part of a prediction that is then compared with data."""
    later = above({joint}, graph) - {joint}
    if joint.operation in _SUMS and all(each.operation in LINEAR for each in later):
        return True
    if joint.operation == LOSS:
        return False
    if joint.operation in _SUBTRACTIONS:  # Unless it is for a distance, this is the residual.
        pooled = {each for each in later if each.operation in REDUCTIONS}
        later = above(pooled, graph)
    if joint.operation in (*_SUBTRACTIONS, *_DISTANCES):
        return any(each.operation == LOSS and len(each.parents) == 1 for each in later)
    return any(each in weighted or _meets_data(each) or each.may_be_loss for each in later)


def _meets_data(node: Node) -> bool:
    is_comparison = node.operation in (LOSS, *_SUBTRACTIONS)
    made = [x for x in node.operands if x.leaf or (x.node and x.node.reaches_weights)]
    return is_comparison and len(node.operands) > 1 and len(made) < len(node.operands)


def is_a_target_at(joint: Node) -> bool:
    """The two sides are compared, or one is weighted by the other as a log-probability is."""
    sides = (parent for _, parent in joint.parents)
    return joint.operation in (LOSS, *_SUBTRACTIONS, *_DISTANCES) or _has(sides, _LOGARITHMS)


def as_a_target(evidence: ReuseEvidence, backward: Backward) -> bool:
    """That loss has it where a constant often stands: as a criterion's target, or an advantage."""
    own = evidence.own_nodes(backward)
    dependent = above(evidence.behind, own)
    criteria = (node for node in own if node.operation == LOSS and len(node.operands) == 2)
    return any(x.operands[1].node in dependent for x in criteria) or any(
        map(is_a_target_at, guides(evidence, backward))
    )


def is_a_baseline(evidence: ReuseEvidence, update: Node) -> bool:
    """By arithmetic alone, that result comes to weight a log-probability that it has no part in."""
    whole = above({update}, evidence.graph)
    near = above({update}, [node for node in evidence.graph if node.operation != LAYER])
    products = (node for node in near - {update} if node.operation == "mul")
    return _has((x for each in products for _, x in each.parents if x not in whole), _LOGARITHMS)


def is_overwritten(evidence: ReuseEvidence) -> bool:
    """The weights behind it are copied from others, as those of a target network are."""
    run, others = evidence.run, evidence.lifetimes.leaves_of(evidence.backward) - evidence.leaves
    ours, theirs = (
        any(x.optimizer is None for x in evidence.updates_of(each))
        for each in (evidence.leaves, others)
    )
    if others and ours and not theirs:
        return True
    for execution, call, receiver in run.trace.calls:
        if callee(call) == "load_state_dict" and call.args:
            sources = leaves_within(run, values_named(run, execution, call.args[0]), execution.end)
            loaded = leaves_within(run, [receiver], execution.end)
            if sources & others and loaded & evidence.leaves:
                return True
    return False


def is_a_sample(evidence: ReuseEvidence, non_owner: Backward) -> bool:
    """That loss runs a network on the value and on data, and the other loss runs it too."""
    lifetimes, own = evidence.lifetimes, evidence.own_nodes(non_owner)
    dependent = above(evidence.behind, own) - evidence.behind
    head = lifetimes.leaves(dependent)
    others = (each for each in evidence.backwards if each.place != non_owner.place)
    judges = evidence.lifetimes.leaves_of(*others) & lifetimes.leaves(set(own) - dependent)
    return bool(head) and head <= judges


def as_a_reference(evidence: ReuseEvidence, non_owner: Backward) -> list[Node]:
    """Where that loss takes the value as a target or as an advantage, if it has no other role.

    What made the value must be fitted to data by another loss, or it may learn from this one.
    """
    lifetimes, own = evidence.lifetimes, evidence.own_nodes(non_owner)
    dependent = above(evidence.behind, own)
    trained = above({node for node in own if lifetimes.leaves([node])}, own)
    untrained = dependent - trained
    meetings = [node for node in trained if any(x in untrained for _, x in node.parents)]
    if lifetimes.leaves(dependent - evidence.behind) or not is_fitted(evidence, non_owner):
        return []
    return meetings if all(_is_a_reference(each, trained) for each in meetings) else []


def is_fitted(evidence: ReuseEvidence, non_owner: Backward) -> bool:
    """Another loss compares the value with data."""
    others = (each for each in evidence.backwards if each.place != non_owner.place)
    graphs = (above(evidence.behind, evidence.lifetimes.executed[each]) for each in others)
    return any(_meets_data(node) for graph in graphs for node in graph)


def _is_a_reference(meeting: Node, trained: set[Node]) -> bool:
    """What the loss trains is a criterion's prediction, or a log-probability that is weighted."""
    ours = [(tensor, parent) for tensor, parent in meeting.parents if parent in trained]
    if meeting.operation == LOSS:
        return len(ours) == 1 and ours[0][0] is meeting.operands[0]
    weights = (parent for _, parent in meeting.parents if parent not in trained)
    is_weighted = meeting.operation == "mul" and _has((x for _, x in ours), _LOGARITHMS)
    return is_weighted and not _has(weights, _GATES)


def _has(nodes: Iterable[Node], operations: tuple[str, ...]) -> bool:
    return any(each.operation in operations for each in ancestors(nodes))
