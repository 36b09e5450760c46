"""One step's result, with its graph, becomes a later step's input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from autofix_backward.findings import Rule, Step
from autofix_backward.queries.history import Hop
from autofix_backward.queries.mistakes import handover
from autofix_backward.queries.mistakes.handover import carriers_at
from autofix_backward.queries.places import locate
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs.forwards import stored_inputs
from autofix_backward.repairs.repair import Repair, unproved
from autofix_backward.repairs.resets import fed_back, intent
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.reuse.classifier import ReuseKind
from autofix_backward.rules.reuse.description import Description, diagnoses_of


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    kinds = {
        ReuseKind.NEXT_INPUT: _next_input,
        ReuseKind.MEMORY: _memory,
        ReuseKind.PASSED_BACK: _passed_back,
    }
    return diagnoses_of(rule, program, kinds)


def _next_input(evidence: ReuseEvidence) -> Description:
    hops = carriers_at(evidence, evidence.step_end)
    stores = [hop.store for hop in hops if hop.store and hop.store.node not in evidence.behind]
    # A tensor that is written in place gets the graph there, and not where it was bound.
    writes = (x for hop in hops for x in evidence.history.stores(hop.load.value, None))
    since = min(node.time for node in evidence.behind)
    recent = (x for x in (*stores, *writes) if since < x.time < evidence.step_end)
    store = next(recent, stores[0] if stores else None)
    where = locate(store.execution, store.target) if store else evidence.used_at
    label = "is computed from the old graph, and goes into the next step"
    return Description(
        where,
        f"{where.quoted} feeds the previous step's graph, {evidence.fate}, into the next",
        label,
        evidence.story(None, f"{evidence.name} still holds it"),
        intent.advice_on_weights(evidence) or f"detach {where.quoted} at the end of each step",
        lambda: [fed_back.cut_at_the_end(evidence, stores, where.quoted)],
    )


def _memory(evidence: ReuseEvidence) -> Description:
    hops = handover.collected(evidence)
    kept = "stores the tensor with its graph"
    return Description(
        evidence.stored_at,
        f"{evidence.name} holds tensors with an earlier step's graph, {evidence.fate}",
        kept,
        evidence.story(kept, "brings the old graph into a later step"),
        "store the inputs of the forward, and run it as they are read"
        if _trains_only_by_replay(evidence)
        else "detach the tensors as they are stored",
        lambda: [_for_a_memory(evidence, hops)],
    )


def _for_a_memory(evidence: ReuseEvidence, hops: Sequence[Hop]) -> Iterator[Repair]:
    cuts = chain(fed_back.cut_when_stored(evidence, hops), fed_back.cut_after_use(evidence, hops))
    if not _trains_only_by_replay(evidence):
        return cuts
    is_data = unproved(f"the weights behind {evidence.name} need not learn from what is replayed")
    return chain(stored_inputs.repairs(evidence), (each.owing(is_data) for each in cuts))


def _trains_only_by_replay(evidence: ReuseEvidence) -> bool:
    """A queue's keys are no input of a model, and each step's loss has its newest ones."""
    holders = (hop.store.holder for hop in handover.collected(evidence) if hop.store)
    is_replayed = evidence.feeds_a_model or any(getattr(x, "sampled", False) for x in holders)
    return is_replayed and stored_inputs.is_the_only_way(evidence)


def _passed_back(evidence: ReuseEvidence) -> Description:
    entries = handover.reused_entries(evidence)
    keys = sorted({repr(hop.load.key) for hop in entries})
    listed = " and ".join(keys)
    story = evidence.story(None, None)
    story.insert(-1, Step(entries[0].location.span, "is reused, not computed again"))
    return Description(
        evidence.used_at,
        f"{evidence.name} still holds the last call's {listed}, and the graph {evidence.fate}",
        "passes the last result back as the input",
        story,
        f"pass the original input again, or drop {listed} from it",
        lambda: [fed_back.drop_entries(evidence, keys)],
    )
