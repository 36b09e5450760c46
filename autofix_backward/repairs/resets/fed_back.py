"""Turns a result that later steps take as their input into data, or has it computed again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from autofix_backward.facts.containers import Container, Dict
from autofix_backward.facts.events import Store
from autofix_backward.queries.history import Hop
from autofix_backward.queries.mistakes import handover
from autofix_backward.queries.mistakes.carriers import replaces_weights
from autofix_backward.queries.mistakes.handover import carriers
from autofix_backward.queries.places import frames
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs import insertion, placement
from autofix_backward.repairs.cuts import constant, detach
from autofix_backward.repairs.cuts.cut_types import types_of
from autofix_backward.repairs.repair import Ignores, Obligation, Plans, Repair
from autofix_backward.repairs.resets import intent
from autofix_backward.repairs.resets.carried import detaches, older_than_the_step

_AS_DATA = "later steps get the same values, as data"


def cut_at_the_end(evidence: ReuseEvidence, stores: Sequence[Store], name: str) -> Iterator[Repair]:
    if replaces_weights(evidence):
        return
    history, reads = evidence.history, handover.later_reads(evidence)
    ignores = older_than_the_step(evidence)
    for plans in chain(detach.at_stores(history, stores), detach.along(history, reads)):
        yield _as_data(evidence, f"detach {name} before the next step uses it", plans, ignores)
    yield from detaches(evidence)


def _as_data(evidence: ReuseEvidence, title: str, plans: Plans, ignores: Ignores) -> Repair:
    fitted = types_of(evidence.paths).fitted(plans)
    owed = [placement.has_no_other_way(evidence), intent.spans_updates(evidence)]
    return Repair(title, _AS_DATA, fitted, owed, ignores)


def cut_after_use(evidence: ReuseEvidence, hops: Sequence[Hop]) -> Iterator[Repair]:
    """A list whose new entry the step trains on may be one that was meant to be emptied."""
    containers = [hop.store.holder for hop in hops if hop.store]
    is_memory = all(isinstance(x, Container) and (x.sampled or x.bounded) for x in containers)
    claim = f"{evidence.name} is meant to keep the entries of earlier steps"
    return (each.owing(Obligation(is_memory, claim)) for each in detaches(evidence))


def cut_when_stored(evidence: ReuseEvidence, hops: Sequence[Hop]) -> Iterator[Repair]:
    history = evidence.history
    stores = [hop.store for hop in hops if hop.store]
    is_replayed = all(getattr(store.holder, "sampled", False) for store in stores)
    ignores = _stored_data(evidence) if is_replayed else older_than_the_step(evidence)
    arrivals = []
    for use in evidence.later_uses:
        route = evidence.route(use)
        store = next((hop.store for hop in route if hop in hops and hop.store), None)
        if store is None:
            continue  # It comes another way, by another mistake.
        around = set(store.execution.outwards())
        earlier = (hop for hop in route if hop.load.time < store.time)
        arrivals.append([hop for hop in earlier if hop.load.execution in around])
    for plans in chain(detach.along(history, arrivals), detach.at_stores(history, stores)):
        yield _as_data(evidence, "detach the tensors as they are stored", plans, ignores)


def _stored_data(evidence: ReuseEvidence) -> Ignores:
    """What is replayed is a constant from its first use."""
    replayed = constant.through(evidence, [use.node for use in evidence.later_uses])
    older = older_than_the_step(evidence)
    return lambda backward, node: replayed(backward, node) or older(backward, node)


def _are_derived(evidence: ReuseEvidence) -> Obligation:
    """The first call got the dict without them, so the callee can make them."""
    entries = handover.reused_entries(evidence)
    stores = [s for s in evidence.trace.stores if isinstance(s.holder, Dict)]
    callees = {hop.load.execution.frame.function for hop in entries}
    first = [next((s for s in stores if s.key == hop.load.key), None) for hop in entries]
    is_proved = all(s and callees & {x.function for x in frames(s.execution)} for s in first)
    claim = f"the entries that are dropped from {evidence.name} are made again"
    return Obligation(is_proved, claim)


def drop_entries(evidence: ReuseEvidence, keys: Sequence[str]) -> Iterator[Repair]:
    for point in insertion.before_step(evidence, evidence.first_use.execution):
        for hop in carriers(evidence, point.time)[:1]:
            if name := evidence.history.name(point.execution.frame, point.time, *hop.slot):
                yield Repair(
                    f"drop {' and '.join(keys)} before `{name.text}` is passed back",
                    "each call computes them again from the current input",
                    [point.inserting(f"{name.text}.pop({key}, None)") for key in keys],
                    [placement.is_reached(evidence, point), _are_derived(evidence)],
                    older_than_the_step(evidence),
                )
