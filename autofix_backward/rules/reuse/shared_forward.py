"""Two losses share one forward."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autofix_backward.facts.graph import Backward
from autofix_backward.findings import Rule, Step
from autofix_backward.queries.mistakes import checkpoints
from autofix_backward.queries.mistakes.checkpoints import Capture
from autofix_backward.queries.places import Location, line_of, locate
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.queries.run import Run
from autofix_backward.queries.values import roles
from autofix_backward.repairs import refresh
from autofix_backward.repairs.backwards import flags, reorder, retain
from autofix_backward.repairs.cuts import one_sided
from autofix_backward.repairs.repair import Repair, unproved
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.reuse.classifier import ReuseKind
from autofix_backward.rules.reuse.description import Description, diagnoses_of
from autofix_backward.rules.reuse.freed_graph import freed_too_soon


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    kinds = {
        ReuseKind.EARLIER_NOT_DETACHED: lambda evidence: _not_detached(evidence, evidence.earlier),
        ReuseKind.LATER_NOT_DETACHED: lambda evidence: _not_detached(evidence, evidence.backward),
        ReuseKind.TWO_OPTIMIZERS: _two_optimizers,
        ReuseKind.TWO_LOSSES: freed_too_soon,
    }
    yield from diagnoses_of(rule, program, kinds)
    for run in program.paths:
        if capture := checkpoints.first_capture(run):
            yield _checkpoint(rule, run, program.paths, capture)


def _not_detached(evidence: ReuseEvidence, non_owner: Backward) -> Description:
    """One of the backwards trains nothing that is behind the shared value."""
    where = evidence.read_by(non_owner)
    label = f"this loss is not meant to train what made {where.quoted}, yet its backward goes there"
    needed_by = "needs its graph" if where != evidence.used_at else label
    return Description(
        where,
        f"{where.quoted} is not detached, so two backward calls share its graph",
        label,
        evidence.story(None, needed_by if evidence.owns(evidence.backward) else None),
        f"detach {where.quoted} in the loss that does not train what made it",
        lambda: _cut_or_kept(evidence, non_owner, where),
        evidence.owner_basis,
    )


def _cut_or_kept(
    evidence: ReuseEvidence, non_owner: Backward, where: Location
) -> list[Iterator[Repair]]:
    """A gradient that a step would apply may be meant. It likely is, if nothing else fits there."""
    cuts = _detaches(evidence, non_owner, where)
    is_applied = evidence.raises and evidence.ownership.is_used(non_owner, evidence.leaves)
    if not is_applied or one_sided.is_not_meant_to_train(evidence, non_owner, where).is_proved:
        return [cuts]
    both = one_sided.is_meant_to_train(evidence, non_owner)
    kept = (each.owing(both) for each in retain.repairs(evidence))
    is_stray = roles.is_fitted(evidence, non_owner) or evidence.are_adversaries
    return [cuts, kept] if is_stray else [kept, cuts]


def _detaches(evidence: ReuseEvidence, non_owner: Backward, where: Location) -> Iterator[Repair]:
    yield from one_sided.repairs(evidence, non_owner, where)
    yield from reorder.repairs(evidence)
    for repair in refresh.recomputes(evidence):
        yield repair.owing(unproved("a second forward will do in place of a detach"))


def _two_optimizers(evidence: ReuseEvidence) -> Description:
    """Two optimizers train weights behind the shared value."""
    name = evidence.shared_value.quoted
    if evidence.earlier in evidence.backwards:
        fault = "is shared with another optimizer's loss"
        label = "comes from the other loss's forward"
    else:
        fault, label = "is computed before another optimizer's step", "needs the old weights"
    return Description(
        evidence.shared_value,
        f"{name} {fault}, and holds a graph {evidence.fate}",
        label,
        evidence.story(None, None),
        "give each loss a forward of its own, after the other optimizer's step",
        lambda: [_own_passes(evidence)],
        evidence.owner_basis,
    )


def _own_passes(evidence: ReuseEvidence) -> Iterator[Repair]:
    repairs = refresh.with_fewest_forwards(evidence, refresh.own_passes(evidence))
    is_target = roles.as_a_target(evidence, evidence.backward)
    return refresh.following(evidence, repairs) if is_target else repairs


def _checkpoint(rule: Rule, run: Run, paths: Sequence[Run], capture: Capture) -> Diagnosis:
    backward, segment, (consumer, tensor, node), segments = capture
    where, made = locate(segment.execution, segment.site), locate(node.execution, node.site)
    route = run.history.route(tensor, consumer.time)
    name = route[0].location.quoted if route else made.quoted
    label = "runs a backward of its own, which frees that graph"
    return Diagnosis(
        rule,
        run,
        paths,
        where,
        f"this reentrant checkpoint uses {name} without being given it, and frees its graph",
        label,
        [
            Step(made.span, "makes the graph"),
            Step(where.span, label),
            Step(backward_location(backward).span, "reaches it again"),
        ],
        f"pass `{flags.REENTRANT}=False`, or give {name} to the checkpoint as an argument",
        lambda: [[flags.non_reentrant(run, segments)]],
        run.premises.has_graph(tensor, node, saving=True),
        frozenset({(line_of(made), line_of(backward_location(backward)))}),
        [backward, backward],
        raises=True,
    )
