"""Proves that weights stay as they are: on every path, and out of the reach of every gap."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.facts.events import GradientRead, Update
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.graph import Leaf, Tensor, Unknown, ancestors
from autofix_backward.queries import gaps
from autofix_backward.queries.effects import gradients, overwrites
from autofix_backward.queries.places import Location, frames, locate
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.run import Run
from autofix_backward.repairs.repair import Obligation, unproved
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.flow import header

_WITHOUT_GRAD = ("no_grad", "inference_mode", "set_grad_enabled")


def unchanged(evidence: ReuseEvidence) -> Obligation:
    """Those behind the shared part, from its forward to the last backward that reaches it."""
    return _untouched(evidence, evidence.backwards[-1].time)


def untrained(evidence: ReuseEvidence) -> Obligation:
    """The same, to the end of the loop: nothing is waiting for the gradient that they get."""
    ends = [each.end for each in evidence.backwards[-1].execution.passes()]
    until = max(ends, default=evidence.trace.events[-1].time + 1)
    if any(evidence.ownership.is_used(each, evidence.leaves) for each in evidence.backwards):
        is_read = any(x.leaf in evidence.leaves for x in evidence.history.events(GradientRead))
        if is_read or not _is_cleared_first(evidence, until):
            return unproved(f"nothing needs the gradient that passes through {evidence.name}")
    if observer := next(_observers(evidence, until), None):
        claim = f"{observer.quoted} does not need the gradient that passes through {evidence.name}"
        return unproved(claim)
    return _untouched(evidence, until)


def _observers(evidence: ReuseEvidence, until: int) -> Iterator[Location]:
    """The calls that may take up their gradient without a read of `.grad`."""
    run = evidence.run
    for each in run.trace.clippings:  # One norm scales all the gradients that it is given.
        if evidence.backwards[0].time < each.time < until:
            clipped = set(each.leaves or evidence.leaves)
            if any(leaf in clipped or leaf.part_of in clipped for leaf in evidence.leaves):
                yield locate(each.execution, each.site)
    hooks = {each.syntax for each in gradients.hooks([run])}
    for execution, call, receiver in run.trace.calls:
        if call in hooks and execution.start < until:
            reached = gaps.within_reach(run, [receiver], execution.start)
            for held in (each for each in reached if isinstance(each, Tensor)):
                if held.leaf in evidence.leaves or held.node in evidence.behind:
                    yield locate(execution, call)


def _is_cleared_first(evidence: ReuseEvidence, until: int) -> bool:
    """A later phase may train them, with an optimizer and a gradient of its own."""
    steps, lookup = evidence.updates_of(evidence.leaves), evidence.actions.lookup
    optimizers = {each.optimizer for each in steps if each.time > until}
    if any(each is None or (lookup.birth(each) or 0) < until for each in optimizers):
        return False
    later = (each for each in evidence.lifetimes.backwards if each.time > until)
    return any(not evidence.leaves.isdisjoint(evidence.ownership.owner(x)) for x in later)


def _untouched(evidence: ReuseEvidence, until: int) -> Obligation:
    run, behind = evidence.run, ancestors(evidence.behind)
    claim = f"nothing updates the weights behind {evidence.name}"
    # A call that cannot be read may have weights, whatever it was taken for.
    leaves = {leaf for node in behind for leaf in node.leaves}
    since = min(node.time for node in evidence.behind)
    steps = run.history.events(Update, since, until)
    if run.trace.gave_up or any(step in steps for step in evidence.updates_of(leaves)):
        return unproved(claim)
    for step in steps:
        if step.leaves is None:
            return _does_not_update(evidence, step)
    if any(_updates_in_step(evidence, path, leaves) for path in evidence.paths if path is not run):
        return unproved(f"{claim}, whatever the options")
    if written := next(_untracked_writes(run, since, until), None):
        return unproved(f"{written.quoted} does not change the weights behind {evidence.name}")
    models = {node.site for node in run.trace.nodes if node.callee}
    models &= {node.site for node in (*behind, *evidence.graph)}
    for gap in gaps.unfollowed(run, evidence.paths):
        # What is given them earlier, and is kept, may update them later.
        is_in_time = gap.time < until and (gap.time > since or not gap.is_for_effect)
        if is_in_time and gap.site not in models and _reaches(run, gap, leaves):
            return _does_not_update(evidence, gap)
    return Obligation(True, claim)


def _does_not_update(evidence: ReuseEvidence, call: Update | Gap) -> Obligation:
    place = locate(call.execution, call.site).quoted
    return unproved(f"{place} does not update the weights behind {evidence.name}")


def _untracked_writes(run: Run, since: int, until: int) -> Iterator[Location]:
    """Those out of autograd's sight, to what may be a weight under another name."""
    for place, execution, written in overwrites.between(run, since, until):
        if isinstance(written, Unknown) and not written.node:
            around = (x for each in execution.outwards() for x in header(each.syntax))
            is_unrecorded = any(last_name(x) in _WITHOUT_GRAD for x in around) or any(
                each.function and each.function.grad is False for each in frames(execution)
            )
            if ".data" in locate(execution).text or (is_unrecorded and not written.is_plain):
                yield place


def _reaches(run: Run, gap: Gap, leaves: set[Leaf]) -> bool:
    reached = gaps.within_reach(run, gap.values, gap.time)
    return any(isinstance(x, Tensor) and (x.leaf or x.alias_of) in leaves for x in reached)


def _updates_in_step(evidence: ReuseEvidence, path: Run, leaves: set[Leaf]) -> bool:
    """Whether another path updates them in a loop that holds this backward."""
    names = {leaf.name for leaf in leaves}
    loops = {each.syntax for each in evidence.backward.execution.passes()}
    loops -= {each.syntax for each in evidence.origin.execution.passes()}
    updates = path.lifetimes.ownership.updates
    theirs = (each for leaf in updates if leaf.name in names for each in updates[leaf])
    return any(x.syntax in loops for update in theirs for x in update.execution.outwards())
