"""Tells a running value, such as an average or a multiplier, from a sum and a model's state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from autofix_backward.facts.graph import LAYER, LOSS, VIEW, Node, Tensor, in_order
from autofix_backward.queries.effects.scratch import sets_the_same_entries
from autofix_backward.queries.history import Hop
from autofix_backward.queries.reuse import ReuseEvidence, Use, above
from autofix_backward.syntax.flow import reachable

LINEAR = frozenset(("add", "sub", "mul", "div", "neg", "sum", "mean", "scale", "clone", VIEW))
_ARITHMETIC = frozenset(
    "abs add cat clamp clamp_min clip clone div lerp maximum minimum mul neg relu stack sub".split()
) | {VIEW}


def is_linear(node: Node) -> bool:
    """A product of two tensors that have graphs is not."""
    is_product = node.operation in ("mul", "div") and len(node.parents) != 1
    return node.operation in LINEAR and not is_product


def weights_the_loss(evidence: ReuseEvidence, update: Node) -> bool:
    """Whether that node's result scales the very quantity that it is made from."""
    shares = made_of(evidence, update)
    return any(shares & made_of(evidence, each) for each in scaled_by(evidence, update))


def scaled_by(evidence: ReuseEvidence, update: Node) -> Iterator[Node]:
    """What that node's result, or one made from it, is multiplied with or divides."""
    later = above({update}, evidence.graph)
    for node in later - {update}:
        if node.operation in ("mul", "div"):
            yield from (parent for _, parent in node.parents if parent not in later)


def is_a_multiplier(evidence: ReuseEvidence, update: Node) -> bool:
    """One number, unlike a statistic of features; and the weights behind it learn without it."""
    stored = (each.value for each in evidence.trace.stores if each.node is update)
    lifetimes, roots = evidence.lifetimes, (root for _, root in evidence.backward.roots)
    beside = reachable(roots, lambda x: () if x is update else (y for _, y in x.parents))
    shares = [x for x, parent in update.parents if parent.oldest > evidence.earlier.time]
    is_number = any(isinstance(each, Tensor) and each.scalar for each in (*stored, *shares))
    return is_number and lifetimes.leaves(lifetimes.behind([update])) <= lifetimes.leaves(beside)


def made_of(evidence: ReuseEvidence, node: Node) -> set[Node]:
    """This step's nodes behind it, as far back as arithmetic leads."""

    def operands(each: Node) -> Iterator[Node]:
        parents = each.parents if each.operation in _ARITHMETIC else ()
        return (parent for _, parent in parents if parent.time > evidence.earlier.time)

    return reachable([node], operands)


def update_of(evidence: ReuseEvidence, hop: Hop) -> Node | None:
    """The carrier's next value, if arithmetic alone makes it from the old one, once a backward."""
    stores = [x for x in evidence.history.stores(*hop.slot) if x.node and hop.load.time < x.time]
    if not stores or stores[0].node is None:
        return None
    new = stores[0].node
    repeats = sum(x.target is stores[0].target and x.time < evidence.backward.time for x in stores)
    made = [x for x in evidence.trace.nodes if hop.load.time < x.time <= new.time]
    taking = {x for x in made if any(tensor is hop.load.value for tensor, _ in x.parents)}
    between = above(taking, made) & evidence.lifetimes.behind([new])
    is_plain = all(each.operation in _ARITHMETIC and not each.leaves for each in between)
    return new if between and is_plain and repeats <= 1 else None


def only_collects(evidence: ReuseEvidence, hop: Hop) -> bool:
    """A loop folds terms into it, and only the whole is used: a product, a maximum, a table."""
    is_in_place = {x.execution for x in evidence.trace.stores if x.holder is hop.load.value}
    stores = {x.execution for x in evidence.history.stores(*hop.slot) if x.had_graph} | is_in_place
    between = (x for x in stores if evidence.step_end < x.start < evidence.backward.time)
    folds = {each for each in between if evidence.own_passes(each)}
    if not folds or all(sets_the_same_entries(evidence.run, each) for each in folds):
        return False
    last = max(execution.end for execution in folds)
    partial = (node for node in evidence.path if evidence.earlier.time < node.time < last)
    return all(
        node.execution in folds and not node.leaves and node.operation not in (LAYER, "neuron")
        for node in partial
    )


def is_recurrent(evidence: ReuseEvidence) -> bool:
    """Whether each old value leads to its successor through weights, or through a time loop."""
    return all(_recurs(evidence, use) for use in evidence.later_uses)


def has_a_recurrent_part(evidence: ReuseEvidence) -> bool:
    return any(_recurs(evidence, use) for use in evidence.later_uses)


def _recurs(evidence: ReuseEvidence, use: Use) -> bool:
    if use.consumer is None:
        return False
    later = above({use.consumer}, [x for x in evidence.trace.nodes if x.time >= use.time])
    successor = next((each for each in in_order(later) if each.site is use.node.site), None)
    if successor is None:
        return False
    between = later & evidence.lifetimes.behind([successor])
    if any(each.leaves or each.operation in (LAYER, "neuron") for each in between):
        return True
    hop, end = evidence.carrier(use, evidence.earlier.time), evidence.step_end
    stores = evidence.history.stores(hop.store.holder, hop.store.key) if hop and hop.store else ()
    passes = Counter(
        store.target
        for store in stores
        if use.time <= store.time < evidence.backward.time
        if any(x.start > end and x is not evidence.step for x in store.execution.passes())
    )
    return max(passes.values(), default=0) > 1


def adds_up_losses(evidence: ReuseEvidence, hop: Hop) -> bool:
    """All that it gains are losses, at full weight: `totals[task] += loss`."""
    held = [getattr(hop.load.value, "node", None)]
    held += (each.node for each in evidence.history.stores(*hop.slot))
    behind = evidence.lifetimes.behind(filter(None, held))
    updates = {x for x in evidence.path & behind if x.time > evidence.earlier.time}
    old = evidence.path | evidence.nodes
    terms = [(x, node) for each in updates for x, node in each.parents if node not in old]
    is_blended = any(x.leaves or x.operation in ("mul", "div", "lerp", LAYER) for x in updates)
    return (
        bool(terms)
        and not is_blended
        and all(
            tensor.scalar
            or any(x.operation == LOSS or x.may_be_loss for x in made_of(evidence, node))
            for tensor, node in terms
        )
    )
