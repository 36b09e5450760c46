"""A backward frees a graph that a later one needs, with no update in between."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from autofix_backward.queries.effects import duplicates
from autofix_backward.queries.mistakes import probes
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.backwards import retain, sum_losses
from autofix_backward.repairs.backwards.delete_backward import Deletion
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
    yield (x.owing(*owed) for x in chain(sum_losses.repairs(evidence), retain.repairs(evidence)))


def _count_once(evidence: ReuseEvidence) -> Iterator[Obligation]:
    """A loss that has a backward of its own, and is part of a total too, may be meant once."""
    calls = {(x.site, duplicates.statement_for(x).syntax): x for x in evidence.backwards}
    for backward in calls.values():
        if twin := next(duplicates.counted_twice(evidence.paths, backward), None):
            own, other = backward_location(backward).quoted, backward_location(twin).quoted
            yield unproved(f"the loss of {own} is meant to count again in {other}")
