"""One forward feeds a later backward."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import UNSEEN
from autofix_backward.findings import Rule, Step
from autofix_backward.queries.derivatives import Purpose, purposes
from autofix_backward.queries.mistakes import handover
from autofix_backward.queries.mistakes.retention import FLAG
from autofix_backward.queries.places import locate
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.queries.values.same_forward import comparison
from autofix_backward.repairs import refresh, weights
from autofix_backward.repairs.backwards import flags, micro_batches, retain
from autofix_backward.repairs.cuts import constant
from autofix_backward.repairs.repair import Obligation, Repair, unproved
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.reuse.classifier import ReuseKind
from autofix_backward.rules.reuse.description import Description, diagnoses_of
from autofix_backward.rules.reuse.freed_graph import freed_too_soon

_DETACHING = "detaching it would stop the weights behind it learning"
_CONSTANT = {Purpose.WEIGHT: "weights a term", Purpose.PERTURBATION: "perturbs an input"}


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    kinds = {
        ReuseKind.OLD_FORWARD: _old_forward,
        ReuseKind.EARLY_FORWARD: _early_forward,
        ReuseKind.EARLY_UPDATE: _early_update,
        ReuseKind.REFERENCE: _reference,
        ReuseKind.FREED_BY_GRAD: _freed_by_grad,
        ReuseKind.MICRO_BATCHES: _micro_batches,
        ReuseKind.LOSS_IN_A_LOOP: freed_too_soon,
    }
    return diagnoses_of(rule, program, kinds)


def _old_forward(evidence: ReuseEvidence) -> Description:
    name = evidence.name
    advice = f"run the forward that makes {name} again before this backward, on the same inputs"
    if evidence.origin.operation == UNSEEN:
        advice += "; it is not in the code that autofix can see"
    return Description(
        evidence.used_at,
        f"{name} comes from an earlier forward, and holds a graph {evidence.fate}",
        "reuses the old forward",
        evidence.story(None, "reuses the old forward"),
        advice,
        lambda: refresh.meanings(evidence, refresh.recomputes(evidence)),
    )


def _reference(evidence: ReuseEvidence) -> Description:
    """It is shown to be one by a ratio or a difference with the same forward; else it may be."""
    compared = comparison(evidence)
    is_shown = compared.has_same_inputs and compared.is_like_for_like
    label = "keeps the old weights' graph"
    return Description(
        evidence.stored_at,
        f"{evidence.name} is a result of the old weights, and holds a graph {evidence.fate}",
        label,
        evidence.story(label, "is used beside a fresh result in every update"),
        f"compute {evidence.name} under `torch.no_grad()`, or detach it"
        + ("; if it is to follow the weights, compute it in every update" if not is_shown else ""),
        lambda: [
            constant.references(evidence, is_shown),
            *([] if is_shown else [refresh.following(evidence, refresh.recomputes(evidence))]),
        ],
    )


def _early_update(evidence: ReuseEvidence) -> Description:
    assert evidence.update is not None
    write = locate(evidence.update.execution, evidence.update.site)
    *story, last = evidence.story(None, None)
    stays = unproved(f"{write.quoted} is meant to come before the forward")
    return Description(
        write,
        f"{write.quoted} changes weights between a forward and its backward",
        "changes the weights behind it",
        [*story, Step(last.span, "needs the weights as they were")],
        f"move {write.quoted} above the forward, or below the backward",
        lambda: [(repair.owing(stays) for repair in refresh.recomputes(evidence))],
    )


def _early_forward(evidence: ReuseEvidence) -> Description:
    may_be_data = handover.may_be_data(evidence)
    return Description(
        evidence.made_at,
        f"{evidence.name} is computed for the next step before this step's update, "
        f"and holds a graph {evidence.fate}",
        "runs before the update",
        evidence.story(None, "is the next step's forward"),
        f"move {evidence.made_at.quoted} below the update; "
        + ("if it is only a target, detach it" if may_be_data else _DETACHING),
        lambda: _moves(evidence, may_be_data),
    )


def _moves(evidence: ReuseEvidence, may_be_data: bool) -> list[Iterator[Repair]]:
    moves = refresh.after_the_update(evidence)
    if not may_be_data:
        return [moves]
    return [refresh.following(evidence, moves), constant.references(evidence, is_shown=False)]


def _freed_by_grad(evidence: ReuseEvidence) -> Description:
    """`autograd.grad` frees a graph that the loss still needs."""
    found = [each for run in evidence.paths for each in purposes(run, evidence.earlier.site)]
    own = purposes(evidence.run, evidence.earlier.site)
    purpose = Purpose.TERM if any(x is Purpose.TERM for x, _ in own) else own[0][0]
    is_plain = all(each is purpose and is_clear for each, is_clear in found)
    message = "autograd.grad() frees a graph that the loss still needs"
    if purpose is Purpose.TERM:
        message += ", and its result has none"
        label, flag = "its result is part of the loss", flags.CREATE
    else:
        label, flag = f"its result {_CONSTANT[purpose]}", FLAG
    return Description(
        backward_location(evidence.earlier),
        message,
        label,
        evidence.story(None, None),
        f"pass `{flag}=True` to it",
        lambda: _flags(evidence, purpose, is_plain),
    )


def _flags(evidence: ReuseEvidence, purpose: Purpose, is_plain: bool) -> list[list[Repair]]:
    is_term, unchanged = purpose is Purpose.TERM, weights.unchanged(evidence)
    trains = Repair(
        "pass `create_graph=True`",
        "the loss trains the weights through the derivative",
        flags.with_create_graph(evidence.run, evidence.earlier),
        [
            Obligation(is_term and is_plain, "the loss is meant to train through the derivative"),
            flags.results_accept_a_graph(evidence),
            Obligation(evidence.update is None, unchanged.claim),
        ],
    )
    retains = Repair(
        "pass `retain_graph=True`",
        f"the derivative is a constant that only {_CONSTANT.get(purpose, 'shifts the loss')}",
        flags.set_flag(evidence.run, evidence.earlier, FLAG, "True"),
        [Obligation(not is_term and is_plain, "the derivative is meant as a constant"), unchanged],
    )
    if is_term:
        return [[trains]] if is_plain else [[trains], [retains]]
    return [[retains]] if is_plain and purpose is Purpose.WEIGHT else [[retains], [trains]]


def _micro_batches(evidence: ReuseEvidence) -> Description:
    loop = micro_batches.loop_of(evidence)
    assert loop
    name, label = evidence.shared_value.quoted, "is used by every pass"
    return Description(
        evidence.shared_value,
        f"{name} is computed before the loop, and the first pass's backward frees its graph",
        label,
        evidence.story(None, label),
        f"compute {name} in each pass; or use a detached copy that requires grad, "
        "and pass the copy's gradient on with one backward after the loop",
        lambda: [_for_micro_batches(evidence, loop)],
    )


def _for_micro_batches(evidence: ReuseEvidence, loop: Execution) -> Iterator[Repair]:
    yield from micro_batches.repairs(evidence, loop)
    for repair in refresh.recomputes(evidence, loop.start):
        yield repair._replace(
            title=f"compute {evidence.name} in each pass",
            meaning="each micro-batch has a graph of its own; BatchNorm and dropout run again",
        )
    for repair in retain.repairs(evidence):
        yield repair.owing(unproved("there is memory for the graphs that this keeps"))
