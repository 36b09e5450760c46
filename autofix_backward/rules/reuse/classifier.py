"""Decides which kind of mistake each reuse of a graph is, if it is one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum, auto

from autofix_backward.facts.containers import Container
from autofix_backward.facts.graph import LAYER, Backward
from autofix_backward.queries import assumptions
from autofix_backward.queries.lifetimes import Reuse
from autofix_backward.queries.mistakes import handover, sharing, sums
from autofix_backward.queries.places import place_of
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.same_forward import comparison
from autofix_backward.repairs import refresh
from autofix_backward.repairs.backwards import micro_batches, twice
from autofix_backward.repairs.forwards import caches
from autofix_backward.repairs.untrained import scaled
from autofix_backward.rules.diagnosis import Program

_MOST_TRIES = 3  # Of one reuse, as it recurs from pass to pass.


class ReuseKind(Enum):
    SUM = auto()
    LIST_OF_TERMS = auto()
    STATE = auto()
    EARLY_FORWARD = auto()
    EARLY_UPDATE = auto()
    REFERENCE = auto()
    OLD_FORWARD = auto()
    FREED_BY_GRAD = auto()
    MICRO_BATCHES = auto()
    LOSS_IN_A_LOOP = auto()
    EARLIER_NOT_DETACHED = auto()
    LATER_NOT_DETACHED = auto()
    TWO_OPTIMIZERS = auto()
    TWO_LOSSES = auto()
    NO_LEAF = auto()
    CONSTANT = auto()
    IN_A_DERIVATIVE = auto()
    TRAINED = auto()
    NEXT_INPUT = auto()
    MEMORY = auto()
    PASSED_BACK = auto()
    SAME_LOSS = auto()


def classified(program: Program) -> list[tuple[ReuseKind, ReuseEvidence]]:
    return [each for run in program.paths for each in _in_run(run, program)]


def _in_run(run: Run, program: Program) -> Iterator[tuple[ReuseKind, ReuseEvidence]]:
    """The same reuse recurs in each pass. The one that shows the most stands for all."""
    alike: dict[Hashable, list[Reuse]] = {}
    for reuse in run.lifetimes.reuses:
        key = reuse.backward.place, reuse.earlier.site, place_of(reuse.node)
        alike.setdefault(key, []).append(reuse)
    groups: dict[tuple[ReuseKind, Backward, Backward], tuple[list[Reuse], list[bool]]] = {}
    for reuses in alike.values():
        for reuse in sorted(reuses, key=lambda each: each.update is None)[:_MOST_TRIES]:
            evidence = ReuseEvidence(run, program.paths, [reuse])
            is_backed = program.backs(assumptions.basis(evidence))
            if is_backed and (kind := _classify(evidence)):
                group = kind, reuse.backward, reuse.earlier
                members, raising = groups.setdefault(group, ([], []))
                members += [each for each in reuses if each.backward is reuse.backward]
                raising += [each.raises for each in reuses]
                break
    for (kind, _, _), (members, raising) in groups.items():
        evidence = ReuseEvidence(run, program.paths, members, any(raising))
        if kind is ReuseKind.TWO_LOSSES and micro_batches.loop_of(evidence):
            kind = ReuseKind.MICRO_BATCHES
        elif kind is ReuseKind.TWO_LOSSES and evidence.repeats:
            kind = ReuseKind.LOSS_IN_A_LOOP
        yield kind, evidence


def _classify(evidence: ReuseEvidence) -> ReuseKind | None:
    if sums.addition(evidence) and (evidence.raises or sharing.was_differentiated(evidence)):
        return ReuseKind.SUM
    if twice.is_one_loss(evidence):
        return ReuseKind.SAME_LOSS
    if not evidence.raises and not sharing.is_hidden(evidence):
        return None
    if handover.is_early(evidence):
        return ReuseKind.EARLY_FORWARD
    if handover.is_overtaken(evidence):
        return ReuseKind.EARLY_UPDATE
    if caches.guard_of(evidence) and not any(map(evidence.owns, evidence.backwards)):
        return _reused(evidence)  # A cache of constants, which each step adds entries to.
    return _carried(evidence) if handover.is_made_again(evidence) else _reused(evidence)


def _carried(evidence: ReuseEvidence) -> ReuseKind:
    if hops := handover.collected(evidence):
        holders = [hop.store.holder for hop in hops if hop.store]
        is_memory = any(isinstance(h, Container) and (h.sampled or h.bounded) for h in holders)
        if not handover.grows(evidence, holders):
            return ReuseKind.STATE
        is_emptied = any(not each for h in holders for _, each in getattr(h, "past", ())[1:])
        is_memory = is_memory or (evidence.feeds_a_model and not is_emptied)
        if is_memory or not handover.was_read_from(evidence, holders):
            return ReuseKind.MEMORY
        return ReuseKind.LIST_OF_TERMS
    is_input = handover.is_derived(evidence) or handover.is_queued(evidence)
    return ReuseKind.NEXT_INPUT if is_input else ReuseKind.STATE


def _reused(evidence: ReuseEvidence) -> ReuseKind | None:
    """One value, made once, is reached by both backwards."""
    earlier, later = evidence.earlier, evidence.backward
    shares = earlier in evidence.backwards
    if scaled.find(evidence):
        return ReuseKind.NO_LEAF
    if sharing.frees_the_loss(evidence):
        return ReuseKind.FREED_BY_GRAD
    is_made_in_step = evidence.previous_step.covers(evidence.origin.time)
    if evidence.repeats and is_made_in_step and handover.reused_entries(evidence):
        return ReuseKind.PASSED_BACK
    if not any(map(evidence.owns, evidence.backwards)) or sharing.is_used_as_a_leaf(evidence):
        return ReuseKind.CONSTANT
    if sharing.is_told_by_its_loss(evidence):
        return None
    if sharing.carries_a_derivative(evidence):
        return ReuseKind.IN_A_DERIVATIVE
    if not evidence.owns(later):
        return ReuseKind.LATER_NOT_DETACHED
    if shares and not evidence.owns(earlier):
        return ReuseKind.EARLIER_NOT_DETACHED
    owners = [evidence.lifetimes.ownership.owner(each) for each in (earlier, later)]
    are_rivals = (
        all(owners) and not (earlier.inputs or later.inputs) and not set.intersection(*owners)
    )
    if evidence.update and refresh.is_cached(evidence):
        return ReuseKind.TRAINED
    if evidence.update and comparison(evidence).is_reference:
        return ReuseKind.REFERENCE
    if are_rivals and not evidence.repeats and (evidence.update or sharing.are_stepped(evidence)):
        return ReuseKind.TWO_OPTIMIZERS
    if evidence.update:
        return ReuseKind.TRAINED if sharing.is_hoisted(evidence) else ReuseKind.OLD_FORWARD
    if evidence.origin.callee and evidence.origin.operation != LAYER:
        return ReuseKind.OLD_FORWARD  # The forward is out of sight.
    return ReuseKind.TWO_LOSSES if evidence.is_freed else None
