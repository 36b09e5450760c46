"""Runs a forward again, by moving or copying the statements that made a value.

This is the riskiest repair. `slices.py` finds the statements, `repetition.py` proves that they
compute the same at the new place, `readers.py` that no other read gets another value, and
`copies.py` writes them there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Literal, NamedTuple

from autofix_backward.facts.graph import Leaf, Node, Tensor
from autofix_backward.queries.places import frames
from autofix_backward.queries.reuse import ReuseEvidence, Use, above, entries
from autofix_backward.repairs import insertion
from autofix_backward.repairs.forwards import existing
from autofix_backward.repairs.forwards.copies import Copy
from autofix_backward.repairs.forwards.moves import elsewhere, movable
from autofix_backward.repairs.forwards.passed import PassedSlice
from autofix_backward.repairs.forwards.slices import Refused, Slice
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Obligation, Plans, unproved
from autofix_backward.syntax import names


class Recomputation(NamedTuple):
    how: Literal["existing", "move", "copy"]
    plans: Plans
    obligations: Sequence[Obligation]


def recomputations(
    evidence: ReuseEvidence, changed: set[Leaf], since: int, made_before: int | None = None
) -> Iterator[Recomputation]:
    """Makes again, after that time, all that depends on these weights and was made earlier."""
    owner = evidence.ownership.owner(evidence.backward)
    owned = {node for node in evidence.behind if not owner.isdisjoint(node.leaves)}
    sources = {node for node in evidence.behind if not changed.isdisjoint(node.leaves)}
    # What has changed below all that this backward trains is to be detached, not run again.
    if owned:
        sources = (sources & above(owned, evidence.graph)) or owned
    stale = {node for node in above(sources, evidence.graph) if node.time < (made_before or since)}
    stale = _of_one_object(stale)
    uses = entries(evidence.backward, (node for node in evidence.graph if node.time > since), stale)
    if not uses:
        return
    uses = [*uses, *_uses_as_data(evidence, uses, since)]
    if plans := existing.plans(evidence, uses, since):
        # Only a result for which this has been shown is taken.
        same = Obligation(True, "the fresh result is the same forward, on the same inputs")
        yield Recomputation("existing", plans, [same])
    first = min(uses, key=lambda use: use.time)
    points = list(insertion.before_use(first.execution, since, into_loops=True))
    unused = [*_unused_results(evidence, since, first.time)]
    for each in _at(points, evidence, stale, uses):
        yield each._replace(obligations=[*each.obligations, *unused])


def _of_one_object(stale: set[Node]) -> set[Node]:
    """Where several objects have each run the same statements, one repair serves them all."""
    groups: dict[object, set[Node]] = {}
    for node in stale:
        owner = next((f.receiver for f in frames(node.execution) if f.is_constructor), None)
        groups.setdefault(owner, set()).add(node)
    sites = {frozenset(node.site for node in group) for group in groups.values()}
    if None in groups or len(sites) != 1:
        return stale
    return min(groups.values(), key=lambda group: min(node.time for node in group))


def _unused_results(evidence: ReuseEvidence, since: int, until: int) -> Iterator[Obligation]:
    """A fresh result of the same weights that nothing reads was most likely meant for this loss."""
    for store in evidence.trace.stores:
        if since < store.time < until and store.node and isinstance(store.value, Tensor):
            behind = evidence.lifetimes.leaves(evidence.lifetimes.behind([store.node]))
            is_unused = not evidence.history.loads(store.value) and store.key != "_"
            if behind == evidence.leaves and is_unused:
                other = f"the unused `{store.key}`"
                yield unproved(f"the loss is meant to use {evidence.name}, and not {other}")


def below_the_update(evidence: ReuseEvidence) -> Iterator[Recomputation]:
    """For a forward that a step makes for the next one."""
    start = min(node.time for node in evidence.behind)
    updates = evidence.updates_of(evidence.leaves)
    times = [each for each in updates if start < each.time < evidence.step_end]
    update = max(times, key=lambda each: each.time, default=evidence.update)
    if update is None:
        return
    stale = {node for node in above(evidence.behind, evidence.graph) if node.time < update.time}
    uses = entries(evidence.backward, (n for n in evidence.graph if n.time > update.time), stale)
    around = [v for v in update.execution.outwards() if v.is_statement and v.start > start]
    points = [InsertionPoint(execution, "after") for execution in around[-1:]]
    yield from _at(points, evidence, stale, uses)


def _at(
    points: Sequence[InsertionPoint], evidence: ReuseEvidence, stale: set[Node], uses: Sequence[Use]
) -> Iterator[Recomputation]:
    last = max(stale, key=lambda node: node.time)
    homes = [f for f in frames(last.execution) if all(f in frames(x.execution) for x in stale)]
    slices = []
    for point in points:
        for home in sorted(homes, key=lambda frame: frame is not point.execution.frame)[:3]:
            with suppress(Refused):
                slices.append(Slice(evidence, stale, uses, point, home))
    open_claims: list[Obligation] = []
    for each in sorted(slices, key=lambda each: each.repeats_other_models):
        with suppress(Refused):
            copy, moved = Copy(each), movable(each)
            owed = [*copy.obligations, *elsewhere(each, moved)]
            # Another place for the same forward settles nothing about what is meant.
            open_claims = open_claims or [
                x for x in owed if not (x.is_proved or x.claim in copy.by_products)
            ]
            how: Literal["move", "copy"] = "move" if len(moved) == len(each.executions) else "copy"
            yield Recomputation(how, copy.plans(moved), [*owed, *open_claims])
    for point, home in product(points, homes) if evidence.repeats else ():
        with suppress(Refused):
            plans, owed = PassedSlice(evidence, stale, uses, point, home).repeated()
            yield Recomputation("copy", plans, [*owed, *open_claims])


def _uses_as_data(evidence: ReuseEvidence, uses: Sequence[Use], since: int) -> Iterator[Use]:
    """`labels = sample(logits)` is part of the second pass too, where its loss needs `labels`."""
    first = min(uses, key=lambda use: use.time)
    needed = names.names_read(first.execution.syntax)
    started = evidence.history.started(since + 1, first.execution.start)
    earlier = [each for each in started if each.parent is first.execution.parent]
    for execution in reversed(earlier):
        if isinstance(execution.syntax, names.Assignment) and needed & names.writes(
            execution.syntax
        ):
            needed |= names.names_read(execution.syntax)
            for use in uses:
                for load in evidence.history.loads(use.tensor):
                    if load.execution is execution:
                        yield use._replace(time=load.time + 1, execution=execution)
