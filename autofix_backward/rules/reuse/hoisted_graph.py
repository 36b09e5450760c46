"""A graph is built once, and every step differentiates it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from autofix_backward.findings import KNOWN, Kind, Rule
from autofix_backward.queries.mistakes import sharing
from autofix_backward.queries.premises import assume
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.following import follows_the_weights
from autofix_backward.repairs import refresh, weights
from autofix_backward.repairs.cuts import constant
from autofix_backward.repairs.forwards import caches
from autofix_backward.repairs.repair import Repair, unproved
from autofix_backward.repairs.resets import carried
from autofix_backward.repairs.untrained import scaled
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.reuse.classifier import ReuseKind
from autofix_backward.rules.reuse.description import Description, diagnoses_of

_SAME = "nothing that this loop updates is behind it, so the training is the same"
_FROZEN = "the weights behind it do not learn in this loop"


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    kinds = {
        ReuseKind.CONSTANT: _constant,
        ReuseKind.IN_A_DERIVATIVE: _in_a_derivative,
        ReuseKind.NO_LEAF: _no_leaf,
        ReuseKind.TRAINED: _trained,
    }
    return diagnoses_of(rule, program, kinds)


def _labels(evidence: ReuseEvidence) -> tuple[str, str]:
    """For the assignment, and for the later read. "Once" is said only where it is so."""
    if not evidence.repeats:
        return "keeps the graph", "is used by a second backward"
    if _is_made_once(evidence):
        return "is built once, with a graph", "is used by every step"
    return "keeps its graph for several steps", "is used by each of those steps"


def _is_made_once(evidence: ReuseEvidence) -> bool:
    loops = {each.syntax for each in evidence.origin.execution.passes()}
    if loops and not refresh.is_cached(evidence):
        return loops.isdisjoint(each.syntax for each in evidence.backward.execution.passes())
    return not sharing.is_made_later(evidence)


def _constant(evidence: ReuseEvidence) -> Description:
    kept, used = _labels(evidence)
    is_constant = weights.untrained(evidence).is_proved
    said = "is meant as a constant, but holds a graph," if is_constant else "holds a graph,"
    advice = f"compute {evidence.name} under `torch.no_grad()`"
    if not is_constant:
        advice = f"if nothing trains the weights behind it, {advice}; else compute it in every step"
    return Description(
        evidence.stored_at,
        f"{evidence.name} {said} {evidence.fate}",
        kept,
        evidence.story(kept, used),
        advice,
        lambda: [chain(constant.repairs(evidence, _SAME), _recomputed(evidence))],
    )


def _recomputed(evidence: ReuseEvidence) -> Iterator[Repair]:
    """Where the value cannot be made a constant, computing it again at least loses no gradient."""
    wanted = unproved(f"{evidence.name} may be computed again, with its graph")
    return (repair.owing(wanted) for repair in refresh.recomputes(evidence))


def _in_a_derivative(evidence: ReuseEvidence) -> Description:
    kept, used = _labels(evidence)
    meaning = f"each step's derivative passes through {evidence.name}"
    return Description(
        evidence.stored_at,
        f"{evidence.name} is a part of each step's derivative, and holds a graph {evidence.fate}",
        kept,
        evidence.story(kept, used),
        f"compute {evidence.name} again in every step; detaching it would change the derivative",
        lambda: [_in_every_step(evidence, meaning)],
    )


def _no_leaf(evidence: ReuseEvidence) -> Description:
    tensors = scaled.find(evidence)
    name = tensors[0].target.quoted
    return Description(
        tensors[0].target,
        f"{name} is computed from a new tensor that requires a gradient, so it is no leaf, "
        f"and holds a graph {evidence.fate}",
        "is a result, and not a leaf",
        evidence.story(None, _labels(evidence)[1]),
        f"compute the values of {name} first, and ask for its gradient last",
        lambda: [scaled.repairs(evidence, tensors)],
    )


def _trained(evidence: ReuseEvidence) -> Description:
    others = evidence.lifetimes.leaves(evidence.graph) - evidence.leaves
    is_assumed = bool(others) and evidence.update is not None and evidence.update.leaves is None
    text = f"the optimizer updates the weights behind {evidence.name}"
    kept, used = _labels(evidence)
    harm = f"and holds a graph {evidence.fate}" if evidence.is_freed else "so its values go stale"
    when = "once" if _is_made_once(evidence) else "for several steps"
    return Description(
        evidence.stored_at,
        f"{evidence.name} is computed {when} from weights that are being trained, {harm}",
        kept,
        evidence.story(kept, used),
        f"compute {evidence.name} again in every step, from the same inputs; "
        "detaching it would stop those weights learning",
        lambda: [
            *_meanings(evidence),
            *([constant.repairs(evidence, _FROZEN)] if is_assumed else []),
        ],
        assume(Kind.UPDATES, evidence.made_at, text) if is_assumed else KNOWN,
    )


def _meanings(evidence: ReuseEvidence) -> list[Iterator[Repair]]:
    renewals = _renewals(evidence)
    return [renewals] if follows_the_weights(evidence) else refresh.meanings(evidence, renewals)


def _renewals(evidence: ReuseEvidence) -> Iterator[Repair]:
    meaning = f"{evidence.name} follows the current weights, and they get their gradient"
    for plans, obligations in chain(caches.undecorates(evidence), caches.lifts(evidence)):
        yield Repair(f"compute {evidence.name} on every call", meaning, plans, obligations)
    if refresh.is_cached(evidence):
        if (refilled := caches.refill_obligations(evidence)) is not None:
            title = f"forget {evidence.name} after each backward"
            for reset in (each for each in carried.resets(evidence) if each.is_proved):
                yield Repair(title, meaning, reset.plans, refilled)
    if caches.guard_of(evidence):
        return  # A copy would stand under the same guard.
    yield from _in_every_step(evidence, meaning)


def _in_every_step(evidence: ReuseEvidence, meaning: str) -> Iterator[Repair]:
    # What a step makes from the hoisted value, and hands to the next, is another mistake.
    step = evidence.earlier.execution.innermost_pass if sharing.is_hoisted(evidence) else None
    for repair in refresh.recomputes(evidence, step.start if step else None):
        yield repair._replace(title=f"compute {evidence.name} in every step", meaning=meaning)
