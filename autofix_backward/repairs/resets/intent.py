"""What a carried value is meant to do: go on, start afresh, or stay the trained tensor."""

from __future__ import annotations

from autofix_backward.facts.containers import tensors_in
from autofix_backward.facts.events import Update
from autofix_backward.facts.graph import LAYER, Node
from autofix_backward.queries import batches, progress
from autofix_backward.queries.mistakes import carriers
from autofix_backward.queries.mistakes.handover import handed_on
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values import running
from autofix_backward.repairs.repair import Obligation


def advice_on_weights(evidence: ReuseEvidence) -> str | None:
    if not carriers.replaces_weights(evidence):
        return None
    return (
        f"let {evidence.name} stay the tensor that the optimizer trains: give the result another "
        "name, or change it in place under `torch.no_grad()`"
    )


def keeps_its_value(name: str, is_proved: bool = False) -> Obligation:
    return Obligation(is_proved, f"{name} is meant to keep its value from step to step")


def goes_on(evidence: ReuseEvidence) -> list[Obligation]:
    """What it takes to keep the values, and cut only the graph."""
    hops = handed_on(evidence)
    starts = carriers.starts_of(evidence, hops)
    repeated = (each for each in starts if carriers.starts_a_sequence(evidence, each))
    is_learned = any(carriers.is_learned(evidence, each) for each in repeated)
    is_total = any(running.only_collects(evidence, hop) for hop in hops)
    is_open = running.has_a_recurrent_part(evidence) and (
        batches.is_shuffled(evidence)
        or batches.may_be_shuffled(evidence, starts)
        or (carriers.has_unused_start(evidence) and not carriers.is_cut(evidence))
    )
    stores = (each for hop in hops for each in evidence.history.stores(*hop.slot))
    updates = (x.node for x in stores if evidence.earlier.time < x.time < evidence.backward.time)
    scales = any(_is_a_scale(evidence, each) for each in filter(None, updates))
    return [
        Obligation(not scales, f"the loss is meant to train through {evidence.name}, its scale"),
        Obligation(not (is_learned or is_open), "each batch continues the one before"),
        keeps_its_value(evidence.name, not is_total),
        Obligation(
            carriers.is_a_state(evidence, starts),
            f"{evidence.name} is a state, and no input that a result overwrites",
        ),
    ]


def _is_a_scale(evidence: ReuseEvidence, update: Node) -> bool:
    """It multiplies a term of its own step, which a cut of the old value leaves as it is."""
    terms = set(running.scaled_by(evidence, update)) - evidence.path - evidence.nodes
    is_factor = bool(terms) and update.time > evidence.earlier.time
    weights = is_factor or running.weights_the_loss(evidence, update)
    return weights and running.is_a_multiplier(evidence, update)


def spans_updates(evidence: ReuseEvidence) -> Obligation:
    """Within one update, what computed the first value can still learn from each later loss."""
    starts = carriers.starts_of(evidence, handed_on(evidence))
    is_computed = any(
        node.operation == LAYER
        for start in starts
        if carriers.starts_a_sequence(evidence, start)
        for node in evidence.lifetimes.behind(x.node for x in tensors_in(start.value) if x.node)
    )
    claim = f"the later losses of one update are not meant to train what computed {evidence.name}"
    return Obligation(bool(evidence.between(Update)) or not is_computed, claim)


def is_independent(evidence: ReuseEvidence) -> Obligation:
    """Shuffled sequences are. So are whole samples with one result each, if a start lies unused."""
    if batches.is_shuffled(evidence):
        has_method = all(map(carriers.has_reset_method, handed_on(evidence)))
        is_proved = has_method or progress.reads_a_sequence(evidence)
    else:
        is_proved = (
            (batches.are_samples(evidence) or batches.are_generated(evidence))
            and progress.predicts_once(evidence)
            and carriers.has_unused_start(evidence)
            and not (carriers.is_reset_elsewhere(evidence) or carriers.takes_one_step(evidence))
        )
    claim = f"each batch is independent of the one before, so that {evidence.name} may start afresh"
    return Obligation(is_proved, claim)
