"""A backward frees a graph that a later one needs, with no update in between."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from autofix_backward.queries.effects import duplicates, gradients
from autofix_backward.queries.mistakes import probes, unmeant
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.backwards import retain, sum_losses
from autofix_backward.repairs.backwards.delete_backward import Deletion
from autofix_backward.repairs.cuts import one_sided
from autofix_backward.repairs.repair import Obligation, Repair, unproved
from autofix_backward.rules.reuse.description import Description


def freed_too_soon(evidence: ReuseEvidence) -> Description:
    return Description(
        backward_location(evidence.earlier),
        f"this frees the graph of {evidence.shared_value.quoted}, which a later backward needs too",
        "frees the graph",
        evidence.story(None, None),
        "pass `retain_graph=True` to every call but the last",
        lambda: _both_gradients(evidence),
    )


def _both_gradients(evidence: ReuseEvidence) -> Iterator[Iterator[Repair]]:
    owed = [unproved(each.text) for each in sorted(evidence.owner_basis)]
    owed += _count_once(evidence)
    if (probe := probes.first(evidence)) and probe.backward is evidence.earlier:
        yield Deletion(evidence, evidence.earlier, evidence.backward).as_derivative(probe.is_used)
    doubtful = unmeant.doubtful(evidence)
    owed += [one_sided.is_meant_to_train(evidence, each) for each in doubtful]
    owed += _are_used(evidence)
    yield from (one_sided.despite_the_step(evidence, each) for each in doubtful[:1])
    yield (x.owing(*owed) for x in chain(sum_losses.repairs(evidence), retain.repairs(evidence)))


def _are_used(evidence: ReuseEvidence) -> Iterator[Obligation]:
    """The crash may be the only sign of a `zero_grad()` in the wrong place."""
    for backward in () if gradients.hooks(evidence.paths) else evidence.backwards:
        if unmeant.is_wasted(evidence, backward):
            call = backward_location(backward).quoted
            yield unproved(f"{call} is meant to train nothing: no step applies its gradient")


def _count_once(evidence: ReuseEvidence) -> Iterator[Obligation]:
    """A loss that has a backward of its own, and is part of a total too, may be meant once."""
    calls = {(x.site, duplicates.statement_for(x).syntax): x for x in evidence.backwards}
    for backward in calls.values():
        if twin := next(duplicates.counted_twice(evidence.paths, backward), None):
            own, other = backward_location(backward).quoted, backward_location(twin).quoted
            yield unproved(f"the loss of {own} is meant to count again in {other}")
