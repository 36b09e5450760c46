"""Recurrent state carries the previous step's graph into the next."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import chain

from autofix_backward.facts.graph import Node, Tensor
from autofix_backward.findings import Rule
from autofix_backward.queries.mistakes.carriers import starts_afresh
from autofix_backward.queries.mistakes.handover import carriers
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values import roles, running
from autofix_backward.repairs.repair import Repair, unproved
from autofix_backward.repairs.resets import carried, intent
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.reuse.classifier import ReuseKind
from autofix_backward.rules.reuse.description import Description, diagnoses_of


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    return diagnoses_of(rule, program, {ReuseKind.STATE: _state})


def _state(evidence: ReuseEvidence) -> Description:
    name = _name(evidence)
    kept = "keeps the graph for the next step"
    return Description(
        evidence.stored_at,
        f"{name} still holds the previous step's graph, {evidence.fate}",
        kept,
        evidence.story(kept, "brings the old graph into the next step"),
        intent.advice_on_weights(evidence) or _advice(evidence),
        lambda: _meanings(evidence),
    )


def _name(evidence: ReuseEvidence) -> str:
    """Of a state that a library keeps in each of a list's members, the list."""
    load = evidence.held_by.load if evidence.held_by else None
    if load and isinstance(load.expression, ast.Call):
        name = evidence.history.name(load.execution.frame, load.time, load.holder, load.key)
        if name and name.each:
            return f"`{name.each[1]}`"
    return evidence.name


def _advice(evidence: ReuseEvidence) -> str:
    hop = evidence.held_by
    if hop and running.update_of(evidence, hop):
        return f"once per backward, detach {evidence.name}, so that it keeps its value"
    name = _name(evidence)
    is_tensor = hop is not None and type(hop.load.value) is Tensor and name == evidence.name
    state = name if is_tensor else f"each tensor that {name} holds"
    return f"once per backward, detach {state}, or reset it if the samples are independent"


def _new_shares(evidence: ReuseEvidence, updates: Iterable[Node]) -> Iterator[Repair]:
    for update in updates:
        yield from carried.detaches_new_share(evidence, update)


def _meanings(evidence: ReuseEvidence) -> list[Iterator[Repair]]:
    hops = carriers(evidence, evidence.step_end)
    updates = [running.update_of(evidence, hop) for hop in hops]
    if weights := [each for each in updates if each and running.weights_the_loss(evidence, each)]:
        numbers = (each for each in weights if running.is_a_multiplier(evidence, each))
        return [chain(_new_shares(evidence, numbers), carried.detaches(evidence))]
    if baselines := [each for each in updates if each and roles.is_a_baseline(evidence, each)]:
        is_fixed = unproved(f"{evidence.name} is meant to pass no gradient on")
        learns = unproved(f"the loss is meant to train through the new share of {evidence.name}")
        return [
            (x.owing(is_fixed) for x in _new_shares(evidence, baselines)),
            (x.owing(learns) for x in carried.detaches(evidence)),
        ]
    if hops and all(running.adds_up_losses(evidence, hop) for hop in hops):
        is_per_step = unproved(f"{evidence.name} is meant to hold one step's losses")
        return [
            (x.owing(is_per_step) for x in carried.resets(evidence)),
            (x.owing(intent.keeps_its_value(evidence.name)) for x in carried.detaches(evidence)),
        ]
    if not starts_afresh(evidence):
        goes_on = intent.goes_on(evidence)
        return [
            (each.owing(*goes_on) for each in carried.detaches(evidence)),
            carried.resets(evidence),
        ]
    is_independent = intent.is_independent(evidence)
    # Where that is open, the best way to write the reset still comes first.
    ways = sorted(carried.resets(evidence), key=lambda way: not way.is_proved)
    return [(each.owing(is_independent) for each in ways), carried.detaches(evidence)]
